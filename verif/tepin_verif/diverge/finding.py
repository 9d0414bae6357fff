"""Where a chip first disagrees with its reference: the record that every kind of comparison gives."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Element:
    """One value that differs. `actual` is the chip's. A value that is not finite is "nan", "inf" or "-inf".

    `index` is its place in the logical tensor, and `bound` the error allowed there. A comparison of bits
    fills `actual_bits` and `expected_bits`, in hex.
    """

    actual: float | str
    expected: float | str
    index: tuple[int, ...] = ()
    bound: float | None = None
    slice: int | None = None
    address: int | None = None
    actual_bits: str | None = None
    expected_bits: str | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A report's `first_divergence`. A field is None where it has no meaning or cannot be known.

    `op` is a Hugging Face module's name, `token` a position in the sequence, and `step` counts the chip's
    runs from 0. `cause` is one word for scripts, and `message` a sentence for people.
    """

    cause: str
    message: str
    layer: int | None = None
    op: str | None = None
    token: int | None = None
    slice: int | None = None
    pc: int | None = None
    step: int | None = None
    tensor: str | None = None
    instruction: str | None = None
    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    elements: tuple[Element, ...] = ()


def json_number(value: float) -> float | str:
    """JSON has no NaN or infinity, so those become words."""
    return float(value) if abs(value) < float("inf") else str(float(value))
