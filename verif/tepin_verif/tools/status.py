"""What is known of a tool without installing it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class ToolStatus:
    """One line of `tepin doctor`. `remedy` is empty when the tool was found."""

    name: str
    purpose: str
    found: bool
    source: Literal["PATH", "cache"] | None
    path: Path | None
    version: str | None
    remedy: str
