"""Small blocks that every IP shares."""
