"""What a Dask worker does with a job: runs it in a process of its own, and watches over it.

A job so starts from the sources as they are on disk, and neither its crash nor its memory touches the worker.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tepin_spec.errors import ToolError

from ..progress import Progress
from .sources import fingerprint

NEWS = "tepin-news"
"""The topic of Dask's events that carry a run's id, a job's name and the job's latest line of progress."""
_SAID = re.compile(rb"^tepin: (.{1,300})", re.MULTILINE)  # as `progress.say` writes it
_ATTEMPTS = 3
_POLL_SECONDS = 0.1
_QUOTED_BYTES = 4000
_stopped_runs: set[str] = set()


def stop(run: str) -> None:
    """Ends this worker's jobs of one run."""
    _stopped_runs.add(run)


def perform(run: str, name: str, request: str, timeout: float | None, required: str | None) -> str:
    """The fields of a job's `Outcome`, as JSON. It does not start on sources other than `required`."""
    from distributed import get_worker

    def tell(line: str) -> None:
        get_worker().log_event(NEWS, (run, name, line))

    sources, began = fingerprint(), time.monotonic()
    if required not in (None, sources):
        return json.dumps({"refused": sources})
    for _ in range(_ATTEMPTS):
        answer, killed = _attempt(run, request, timeout, tell)
        if not killed:
            break
    unchanged = sources if fingerprint() == sources else ""
    return json.dumps({**answer, "seconds": round(time.monotonic() - began, 2), "sources": unchanged})


def _attempt(run: str, request: str, timeout: float | None, tell: Progress) -> tuple[dict[str, Any], bool]:
    """The answer, and whether a signal from outside ended the job."""
    with tempfile.TemporaryDirectory(prefix="tepin-job-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        (scratch / "request").write_text(request)
        status = _watch(run, scratch, timeout, tell)
        if status == 0 and (scratch / "answer").exists():
            answer = json.loads((scratch / "answer").read_text())
        else:
            answer = {"error": _cause(status, timeout), "exit_status": ToolError.exit_status}
        if "error" in answer:
            answer["detail"] = (scratch / "output").read_bytes()[-_QUOTED_BYTES:].decode(errors="replace")
    return answer, status is not None and status < 0


def _cause(status: int | None, timeout: float | None) -> str:
    if status is None:
        return f"it was stopped after the limit of {timeout:g} s" if timeout else "it was stopped"
    if status < 0:
        return (
            f"a signal ({signal.strsignal(-status)}) ended its process {_ATTEMPTS} times. Check the memory."
        )
    return f"its process ended with status {status} and no result"


def _watch(run: str, scratch: Path, timeout: float | None, tell: Progress) -> int | None:
    """The exit status of the job's process, or None if it had to be stopped."""
    deadline = time.monotonic() + (timeout or float("inf"))
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    with (
        (scratch / "output").open("wb") as output,
        (scratch / "output").open("rb") as printed,
        subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.child", scratch],
            env={**os.environ, "PYTHONPATH": path, "TMPDIR": str(scratch)},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            while process.poll() is None and run not in _stopped_runs and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                if said := _SAID.findall(printed.read()):
                    tell(said[-1].decode(errors="replace"))
            return process.returncode
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
