"""Floating-point blocks that the units and the network share."""
