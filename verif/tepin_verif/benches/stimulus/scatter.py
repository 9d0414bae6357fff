"""Programs whose operands lie all over the HBM, with strides and sizes of every length (TILE-4, TILE-5)."""

from dataclasses import replace
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import MAX_DIMENSION, Collective, Format, Scope, VectorOp

from .assembly import CODE_BYTES, DATA_BYTES, WORD_MASK, Assembly, Program
from .operations import COLLECTIVES, collective_header, collective_op, tensor_forms, tensor_op, vector_op
from .placement import alignment, filled
from .programs import scalar_access, start_log
from .tiles import Operand, TileOp
from .values import Flavour

_REMEMBERED_EDGES = 12


class Scatter:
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
    code, placer, extent = Assembly(base), Scatter(random, config), []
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


def vast_program(random: Random, config: ChipConfig, base: int, length: int) -> Program:
    """Instructions of any size on every unit, with loads, stores and prefetches at their operands' edges."""
    code, placer = Assembly(base), Scatter(random, config)
    start_log(code)
    for step in range(length):
        code.step()
        code.tile(_vast_op(placer, config))
        byte, draw = random.choice(placer.edges[-6:]) - random.getrandbits(1), random.random()
        if draw < 0.15 and 0 <= byte < config.hbm_bytes - 1 and not -2 < byte - base < CODE_BYTES:
            scalar_access(random, code, frozenset({byte}), step)
    return replace(code.finish("a program of vast operands"), hollow=True)


def borderline_program(random: Random, config: ChipConfig, base: int) -> Program:
    """Instructions that are legal but for one change, which TILE-5 may or may not refuse."""
    code, placer = Assembly(base), Scatter(random, config)
    for _ in range(4):
        code.tile(_changed(random, config, _vast_op(placer, config)))
    return replace(code.finish("a program of borderline instructions"), hollow=True, trap=None)


def prefetch_program(random: Random, config: ChipConfig, base: int) -> Program:
    """Bursts of prefetches, with a long run, many rows, and rows that leave the HBM (TILE-7)."""
    code = Assembly(base)
    for rows, size, stride, repeats in (
        (1, MAX_DIMENSION - random.randrange(0x4000), 0, 1),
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


def _computation(placer: Scatter, config: ChipConfig, m: int, n: int, k: int) -> TileOp:
    random, draw = placer.random, placer.random.random()
    if draw < 0.45:
        return tensor_op(placer, *random.choice(tensor_forms(config)), m, n, k)
    if draw < 0.65:
        return vector_op(placer, config, random.choice((VectorOp.VSEL, VectorOp.VQUANT_CEIL)), m, k)
    return vector_op(placer, config, random.choice(list(VectorOp)), m, n)


def _vast_op(placer: Scatter, config: ChipConfig) -> TileOp:
    random = placer.random
    # A row of the widest all-gather must fit in the HBM.
    limit = min(MAX_DIMENSION - 5, config.hbm_bytes // (8 * config.slices))
    m, n, k = (
        random.choice((1 + any_length(random, limit - 1), random.randint(1, limit), random.randint(1, 3)))
        for _ in "mnk"
    )
    if random.random() < 0.75:
        return _computation(placer, config, m, n, k)
    op, scope = random.choice(COLLECTIVES), random.choice(list(Scope))
    return collective_op(placer, collective_header(random, config, op, scope, m, n))


def _changed(random: Random, config: ChipConfig, op: TileOp) -> TileOp:
    if not op.slots:
        return op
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
    regions = op.regions(slot)
    for plane, region in enumerate(regions[-1:] if op.op is Collective.ALLGATHER else regions):
        room = config.hbm_bytes - region.address - (region.rows - 1) * region.stride - region.size
        for shift in (room, room + alignment(None if plane else old.format)):
            if plane:
                choices.append(replace(old, scale_address=old.scale_address + shift & WORD_MASK))
            else:
                choices.append(replace(old, address=old.address + shift & WORD_MASK))
    return replace(op, slots={**op.slots, slot: random.choice(choices)})
