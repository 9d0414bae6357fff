"""Fake quantisers: each takes FP32 values and returns, in FP32, the values that a narrow format holds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch.nn import functional

Quantiser = Callable[[torch.Tensor], torch.Tensor]

BLOCK = 32
MAX_SCALE_EXPONENT = 127

_FP32_EXPONENT_BITS = 0x7F80_0000
# A table is exact by construction, down to the subnormal 2^-127; `exp2` and `ldexp` promise less.
_POWERS_OF_TWO = torch.tensor(
    [2.0**exponent for exponent in range(-MAX_SCALE_EXPONENT, MAX_SCALE_EXPONENT + 1)], dtype=torch.float32
)


@dataclass(frozen=True)
class Element:
    """An element type of OCP Microscaling v1.0."""

    mantissa_bits: int
    smallest_normal: float
    largest: float


E4M3 = Element(mantissa_bits=3, smallest_normal=2.0**-6, largest=448.0)
E5M2 = Element(mantissa_bits=2, smallest_normal=2.0**-14, largest=57344.0)
E2M1 = Element(mantissa_bits=1, smallest_normal=1.0, largest=6.0)


def round_bf16(x: torch.Tensor) -> torch.Tensor:
    """Rounds to the nearest BF16 value, ties to even."""
    return x.bfloat16().float()


def round_element(x: torch.Tensor, element: Element) -> torch.Tensor:
    """Rounds finite values to the nearest of `element`, ties to even, and saturates."""
    x = x.clamp(-element.largest, element.largest)
    binade = (x.view(torch.int32) & _FP32_EXPONENT_BITS).view(torch.float32)
    spacing = binade.clamp_(min=element.smallest_normal).mul_(2.0**-element.mantissa_bits)
    return x.div_(spacing).round_().mul_(spacing)


@dataclass(frozen=True)
class MxQuantiser:
    """Quantises blocks of 32 along the last axis, where the last block may be shorter.

    With `floor`, OCP's rule, the largest magnitude lands in the element's top binade and may saturate.
    With `ceil` the scale is the smallest at which it does not. A NaN or infinity makes its block NaN.
    """

    element: Element
    rule: Literal["floor", "ceil"]

    def scale_exponent(self, largest: torch.Tensor) -> torch.Tensor:
        """The s of the scale 2^s, for blocks whose largest magnitudes are `largest`."""
        fraction, exponent = torch.frexp(largest)
        top_fraction, top_exponent = math.frexp(self.element.largest)
        scale = exponent - top_exponent
        if self.rule == "ceil":
            scale += fraction > top_fraction
        scale = scale.masked_fill(largest == 0, -MAX_SCALE_EXPONENT)
        return scale.clamp(-MAX_SCALE_EXPONENT, MAX_SCALE_EXPONENT)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        length = x.shape[-1]
        blocks = functional.pad(x, (0, -length % BLOCK)).unflatten(-1, (-1, BLOCK))
        largest = blocks.abs().amax(dim=-1, keepdim=True)
        exponent = self.scale_exponent(largest)
        elements = round_element(blocks * _POWERS_OF_TWO[MAX_SCALE_EXPONENT - exponent], self.element)
        scale = torch.where(largest.isfinite(), _POWERS_OF_TWO[MAX_SCALE_EXPONENT + exponent], math.nan)
        return elements.mul_(scale).flatten(-2)[..., :length]
