"""The L1 cache (spec/memory.md). `l1.py` gives the theory of operation."""
