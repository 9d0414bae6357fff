"""The designs that proofs run on. Each is generated only when its proof runs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tepin_spec.config import PRESETS, ChipConfig

from ..build import emitted_verilog
from ..build.blocks import emitted_block
from ..progress import silent
from .proof import Verilog

CHIP = replace(
    PRESETS["tiny"], tensor_units=2, l1_kib=8, issue_window=3, hbm_latency=1, link_bytes_per_cycle=8
)
"""The chip of the proofs: as small as it can be with two tensor units and a window that reorders."""

SCALAR_ARITHMETIC = tuple(f"tepin_core_pipeline_{name}" for name in ("alu", "csrs", "divider", "multiplier"))
"""Modules of the core that only compute values."""


def block(path: str, *args: Any, **kwargs: Any) -> Callable[[], Verilog]:
    """The component `tepin_hw.<path>(*args, **kwargs)`."""
    return partial(emitted_block, path, *args, **kwargs)


def ip(name: str, config: ChipConfig = CHIP) -> Callable[[], Verilog]:
    return partial(_emitted_ip, name, config)


def _emitted_ip(name: str, config: ChipConfig) -> Verilog:
    return f"tepin_{name}", emitted_verilog(config, name, progress=silent)
