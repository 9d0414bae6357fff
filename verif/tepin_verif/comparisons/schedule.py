"""Runs the chosen comparisons: the benches on one thread, the model's on another."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tepin_spec.errors import ChipError

from ..progress import Progress
from .result import COMPARISONS, Comparison, judged, not_run

Job = Callable[[Progress], Comparison]

_IN_BACKGROUND = ("ip", "top")


class _Cancelled(BaseException):
    """Unwinds the background thread at its next line of progress."""


def run_comparisons(jobs: Mapping[str, Job], progress: Progress) -> tuple[Comparison, ...]:
    """All five in their usual order; one with no job is `not_run`. A trap or a hang fails its comparison."""
    cancelled = threading.Event()

    def run(name: str) -> Comparison:
        def report(message: str) -> None:
            if cancelled.is_set():
                raise _Cancelled
            progress(f"[{name}] {message}")

        began = time.perf_counter()
        try:
            result = jobs[name](report)
        except ChipError as error:
            result = judged(name, None, None, "the chip did not finish", [str(error)])
        report(result.status)
        return replace(result, seconds=time.perf_counter() - began)

    with ThreadPoolExecutor(1) as pool:
        try:
            background = {name: pool.submit(run, name) for name in jobs if name in _IN_BACKGROUND}
            results = {name: run(name) for name in jobs if name not in _IN_BACKGROUND}
            results |= {name: future.result() for name, future in background.items()}
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
    return tuple(results.get(name) or not_run(name) for name in COMPARISONS)
