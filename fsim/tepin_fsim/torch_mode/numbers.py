"""Conversions in PyTorch. Narrowing and quantising are exact to the spec."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tepin_spec.isa import MX_BLOCK, Format

from .. import formats
from ..state import NAN_BITS

_ELEMENTS = torch.from_numpy(formats.ELEMENT_VALUES).float()
_SCALES = torch.from_numpy(formats.SCALE_VALUES).float()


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


def _floor_log2(values: Tensor) -> Tensor:
    """Of non-negative FP32 values; -127 for zero and subnormals."""
    return (values.view(torch.int32) >> 23) - 127


def _power_of_two(exponents: Tensor) -> Tensor:
    return (exponents + 127 << 23).view(torch.float32)


def quantise(values: Tensor, element: Format, *, ceil: bool) -> tuple[Tensor, Tensor]:
    """Packed bytes [row, byte] and scale bytes [row, block] from FP32 [row, column] (NUM-8, VU-6)."""
    rows, columns = values.shape
    blocks = pad(values, (0, -columns % MX_BLOCK)).reshape(rows, -1, MX_BLOCK)
    magnitudes = blocks.abs()
    largest = magnitudes.amax(-1, keepdim=True)
    invalid = ~largest.isfinite()

    shared = (_floor_log2(largest) - int(formats.EMAX[element])).clamp_(
        -formats.SCALE_BIAS, formats.SCALE_BIAS
    )
    if ceil:
        shared += largest * _power_of_two(-shared) > int(formats.LARGEST[element])
    scales = (shared + formats.SCALE_BIAS).masked_fill_(invalid, formats.NAN_SCALE)

    # Scaling by a power of two is exact, unless it underflows far below the format's smallest value.
    precision, smallest = int(formats.FRACTION_BITS[element]), 1 - int(formats.BIAS[element])
    scaled = (magnitudes * _power_of_two(-shared)).clamp_(max=int(formats.LARGEST[element]))
    exponents = _floor_log2(scaled).clamp_(min=smallest)
    steps = (scaled * _power_of_two(precision - exponents)).round_().int()
    codes = ((exponents - smallest << precision) + steps).to(torch.uint8)
    codes |= blocks.signbit().to(torch.uint8) * int(formats.SIGN_BIT[element])
    codes = codes.masked_fill_(invalid, 0).reshape(rows, -1)

    if element == Format.E2M1:
        codes, columns = codes[:, 0::2] | codes[:, 1::2] << 4, (columns + 1) // 2
    return codes[:, :columns], scales.squeeze(-1).to(torch.uint8)
