"""What is asked of a worker, and what comes back. Both are plain data, so no folder is shared."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Job:
    """`function(**arguments)`, in a process of its own, killed after `timeout` seconds.

    The function is one that a worker can import. Its arguments and its result are JSON-like, and the result
    depends on nothing but the arguments and Tepin's sources: a user's file goes in as text, not as a path.
    """

    name: str
    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    timeout: float | None = None

    def request(self) -> str:
        target = {"module": self.function.__module__, "function": self.function.__name__}
        return json.dumps({**target, "arguments": dict(self.arguments)}, sort_keys=True)

    def key(self) -> str:
        return hashlib.sha256(self.request().encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Outcome:
    """A job's `value`, or the `error` that kept it from giving one."""

    name: str
    value: Any = None
    error: str | None = None
    detail: str = ""
    """The end of what a job with an error printed, with its traceback."""
    exit_status: int = 0
    """The exit status that the error calls for."""
    seconds: float = 0.0
    sources: str = ""
    """The fingerprint of the sources that it ran on, or nothing if they changed under it."""
    reused: bool = False
    """Whether it came from the journal."""
