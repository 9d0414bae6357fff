"""Puts, gets and flags, their packets and their checks, against cases worked from the spec."""

from dataclasses import asdict, replace

import pytest

from tepin_refmodel import checks, mesh, order, remote
from tepin_refmodel.collective import join_op
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.core import Core, Fault, Halt, Issue, Load, Wait
from tepin_refmodel.memory import Region
from tepin_refmodel.packet import Packet
from tepin_spec.config import PRESETS
from tepin_spec.isa import Collective, Format, RemoteOp, Scope, Unit
from tepin_spec.machine import Cause
from tepin_spec.packets import Kind
from tepin_spec.ports import packet_fields

CONFIG = replace(PRESETS["small"], groups=2, slices_per_group=2, hbm_mib=1, link_bytes_per_cycle=8)
END, BAD_LINE = 1 << 20, 0x40
PUT, PUT_FLAG, GET = RemoteOp


def command(op, m=2, n=10, k=0x0103, d=(0x501, 0x20), a=(0x3, 0x40), c=(0x800, 7)):
    """GEN-1: the formats and flags are ones that nothing else would allow."""
    d, a, c = (Operand(*slot, Format.IMM, broadcast=1) for slot in (d, a, c))
    return Command(Unit.REMOTE, op, m, n, k, d, a, c=c)


@pytest.fixture
def counting(failing_memory):
    """Makes a memory in which each of the first 256 bytes holds its address."""
    return lambda bad_lines=(): failing_memory(bytes(range(256)), bad_lines)


def copy(memory, peer_memory, command):
    """Runs a command at both ends, and gives the cause that `done` reports."""
    sent, read_cause = remote.requests(CONFIG, memory, command, 0, 0)
    responses = [remote.serve(peer_memory, request) for request in sent]
    return remote.receive(CONFIG, memory, command, responses) or read_cause


def test_a_packet_has_the_fields_of_the_pins():
    assert set(asdict(Packet(0, 0, 0, 0, 0, 0, 1))) == {name for name, _ in packet_fields(CONFIG)}


def test_put_flag_cuts_each_run_and_ends_with_the_flag(counting):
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
def test_an_empty_copy_sends_only_its_flag(counting, op, kinds, empty):
    packets, _ = remote.requests(CONFIG, counting(), command(op, **empty), 0, 0)
    assert [packet.kind for packet in packets] == kinds


def test_a_failed_read_sends_zeros_and_goes_on(counting):
    """GEN-9, PORT-7."""
    packets, cause = remote.requests(CONFIG, counting([BAD_LINE]), command(PUT_FLAG), 0, 0)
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
def test_a_server_answers_the_source(counting, kind, address, data, answer, afterwards):
    """GEN-9."""
    memory = counting([BAD_LINE])
    response = remote.serve(memory, Packet(kind, 1, 3, 4, 2, address, 4, data))
    assert response == Packet(answer[0], 4, 2, 1, 3, address, 4, *answer[1:])
    assert memory.read(0x10, 5).hex() == afterwards


def test_put_flag_lands_in_the_peer(counting):
    """GEN-1: the bytes between the runs stay."""
    peer = counting()
    assert copy(counting(), peer, command(PUT_FLAG, d=(0x81, 11))) == Cause.NONE
    assert peer.read(0x80, 23) == bytes([0x80, *range(3, 13), 0x8B, *range(0x43, 0x4D), 0x96])
    assert peer.read(0x800, 4) == bytes([7, 0, 0, 0])


def test_get_writes_every_response_even_with_error(counting):
    """GEN-10."""
    memory = counting()
    cause = copy(memory, counting([BAD_LINE]), command(GET, d=(0x81, 11)))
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
def test_a_failed_access_at_either_end_is_a_bus_error(counting, op, own, peers, cause):
    """GEN-2."""
    assert copy(counting(own), counting(peers), command(op)) == cause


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


@pytest.fixture
def core_at_wait(assemble, failing_memory):
    def make(address, least):
        code = assemble({1: address, 2: least}, ("wait", {"rs1": 1, "rs2": 2}), ("ecall", {}))
        core = Core(CONFIG, failing_memory(code, [BAD_LINE]))
        for _ in range(4):
            core.step()
        return core

    return make


def test_wait_reads_again_until_its_word_is_high_enough(core_at_wait):
    """GEN-3: the comparison is unsigned."""
    core = core_at_wait(0x100, 0x8000_0000)
    for word, pc, retired in [(0, 16, 4), (0x7FFF_FFFF, 16, 4), (0x8000_0000, 20, 5)]:
        core.memory.write(0x100, word.to_bytes(4, "little"))
        assert (core.step(), core.pc, core.retired) == (Wait(16, 0x100, 0x8000_0000, word), pc, retired)
    assert core.step() == Halt(20)


@pytest.mark.parametrize(
    ("address", "cause"), [(END + 2, Cause.MISALIGNED), (END, Cause.BAD_ADDRESS), (BAD_LINE, Cause.BUS_ERROR)]
)
def test_wait_is_checked_as_lw_is(core_at_wait, address, cause):
    assert core_at_wait(address, 0).step() == Fault(16, cause)
