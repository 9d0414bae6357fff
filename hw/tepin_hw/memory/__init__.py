"""The L1 cache."""
