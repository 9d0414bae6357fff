"""What the runner tells a bench, which lives in the simulator's process."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from tepin_spec.config import ChipConfig

_VARIABLE = "TEPIN_BENCH"


class MissedGate(AssertionError):
    """The top bench's model failed on fsim, before the RTL ran it: not the RTL's fault."""


@dataclass(frozen=True)
class Settings:
    ip: str
    config: ChipConfig
    seed: int
    tally: str
    """The file to which each test appends its counts, as a line of JSON."""
    corrupt: str | None
    options: dict[str, Any]

    def to_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Settings":
        values = json.loads(os.environ[_VARIABLE])
        return cls(**{**values, "config": ChipConfig(**values["config"])})
