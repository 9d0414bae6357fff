"""How long work says what it is doing: a line of text at a time."""

from collections.abc import Callable

Progress = Callable[[str], None]


def silent(message: str) -> None:
    """Shows nothing."""
