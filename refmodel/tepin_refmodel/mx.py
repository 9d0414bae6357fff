"""The MX formats and their quantiser (NUM-5 to NUM-8).

Binary64 is exact for all that is here: FP32 values, elements and their midpoints, each times any scale.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tepin_spec.errors import InputError
from tepin_spec.isa import MX_BLOCK

Bytes = NDArray[np.uint8]

SCALE_BIAS = 127
NAN_SCALE = 255
RULES = ("floor", "ceil")


class ArgumentError(InputError, ValueError):
    """Bad input to `quantize`. Callers of Tepin catch the first base, and callers of numpy the second."""


@dataclass(frozen=True)
class Element:
    """A row of the table in NUM-5."""

    bits: int
    p: int
    bias: int
    largest: int
    emax: int

    @property
    def sign(self) -> int:
        """The sign bit of a code."""
        return 1 << (self.bits - 1)

    @property
    def unit_exponent(self) -> int:
        """Every element is a whole number of 2^unit_exponent."""
        return 1 - self.bias - self.p

    @cached_property
    def magnitudes(self) -> NDArray[np.float64]:
        """NUM-5: the magnitude of each code from 0 to that of the largest. Later codes are not numbers."""
        e, f = np.divmod(np.arange(self.sign), 2**self.p)
        normal = 2.0 ** (e - self.bias) * (1 + f / 2**self.p)
        subnormal = 2.0 ** (1 - self.bias) * f / 2**self.p
        magnitudes = np.where(e == 0, subnormal, normal)
        return magnitudes[magnitudes <= self.largest]

    def decode(self, codes: Bytes) -> NDArray[np.float64]:
        """NUM-5: each code's own value. Infinities come out as NaN too, as TU-4 treats them alike."""
        positive = np.full(self.sign, np.nan)
        positive[: len(self.magnitudes)] = self.magnitudes
        return np.concatenate([positive, -positive])[codes]

    def encode(self, values: NDArray[np.float64]) -> Bytes:
        """NUM-8, step 4. A magnitude's code is the number of midpoints below it, so large ones saturate."""
        midpoints = (self.magnitudes[:-1] + self.magnitudes[1:]) / 2
        ties_down = np.searchsorted(midpoints, np.abs(values), side="left")
        ties_up = np.searchsorted(midpoints, np.abs(values), side="right")
        codes = np.where(ties_down % 2 == 0, ties_down, ties_up)
        return (codes + self.sign * np.signbit(values)).astype(np.uint8)


ELEMENTS = {
    "e4m3": Element(bits=8, p=3, bias=7, largest=448, emax=8),
    "e5m2": Element(bits=8, p=2, bias=15, largest=57_344, emax=15),
    "e2m1": Element(bits=4, p=1, bias=1, largest=6, emax=2),
}


def pack_nibbles(codes: Bytes) -> Bytes:
    """NUM-7: rows of E2M1 codes as bytes. An odd row ends in a high half of 0 (VU-6)."""
    codes = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)))
    return (codes[:, 0::2] | codes[:, 1::2] << 4).astype(np.uint8)


def unpack_nibbles(packed: Bytes) -> Bytes:
    """NUM-7: rows of bytes as E2M1 codes."""
    rows, size = packed.shape
    return np.stack([packed & 0xF, packed >> 4], axis=-1).reshape(rows, 2 * size)


def _scale_exponents(largest: NDArray[np.float64], element: Element, rule: str) -> NDArray[np.int32]:
    """NUM-8, steps 2 and 3: x, from each block's largest magnitude."""
    floor_log2 = np.frexp(largest)[1] - 1
    x = floor_log2 - element.emax
    if rule == "ceil":
        # `floor` leaves largest / 2^x in [2^emax, 2^(emax + 1)), so one more halving is always enough.
        x = x + (np.ldexp(largest, -x) > element.largest)
    return np.where(largest == 0, -SCALE_BIAS, np.maximum(x, -SCALE_BIAS))


def _checked_array(x: ArrayLike) -> NDArray[np.float32]:
    try:
        values = np.asarray(x)
    except (ValueError, TypeError, RuntimeError) as error:  # ragged rows, or a tensor that numpy cannot view
        raise ArgumentError(f"x must be a float32 array, but numpy cannot read it: {error}") from error
    if values.dtype.type is not np.float32:
        # Rounding a wider value to FP32 here could make a tie of what was none.
        raise ArgumentError(
            f"x must be float32, not {values.dtype}. Convert it with numpy.asarray(x, numpy.float32)."
        )
    if values.ndim == 0 or values.shape[-1] % MX_BLOCK:
        raise ArgumentError(
            f"the last axis of x must be a multiple of {MX_BLOCK}, but x has shape {values.shape}. "
            "Pad it with zeros, which change no scale."
        )
    return values


def quantize(x: ArrayLike, element: str, rule: str) -> tuple[Bytes, Bytes]:
    """Quantises FP32 values to an MX format, in blocks of 32 along the last axis (NUM-8).

    Args:
        x: a float32 array whose last axis is a multiple of 32 long.
        element: `"e4m3"`, `"e5m2"` or `"e2m1"`.
        rule: `"floor"`, the OCP scale, or `"ceil"`, the smallest scale at which nothing saturates.

    Returns:
        `(scales, codes)` as uint8 arrays. `scales` has a byte for each block: the shape of `x`, with the last
        axis divided by 32. `codes` has the shape of `x`; E2M1 codes are not packed.

    Raises:
        InputError: an argument is none of the above. It is also a `ValueError`.
    """
    if not isinstance(element, str) or element not in ELEMENTS:
        raise ArgumentError(f"element must be one of {', '.join(ELEMENTS)}, not {element!r}")
    if not isinstance(rule, str) or rule not in RULES:
        raise ArgumentError(f"rule must be one of {', '.join(RULES)}, not {rule!r}")
    values = _checked_array(x)

    blocks = values.reshape(*values.shape[:-1], values.shape[-1] // MX_BLOCK, MX_BLOCK)
    finite = np.isfinite(blocks).all(axis=-1, keepdims=True)
    exact = np.where(finite, blocks, 0).astype(np.float64)  # step 1: every code of such a block is 0
    exponents = _scale_exponents(np.abs(exact).max(axis=-1, keepdims=True), ELEMENTS[element], rule)
    scales = np.where(finite, exponents + SCALE_BIAS, NAN_SCALE).astype(np.uint8)
    codes = ELEMENTS[element].encode(np.ldexp(exact, -exponents))
    return scales[..., 0], codes.reshape(values.shape)
