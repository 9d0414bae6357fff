"""What a comparison between backends, or with a dump, found."""

from dataclasses import dataclass
from pathlib import Path

from ..finding import Finding


@dataclass(frozen=True, kw_only=True)
class TensorDifference:
    """`bytes` bytes of one tensor in one slice differ, from `address` on. `op` wrote them last."""

    slice: int
    tensor: str
    layer: int | None
    op: str | None
    token: int | None
    step: int | None
    address: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`summary` says what was compared. `notes` say how to use the files, or why one is missing.

    Only a dump has `regions`: its differences, earliest first.
    """

    summary: str
    steps: int
    instructions: int = 0
    first_divergence: Finding | None = None
    reproducer: Path | None = None
    waveform: Path | None = None
    notes: tuple[str, ...] = ()
    regions: tuple[TensorDifference, ...] = ()

    @property
    def passed(self) -> bool:
        return self.first_divergence is None
