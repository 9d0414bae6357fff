"""Every trap that a slice raises alone (TRAP-1), and the regions and fields that the checks rest on."""

from dataclasses import replace

import pytest

from tepin_refmodel import checks
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.core import Core, Fault, Halt
from tepin_refmodel.memory import Region
from tepin_refmodel.slice import run_slice
from tepin_spec.config import PRESETS
from tepin_spec.isa import Csr, Format, Scope, Slot, TensorOp, Unit, VectorOp
from tepin_spec.machine import Cause

CONFIG = replace(PRESETS["small"], hbm_mib=1)
END, BAD_LINE = 1 << 20, 0x9000
F32, BF16, E4M3, E5M2, E2M1, IMM = Format
OK, ILLEGAL, BREAKPOINT, MISALIGNED, BAD_ADDRESS, BAD_OPERAND, BUS_ERROR, *_ = Cause


@pytest.fixture
def last_event(failing_memory):
    def run(code, entry=0):
        return list(run_slice(Core(CONFIG, failing_memory(code, [BAD_LINE])), entry))[-1]

    return run


def slot(name, element=F32, address=0x1000, stride=0, broadcast=0, scales=(0x2000, 0)):
    index = Slot[name.upper()]
    steps = [
        {1: address, 2: stride},
        ("tset", {"slot": index, "rs1": 1, "rs2": 2, "format": element, "broadcast": broadcast}),
    ]
    if name != "c":
        steps += [{1: scales[0], 2: scales[1]}, ("tscale", {"slot": index, "rs1": 1, "rs2": 2})]
    return steps


def tile(name, *slots, m=1, n=1, k=0, **operands):
    setup = [step for steps in (slot("d", address=0x3000), *slots) for step in steps]
    return [*setup, {1: m, 2: n, 3: k}, ("tsetk", {"rs1": 3}), (name, {"rs1": 1, "rs2": 2, **operands})]


def access(name, address):
    return [{1: address}, (name, {"rs1": 1})]


BF16_PAIR = slot("a", BF16), slot("b", BF16)
CASES = {
    "ISA-1 zero word": (ILLEGAL, [0]),
    "ISA-3 ebreak": (BREAKPOINT, [("ebreak", {})]),
    "ISA-4 fence.i": (ILLEGAL, [0x100F]),
    "ISA-5 cycle": (ILLEGAL, [("csrrs", {"csr": 0xC00})]),
    "ISA-5 write from x0": (ILLEGAL, [("csrrw", {"csr": Csr.MHARTID})]),
    "ISA-5 set from a register that holds 0": (ILLEGAL, [("csrrs", {"csr": Csr.CHIPS, "rs1": 5})]),
    "ISA-5 clear of nothing": (OK, [("csrrci", {"csr": Csr.CHIPS})]),
    "ISA-6 misaligned comes first": (MISALIGNED, access("lw", END + 2)),
    "ISA-6 misaligned store": (MISALIGNED, access("sh", 0x1001)),
    "ISA-6 load into x0": (BAD_ADDRESS, access("lb", END)),
    "ISA-6 store": (BAD_ADDRESS, access("sw", END)),
    "ISA-6 last word": (OK, access("sw", END - 4)),
    "ISA-7 jal": (MISALIGNED, [("jal", {"imm": 6})]),
    "ISA-7 jalr": (MISALIGNED, access("jalr", 0x103)),
    "ISA-7 taken": (MISALIGNED, [("beq", {"imm": 2})]),
    "ISA-7 not taken": (OK, [("bne", {"imm": 2})]),
    "MEM-7 load": (BUS_ERROR, access("lw", BAD_LINE + 60)),
    "PORT-5 store": (BUS_ERROR, access("sb", BAD_LINE)),
    "MEM-7 tile read": (BUS_ERROR, tile("vmov", slot("a", address=BAD_LINE - 4), n=2)),
    "PORT-7 tile write": (BUS_ERROR, tile("viota", slot("d", address=BAD_LINE))),
    "TILE-1 reserved format": (ILLEGAL, [0x0B | 6 << 25]),
    "TILE-5 M": (BAD_OPERAND, tile("vmov", m=0x1_0000, n=0)),
    "TILE-5 largest N": (OK, tile("vmov", m=0, n=0xFFFF)),
    "TILE-5 K": (BAD_OPERAND, tile("mm.nt", *BF16_PAIR, k=0x1_0000)),
    "TILE-5 unused K and slot": (OK, tile("vmov", slot("b", E5M2, END + 1), k=0x1_0000)),
    "TILE-5 no e5m2": (BAD_OPERAND, tile("vquant.ceil", slot("d", E5M2))),
    "TILE-5 operand before alignment": (BAD_OPERAND, tile("vmov", slot("d", address=1), slot("a", E4M3))),
    "TILE-5 alignment before address": (MISALIGNED, tile("vmov", slot("d", address=END), slot("a", BF16, 1))),
    "TILE-5 stride, though empty": (MISALIGNED, tile("vsel", slot("c", stride=2), m=0)),
    "TILE-5 empty": (OK, tile("vredsum", slot("d", address=END), n=0)),
    "TILE-5 ends at the end": (OK, tile("vmov", slot("a", BF16, END - 6), n=3)),
    "TILE-5 ends past the end": (BAD_ADDRESS, tile("vmov", slot("a", BF16, END - 6), n=4)),
    "TILE-4 does not wrap": (BAD_ADDRESS, tile("vmov", slot("a", stride=2**32 - 4), m=2)),
    "TILE-4 K of 0": (OK, tile("mm.nn", slot("a", BF16, END), slot("b", BF16, END))),
    "TILE-2 broadcast": (OK, tile("vmov", slot("a", F32, END - 4, broadcast=1), n=9)),
    "TILE-2 imm": (OK, tile("vmov", slot("a", IMM, 2**32 - 1, 3))),
    "TILE-2 odd e2m1": (BAD_ADDRESS, tile("vquant.floor", slot("d", E2M1, END - 1), n=3)),
    "TILE-3 scales": (BAD_ADDRESS, tile("vquant.floor", slot("d", E4M3, scales=(END - 1, 1)), n=33)),
    "TU-1 b of nt": (OK, tile("mm.nt", slot("a", BF16), slot("b", BF16, END - 2, 2), k=1)),
    "TU-1 b of nn": (BAD_ADDRESS, tile("mm.nn", slot("a", BF16), slot("b", BF16, END - 4, 4), k=2)),
    "TU-2 mixed pair": (OK, tile("mm.nt", slot("a", E4M3), slot("b", E2M1), k=1)),
    "TU-2 mixed pair reversed": (BAD_OPERAND, tile("mm.nt", slot("a", E2M1), slot("b", E4M3))),
    "TU-2 nn is BF16": (BAD_OPERAND, tile("mma.nn", slot("a", E4M3), slot("b", E4M3))),
    "TU-2 d": (BAD_OPERAND, tile("mm.nt", slot("d", BF16), *BF16_PAIR)),
    "TU-2 broadcast": (BAD_OPERAND, tile("mm.nt", slot("a", BF16, broadcast=1), slot("b", BF16))),
    "VU-1 d with broadcast": (BAD_OPERAND, tile("viota", slot("d", broadcast=1))),
    "VU-2 d as imm": (BAD_OPERAND, tile("viota", slot("d", IMM))),
    "VU-3 d": (BAD_OPERAND, tile("vredmax", slot("d", BF16))),
    "VU-3 one column": (OK, tile("vargmax", slot("d", address=END - 4), n=5)),
    "VU-6 d": (BAD_OPERAND, tile("vquant.floor")),
    "NET-2 format": (BAD_OPERAND, tile("allreduce.sum", slot("a", BF16))),
    "NET-2 root": (BAD_OPERAND, tile("broadcast", k=2, scope=Scope.GROUP)),
    "NET-2 last root": (OK, tile("broadcast", k=3, scope=Scope.SYSTEM)),
    "NET-2 gather fits": (OK, tile("allgather", slot("d", address=END - 28), k=2, scope=Scope.CHIP)),
    "NET-2 gather": (BAD_ADDRESS, tile("allgather", slot("d", address=END - 24), k=2, scope=Scope.CHIP)),
    "NET-2 barrier": (OK, [*slot("a", E5M2), ("barrier", {})]),
}


@pytest.mark.parametrize("name", CASES)
def test_last_instruction(assemble, last_event, name):
    cause, steps = CASES[name]
    code = assemble(*steps, ("ecall", {}))
    assert last_event(code) == (Fault(len(code) - 8, cause) if cause else Halt(len(code) - 4))


@pytest.mark.parametrize(("pc", "cause"), [(END + 2, MISALIGNED), (END, BAD_ADDRESS), (BAD_LINE, BUS_ERROR)])
def test_fetch(last_event, pc, cause):
    """ISA-7, MEM-7."""
    assert last_event(b"", entry=pc) == Fault(pc, cause)


def test_an_end_that_wraps_is_caught(assemble, last_event, monkeypatch):
    end = Region.end.fget
    monkeypatch.setattr(Region, "end", property(lambda region: end(region) % 2**32))
    with pytest.raises(AssertionError):
        test_last_instruction(assemble, last_event, "TILE-4 does not wrap")


def test_regions():
    """TILE-3, TILE-4."""
    a, b = Operand(100, 50, E4M3, 0, 0, 200, 8), Operand(300, 60, E2M1, 0, 0, 400, 9)
    command = Command(Unit.TENSOR, TensorOp.MMA_NT, 2, 3, 33, Operand(0, 16), a, b)
    d = Region(0, 16, 2, 12)
    sources = [Region(100, 50, 2, 33), Region(200, 8, 2, 2), Region(300, 60, 3, 17), Region(400, 9, 2, 3)]
    assert (checks.writes(CONFIG, command), checks.reads(CONFIG, command)) == ([d], [d, *sources])
    assert checks.reads(CONFIG, replace(command, op=TensorOp.MM_NT)) == sources


def test_unused_fields_are_dropped():
    """PORT-7."""
    used = {"op": VectorOp.VMOV, "m": 2, "n": 3, "a_address": 7, "a_format": IMM}
    used |= {"d_address": 64, "d_stride": 8, "d_format": BF16}
    noise = {"a_stride": 5, "b_format": 7, "d_scale_address": 9}
    assert checks.used_fields(CONFIG, Command.from_fields(Unit.VECTOR, used | noise)) == used
