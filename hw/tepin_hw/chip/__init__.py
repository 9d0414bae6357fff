"""The slice and the top: wiring only."""
