"""Puts, gets and flags, from a command's packets to whole systems, against cases worked from the spec."""

from dataclasses import asdict, replace

import pytest

from tepin_refmodel import checks, mesh, order, remote
from tepin_refmodel.chip import Chip
from tepin_refmodel.collective import join_op
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.core import Core, Fault, Halt, Issue, Load, Wait
from tepin_refmodel.l1 import L1
from tepin_refmodel.memory import Memory, Region
from tepin_refmodel.packet import Packet
from tepin_spec.config import PRESETS
from tepin_spec.errors import ChipError
from tepin_spec.isa import Collective, Csr, Format, RemoteOp, Scope, Slot, Unit
from tepin_spec.machine import Cause, Trap
from tepin_spec.packets import Kind
from tepin_spec.ports import packet_fields

CONFIG = replace(PRESETS["small"], groups=2, slices_per_group=2, hbm_mib=1, link_bytes_per_cycle=8)
END, BAD_LINE = 1 << 20, 0x40
PUT, PUT_FLAG, GET = RemoteOp


def command(op, m=2, n=10, k=0x0103, d=(0x501, 0x20), a=(0x3, 0x40), c=(0x800, 7)):
    """GEN-1: the formats and flags are ones that nothing else would allow."""
    d, a, c = (Operand(*slot, Format.IMM, broadcast=1) for slot in (d, a, c))
    return Command(Unit.REMOTE, op, m, n, k, d, a, c=c)


def counting(bad_lines=()):
    """Each of the first 256 bytes holds its address."""
    hbm = Memory(END)
    hbm.write(0, bytes(range(256)))
    return L1(CONFIG, hbm, bad_lines)


def test_a_packet_has_the_fields_of_the_pins():
    assert set(asdict(Packet(0, 0, 0, 0, 0, 0, 1))) == {name for name, _ in packet_fields(CONFIG)}


def test_put_flag_cuts_each_run_and_ends_with_the_flag():
    """GEN-10."""
    assert remote.requests(CONFIG, counting(), command(PUT_FLAG), slice_index=2, chip=4) == (
        [
            Packet(Kind.PUT, 1, 3, 4, 2, 0x501, 8, 0x0A09_0807_0605_0403),
            Packet(Kind.PUT, 1, 3, 4, 2, 0x509, 2, 0x0C0B),
            Packet(Kind.PUT, 1, 3, 4, 2, 0x521, 8, 0x4A49_4847_4645_4443),
            Packet(Kind.PUT, 1, 3, 4, 2, 0x529, 2, 0x4C4B),
            Packet(Kind.FLAG, 1, 3, 4, 2, 0x800, 4, 7),
        ],
        Cause.NONE,
    )


@pytest.mark.parametrize(("op", "kinds"), [(PUT, []), (GET, []), (PUT_FLAG, [Kind.FLAG])])
@pytest.mark.parametrize("empty", [{"m": 0}, {"n": 0}])
def test_an_empty_copy_sends_only_its_flag(op, kinds, empty):
    assert [packet.kind for packet in remote.requests(CONFIG, counting(), command(op, **empty))[0]] == kinds


def test_a_failed_read_sends_zeros_and_goes_on():
    """GEN-9, PORT-7."""
    packets, cause = remote.requests(CONFIG, counting([BAD_LINE]), command(PUT_FLAG))
    assert [(packet.data, packet.error) for packet in packets[1:]] == [(0x0C0B, 0), (0, 0), (0, 0), (7, 0)]
    assert cause == Cause.BUS_ERROR


@pytest.mark.parametrize(
    ("kind", "address", "data", "answer", "afterwards"),
    [
        (Kind.PUT, 0x11, 0xCCDD, (Kind.ACK, 0, 0), "10ddcc0000"),
        (Kind.FLAG, 0x10, 7, (Kind.ACK, 0, 0), "0700000014"),
        (Kind.GET, 0x11, 0, (Kind.DATA, 0x1413_1211, 0), "1011121314"),
        (Kind.PUT, BAD_LINE, 1, (Kind.ACK, 0, 1), "1011121314"),
        (Kind.GET, BAD_LINE - 1, 0, (Kind.DATA, 0, 1), "1011121314"),
    ],
)
def test_a_server_answers_the_source(kind, address, data, answer, afterwards):
    """GEN-9."""
    memory = counting([BAD_LINE])
    response = remote.serve(memory, Packet(kind, 1, 3, 4, 2, address, 4, data))
    assert response == Packet(answer[0], 4, 2, 1, 3, address, 4, *answer[1:])
    assert memory.read(0x10, 5).hex() == afterwards


def test_get_writes_every_response_even_with_error():
    """GEN-10."""
    memory = counting()
    cause = remote.execute(CONFIG, memory, counting([BAD_LINE]), command(GET, d=(0x81, 11)))
    assert memory.read(0x80, 23) == bytes([0x80, *range(3, 13), 0x8B, *[0] * 10, 0x96])
    assert cause == Cause.BUS_ERROR


@pytest.mark.parametrize(
    ("op", "own", "peers", "cause"),
    [
        *((op, [], [], Cause.NONE) for op in RemoteOp),
        (PUT, [0], [], Cause.BUS_ERROR),
        (PUT, [], [0x500], Cause.BUS_ERROR),
        (PUT_FLAG, [], [0x800], Cause.BUS_ERROR),
        (GET, [0x500], [], Cause.BUS_ERROR),
    ],
)
def test_a_failed_access_at_either_end_is_a_bus_error(op, own, peers, cause):
    """GEN-2."""
    assert remote.execute(CONFIG, counting(own), counting(peers), command(op)) == cause


@pytest.mark.parametrize(
    ("instruction", "cause"),
    [
        (command(PUT_FLAG, c=(END - 4, 1)), Cause.NONE),
        (command(PUT, k=0x0002), Cause.NONE),
        (command(PUT, k=0x0102), Cause.BAD_OPERAND),
        (command(PUT, k=0x0104), Cause.BAD_OPERAND),
        (command(GET, k=0x0200, m=0), Cause.BAD_OPERAND),
        (command(PUT, k=0x1_0000), Cause.BAD_OPERAND),
        (command(PUT_FLAG, n=0x1_0000, c=(2, 1)), Cause.BAD_OPERAND),
        (command(PUT_FLAG, m=0, c=(END + 2, 1)), Cause.MISALIGNED),
        (command(PUT, c=(END + 2, 1)), Cause.NONE),
        (command(PUT_FLAG, n=0, c=(END, 1)), Cause.BAD_ADDRESS),
        (command(PUT, d=(END - 42, 32)), Cause.NONE),
        (command(PUT, d=(END - 41, 32)), Cause.BAD_ADDRESS),
        (command(PUT, a=(END - 41, 32)), Cause.BAD_ADDRESS),
        (command(GET, a=(END - 41, 32)), Cause.BAD_ADDRESS),
        (command(GET, m=0, a=(2 * END, 0)), Cause.NONE),
        (Command(Unit.COLLECTIVE, join_op(Scope.SYSTEM, Collective.BARRIER)), Cause.BAD_OPERAND),
        (Command(Unit.COLLECTIVE, join_op(Scope.CHIP, Collective.BARRIER)), Cause.NONE),
    ],
)
def test_checks_on_slice_2_of_the_second_of_two_chips(instruction, cause):
    """GEN-2, TILE-5, NET-1."""
    assert checks.check(CONFIG, instruction, 2, 1, 2) == cause


def test_only_the_local_region_counts_for_hazards():
    """GEN-2."""
    put, get = command(PUT_FLAG), command(GET)
    assert (checks.reads(CONFIG, put), checks.writes(CONFIG, put)) == ([Region(3, 0x40, 2, 10)], [])
    assert (checks.reads(CONFIG, get), checks.writes(CONFIG, get)) == ([], [Region(0x501, 0x20, 2, 10)])


def test_only_put_flag_uses_c():
    fields = {
        "op": 0,
        "m": 2,
        "n": 10,
        "k": 0x103,
        "d_address": 0x501,
        "d_stride": 0x20,
        "a_address": 3,
        "a_stride": 0x40,
    }
    assert checks.used_fields(CONFIG, command(PUT)) == fields
    assert checks.used_fields(CONFIG, command(PUT_FLAG)) == fields | {
        "op": 1,
        "c_address": 0x800,
        "c_stride": 7,
    }


@pytest.mark.parametrize(
    ("event", "releases", "acquires"),
    [
        (Issue(0, command(PUT_FLAG)), True, False),
        (Issue(0, command(PUT)), False, False),
        (Issue(0, command(GET)), False, False),
        (Issue(0, Command(Unit.COLLECTIVE, join_op(Scope.CHIP, Collective.BARRIER))), True, True),
        (Issue(0, Command(Unit.COLLECTIVE, Collective.ALLREDUCE_MAX)), False, False),
        (Wait(0, 0, 0, 0), False, True),
        (Load(0, 0, 4, 0), False, False),
    ],
)
def test_what_releases_and_acquires(event, releases, acquires):
    """GEN-5."""
    assert (order.releases(event), order.acquires(event)) == (releases, acquires)


@pytest.mark.parametrize(
    ("kind", "chip", "outlet"),
    [
        (Kind.PUT, 5, "request_rx3"),
        (Kind.GET, 5, "request_rx3"),
        (Kind.ACK, 5, "response_rx3"),
        (Kind.FLAG, 0, "port_request_rx"),
        (Kind.DATA, 6, "port_response_rx"),
    ],
)
def test_where_a_packet_leaves_the_mesh(kind, chip, outlet):
    """GEN-13."""
    assert mesh.outlet(Packet(kind, chip, 3, 5, 1, 0, 4), chip=5) == outlet


def core_at_wait(assemble, address, least):
    memory = L1(CONFIG, Memory(END), [BAD_LINE])
    memory.write(0, assemble({1: address, 2: least}, ("wait", {"rs1": 1, "rs2": 2}), ("ecall", {})))
    core = Core(CONFIG, memory)
    for _ in range(4):
        core.step()
    return core


def test_wait_reads_again_until_its_word_is_high_enough(assemble):
    """GEN-3: the comparison is unsigned."""
    core = core_at_wait(assemble, 0x100, 0x8000_0000)
    for word, pc, retired in [(0, 16, 4), (0x7FFF_FFFF, 16, 4), (0x8000_0000, 20, 5)]:
        core.memory.write(0x100, word.to_bytes(4, "little"))
        assert (core.step(), core.pc, core.retired) == (Wait(16, 0x100, 0x8000_0000, word), pc, retired)
    assert core.step() == Halt(20)


@pytest.mark.parametrize(
    ("address", "cause"), [(END + 2, Cause.MISALIGNED), (END, Cause.BAD_ADDRESS), (BAD_LINE, Cause.BUS_ERROR)]
)
def test_wait_is_checked_as_lw_is(assemble, address, cause):
    assert core_at_wait(assemble, address, 0).step() == Fault(16, cause)


def tset(slot, address, stride=0):
    return [{1: address, 2: stride}, ("tset", {"slot": slot, "rs1": 1, "rs2": 2})]


def copy(name, peer, source, target, size):
    """`put.flag` sets the word at 0x800 to 1."""
    slots = [*tset(Slot.A, source), *tset(Slot.D, target), *tset(Slot.C, 0x800, 1)]
    return [*slots, {1: 1, 2: size, 3: peer}, ("tsetk", {"rs1": 3}), (name, {"rs1": 1, "rs2": 2})]


WAIT = [{1: 0x800, 2: 1}, ("wait", {"rs1": 1, "rs2": 2})]
BARRIER = ("barrier", {"scope": Scope.CHIP})


def system(assemble, programs, chips):
    machine = Chip(CONFIG, chips)
    for index in range(chips * CONFIG.slices):
        machine.write(index, 0, assemble(*programs.get(index, []), ("ecall", {})))
    return machine


def test_a_message_goes_down_a_chain_through_two_chips(assemble):
    """GEN-4, GEN-6: each slice waits for the next higher one, and slice 0 then gets from the highest."""
    peers = [0x000, 0x001, 0x002, 0x003, 0x100, 0x101, 0x102]
    programs = {index + 1: [*WAIT, *copy("put.flag", k, 0x901, 0x901, 11)] for index, k in enumerate(peers)}
    programs[0] = [*WAIT, *copy("get", 0x103, 0x907, 0x90C, 5), *copy("put.flag", 0x103, 0, 0, 0)]
    programs[7] = [*copy("put.flag", 0x102, 0x901, 0x901, 11), *WAIT]
    machine = system(assemble, programs, chips=2)
    machine.write(7, 0x901, b"hello world")
    assert machine.run(0).traps == ()
    assert machine.read(0, 0x900, 18) == b"\0hello worldworld\0"


def test_a_barrier_orders_a_put_before_a_get(assemble):
    programs = {index: [BARRIER] for index in range(4)}
    programs[3] = [*copy("put", 1, 0x900, 0xA00, 2), BARRIER]
    programs[0] = [BARRIER, *copy("get", 1, 0xA00, 0xB00, 2)]
    machine = system(assemble, programs, chips=1)
    machine.write(3, 0x900, b"hi")
    assert machine.run(0).traps == ()
    assert machine.read(0, 0xB00, 2) == b"hi"


def test_the_csrs_place_a_slice_in_its_system(assemble):
    """ISA-5."""
    steps = []
    for offset, csr in enumerate([Csr.MHARTID, Csr.CHIPID, Csr.CHIPS]):
        steps += [("csrrs", {"rd": 1, "csr": csr}), ("sb", {"rs2": 1, "imm": 0x700 + offset})]
    machine = system(assemble, {6: steps}, chips=3)
    machine.run(0)
    assert list(machine.read(6, 0x700, 3)) == [2, 1, 3]


def test_a_wait_that_cannot_end_is_a_deadlock_unless_a_slice_traps(assemble):
    """GEN-8."""
    with pytest.raises(ChipError, match=r"deadlocked.*slice 2 at pc 0x00000010"):
        system(assemble, {2: WAIT}, chips=1).run(0)
    machine = system(assemble, {2: WAIT, 5: [("barrier", {"scope": Scope.SYSTEM})]}, chips=2)
    assert machine.run(0).traps == (Trap(5, Cause.BAD_OPERAND, 0),)
