"""A program that gives every slice the same image."""

from collections.abc import Sequence

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.errors import InputError
from tepin_spec.program import CodeRange, Program, Segment, SliceImage, check_chips


def bare_program(
    config: ChipConfig,
    segments: Sequence[Segment],
    entry: int,
    end: int,
    symbols: dict[str, int],
    ranges: Sequence[CodeRange],
    name: str,
    chips: int,
) -> Program:
    """The dump reaches `end` or the symbol `_end`, whichever is higher, rounded up to a line (PROG-2)."""
    check_chips(chips)
    end = max(end, symbols.get("_end", 0))
    if end > config.hbm_bytes:
        raise InputError(
            f"{name} reaches address {end:#x}, and a slice's HBM ends at {config.hbm_bytes:#x}. "
            "Place it lower, or raise hbm_mib."
        )
    image = SliceImage(tuple(segments), end + -end % LINE_BYTES)
    return Program(
        config=config,
        entry=entry,
        slices=(image,) * (chips * config.slices),
        symbols=symbols,
        code_ranges=(tuple(ranges),) * (chips * config.slices),
        chips=chips,
    )
