"""The compiler's own number conversions, for weights: BF16 and the OCP Microscaling formats."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tepin_spec.isa import MX_BLOCK

_SCALE_BIAS = 127
_NAN_SCALE = 255

ScaleRule = Literal["floor", "ceil"]


@dataclass(frozen=True)
class _Element:
    bits: int
    mantissa_bits: int
    min_exponent: int  # of the smallest normal value
    largest: float


_ELEMENTS = {
    "e4m3": _Element(8, 3, -6, 448.0),
    "e2m1": _Element(4, 1, 0, 6.0),
}


def from_bf16(codes: np.ndarray) -> np.ndarray:
    return (codes.astype(np.uint32) << 16).view(np.float32)


def to_bf16(values: np.ndarray) -> np.ndarray:
    """Rounds FP32 to BF16 codes, to nearest even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    codes = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
    codes[np.isnan(values)] = 0x7FC0
    return codes


def _scale_exponents(amax: np.ndarray, element: _Element, rule: ScaleRule) -> np.ndarray:
    fraction, exponent = np.frexp(amax)
    top_fraction, top_exponent = np.frexp(element.largest)
    exponent = exponent - top_exponent
    if rule == "ceil":
        exponent += fraction > top_fraction
    return np.where(amax == 0, -_SCALE_BIAS, np.clip(exponent, -_SCALE_BIAS, _SCALE_BIAS)).astype(np.int32)


def _round_magnitudes(scaled: np.ndarray, element: _Element) -> np.ndarray:
    """Codes of non-negative FP32 values, to nearest even and saturating."""
    scaled = np.minimum(scaled, np.float32(element.largest))
    lowest = element.min_exponent + 127
    binade = np.maximum(scaled.view(np.int32) >> 23, lowest)
    # Adding a power of two whose last place is the binade's step makes FP32 do the rounding, and leaves
    # the number of steps in the low bits. A carry into the next binade gives the right code by itself.
    anchor = (binade + (23 - element.mantissa_bits)) << 23
    steps = (scaled + anchor.view(np.float32)).view(np.int32) - anchor
    return (steps + ((binade - lowest) << element.mantissa_bits)).astype(np.uint8)


def quantize(values: np.ndarray, element: str, rule: ScaleRule) -> tuple[np.ndarray, np.ndarray]:
    """Returns a scale byte for each block of 32 along the last axis, and an unpacked code for each value.

    A short last block counts as padded with zeros. A block with a NaN or an infinity has a NaN scale and
    zero codes.
    """
    kind = _ELEMENTS[element]
    *outer, width = values.shape
    padded = np.zeros((*outer, width + -width % MX_BLOCK), np.float32)
    padded[..., :width] = values
    blocks = padded.reshape(-1, MX_BLOCK)
    finite = np.isfinite(blocks).all(axis=1)
    blocks[~finite] = 0
    magnitudes = np.abs(blocks)
    exponents = _scale_exponents(magnitudes.max(axis=1), kind, rule)
    with np.errstate(under="ignore"):
        codes = _round_magnitudes(magnitudes * np.ldexp(np.float32(1), -exponents)[:, None], kind)
    codes |= np.signbit(blocks).view(np.uint8) << (kind.bits - 1)
    scales = np.where(finite, exponents + _SCALE_BIAS, _NAN_SCALE).astype(np.uint8)
    return scales.reshape(*outer, padded.shape[-1] // MX_BLOCK), codes.reshape(padded.shape)[..., :width]


def pack_nibbles(codes: np.ndarray) -> np.ndarray:
    """Packs 4-bit codes along the last axis, the even element in the low half of each byte."""
    packed = codes[..., 0::2].copy()
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return packed
