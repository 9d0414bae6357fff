"""The collective network and each slice's end of it (spec: collectives.md)."""
