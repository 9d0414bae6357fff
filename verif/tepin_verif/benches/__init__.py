"""A pyuvm bench for each IP, and the runner that builds and starts them."""

from .catalogue import list_benches, list_tests
from .results import BenchResult, TestOutcome
from .runner import check_seed, run_bench

__all__ = ["BenchResult", "TestOutcome", "check_seed", "list_benches", "list_tests", "run_bench"]
