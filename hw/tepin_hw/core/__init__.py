"""The scalar core, the tile state and the issue window."""
