"""Programs whose operands lie all over the HBM, with strides and sizes of every length (TILE-4, TILE-5)."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from random import Random

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import MAX_DIMENSION, Collective, Format, RemoteOp, Scope, Unit, VectorOp

from .assembly import CODE_BYTES, DATA_BYTES, WORD_MASK, Assembly, Program
from .copies import CopyOp, copy_op, least_step
from .operations import COLLECTIVES, collective_header, collective_op, tensor_forms, tensor_op, vector_op
from .placement import alignment, filled
from .programs import scalar_access, start_log
from .seats import Seat
from .tiles import REDUCTIONS, Operand, TileOp
from .values import Flavour

_REMEMBERED_EDGES = 12


class EdgeScatter:
    """Places an operand anywhere, at an end of the HBM, or where a recent one begins or ends."""

    def __init__(self, random: Random, config: ChipConfig) -> None:
        self.random, self.end = random, config.hbm_bytes
        self.edges = [0, self.end]

    def place(self, kind: Format | None, rows: int, size: int, *, source: bool) -> tuple[int, int]:
        random, step = self.random, alignment(kind)
        widest = (self.end - size) // (rows - 1) if rows > 1 else WORD_MASK
        stride = min(widest, size + random.choice((any_length(random, widest), random.randint(0, widest))))
        stride -= stride % step
        span = max(rows - 1, 0) * stride + size
        address, draw = random.randint(0, self.end - span), random.random()
        if draw < 0.3:
            edge, overlap = random.choice(self.edges[-_REMEMBERED_EDGES:]), random.choice((0, step, step))
            address = random.choice((edge - overlap, edge + overlap - span))
        elif draw < 0.35:
            address = self.end
        address = max(0, min(address, self.end - span))
        address -= address % step
        self.edges += (address, address + span) * (1 if source else 2)
        return address, stride


def any_length(random: Random, limit: int) -> int:
    """A number up to `limit`, whose count of bits is uniform."""
    return min(limit, random.getrandbits(random.randint(0, limit.bit_length())))


def scattered_program(random: Random, config: ChipConfig, base: int, length: int) -> Program:
    """Small instructions on far-flung operands, queued behind slow ones so that they fill the window."""
    code, placer = Assembly(base), EdgeScatter(random, config)
    extent: list[tuple[int, int]] = []
    start_log(code)
    own = range(base, base + CODE_BYTES + DATA_BYTES)
    for step in range(length):
        while True:
            sizes = random.randint(1, 3), random.randint(1, 9), random.randint(1, 70)
            op = _computation(placer, config, *sizes)
            if op.is_defined() and not any(byte in own for byte in op.reads | op.writes):
                break
        code.step()
        if step % (2 * config.issue_window) == 0:
            slots = {"d": Operand(code.data), "a": Operand(0, format=Format.IMM)}
            code.tile(TileOp(VectorOp.VREDMAX, 1, 40 * config.issue_window * config.vector_lanes, 0, slots))
        code.image += filled(random, op, random.choice(list(Flavour))).image
        code.tile(op)
        extent += ((start, region.size) for region in op.destination for start in region.starts)
    program = code.finish("a program of scattered operands")
    return replace(program, extent=program.extent + extent)


def vast_program(random: Random, config: ChipConfig, base: int, length: int, seat: Seat) -> Program:
    """Instructions of any size on every unit, with loads, stores and waits at their operands' edges."""
    code, placer = Assembly(base), EdgeScatter(random, config)
    start_log(code)
    for step in range(length):
        code.step()
        code.tile(_vast_op(placer, config, seat))
        byte, draw = random.choice(placer.edges[-6:]) - random.getrandbits(1), random.random()
        if draw < 0.15 and 0 <= byte < config.hbm_bytes - 1 and not -2 < byte - base < CODE_BYTES:
            scalar_access(random, code, frozenset({byte}), step, waits=True)
    return replace(code.finish("a program of vast operands"), hollow=True, seat=seat)


def faulty_program(random: Random, config: ChipConfig, base: int, seat: Seat) -> Program:
    """A chain that fills the window, with a few instructions near its end that meet errors (TRAP-2)."""
    code, placer = Assembly(base), EdgeScatter(random, config)
    link = Operand(code.data)
    for _ in range(random.randint(1, config.issue_window)):
        code.tile(TileOp(VectorOp.VMOV, 1, 1, 0, {"d": link, "a": link}))
    bad_lines, collectives = set(), 0
    for _ in range(5):
        code.tile(op := _vast_op(placer, config, seat))
        collectives += isinstance(op.op, Collective)
        if op.slots and random.random() < 0.4:
            bad_lines.add(op.slots["d"].address // LINE_BYTES)
    code.emit("barrier")
    program = code.finish("a program with faults deep in the window")
    mismatch = random.randint(0, collectives)
    return replace(
        program, hollow=True, trap=None, bad_reads=frozenset(bad_lines), mismatch=mismatch, seat=seat
    )


def borderline_program(random: Random, config: ChipConfig, base: int, seat: Seat) -> Program:
    """Instructions that are legal but for one change, which TILE-5 may or may not refuse."""
    code, placer = Assembly(base), EdgeScatter(random, config)
    for _ in range(4):
        code.tile(_changed(random, _vast_op(placer, config, seat)))
    return replace(code.finish("a program of borderline instructions"), hollow=True, trap=None, seat=seat)


def brink_programs(random: Random, config: ChipConfig, base: int, rounds: int) -> Iterator[Program]:
    """A region ends with the HBM, and then an element past it, for each kind of region (TILE-4, TILE-5)."""
    placer, seen = EdgeScatter(random, config), Counter[Hashable]()
    for _ in range(150 * rounds):
        op = _vast_op(placer, config)
        family = op.op if op.unit != Unit.VECTOR else op.op in REDUCTIONS
        for slot, operand in op.slots.items():
            for scales in range(1 if op.op is Collective.ALLGATHER else len(op.regions(slot))):
                seen[kind := (op.unit, family, slot, operand.format, operand.broadcast, scales)] += 1
                if seen[kind] <= rounds:
                    code = Assembly(base)
                    for past in (False, True):
                        code.tile(at_the_brink(config, op, slot, scales=bool(scales), past=past))
                    name = f"slot {slot} of {op} at the end of the HBM"
                    yield replace(code.finish(name), hollow=True, trap=None)


def at_the_brink(config: ChipConfig, op: TileOp, slot: str, *, scales: bool, past: bool) -> TileOp:
    """Moves a slot's elements or scales so that they end with the HBM, or one element `past` it."""
    placed, last = op.slots[slot], op.regions(slot)[-1 if op.op is Collective.ALLGATHER else scales]
    end = last.address + (last.rows - 1) * last.stride + last.size
    shift = config.hbm_bytes - end + past * least_step(op, slot, scales=scales)
    if scales:
        moved = replace(placed, scale_address=placed.scale_address + shift & WORD_MASK)
    else:
        moved = replace(placed, address=placed.address + shift & WORD_MASK)
    return replace(op, slots={**op.slots, slot: moved})


def prefetch_program(random: Random, config: ChipConfig, base: int) -> Program:
    """Bursts of prefetches, with a long run, many rows, and rows that leave the HBM (TILE-7)."""
    code = Assembly(base)
    for rows, size, stride, repeats in (
        (1, MAX_DIMENSION - random.randrange(0x100), 0, 1),
        (random.randint(256, 600), 1, any_length(random, 0xFFFF), 1),
        *((1 << bit, 1, config.hbm_bytes // 8 + random.randrange(999), 1) for bit in range(9, 16, 3)),
        *(
            (random.randint(1, 4), any_length(random, 255), any_length(random, WORD_MASK), 1)
            for _ in range(30)
        ),
        *((3, 300, random.getrandbits(28), 12) for _ in range(2)),
    ):
        code.step()
        operand = Operand(random.randrange(config.hbm_bytes), stride, stream=random.random() < 0.5)
        code.prefetch(operand, rows, size)
        for _ in range(repeats - 1):
            code.prefetch(replace(operand, address=random.randrange(config.hbm_bytes)), rows, size)
    return code.finish("a program of prefetches")


def _computation(placer: EdgeScatter, config: ChipConfig, m: int, n: int, k: int) -> TileOp:
    random, draw = placer.random, placer.random.random()
    if draw < 0.45:
        return tensor_op(placer, *random.choice(tensor_forms(config)), m, n, k)
    if draw < 0.65:
        return vector_op(placer, config, random.choice((VectorOp.VSEL, VectorOp.VQUANT_CEIL)), m, k)
    return vector_op(placer, config, random.choice(list(VectorOp)), m, n)


def _vast_op(placer: EdgeScatter, config: ChipConfig, seat: Seat | None = None) -> TileOp:
    random = placer.random
    # A row of the widest all-gather must fit in the HBM.
    limit = min(MAX_DIMENSION - 5, config.hbm_bytes // (8 * config.slices))
    m, n, k = (
        random.choice((1 + any_length(random, limit - 1), random.randint(1, limit), random.randint(1, 3)))
        for _ in "mnk"
    )
    if seat and random.random() < 0.2:
        return copy_op(placer, config, random.choice(list(RemoteOp)), seat.peer(random, config), m, n)
    if random.random() < 0.75:
        return _computation(placer, config, m, n, k)
    op, scope = random.choice(COLLECTIVES), random.choice(seat.scopes if seat else list(Scope))
    return collective_op(placer, collective_header(random, config, op, scope, m, n))


def _changed(random: Random, op: TileOp) -> TileOp:
    if not op.slots:
        return op
    if isinstance(op, CopyOp) and random.random() < 0.4:
        return replace(op, k=op.k ^ 1 << random.randrange(16))
    if random.random() < 0.2:
        size = random.choice("mnk")
        values = (0, MAX_DIMENSION, op.members, getattr(op, size) | 1 << random.randrange(16, 32))
        sizes = {"m": op.m, "n": op.n, "k": op.k, size: random.choice(values)}
        return replace(op, m=sizes["m"], n=sizes["n"], k=sizes["k"])
    slot = random.choice(list(op.slots))
    old = op.slots[slot]
    choices = [
        replace(old, format=random.choice(list(Format))),
        replace(old, format=random.choice(list(Format))),
        replace(old, broadcast=not old.broadcast),
        replace(old, address=old.address ^ random.choice((1, 2))),
        replace(old, stride=old.stride ^ random.choice((1, 2))),
        replace(old, stride=old.stride ^ 1 << random.randrange(16, 32)),
    ]
    return replace(op, slots={**op.slots, slot: random.choice(choices)})
