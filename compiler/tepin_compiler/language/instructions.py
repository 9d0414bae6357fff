"""The tile instructions as functions. Each writes its first argument, and takes its sizes from the tiles.

A vector source may be a Python number, or have one row or one column, which then repeats as in numpy.
"""

import math
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from tepin_spec.isa import MAX_DIMENSION, MX_BLOCK, Format, Scope, Slot

from .control import load
from .scalars import Int, ceil_divide, describe, is_known, parts, smaller, to_register
from .tiles import MX_FORMATS, Tile, Transposed, row_bytes
from .trace import KernelError, current


@dataclass(frozen=True, eq=False)
class Bits:
    """A source whose every element is one 32-bit word."""

    word: Int


Source = Tile | float | Bits

_FLOATS = (Format.F32, Format.BF16)
_FP8 = (Format.E4M3, Format.E5M2)
_MODES = {  # TU-2
    (Format.BF16, Format.BF16),
    (Format.E2M1, Format.E2M1),
    *((a, b) for a in _FP8 for b in MX_FORMATS),
}


def _set_state(name: str, slot: Slot | None, values: Sequence[Int], **fields: int) -> None:
    """Emits a set-up instruction, unless the state that it would set is already there (TILE-1)."""
    trace = current()
    state: Hashable = (*map(parts, values), *fields.values())
    if trace.tile_state.get((name, slot)) != state:
        registers = {f"rs{index}": to_register(value) for index, value in enumerate(values, 1)}
        trace.emit(name, None, **registers, **fields, **({} if slot is None else {"slot": slot}))
        trace.tile_state[name, slot] = state


def _note_operand(operand: Source) -> None:
    if notes := current().notes:
        notes.operands.append(operand)


def _note_instruction(name: str, depth: Int | None) -> None:
    trace = current()
    if trace.notes:
        operands, trace.notes.operands = trace.notes.operands, []
        k = [] if depth is None else [f"K={describe(depth)}"]
        trace.note(lambda show: f"{name} {', '.join([*map(show, operands), *k])}")


def _bits_of(number: float) -> int:
    try:
        return int.from_bytes(struct.pack("<f", number), "little")
    except OverflowError:
        return _bits_of(math.copysign(math.inf, number))


def _bind(slot: Slot, tile: Tile, *, repeat_row: bool = False, broadcast: bool = False) -> None:
    _note_operand(tile)
    stride = 0 if repeat_row else tile.stride
    _set_state(
        "tset", slot, (tile.address, stride), format=tile.format, broadcast=broadcast, stream=tile.stream
    )
    if tile.scales:
        _set_state("tscale", slot, (tile.scales.address, tile.scales.stride))


def _issue(name: str, rows: Int, columns: Int, depth: Int | None = None, **fields: int) -> None:
    for size in (rows, columns, depth):
        if isinstance(size, int) and size > MAX_DIMENSION:
            raise KernelError(f"a size of {size:,} is above an instruction's limit of {MAX_DIMENSION:,}")
    if depth is not None:
        _set_state("tsetk", None, (depth,))
    _note_instruction(name, depth)
    current().emit(name, None, rs1=to_register(rows), rs2=to_register(columns), **fields)
    current().issued += name != "prefetch"


def _is_empty(tile: Tile) -> bool:
    return is_known(tile.rows, 0) or is_known(tile.columns, 0)


def _check_equal(what: str, a: Int, b: Int) -> None:
    if isinstance(difference := a - b, int) and difference:
        sizes = f"{a} and {b}" if isinstance(a, int) else f"by {abs(difference)}"
        raise KernelError(f"the operands' {what} differ: {sizes}")


def _check_format(tile: Tile, allowed: Sequence[Format]) -> None:
    if tile.format not in allowed:
        raise KernelError(
            f"expected a tile of {' or '.join(f.name for f in allowed)}, not {tile.format.name}"
        )


def _bind_source(slot: Slot, source: Source, rows: Int, columns: Int) -> None:
    if not isinstance(source, Tile):
        _note_operand(source)
        bits = source.word if isinstance(source, Bits) else _bits_of(source)
        _set_state("tset", slot, (bits, 0), format=Format.IMM)
        return
    _check_format(source, _FLOATS)
    repeat_row = is_known(source.rows, 1) and not is_known(rows, 1)
    broadcast = is_known(source.columns, 1) and not is_known(columns, 1)
    _check_equal("rows", rows if repeat_row else source.rows, rows)
    _check_equal("columns", columns if broadcast else source.columns, columns)
    _bind(slot, source, repeat_row=repeat_row, broadcast=broadcast)


def _elementwise(name: str, out: Tile, *sources: Source, formats: Sequence[Format] = _FLOATS) -> None:
    _check_format(out, formats)
    if _is_empty(out):
        return
    _bind(Slot.D, out)
    for slot, source in zip((Slot.A, Slot.B, Slot.C), sources, strict=False):
        _bind_source(slot, source, out.rows, out.columns)
    _issue(name, out.rows, out.columns)


def _unary(name: str) -> Callable[[Tile, Source], None]:
    return lambda out, a: _elementwise(name, out, a)


def _binary(name: str) -> Callable[[Tile, Source, Source], None]:
    return lambda out, a, b: _elementwise(name, out, a, b)


def _reduction(name: str) -> Callable[[Tile, Tile], None]:
    def reduce(out: Tile, a: Tile) -> None:
        _check_format(out, (Format.F32,))
        _check_equal("rows", out.rows, a.rows)
        _check_equal("columns", out.columns, 1)
        if not _is_empty(a):
            _bind(Slot.D, out)
            _bind_source(Slot.A, a, a.rows, a.columns)
            _issue(name, a.rows, a.columns)

    return reduce


# VU-2
copy = _unary("vmov")
int_to_float = _unary("vitof")
absolute = _unary("vabs")
exp2 = _unary("vexp2")
reciprocal = _unary("vrcp")
rsqrt = _unary("vrsqrt")
add = _binary("vadd")
subtract = _binary("vsub")
multiply = _binary("vmul")
minimum = _binary("vmin")
maximum = _binary("vmax")
less = _binary("vlt")
less_or_equal = _binary("vle")
equal = _binary("veq")
# VU-3 to VU-5
reduce_sum = _reduction("vredsum")
reduce_max = _reduction("vredmax")
argmax = _reduction("vargmax")


def select(out: Tile, condition: Source, if_true: Source, if_false: Source) -> None:
    _elementwise("vsel", out, if_true, if_false, condition)


def column_index(out: Tile) -> None:
    _elementwise("viota", out)


def quantize(out: Tile, a: Source, rule: str) -> None:
    """Fills an MX tile and its scales (VU-6)."""
    if rule not in ("floor", "ceil"):
        raise KernelError(f"the scale rule must be 'floor' or 'ceil', not {rule!r}")
    _elementwise(f"vquant.{rule}", out, a, formats=MX_FORMATS)


def matmul(out: Tile, a: Tile, b: Tile | Transposed, *, accumulate: bool = False) -> None:
    """out = a × b, or with `accumulate` out + a × b. An MX `b` must be transposed (TU-1)."""
    stored = b.tile if isinstance(b, Transposed) else b
    _check_format(out, (Format.F32,))
    if (a.format, stored.format) not in _MODES or (stored is b and stored.format != Format.BF16):
        form = stored.format.name + ("" if stored is b else " transposed")
        raise KernelError(f"a tensor unit cannot multiply {a.format.name} by {form} (TU-2)")
    _check_equal("rows", out.rows, a.rows)
    _check_equal("columns", out.columns, b.columns)
    _check_equal("depths", a.columns, b.rows)
    if not _is_empty(out):
        for slot, tile in ((Slot.D, out), (Slot.A, a), (Slot.B, stored)):
            _bind(slot, tile)
        name = ("mma" if accumulate else "mm") + (".nn" if stored is b else ".nt")
        _issue(name, out.rows, out.columns, a.columns)


def _collective(name: str, out: Tile, a: Tile, scope: Scope, depth: Int | None = None) -> None:
    _check_equal("rows", out.rows, a.rows)
    if name != "allgather":
        _check_equal("columns", out.columns, a.columns)
    for slot, tile in ((Slot.D, out), (Slot.A, a)):
        _check_format(tile, (Format.F32,))
        _bind(slot, tile)
    _issue(name, a.rows, a.columns, depth, scope=scope)


def all_reduce_sum(out: Tile, a: Tile, scope: Scope = Scope.CHIP) -> None:
    _collective("allreduce.sum", out, a, scope)


def all_reduce_max(out: Tile, a: Tile, scope: Scope = Scope.CHIP) -> None:
    _collective("allreduce.max", out, a, scope)


def all_gather(out: Tile, a: Tile, scope: Scope = Scope.CHIP) -> None:
    """Sets the members' tiles side by side, in order of rank (NET-2)."""
    _collective("allgather", out, a, scope, a.columns)


def broadcast(out: Tile, a: Tile, root: Int, scope: Scope = Scope.CHIP) -> None:
    _collective("broadcast", out, a, scope, root)


def barrier(scope: Scope = Scope.CHIP) -> None:
    _note_instruction("barrier", None)
    current().emit("barrier", scope=scope)


@dataclass(frozen=True, eq=False)
class Flag:
    """A word in the receiver's memory, and the value that says that a `put` has arrived."""

    address: Int
    value: Int


def put(out: Tile, a: Tile, peer: Int, *, flag: Flag | None = None) -> None:
    """Copies `a` to `out` in `peer`, which is chip × 256 + slice, and then sets its `flag` (GEN-1)."""
    if flag:
        _set_state(
            "tset", Slot.C, (flag.address, flag.value), format=Format.F32, broadcast=False, stream=False
        )
    _check_format(a, _FLOATS)
    _check_format(out, (a.format,))
    _check_equal("rows", out.rows, a.rows)
    _check_equal("columns", out.columns, a.columns)
    _bind(Slot.D, out)
    _bind(Slot.A, a)
    _issue("put.flag" if flag else "put", a.rows, row_bytes(a.columns, a.format), peer)


def wait(flag: Flag) -> None:
    """Holds the core until this slice's own flag has at least its value (GEN-3)."""
    current().note(lambda show: f"wait {describe(flag.address)}, {describe(flag.value)}")
    current().emit("wait", rs1=to_register(flag.address), rs2=to_register(flag.value))


def wait_for(tile: Tile) -> None:
    """Holds the core until every earlier write of a tile's first element has finished (TILE-8)."""
    _check_format(tile, (Format.F32,))
    if not _is_empty(tile):
        load(tile.address)


def prefetch(tile: Tile) -> None:
    """Asks the L1 for a tile's elements and scales (TILE-7)."""
    regions = [(tile.address, tile.stride, tile.rows, row_bytes(tile.columns, tile.format))]
    if tile.scales:
        regions.append(
            (tile.scales.address, tile.scales.stride, ceil_divide(tile.columns, MX_BLOCK), tile.rows)
        )
    for address, stride, runs, size in regions if not _is_empty(tile) else ():
        _set_state("tset", Slot.A, (address, stride), format=Format.F32, broadcast=False, stream=tile.stream)
        _note_operand(tile)
        _issue("prefetch", runs, smaller(size, MAX_DIMENSION))
