"""Pairs of instructions whose strided operands meet at an edge, by a byte or not quite (TILE-4, TILE-8).

Hardware that tracks hazards more finely than by first and last byte goes wrong at such edges. The older of a
pair is held back behind a slow instruction, so the younger one overtakes it if the hazard is missed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Format, RemoteOp, VectorOp

from .assembly import DATA_BYTES, Assembly, Program
from .copies import CopyOp, copy_op, least_step
from .operations import collective_op, fp8_formats, tensor_forms, tensor_op, vector_op
from .placement import Arena, filled
from .programs import scalar_access, start_log
from .seats import Seat
from .tiles import Operand, Region, TileOp
from .values import Flavour

_BASE = 0x1000
_HOLD_CYCLES = 200


@dataclass(frozen=True)
class Side:
    """One instruction of a pair, and which of its regions meets the other: a slot's elements or scales."""

    op: TileOp
    slot: str
    scales: bool

    @property
    def region(self) -> Region:
        """For an all-gather's destination, a row runs from its first share to its last."""
        if self.op.op is Collective.ALLGATHER and self.slot == "d":
            first, *_ = shares = self.op.regions("d")
            return replace(first, size=shares[-1].address + first.size - first.address)
        return self.op.regions(self.slot)[self.scales]

    @property
    def step(self) -> int:
        """What its address and stride must be multiples of (TILE-5)."""
        return least_step(self.op, self.slot, scales=self.scales)

    def moved(self, address: int, stride: int) -> "Side":
        operand = self.op.slots[self.slot]
        if self.scales:
            operand = replace(operand, scale_address=address, scale_stride=stride)
        else:
            operand = replace(operand, address=address, stride=stride)
        return replace(self, op=replace(self.op, slots={**self.op.slots, self.slot: operand}))


def overlap_program(
    random: Random, config: ChipConfig, count: int, headers: Sequence[TileOp] = (), seat: Seat | None = None
) -> Program:
    """`count` pairs, with the collectives of `headers` among them in order, and loads and stores.

    Given a seat, it also has copies and waits.
    """
    code = Assembly(_BASE)
    start_log(code)
    code.image.append((code.data, b"\x3c" * 4))
    arena = Arena.anywhere(random, config)
    arena.next = start = max(arena.next, code.data + DATA_BYTES)
    for step, (older, younger) in enumerate(pairs(arena, config, count, headers, seat)):
        code.step()
        for side in (younger, older):
            if not isinstance(side.op, CopyOp):
                code.image += filled(random, side.op, Flavour.ORDINARY).image
        for op in _hold(config, older, code.data):
            code.tile(op)
        code.tile(older.op)
        code.tile(younger.op)
        if random.random() < 0.4:
            region = random.choice((older, younger)).region
            row = random.choice(region.starts)
            scalar_access(random, code, frozenset({row, row + region.size - 1}), step, waits=bool(seat))
    program = code.finish("a program of overlapping pairs")
    return replace(program, extent=[*program.extent, (start, arena.next - start)], seat=seat)


def stride_program(config: ChipConfig) -> Program:
    """Pairs that would interleave if their strides were equal. One bit differs, so their second rows meet."""
    code = Assembly(_BASE)
    start = code.data + DATA_BYTES
    for bit in range(3, ((config.hbm_bytes - start - 4) // 3).bit_length()):
        code.step()
        apart = 1 << bit
        written = {"d": Operand(start, 3 * apart), "a": Operand(code.data + 8)}
        read = {"d": Operand(code.data + 16, 4), "a": Operand(start + apart, 2 * apart)}
        older, younger = (TileOp(VectorOp.VMOV, 2, 1, 0, slots) for slots in (written, read))
        for op in (*_hold(config, Side(older, "d", False), code.data), older, younger):
            code.tile(op)
    return replace(code.finish("a program of strides that differ in one bit"), hollow=True)


def pairs(
    arena: Arena, config: ChipConfig, count: int, headers: Sequence[TileOp] = (), seat: Seat | None = None
) -> Iterator[tuple[Side, Side]]:
    """Each pair has memory of its own, and at least one of the two regions that meet is written."""
    random = arena.random
    places = dict(zip(sorted(random.sample(range(count), len(headers))), headers, strict=True))
    for index in range(count):
        written = random.choice(((True, False), (True, False), (False, True), (False, True), (True, True)))
        ops = [
            _copy(arena, config, writes, seat)
            if seat and random.random() < 0.25
            else _op(arena, config, writes)
            for writes in written
        ]
        if header := places.get(index):
            ops[random.randrange(2)] = _collective(arena, header)
        older, younger = (_side(random, op, writes) for op, writes in zip(ops, written, strict=True))
        if random.random() < 0.5:
            yield _meet(arena, older, younger)
        else:
            younger, older = _meet(arena, younger, older)
            yield older, younger


def _op(arena: Arena, config: ChipConfig, writes: bool) -> TileOp:
    """Only a quantiser writes, and only an MX product reads, regions with no alignment."""
    random, draw = arena.random, arena.random.random()
    m, n = random.randint(1, 5), random.randint(1, 10)
    if draw < (0.25 if writes else 0.6):
        return tensor_op(arena, *random.choice(tensor_forms(config)), m, n, random.randint(1, 70))
    if writes and draw < 0.7:
        element = random.choice((*fp8_formats(config), Format.E2M1))
        return vector_op(
            arena, config, VectorOp.VQUANT_CEIL, m, random.randint(1, 70), d=element, a=Format.F32
        )
    element = random.choice((Format.F32, Format.BF16))
    op = random.choice((VectorOp.VMOV, VectorOp.VSUB))
    return vector_op(arena, config, op, m, n, d=element, a=element, b=element)


def _copy(arena: Arena, config: ChipConfig, writes: bool, seat: Seat) -> TileOp:
    random = arena.random
    op = RemoteOp.GET if writes else RemoteOp.PUT
    return copy_op(arena, config, op, seat.peer(random, config), random.randint(1, 5), random.randint(1, 40))


def _collective(arena: Arena, header: TileOp) -> TileOp:
    while (op := collective_op(arena, header)).slots["a"] == op.slots["d"]:
        pass
    return op


def _side(random: Random, op: TileOp, writes: bool) -> Side:
    slot = "d" if writes else random.choice([slot for slot in op.slots if slot != "d"])
    has_scales = op.op is not Collective.ALLGATHER and len(op.regions(slot)) > 1
    return Side(op, slot, has_scales and random.random() < 0.3)


def _meet(arena: Arena, left: Side, right: Side) -> tuple[Side, Side]:
    """Ends a row of `left` where a row of `right` begins, give or take the least step."""
    random, sides = arena.random, (left, right)
    strides = _strides(random, left, right)
    reach = max(
        side.region.rows * max(stride, side.region.size) for side, stride in zip(sides, strides, strict=True)
    )
    edge = arena.place(Format.F32, 1, 2 * reach + 16, source=False)[0] + reach + 4
    step = max(left.step, right.step)
    end = begin = edge + -edge % 4 + random.randrange(0, 4, step)
    shift = random.choice((1, 1, 1, 0, 0, -1)) * min(left.step, right.step)
    if left.step <= right.step:
        end += shift
    else:
        begin -= shift
    starts = (end - left.region.size, begin)
    # Often it is their first rows that meet, as with two strips of columns in one matrix.
    level = random.random() < 0.4
    first, second = (
        side.moved(start - (0 if level else random.randrange(side.region.rows)) * stride, stride)
        for side, start, stride in zip(sides, starts, strides, strict=True)
    )
    return first, second


def _strides(random: Random, left: Side, right: Side) -> list[int]:
    """Mostly equal, or a step apart. A tight one makes the other edges meet too, a row further on."""
    step = max(left.step, right.step)
    both = left.region.size + right.region.size
    least = max(side.region.size for side in (left, right) if side.slot == "d")  # TILE-6
    power = 1 << both.bit_length()
    shared = max(least, random.choice((both - step, both, both + random.randrange(32), power, power, least)))
    strides = [shared + -shared % step] * 2
    index = random.randrange(2)
    side, usual = (left, right)[index], strides[index]
    other = random.choice((usual, usual, usual, usual + side.step, usual - side.step, 2 * usual, 0))
    if other >= side.region.size or side.slot != "d":
        strides[index] = other
    return strides


def _hold(config: ChipConfig, side: Side, constant: int) -> list[TileOp]:
    """A slow instruction that writes a word of the other operand of `side`, and so delays it (TILE-8).

    A copy's other operand is in the peer, so an earlier copy waits for that word.
    """
    other = side.op.slots["a" if side.slot == "d" else "d"]
    behind: list[TileOp] = []
    if isinstance(side.op, CopyOp):
        other = Operand(constant + 4)
        behind.append(CopyOp(RemoteOp.PUT, 1, 4, side.op.k, dict.fromkeys("da", other)))
    slots = {"d": Operand(other.address & ~3), "a": Operand(constant, broadcast=True)}
    return [TileOp(VectorOp.VREDMAX, 1, _HOLD_CYCLES * config.vector_lanes, 0, slots), *behind]
