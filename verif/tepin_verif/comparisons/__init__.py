"""The five comparisons. Each changes as little as it can, so the one that fails says where to look."""
