"""The settings of the harness's MACs and switch, and the faults that a test can plant in them."""

from dataclasses import dataclass
from enum import IntEnum

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError

_HEADER_BYTES = 32
_MOST_CYCLES = (1 << 32) - 1


class Harm(IntEnum):
    DROP = 0
    DUPLICATE = 1
    TRUNCATE = 2
    CORRUPT = 3
    CORRUPT_AND_FLAG = 4
    """The receiving MAC also sets `tuser`, as it would for a wrong FCS."""


@dataclass(frozen=True)
class FrameFault:
    """Harms one frame. Frames are counted from 0 since reset, in the order in which they enter the switch.

    `place` is the bit to corrupt, or the number of bytes that truncation leaves.
    """

    frame: int
    harm: Harm
    place: int = 0

    def check(self, config: ChipConfig) -> None:
        size = _HEADER_BYTES + max(_HEADER_BYTES, config.link_bytes_per_cycle)  # ETH-3
        _check_range("a fault's frame", self.frame, 0, _MOST_CYCLES)
        if self.harm is Harm.TRUNCATE:
            _check_range("the bytes left of a truncated frame", self.place, 1, size - 1)
        else:
            _check_range("a fault's bit", self.place, 0, 8 * size - 1)


@dataclass(frozen=True, kw_only=True)
class Ethernet:
    """The network between the chips of an `RtlMachine`, whose seed makes every random choice.

    A frame takes from `min_delay` to `max_delay` cycles, or longer behind an earlier one between the same
    chips (ETH-2). Each MAC stalls each direction in `stall_percent` of the cycles. The host waits up to
    `skew` cycles between one chip's start and the next's, and writes `timeout`, if given, to `LINK_TIMEOUT`.
    """

    min_delay: int = 50
    max_delay: int = 250
    stall_percent: int = 10
    skew: int = 200
    timeout: int | None = None
    fault: FrameFault | None = None

    def __post_init__(self) -> None:
        _check_range("min_delay", self.min_delay, 0, _MOST_CYCLES)
        _check_range("max_delay", self.max_delay, self.min_delay, _MOST_CYCLES)
        _check_range("stall_percent", self.stall_percent, 0, 99)
        _check_range("skew", self.skew, 0, _MOST_CYCLES)
        if self.timeout is not None:
            _check_range("timeout", self.timeout, 1, _MOST_CYCLES)


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")


DEFAULT_ETHERNET = Ethernet()
