"""Tensors: tiles whose type also holds a placement and a layout, and whose memory the compiler finds."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum
from types import ModuleType
from typing import Annotated, Any

from tepin_spec.isa import MX_BLOCK, Format

from . import conversion
from .control import load, require
from .conversion import Storage
from .gf2 import BitMatrix
from .layouts import ColumnMajor, Layout, Linear, RowMajor, fit, is_power_of_two, transposition
from .placements import REPLICATED, Partial, Placement, Sharded
from .refusals import Refusals
from .scalars import Int, Scalar, describe, is_known, limit_of, set_limit
from .tiles import ELEMENT_BITS, Index, Tile, span
from .trace import KernelError, Place, caller
from .workspace import Allocation, workspace

ROW_MAJOR, COLUMN_MAJOR = RowMajor(), ColumnMajor()


class DType(Enum):
    """A format, and the scale rule that a conversion to it follows. Integers travel as FP32's bits (VU-2)."""

    f32 = Format.F32, None
    bf16 = Format.BF16, None
    mxfp8 = Format.E4M3, "ceil"
    mxfp4 = Format.E2M1, "floor"
    i32 = Format.F32, "integer"

    @property
    def format(self) -> Format:
        return self.value[0]

    @property
    def is_mx(self) -> bool:
        return self in (DType.mxfp8, DType.mxfp4)

    @classmethod
    def of(cls, format: Format) -> "DType":
        return next(each for each in cls if each.format == format)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


@dataclass(frozen=True, eq=False)  # or `Annotated` would reuse an equal one with another `Sharded.step`
class Traits:
    """The parts of a type that an annotation or a call gives, in any order."""

    dtype: DType | None = None
    placement: Placement | None = None
    layout: Layout | None = None

    @classmethod
    def of(cls, given: tuple[object, ...]) -> "Traits":
        found: dict[str, Any] = {}
        for trait in given:
            kinds = ("dtype", DType), ("placement", Placement), ("layout", Layout)
            name = next((name for name, kind in kinds if isinstance(trait, kind)), None)
            if isinstance(trait, type) and issubclass(trait, Placement | Layout):
                raise KernelError(
                    f"tl.{trait.__name__} is a class. Call it, as in `tl.{trait.__name__}(...)`."
                )
            if name is None:
                raise KernelError(
                    "expected a format such as tl.bf16, a placement such as tl.Sharded(0) or a layout such "
                    f"as tl.ColumnMajor(), not {trait!r}"
                )
            if found.setdefault(name, trait) is not trait:
                raise KernelError(f"a tensor has one {name}, not both {found[name]} and {trait}")
        return cls(**found)


def _operations() -> ModuleType:
    from . import operations  # it imports this module

    return operations


def _operator(name: str, *, reflected: bool = False, in_place: bool = False) -> Any:
    def method(self: "Tensor", other: object) -> object:
        operands = (other, self) if reflected else (self, other)
        return getattr(_operations(), name)(*((self,) if in_place else ()), *operands)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Refusals):
    """One slice's part of a matrix. Sizes and indices are the part's own.

    `tile` is the memory: the transpose if column-major, and dense if `matrix` says where elements are.
    `made` is the line that made it, and its views share `memory`.
    """

    tile: Tile
    dtype: DType
    placement: Placement
    layout: Layout = ROW_MAJOR
    matrix: BitMatrix | None = None
    made: Place | None = None
    writable: bool = True
    memory: object = field(default_factory=object)

    __array_ufunc__ = None  # so that a numpy number on the left defers to the operators here

    def __class_getitem__(cls, traits: object) -> Any:
        """`Tensor[bf16, Sharded(0)]` annotates a kernel's argument."""
        return Annotated[cls, Traits.of(traits if isinstance(traits, tuple) else (traits,))]

    @property
    def shape(self) -> tuple[Int, Int]:
        rows, columns = self.tile.rows, self.tile.columns
        return (columns, rows) if self.layout == COLUMN_MAJOR else (rows, columns)

    @property
    def rows(self) -> Int:
        return self.shape[0]

    @property
    def columns(self) -> Int:
        return self.shape[1]

    @property
    def T(self) -> "Tensor":
        """The transpose, in the same memory."""
        turned = replace(self, placement=self.placement.transposed)
        if self.matrix is None:
            return replace(turned, layout=ROW_MAJOR if self.layout == COLUMN_MAJOR else COLUMN_MAJOR)
        rows, columns = self._bits()
        layout = Linear(self.matrix.images[:columns], self.matrix.images[columns:])
        tile = Tile.dense(self.tile.address, self.columns, self.rows, self.tile.format)
        return replace(turned, tile=tile, layout=layout, matrix=self.matrix @ transposition(columns, rows))

    def _bits(self) -> tuple[int, int]:
        rows, columns = self.shape
        assert isinstance(rows, int) and isinstance(columns, int)
        return rows.bit_length() - 1, columns.bit_length() - 1

    def storage(self) -> Storage | None:
        """Its layout as a linear map, if its sizes are powers of two."""
        if not (all(map(is_power_of_two, self.shape)) and isinstance(self.tile.stride, int)):
            return None
        if self.layout == COLUMN_MAJOR:
            return Storage(self.tile, transposition(*self._bits()))
        return Storage(self.tile, self.matrix or BitMatrix.identity(sum(self._bits())))

    def __getitem__(self, index: Index | tuple[Index, Index]) -> "Tensor":
        """A view. An index that is known only at run time is checked then."""
        indices = index if isinstance(index, tuple) else (index, slice(None))
        if len(indices) != 2:
            raise KernelError(f"a tensor has 2 axes, and this index has {len(indices)}")
        rows, columns = (_checked_span(each, size) for each, size in zip(indices, self.shape, strict=True))
        if self.matrix is not None:
            if all(
                is_known(length - size, 0)
                for (_, length), size in zip((rows, columns), self.shape, strict=True)
            ):
                return self
            tile = conversion.strided_view(Storage(self.tile, self.matrix), rows, columns)
            return replace(self, tile=tile, layout=ROW_MAJOR, matrix=None)
        first, second = (slice(start, start + length) for start, length in (rows, columns))
        return replace(
            self, tile=self.tile[(second, first) if self.layout == COLUMN_MAJOR else (first, second)]
        )

    def __setitem__(self, index: Index | tuple[Index, Index], value: object) -> None:
        _operations().copy(self[index], value)

    def to(self, *traits: DType | Layout) -> "Tensor":
        """A copy in another format or layout. With only a format, it is row-major."""
        wanted = Traits.of(traits)
        if wanted.placement:
            raise KernelError("a collective changes a placement, and `.to` does not")
        out = empty(self.shape, wanted.dtype or self.dtype, self.placement, wanted.layout or ROW_MAJOR)
        _operations().copy(out, self)
        return out

    def shard(self, axis: int, step: int = 1) -> "Tensor":
        """This slice's part of a replicated tensor, as a view."""
        placement = Sharded(axis, step)
        if self.placement != REPLICATED:
            raise KernelError(f"only a replicated tensor can be sharded, and this is {self.placement}")
        if not isinstance(total := self.shape[axis], int):
            raise KernelError("sharding needs a size that is known at compile time")
        part = workspace().share(total, step_for(placement, self.dtype, self.layout))
        part = part if part.stop > part.start else slice(0, 0)  # the end may lie inside an MX block
        return (self[:, part] if axis else self[part]).assume(placement)

    def assume(self, placement: Placement) -> "Tensor":
        """The same memory under another placement, on the kernel's word."""
        if not isinstance(placement, Placement):
            raise KernelError(f"expected a placement such as tl.Local(), not {placement!r}")
        return replace(self, placement=placement)

    def item(self) -> Scalar:
        """The one element of an `i32` tensor, as a run-time integer."""
        if self.dtype != DType.i32 or not all(is_known(size, 1) for size in self.shape):
            raise KernelError(f"`.item()` takes one i32 element, not {self}")
        if isinstance(self.placement, Partial):
            raise self.placement.unfinished()
        return load(self.tile.address)

    def __repr__(self) -> str:
        layout = "" if self.layout == ROW_MAJOR else f", {self.layout}"
        return f"{self.dtype}[{describe(self.rows)} × {describe(self.columns)}, {self.placement}{layout}]"

    def __neg__(self) -> "Tensor":
        return _operations().multiply(self, -1.0)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __iadd__, __isub__ = _operator("add", in_place=True), _operator("subtract", in_place=True)
    __imul__, __itruediv__ = _operator("multiply", in_place=True), _operator("divide", in_place=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_or_equal"), _operator("less_or_equal", reflected=True)
    __eq__, __matmul__ = _operator("equal"), _operator("dot")

    def __ne__(self, other: object) -> Any:
        return 1.0 - (self == other)


def step_for(placement: Sharded, dtype: DType, layout: Layout = ROW_MAJOR) -> int:
    """An MX tensor is cut only between its blocks."""
    along_blocks = dtype.is_mx and placement.axis == (layout == ROW_MAJOR)
    return math.lcm(placement.step, MX_BLOCK) if along_blocks else placement.step


def _checked_span(index: Index, size: Int) -> tuple[Int, Int]:
    if index is None or index is ...:
        raise KernelError("a tensor always has two axes, so an index has no `None` or `...`. Write `:`.")
    start, length = span(index, size)
    for margin in (start, length, size - start - length):
        require(margin)
    if (most := limit_of(size)) is not None:
        set_limit(length, most)
    return start, length


def _capacity(size: object) -> int:
    if not isinstance(size, int | Scalar) or (isinstance(size, int) and size < 0):
        raise KernelError(f"a size must be a whole number, not {size!r}")
    if (most := limit_of(size)) is None:
        raise KernelError(
            "this size is known only at run time, and nothing bounds it. Make the tensor at its largest, and "
            "slice it."
        )
    return most


def empty(shape: tuple[Int, Int], *traits: DType | Placement | Layout) -> Tensor:
    """A tensor with memory of its own and no value yet: FP32, replicated and row-major unless told."""
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise KernelError(f"a shape is (rows, columns), not {shape!r}")
    wanted, space = Traits.of(traits), workspace()
    dtype, layout = wanted.dtype or DType.f32, wanted.layout or ROW_MAJOR
    rows, columns = reversed(shape) if layout == COLUMN_MAJOR else shape
    strided = layout in (ROW_MAJOR, COLUMN_MAJOR)
    matrix = None if strided else fit(layout, (rows, columns), ELEMENT_BITS[dtype.format], space.config)
    room, size = space.take(_capacity(rows), _capacity(columns), dtype.format, aligned=not strided)
    tile = replace(room, rows=rows, columns=columns)
    tensor = Tensor(tile, dtype, wanted.placement or REPLICATED, layout, matrix, caller())
    space.allocations.append(Allocation(tensor, room.address, size))
    return tensor
