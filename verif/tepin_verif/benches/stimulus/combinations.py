"""Programs for the core's bench that go through every case of a kind, where random ones would miss some.

All are hollow: the bench's units compute nothing for them.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from random import Random

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import MAX_DIMENSION, Collective, Format, RemoteOp, Scope, TensorOp, Unit, VectorOp

from .assembly import T0, Assembly, Program
from .copies import CopyOp, copy_op
from .operations import BF16_MODE, collective_header, tensor_op, vector_op
from .overlaps import Side
from .placement import Arena, operand
from .programs import countdown
from .seats import Seat
from .tiles import Operand, TileOp
from .traps import with_slot

Change = Callable[[TileOp], TileOp]


class Combinations:
    def __init__(self, random: Random, config: ChipConfig, base: int, seat: Seat) -> None:
        self.random, self.config, self.base, self.seat = random, config, base, seat

    def violations(self) -> Iterator[Program]:
        """Each way to misalign an instruction, and each two faults of one cause at once (TILE-5)."""
        _, arena = self._start()
        gather = self._collective(arena, Collective.ALLGATHER)
        for op in (self._product(arena), self._select(arena), gather, self._copy(arena, RemoteOp.PUT_FLAG)):
            slots = "c" if isinstance(op, CopyOp) else list(op.slots)
            fields = (["address"], ["stride"], ["address", "stride"])
            for each in product(slots, fields, (1, 2)):
                yield self._changed(op, partial(_misaligned, *each))
            misalignments: list[Change] = [partial(_misaligned, slot, ["address"], 1) for slot in slots]
            for changes in (misalignments, _bad_operands(op)):
                yield from (self._changed(op, *pair) for pair in combinations(changes, 2))
        broadcast = replace(self._collective(arena, Collective.BROADCAST), k=self.config.slices)
        yield from (self._changed(broadcast, change) for change in _bad_operands(broadcast))

    def hazards(self) -> Program:
        """Pairs that meet in one region of each, for every two kinds of region (TILE-4, TILE-8)."""
        code, arena = self._start()
        scaled = partial(tensor_op, arena, TensorOp.MM_NT, (Format.E4M3, Format.E2M1), 2, 3, 40)
        quantiser = partial(vector_op, arena, self.config, VectorOp.VQUANT_CEIL, 2, 40, a=Format.F32)
        written = [(scaled, "d", False), (quantiser, "d", True)]
        kinds = written + [(scaled, *each) for each in product("ab", (False, True))]
        for pair in product(kinds, repeat=2):
            if any(kind in written for kind in pair):
                code.step()
                for make, slot, scales in pair:
                    code.tile(Side(make(), slot, scales).moved(code.data, LINE_BYTES).op)
                code.emit("barrier")
        return self._finish(code, "a program of every kind of hazard")

    def faults(self, ahead: int) -> Iterator[Program]:
        """An error from each unit, and a mismatch, with so many instructions before it in the window."""
        reduce = partial(self._collective, op=Collective.ALLREDUCE_SUM)
        get = partial(self._copy, op=RemoteOp.GET)
        makers: list[Callable[[Arena], TileOp]] = [self._product, self._select, get, reduce, reduce]
        for make, mismatches in zip(makers, (False, False, False, False, True), strict=True):
            code, arena = self._start()
            link = Operand(code.data)
            for _ in range(ahead):
                code.tile(TileOp(VectorOp.VMOV, 1, 1, 0, {"d": link, "a": link}))
            code.tile(op := make(arena))
            program = self._finish(code, f"a fault of {op.name} behind {ahead} instructions")
            failing = frozenset({op.slots["d"].address // LINE_BYTES})
            yield replace(program, mismatch=0) if mismatches else replace(program, bad_reads=failing)

    def late_store(self) -> Program:
        """A product fails behind a vector instruction, and a store that must not start follows a pause."""
        code, arena = self._start()
        code.tile(self._select(arena))
        code.tile(op := self._product(arena))
        code.words += countdown(self.base, 40).words
        code.emit("sw", rs1=code.li(T0, code.data))
        program = self._finish(code, "a fault long before a store")
        return replace(program, bad_reads=frozenset({op.slots["d"].address // LINE_BYTES}))

    def every_channel(self, times: int = 1) -> Program:
        """It sends something to each unit, and on each of the core's channels to the L1."""
        code, arena = self._start()
        for _ in range(times):
            ops = [self._product(arena), self._select(arena), self._copy(arena, RemoteOp.PUT)]
            for op in (*ops, self._collective(arena, Collective.ALLREDUCE_SUM)):
                code.tile(op)
        code.prefetch(Operand(code.data, LINE_BYTES), 3, 2 * LINE_BYTES)
        code.emit("sw", rs1=code.li(T0, code.data), rs2=T0)
        code.emit("lw", rd=T0, rs1=T0)
        return self._finish(code, "a program that uses every channel")

    def _changed(self, op: TileOp, *changes: Change) -> Program:
        code = Assembly(self.base)
        for change in changes:
            op = change(op)
        code.tile(op)
        return self._finish(code, f"the faulty {op}")

    def _product(self, arena: Arena) -> TileOp:
        return tensor_op(arena, TensorOp.MM_NT, BF16_MODE, 2, 3, 4)

    def _select(self, arena: Arena) -> TileOp:
        formats = {slot: self.random.choice((Format.F32, Format.BF16)) for slot in "dabc"}
        return vector_op(arena, self.config, VectorOp.VSEL, 2, 3, **formats)

    def _collective(self, arena: Arena, op: Collective) -> TileOp:
        header = collective_header(self.random, self.config, op, Scope.CHIP, 1, 3)
        columns = header.n + header.members * header.k
        slots = {slot: operand(arena, Format.F32, 1, columns, source=False) for slot in "da"}
        return replace(header, slots=slots)

    def _copy(self, arena: Arena, op: RemoteOp) -> TileOp:
        return copy_op(arena, self.config, op, self.seat.peer(self.random, self.config), 2, 3)

    def _start(self) -> tuple[Assembly, Arena]:
        code = Assembly(self.base)
        return code, Arena(self.random, code.data + 8 * LINE_BYTES, aligned=True)

    def _finish(self, code: Assembly, name: str) -> Program:
        return replace(code.finish(name), hollow=True, trap=None, seat=self.seat)


def _misaligned(slot: str, fields: list[str], bit: int, op: TileOp) -> TileOp:
    return with_slot(op, slot, **{field: getattr(op.slots[slot], field) | bit for field in fields})


def _bad_operands(op: TileOp) -> list[Change]:
    """Changes that each cause `BAD_OPERAND`, on most chips and in most systems."""
    changes: list[Change] = [partial(replace, m=MAX_DIMENSION + 1), partial(replace, n=MAX_DIMENSION + 1)]
    if isinstance(op, CopyOp):
        return [*changes, lambda op: replace(op, k=op.k | 0xFF), lambda op: replace(op, k=op.k | 0xFF00)]
    changes += (partial(with_slot, slot=slot, format=Format.E2M1) for slot in op.slots)
    plain = "d" if op.unit == Unit.VECTOR else list(op.slots)
    changes += (partial(with_slot, slot=slot, broadcast=True) for slot in plain)
    if op.uses_k:
        changes.append(partial(replace, k=MAX_DIMENSION + 1))
    if op.unit == Unit.COLLECTIVE:
        changes.append(partial(replace, scope=Scope.SYSTEM))
    return changes
