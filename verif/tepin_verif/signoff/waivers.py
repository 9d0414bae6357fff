"""What a waiver's pattern matches."""

import re
from collections.abc import Callable

_SELECTED = re.compile(r"(?P<name>.*)\[(?:(?P<high>\d+):(?P<low>\d+)|(?P<glob>[\d*?]+))\]")


def matcher(pattern: str) -> Callable[[str], object]:
    """Only `*` and `?` are special, since the names of bins and signals hold brackets."""
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL).fullmatch


def bit_selector(pattern: str) -> Callable[[str, int], int]:
    """A function from a signal's name and the mask of its bits to the mask of those that match."""
    selected = _SELECTED.fullmatch(pattern)
    names = matcher(selected["name"] if selected else pattern)

    def chosen(bit: int) -> bool:
        if selected is None:
            return True
        if selected["glob"]:
            return bool(matcher(selected["glob"])(str(bit)))
        low, high = sorted((int(selected["low"]), int(selected["high"])))
        return low <= bit <= high

    def select(name: str, bits: int) -> int:
        return bits & sum(1 << bit for bit in range(bits.bit_length()) if chosen(bit)) if names(name) else 0

    return select
