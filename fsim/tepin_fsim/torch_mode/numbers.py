"""Conversions in PyTorch. Narrowing and quantising are exact to the spec."""

import functools
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from tepin_spec.isa import MX_BLOCK, Format

from .. import formats
from ..state import NAN_BITS

_ELEMENTS = torch.from_numpy(formats.ELEMENT_VALUES).float()
_SCALES = torch.from_numpy(formats.SCALE_VALUES).float()
_INVERSE_SCALES = torch.from_numpy(1 / formats.SCALE_VALUES).float()
_FP8_TYPES = {Format.E4M3: torch.float8_e4m3fn, Format.E5M2: torch.float8_e5m2}


def _pair_table(element: Format) -> Tensor:
    """The FP32 values of each pair of codes (NUM-7) as one entry, which halves the look-ups."""
    bits = 4 if element == Format.E2M1 else 8
    codes = torch.arange(1 << 2 * bits)[:, None] >> torch.tensor([0, bits]) & (1 << bits) - 1
    return _ELEMENTS[element][codes].view(torch.int64).flatten()


_PAIRS = {element: _pair_table(element) for element in (Format.E4M3, Format.E5M2, Format.E2M1)}


def narrow(values: Tensor) -> Tensor:
    """NUM-4. PyTorch's own rounding is the same, but not its NaN."""
    narrowed = values.to(torch.bfloat16)
    narrowed.view(torch.int16).masked_fill_(values.isnan(), NAN_BITS >> 16)
    return narrowed


def dequantise(data: Tensor, scales: Tensor, element: Format, columns: int) -> Tensor:
    """FP32 [row, column] from packed bytes [row, byte] and scale bytes [row, block] (NUM-6)."""
    rows, blocks = scales.shape
    row_bytes = blocks * (MX_BLOCK // 2 if element == Format.E2M1 else MX_BLOCK)
    pairs = pad(data, (0, row_bytes - data.shape[1])).contiguous().view(-1)
    indices = (pairs if element == Format.E2M1 else pairs.view(torch.uint16)).to(torch.int32)
    values = _PAIRS[element].index_select(0, indices).view(torch.float32).view(rows, blocks, MX_BLOCK)
    values *= _SCALES[scales.long()].unsqueeze(-1)
    return values.view(rows, -1)[:, :columns]


def _e2m1_thresholds() -> Tensor:
    """The largest value that rounds to each code. A tie belongs to the even one."""
    values = _ELEMENTS[Format.E2M1, :8]
    thresholds = (values[:-1] + values[1:]) / 2
    thresholds[1::2] = thresholds[1::2].nextafter(torch.zeros(()))
    return thresholds


_E2M1_THRESHOLDS = _e2m1_thresholds()


@functools.cache
def _scale_thresholds(element: Format, ceil: bool) -> Tensor:
    """NUM-8's steps 2 and 3: for each scale byte from 1, the least maximum that gives a block at least that.

    Those that FP32 cannot hold are infinite, so only an infinity or a NaN passes them, to `NAN_SCALE`.
    """
    scales = _SCALES[: formats.NAN_SCALE]
    if ceil:  # the scale below would saturate
        return (scales * float(formats.LARGEST[element])).nextafter(torch.tensor(math.inf))
    return scales * 2.0 ** int(formats.EMAX[element] + 1)


def quantise(values: Tensor, element: Format, *, ceil: bool) -> tuple[Tensor, Tensor]:
    """Packed bytes [row, byte] and scale bytes [row, block] from FP32 [row, column] (NUM-8, VU-6)."""
    rows, columns = values.shape
    if columns % MX_BLOCK:
        values = pad(values, (0, -columns % MX_BLOCK))
    blocks = values.reshape(-1, MX_BLOCK)
    largest = blocks.abs().amax(1, keepdim=True)
    scales = torch.bucketize(largest, _scale_thresholds(element, ceil), right=True)
    # Scaling by a power of two is exact, unless it underflows far below the format's smallest value.
    # `NAN_SCALE` makes its whole block NaN, and such a block's codes are 0.
    scaled = (blocks * _INVERSE_SCALES.take(scales)).nan_to_num_(0).reshape(rows, -1)

    if element == Format.E2M1:
        codes = (
            torch.bucketize(scaled.abs().contiguous(), _E2M1_THRESHOLDS)
            .add_(scaled.signbit(), alpha=8)
            .byte()
        )
        codes, columns = codes[:, 0::2].add(codes[:, 1::2], alpha=16), (columns + 1) // 2
    else:
        limit = float(formats.LARGEST[element])
        codes = scaled.clamp_(-limit, limit).to(_FP8_TYPES[element]).view(torch.uint8)
    return codes[:, :columns], scales.view(rows, -1).byte()
