"""The tensor unit (spec/tensor.md)."""
