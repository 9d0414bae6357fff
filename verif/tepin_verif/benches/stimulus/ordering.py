"""Each kind of instruction before and after a copy, a release and an acquire (GEN-2, GEN-5, TILE-8)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Format, RemoteOp, Scope, TensorOp, VectorOp

from .assembly import T0, Assembly, Program
from .copies import copy_of, wait
from .operations import collective_header
from .seats import Seat
from .tiles import Operand, TileOp

_UNITS = ("tensor", "vector", "collective", "remote")
_FENCES = ("put.flag", "barrier", "wait")
# Whether the older of a pair writes the word that they share, and whether the younger does.
_SHARING = tuple(product((False, True), repeat=2))
_REPEATS = 3


def ordering_program(random: Random, config: ChipConfig, base: int, seat: Seat) -> Program:
    """The older of each pair is repeated, so that it is mostly unfinished when the younger comes."""
    code, pairs = Assembly(base), list(_pairs())
    for number, (older, younger, writes) in enumerate(random.sample(pairs, len(pairs))):
        code.step()
        shared = code.data + 16 * number
        first = shared + 12 if older in _FENCES or younger in _FENCES else shared
        _emit(random, config, code, seat, older, first, shared + 4, writes=writes[0])
        code.words += code.words[-1:] * (_REPEATS - 1)
        _emit(random, config, code, seat, younger, shared, shared + 8, writes=writes[1])
    return replace(code.finish("a program of ordered pairs"), seat=seat)


def _pairs() -> Iterator[tuple[str, str, tuple[bool, ...]]]:
    for older, younger in product(_UNITS, repeat=2):
        if "remote" in (older, younger):
            yield from ((older, younger, writes) for writes in _SHARING)
    for fence, other in product(_FENCES, (*_UNITS, "scalar")):
        for writes in (False, True) if other == "scalar" else (True,):
            yield from ((fence, other, (writes, writes)), (other, fence, (writes, writes)))


def _emit(
    random: Random,
    config: ChipConfig,
    code: Assembly,
    seat: Seat,
    kind: str,
    word: int,
    own: int,
    *,
    writes: bool,
) -> None:
    """An instruction that reads or writes `word`. If it must touch another, that is `own`."""
    d, a = (Operand(word), Operand(own)) if writes else (Operand(own), Operand(word))
    peer = seat.peer(random, config)
    match kind:
        case "tensor":
            factor = replace(a, format=Format.BF16)
            code.tile(TileOp(TensorOp.MM_NT, 1, 1, 2, {"d": d, "a": factor, "b": factor}))
        case "vector":
            code.tile(TileOp(VectorOp.VMOV, 1, 1, 0, {"d": d, "a": a}))
        case "collective":
            header = collective_header(random, config, Collective.ALLREDUCE_MAX, Scope.CHIP, 1, 1)
            code.tile(replace(header, slots={"d": d, "a": a}))
        case "barrier":
            code.tile(collective_header(random, config, Collective.BARRIER, random.choice(seat.scopes), 0, 0))
        case "remote":
            code.tile(copy_of(RemoteOp.GET if writes else RemoteOp.PUT, peer, 1, 4, d=d, a=a))
        case "put.flag":
            code.tile(copy_of(RemoteOp.PUT_FLAG, peer, random.getrandbits(1), 4, d=d, a=a, c=Operand(0, 1)))
        case "wait":
            wait(code, word, 0)
        case _:
            code.emit("sw" if writes else "lw", rs1=code.li(T0, word))
