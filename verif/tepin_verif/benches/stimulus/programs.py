"""Random tile programs whose instructions and scalar accesses overlap all the time (MEM-2, TILE-8)."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Format, RemoteOp, Scope, TensorOp, VectorOp

from .assembly import T0, T1, Assembly, Program
from .copies import copy_op, wait, wait_for_mail
from .operations import COLLECTIVES, collective_header, collective_op, tensor_forms, tensor_op, vector_op
from .placement import Arena, Pool, filled
from .scalar import LOADS, STORES
from .seats import Seat
from .tiles import Operand, TileOp, row_bytes
from .values import Flavour

_VALUE, _LOG = 7, 8
_ARITHMETIC = (VectorOp.VMOV, VectorOp.VADD, VectorOp.VSUB, VectorOp.VMAX)


def random_headers(
    random: Random, config: ChipConfig, count: int, scopes: Sequence[Scope] = tuple(Scope)
) -> list[TileOp]:
    """Small collectives for every member to issue, of which a few are empty."""
    return [
        collective_header(
            random,
            config,
            random.choice(COLLECTIVES),
            random.choice(scopes),
            random.choice((0, 1, 1, 1, 2, 2, 3)),
            random.randint(0, min(18, 1 + 64 // config.slices)),
        )
        for _ in range(count)
    ]


def moving_headers(random: Random, config: ChipConfig, count: int) -> list[TileOp]:
    """Small collectives of the whole chip, each of which reads and writes something."""
    ops = random.choices([op for op in COLLECTIVES if op is not Collective.BARRIER], k=count)
    widest = min(6, 1 + 64 // config.slices)
    return [
        collective_header(random, config, op, Scope.CHIP, random.randint(1, 3), random.randint(1, widest))
        for op in ops
    ]


def random_op(pool: Pool, config: ChipConfig) -> TileOp:
    """A small tensor or vector instruction that keeps TILE-6. A few are empty."""
    random = pool.random
    while True:
        m, n = random.randint(1, 4), random.randint(1, 12)
        if random.random() < 0.05:
            m, n = random.choice(((0, n), (m, 0)))
        if random.random() < 0.3:
            op = tensor_op(pool, *random.choice(tensor_forms(config)), m, n, random.randint(0, 40))
        else:
            name = random.choice(random.choice((_ARITHMETIC, list(VectorOp))))
            op = vector_op(pool, config, name, m, n * random.choice((1, 1, 3)))
        if op.is_defined():
            return op


def tile_program(
    random: Random,
    config: ChipConfig,
    base: int,
    length: int,
    headers: Sequence[TileOp] = (),
    seat: Seat | None = None,
) -> Program:
    """`length` tile instructions in one small pool, with the collectives of `headers` among them in order.

    Given a seat, it also has copies and waits, for the bench to answer.
    """
    code = Assembly(base)
    pool = Pool(random, code.data)
    code.image += pool.image()
    start_log(code)
    places = set(random.sample(range(length + len(headers)), len(headers)))
    collectives = iter(headers)
    for step in range(length + len(headers)):
        if step in places:
            op = defined_collective(pool, next(collectives))
        else:
            op = (
                _random_copy(pool, config, seat)
                if seat and random.random() < 0.25
                else random_op(pool, config)
            )
        code.step()
        code.tile(op)
        draw = random.random()
        if draw < 0.15 and step not in places:
            code.words.append(code.words[-1])
        elif draw < 0.5 and (touched := random.choice((op.reads, op.writes))):
            code.step()
            scalar_access(random, code, touched, step, waits=bool(seat))
        elif draw < 0.6:
            code.step()
            _prefetch(random, config, code)
        elif draw < 0.7 and seat:
            code.step()
            wait_for_mail(random, code, step)
    return replace(code.finish("a random tile program"), seat=seat)


def _random_copy(pool: Pool, config: ChipConfig, seat: Seat) -> TileOp:
    random = pool.random
    m, n = random.choice((0, *[1, 2, 3] * 4)), random.randint(0, 2 * config.link_bytes_per_cycle + 8)
    op = random.choice((*RemoteOp, RemoteOp.GET))
    return copy_op(pool, config, op, seat.peer(random, config), m, n, Format.F32)


def large_program(random: Random, config: ChipConfig) -> Program:
    """Quantise, multiply, add and reduce, twice over, on rows that all fall in a few sets of the L1."""
    code = Assembly(0x1000)
    arena = _Crowd(random, code.data, min(config.l1_kib * 1024 // 4, config.hbm_bytes // 256))
    m, n, k = 6, config.tile_columns + 3, 96
    for element in (Format.E4M3, Format.E2M1):
        code.step()
        quantise = vector_op(arena, config, VectorOp.VQUANT_CEIL, m, k, d=element, a=Format.F32)
        products = [tensor_op(arena, TensorOp.MM_NT, (element, element), m, n, k) for _ in range(2)]
        for op in (quantise, *products):
            code.image += filled(random, op, Flavour.ORDINARY).image
        code.tile(quantise)
        for product in products:
            code.prefetch(product.slots["b"], n, row_bytes(element, k))
            code.tile(replace(product, slots={**product.slots, "a": quantise.slots["d"]}))
        first, second = (product.slots["d"] for product in products)
        code.tile(TileOp(VectorOp.VADD, m, n, 0, {"d": first, "a": first, "b": second}))
        header = collective_header(random, config, Collective.ALLREDUCE_SUM, Scope.CHIP, m, n)
        code.tile(replace(header, slots={"d": second, "a": first}))
    return replace(code.finish("a large program"), extent=arena.runs)


class _Crowd(Arena):
    """Lays the rows of small operands `pitch` apart, each operand a little after the one before."""

    def __init__(self, random: Random, start: int, pitch: int) -> None:
        super().__init__(random, start)
        self.pitch = pitch
        self.runs: list[tuple[int, int]] = []

    def place(self, kind: Format | None, rows: int, size: int, *, source: bool) -> tuple[int, int]:
        address, stride = self.next, self.pitch if rows <= 8 else size
        self.next += -(-rows * stride // self.pitch) * self.pitch + 4 * self.random.randrange(8)
        self.runs += ((address + row * stride, size) for row in range(rows))
        return address, stride


def collective_program(random: Random, base: int, headers: Sequence[TileOp]) -> Program:
    """Only these collectives, each on data of its own."""
    code = Assembly(base)
    arena = Arena(random, code.data)
    for header in headers:
        job = filled(random, collective_op(arena, header), random.choice(list(Flavour)))
        code.step()
        code.image += job.image
        code.tile(job.op)
    program = code.finish("a program of collectives")
    return replace(program, extent=[(code.data, arena.next - code.data)])


def relay_program(random: Random, config: ChipConfig, base: int) -> Program:
    """All-reduces that each read what the one before wrote, and overwrite what it read (TILE-8)."""
    code = Assembly(base)
    header = collective_header(random, config, Collective.ALLREDUCE_MAX, Scope.CHIP, 1, 4)
    for turn in range(12):
        d, a = (Operand(code.data + 16 * (side % 2)) for side in (turn, turn + 1))
        code.step()
        code.tile(replace(header, slots={"d": d, "a": a}))
    return code.finish("a relay of all-reduces")


def mail_program(random: Random, base: int, count: int, seat: Seat) -> Program:
    """Only waits, for values of every kind (GEN-3)."""
    code = Assembly(base)
    for number in range(count):
        code.step()
        wait_for_mail(random, code, number)
    return replace(code.finish("a program of waits"), seat=seat)


def every_collective(random: Random, config: ChipConfig, widest: int = 20) -> list[TileOp]:
    """Each operation in each scope."""
    return [
        collective_header(random, config, op, scope, random.randint(1, 3), random.randint(1, widest))
        for op in COLLECTIVES
        for scope in Scope
    ]


def fresh_state_program(config: ChipConfig) -> Program:
    """Uses the tile state as a start leaves it (ISA-2), and the first and last bytes of the HBM (TILE-5)."""
    code = Assembly(0x40)
    last = config.hbm_bytes - 8
    code.image.append((0, bytes(range(1, 17))))
    code.emit("vadd", rs1=code.li(T0, 1), rs2=code.li(T1, 2))
    code.tset("d", Operand(last))
    code.emit("vsel", rs1=code.li(T0, 1), rs2=code.li(T1, 2))
    code.emit("lw", rd=_VALUE, rs1=code.li(T0, last), imm=4)
    code.emit("sb", rs2=_VALUE, rs1=T0, imm=7)
    code.emit("sw", rs2=_VALUE, imm=16)
    # An empty instruction is checked for no address, however large its other size.
    code.tile(TileOp(VectorOp.VMOV, 0xFFFF, 0, 0, dict.fromkeys("da", Operand(0xFFFF_FFF0, 0xFFFF_FFF0))))
    program = code.finish("the program on fresh tile state")
    return replace(program, extent=[(0, 0x40), (config.hbm_bytes - 0x40, 0x40)])


def countdown(base: int, turns: int) -> Assembly:
    """A loop that keeps the core busy from within one line, for more code to follow."""
    code = Assembly(base)
    code.li(T0, turns)
    code.emit("addi", rd=T0, rs1=T0, imm=-1)
    code.emit("bne", rs1=T0, imm=-4)
    return code


def defined_collective(pool: Pool, header: TileOp) -> TileOp:
    for _ in range(20):
        if (op := collective_op(pool, header)).is_defined():
            return op
    # A wide chip's all-gather covers the whole zone, so its source lies before it.
    assert header.op is Collective.ALLGATHER
    return replace(op, slots={**op.slots, "a": Operand(pool.zones[Format.F32] - 0x100, 0)})


def start_log(code: Assembly) -> None:
    """Points a register at the memory where `scalar_access` keeps what it loads."""
    code.li(_LOG, code.data + 0x7800)


def scalar_access(
    random: Random, code: Assembly, touched: frozenset[int], step: int, *, waits: bool = False
) -> None:
    """At the first or last byte of a region, at one inside it, or just outside. A `wait` ends at once."""
    ordered = sorted(touched)
    byte = random.choice((ordered[0], ordered[-1], random.choice(ordered), ordered[-1] + 1))
    if waits and random.random() < 0.2:
        wait(code, byte - byte % 4, 0)
        return
    name, size = random.choice((*LOADS.items(), *STORES.items(), *STORES.items()))
    code.li(T0, byte - byte % size)
    if name in STORES:
        code.emit(name, rs1=T0, rs2=code.li(_VALUE, 0x3C3C_3C3C ^ random.getrandbits(32) & 0x0303_0303))
    else:
        code.emit(name, rd=_VALUE, rs1=T0)
        log(code, _VALUE, step)


def log(code: Assembly, register: int, step: int) -> None:
    code.emit("sw", rs2=register, rs1=_LOG, imm=4 * (step % 500))


def _prefetch(random: Random, config: ChipConfig, code: Assembly) -> None:
    """TILE-7: any format, sizes modulo 65,536, and runs that leave the HBM."""
    address = random.choice((code.data + random.randrange(0x1800), config.hbm_bytes - 100, 0xFFFF_FFC1))
    stride = random.choice((0, 64, 100, 0x8000_0000))
    operand = Operand(address, stride, random.choice(list(Format)), stream=random.random() < 0.5)
    rows, size = (random.randint(0, limit) + random.choice((0, 0, 0x1_0000)) for limit in (3, 200))
    code.prefetch(operand, rows, size)
