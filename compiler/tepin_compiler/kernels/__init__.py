"""The kernels that a model's operations are made of, in the tile language."""
