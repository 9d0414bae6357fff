"""Benches, the native harness, the host loop, the golden model and reports."""
