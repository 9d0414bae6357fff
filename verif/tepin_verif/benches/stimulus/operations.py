"""Builds legal tensor, vector and collective instructions of a given size, with random operands."""

from dataclasses import replace
from itertools import product
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Format, Scope, TensorOp, VectorOp

from . import values
from .placement import Placer, operand
from .tiles import ELEMENT_WISE, QUANTISERS, REDUCTIONS, Operand, TileOp, shape, slots_of

Mode = tuple[Format, Format]

BF16_MODE: Mode = (Format.BF16, Format.BF16)
COLLECTIVES = tuple(op for op in Collective if op != Collective.HALT)
HALT = TileOp(Collective.HALT, 0, 0, 0, {}, Scope.CHIP)


def fp8_formats(config: ChipConfig) -> tuple[Format, ...]:
    return (Format.E4M3, Format.E5M2) if config.e5m2 else (Format.E4M3,)


def mx_modes(config: ChipConfig) -> list[Mode]:
    """The MX pairs of TU-2."""
    fp8 = fp8_formats(config)
    return [*product(fp8, fp8), *product(fp8, [Format.E2M1]), (Format.E2M1, Format.E2M1)]


def tensor_forms(config: ChipConfig) -> list[tuple[TensorOp, Mode]]:
    """Every legal pairing of an instruction and a mode."""
    return [*product(TensorOp, [BF16_MODE]), *product((TensorOp.MM_NT, TensorOp.MMA_NT), mx_modes(config))]


def around(random: Random, step: int, limit: int) -> int:
    """A size from 1 to `limit`: often 1, or next to a multiple of `step`."""
    near = step * random.randint(1, max(1, limit // step)) + random.choice((-1, 0, 0, 1))
    return max(1, min(limit, random.choice((1, near, near, *random.choices(range(1, limit + 1), k=3)))))


def edges(random: Random, step: int) -> tuple[int, ...]:
    """Sizes that end in each way among steps: 1, part of one, one, a ragged end, and two."""
    return 1, random.randrange(2, max(3, step)), step, step + random.randrange(1, step), 2 * step


def tensor_op(placer: Placer, op: TensorOp, mode: Mode, m: int, n: int, k: int) -> TileOp:
    formats = dict(zip("dab", (Format.F32, *mode), strict=True))
    slots = {
        slot: operand(placer, element, *shape(op, slot, m, n, k), source=slot != "d")
        for slot, element in formats.items()
    }
    return TileOp(op, m, n, k, slots)


def vector_op(placer: Placer, config: ChipConfig, op: VectorOp, m: int, n: int, **formats: Format) -> TileOp:
    """A slot named in `formats` is a plain matrix of that format. The others take any legal form."""
    random = placer.random
    if op in QUANTISERS:
        results = (*fp8_formats(config), Format.E2M1)
    else:
        results = (Format.F32,) if op in REDUCTIONS else (Format.F32, Format.F32, Format.BF16)
    d = operand(placer, formats.get("d", random.choice(results)), *shape(op, "d", m, n, 0), source=False)
    slots = {"d": d}
    for slot in slots_of(op)[1:]:
        draw = random.random()
        if slot in formats:
            slots[slot] = operand(placer, formats[slot], m, n, source=True)
        elif draw < 0.1:
            bits = int(values.f32(random, (1, 1), random.choice(list(values.Flavour)))[0, 0])
            slots[slot] = Operand(bits, random.getrandbits(32), Format.IMM, draw < 0.05)
        elif draw < 0.25 and op in ELEMENT_WISE:
            slots[slot] = d
        else:
            element = random.choice((Format.F32, Format.F32, Format.BF16))
            slots[slot] = operand(placer, element, m, n, source=True, broadcast=draw > 0.85)
    return TileOp(op, m, n, 0, slots)


def members(config: ChipConfig, scope: Scope, slice_index: int) -> range:
    """The slices that share a collective with this one, by rank (NET-1)."""
    if scope != Scope.GROUP:
        return range(config.slices)
    first = slice_index - slice_index % config.slices_per_group
    return range(first, first + config.slices_per_group)


def collective_header(
    random: Random, config: ChipConfig, op: Collective, scope: Scope, m: int, n: int
) -> TileOp:
    """What all members agree on (NET-4). `collective_op` gives each its operands."""
    count = len(members(config, scope, 0))
    if op == Collective.BARRIER:
        m = n = 0
    k = {Collective.ALLGATHER: n + random.choice((0, 0, 1, 5)), Collective.BROADCAST: random.randrange(count)}
    return TileOp(op, m, n, k.get(op, 0), {}, scope, count)


def collective_op(placer: Placer, header: TileOp) -> TileOp:
    if not slots_of(header.op):
        return header
    gathers = header.op is Collective.ALLGATHER
    d = operand(
        placer, Format.F32, header.m, header.n + gathers * (header.members - 1) * header.k, source=False
    )
    in_place = not gathers and placer.random.random() < 0.3
    a = d if in_place else operand(placer, Format.F32, header.m, header.n, source=True)
    return replace(header, slots={"d": d, "a": a})
