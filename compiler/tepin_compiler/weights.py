"""How a slice's piece of a checkpoint tensor is laid out, and its bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import MX_BLOCK, Format

from .checkpoint import Tensors
from .graph import Stacked
from .language.scalars import Int
from .language.tiles import ELEMENT_BITS, Scales, Tile
from .precision import Encoding
from .quantize import pack_nibbles, quantize, to_bf16

_ROW_ALIGNMENT = 32  # padding a row further would spend HBM bandwidth on zeros
_ELEMENTS_AT_ONCE = 1 << 17


def round_up(value: int, to: int) -> int:
    return value + -value % to


def row_stride(columns: int, format: Format) -> int:
    size = round_up(-(-columns * ELEMENT_BITS[format] // 8), _ROW_ALIGNMENT)
    # Rows just short of a power of two of lines apart crowd a few of the L1's sets. Padding them costs no
    # bandwidth, since it is whole lines that nothing reads.
    padded = 1 << (size - 1).bit_length()
    is_crowded = size % LINE_BYTES == 0 and size > 16 * LINE_BYTES and padded - size <= 2 * LINE_BYTES
    return padded if is_crowded else size


@dataclass(frozen=True)
class WeightPiece:
    """A box of a tensor, for each of `layers` layers: the elements, and then any scale plane (TILE-3).

    A vector is one row.
    """

    name: str
    logical_shape: tuple[int, ...]
    rows: range
    columns: range
    encoding: Encoding
    layers: int

    @property
    def stride(self) -> int:
        return row_stride(len(self.columns), self.encoding.format)

    @property
    def scales_offset(self) -> int:
        return round_up(len(self.rows) * self.stride, LINE_BYTES)

    @property
    def blocks(self) -> int:
        return -(-len(self.columns) // MX_BLOCK) if self.encoding.rule else 0

    @property
    def matrix_bytes(self) -> int:
        return self.scales_offset + round_up(self.blocks * len(self.rows), LINE_BYTES)

    @property
    def layer_bytes(self) -> int:
        return self.matrix_bytes

    @property
    def size(self) -> int:
        return self.layers * self.layer_bytes

    def tile(self, address: Int) -> Tile:
        """One of its matrices, which lies at `address`."""
        rows, format = len(self.rows), self.encoding.format
        scales = Scales(address + self.scales_offset, rows) if self.encoding.rule else None
        return Tile(address, rows, len(self.columns), self.stride, format, scales, stream=True)

    def _encode(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        format, rule = self.encoding.format, self.encoding.rule
        if rule is None:
            return (to_bf16(values) if format == Format.BF16 else values).view(np.uint8), None
        scales, codes = quantize(values, format.name.lower(), rule)
        return pack_nibbles(codes) if format == Format.E2M1 else codes, scales

    def render_layer(self, tensors: Tensors, layer: int, out: np.ndarray) -> None:
        """Fills `out`, which is `layer_bytes` zeros."""
        name, axes = self.name.format(layer=layer), len(self.logical_shape)
        self._render(lambda *box: np.atleast_2d(tensors.read(name, box[-axes:])), out)

    def _render(self, read: Callable[[slice, slice], np.ndarray], out: np.ndarray) -> None:
        """One matrix, a band of rows at a time to bound the memory in use."""
        count = len(self.rows)
        elements = out[: count * self.stride].reshape(count, self.stride)
        plane = out[self.scales_offset :][: self.blocks * count].reshape(self.blocks, count)
        height = max(1, _ELEMENTS_AT_ONCE // len(self.columns))
        for top in range(0, count, height):
            band = self.rows[top : top + height]
            box = slice(band.start, band.stop), slice(self.columns.start, self.columns.stop)
            data, scales = self._encode(read(*box))
            elements[top : top + height, : data.shape[1]] = data
            if scales is not None:
                plane[:, top : top + height] = scales.T


@dataclass(frozen=True)
class ExpertsPiece(WeightPiece):
    """The same box of several experts' matrices, one after another. `rows` count within one matrix."""

    stacked: Stacked
    experts: range

    @property
    def layer_bytes(self) -> int:
        return len(self.experts) * self.matrix_bytes

    def render_layer(self, tensors: Tensors, layer: int, out: np.ndarray) -> None:
        for expert, matrix in zip(self.experts, out.reshape(len(self.experts), -1), strict=True):
            self._render(partial(self._read, tensors, layer, expert), matrix)

    def _read(self, tensors: Tensors, layer: int, expert: int, rows: slice, columns: slice) -> np.ndarray:
        name, top = self.stacked.stored.format(layer=layer, expert=expert), self.stacked.first_row
        if self.stacked.is_fused:
            return tensors.read(name, (expert, slice(top + rows.start, top + rows.stop), columns))
        return tensors.read(name, (rows, columns))
