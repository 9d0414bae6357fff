"""A pyuvm bench for each IP, and the runner that builds and starts them."""

from .runner import BenchResult, TestOutcome, check_seed, list_benches, list_tests, run_bench

__all__ = ["BenchResult", "TestOutcome", "check_seed", "list_benches", "list_tests", "run_bench"]
