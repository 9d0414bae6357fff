"""How long work says what it is doing: a line of text at a time."""

import sys
import time
from collections.abc import Callable

Progress = Callable[[str], None]
_PAUSE_SECONDS = 10


def silent(message: str) -> None:
    """Shows nothing."""


def say(message: str) -> None:
    """Tells the user of slow work, on standard error."""
    print(f"tepin: {message}", file=sys.stderr, flush=True)


def sparing(progress: Progress) -> Progress:
    """Passes a line on only after a pause, so that quick work says nothing."""
    spoke = time.monotonic()

    def tell(message: str) -> None:
        nonlocal spoke
        if (now := time.monotonic()) - spoke >= _PAUSE_SECONDS:
            spoke = now
            progress(message)

    return tell
