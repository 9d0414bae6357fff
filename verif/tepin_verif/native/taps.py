"""The channels of the core and the L1 that the harness can watch, and the records that it gives of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError
from tepin_spec.ports import Channel, channels

from ..own_ip import Replacement
from ..own_ip.parser import parse

# For each IP: its channels that can be watched, and those of their fields that are recorded.
_WATCHABLE = {
    "core": {r".*_cmd": r".*", r".*_done": r"cause", r".*_unit": r"starved", r"status": r"pc|activity"},
    "l1": {r"store_req|.*_write\d*_req": r".*", r"hbm\d+_a[rw]": r""},
}


@dataclass(frozen=True)
class Tap:
    """Records each transfer on a channel or, for a level, each change."""

    ip: str
    channel: Channel
    fields: tuple[tuple[str, int], ...]

    @property
    def gates(self) -> list[str]:
        names = {"stream": ("valid", "ready"), "pulse": ("valid",), "level": ()}[self.channel.kind]
        return [self.channel.prefix + name for name in names]

    @property
    def pins(self) -> list[str]:
        return [*self.gates, *(self.channel.prefix + name for name, _ in self.fields)]

    @cached_property
    def record(self) -> np.dtype:
        """`cycle`, then each field: `data` as bytes, and the others as integers."""
        fields = [
            (name, "u1", (bits // 8,)) if name == "data" else (name, "<u4") for name, bits in self.fields
        ]
        return np.dtype([("cycle", "<i8"), *fields])


def taps_of(config: ChipConfig) -> dict[str, Tap]:
    """What can be watched in each slice, by the channel's name in spec/pins.md."""
    return {
        name: Tap(ip, channel, tuple(field for field in channel.fields if re.fullmatch(kept, field[0])))
        for ip, patterns in _WATCHABLE.items()
        for name, channel in channels(ip, config).items()
        for pattern, kept in patterns.items()
        if re.fullmatch(pattern, name)
    }


def hiding_block(replace: Sequence[Replacement], config: ChipConfig) -> Replacement | None:
    """A user's slice or top that leaves the harness nothing to watch, as it has no core and L1 by name."""
    needed = {f"tepin_{ip}" for ip in _WATCHABLE}
    around = (block for block in replace if block.ip in ("slice", "top"))
    return next((block for block in around if not needed <= parse(block, config).modules.keys()), None)


def check_watchable(replace: Sequence[Replacement], config: ChipConfig) -> None:
    if block := hiding_block(replace, config):
        raise InputError(
            f"{block} has no modules tepin_core and tepin_l1, whose pins a trace, a profile and diverge "
            "watch. Compare its results with `tepin verify` or `tepin exec --against fsim-rtl`."
        )


def visible_pins(config: ChipConfig) -> str:
    """A Verilator control file that keeps the watchable pins, and lets the harness find them by name."""
    pins = [("core", "slice_index"), *((tap.ip, pin) for tap in taps_of(config).values() for pin in tap.pins)]
    lines = (f'public_flat_rd -module "tepin_{ip}" -var "{pin}"' for ip, pin in pins)
    return "\n".join(("`verilator_config", *lines, ""))
