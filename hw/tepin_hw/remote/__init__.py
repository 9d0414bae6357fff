"""The remote unit: a slice's end of the general network."""
