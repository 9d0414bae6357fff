"""Collectives through the endpoints and the network, against numpy, and the link's flits against the spec."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from tepin_refmodel import endpoint, fp32, network
from tepin_refmodel.collective import MATCH, MISMATCH, join_op
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.memory import Memory
from tepin_spec.config import PRESETS
from tepin_spec.isa import Collective, Scope, Unit
from tepin_spec.machine import Cause

CONFIG = replace(PRESETS["tiny"], groups=3, slices_per_group=5)
SMALL = PRESETS["small"]
M, N, D_COLUMNS = 2, 7, 128
A, D = 0x1000, 0x2000
every_scope = pytest.mark.parametrize("scope", Scope)


def run(operation, scope, values, k=0, config=CONFIG):
    """Each slice's D after one collective on values[slice]. Addresses differ between slices."""
    d, op = Operand(D, 4 * D_COLUMNS), join_op(scope, operation)
    memories, commands, ups = [], [], []
    for index, matrix in enumerate(values):
        a = Operand(A + 4 * index, 4 * N)
        memory, command = Memory(), Command(Unit.COLLECTIVE, op, M, N, k, d, a)
        memory.write(a.address, matrix.tobytes())
        memories.append(memory)
        commands.append(command)
        ups.append(endpoint.send(config, index, memory, command))
    for index, down in network.answers(config, ups).items():
        assert endpoint.receive(config, memories[index], commands[index], down) == Cause.NONE
    data = b"".join(memory.read(D, 4 * M * D_COLUMNS) for memory in memories)
    return np.frombuffer(data, values.dtype).reshape(-1, M, D_COLUMNS)


def members(values, scope, index):
    return values[index // 5 * 5 :][:5] if scope == Scope.GROUP else values


def padded(matrix):
    return np.pad(matrix, ((0, 0), (0, D_COLUMNS - matrix.shape[1])))


@every_scope
def test_sum_follows_the_tree(rng, scope):
    """NET-3, bit for bit. K is unused, so it may be anything (NET-4)."""
    values = rng.normal(size=(15, M, N)).astype(np.float32)
    groups = [((v[0] + v[1]) + (v[2] + v[3])) + v[4] for v in values.reshape(3, 5, M, N)]
    for index, d in enumerate(run(Collective.ALLREDUCE_SUM, scope, values, k=2**31)):
        expected = groups[index // 5] if scope == Scope.GROUP else (groups[0] + groups[1]) + groups[2]
        np.testing.assert_array_equal(d, padded(expected))


@every_scope
def test_max(rng, scope):
    values = rng.normal(size=(15, M, N)).astype(np.float32)
    values[6, 1, 2] = np.nan
    for index, d in enumerate(run(Collective.ALLREDUCE_MAX, scope, values)):
        np.testing.assert_array_equal(d, padded(members(values, scope, index).max(axis=0)))


@every_scope
def test_gather_and_broadcast_copy(rng, scope):
    """NET-1, NET-2: a pitch of N + 1 leaves gaps."""
    values = rng.integers(0, 2**32, (15, M, N), np.uint32)
    for index, d in enumerate(run(Collective.ALLGATHER, scope, values, k=N + 1)):
        shares = np.pad(members(values, scope, index), ((0, 0), (0, 0), (0, 1)))
        np.testing.assert_array_equal(d, padded(np.hstack(shares)))
    for index, d in enumerate(run(Collective.BROADCAST, scope, values, k=3)):
        np.testing.assert_array_equal(d, padded(members(values, scope, index)[3]))


def test_one_member_copies():
    """NET-3: even a NaN's bits."""
    values = np.full((1, M, N), 0xFFFF_FFFF, np.uint32)
    d = run(Collective.ALLREDUCE_SUM, Scope.CHIP, values, config=PRESETS["slice"])
    np.testing.assert_array_equal(d[0], padded(values[0]))


def test_a_sum_in_rank_order_is_caught(rng, monkeypatch):
    monkeypatch.setattr(
        network, "_tree", lambda rule, values: reduce(lambda a, b: fp32.each(rule, a, b), values)
    )
    with pytest.raises(AssertionError):
        test_sum_follows_the_tree(rng, Scope.GROUP)


GROUP, CHIP, SYSTEM = (Command(Unit.COLLECTIVE, join_op(scope, Collective.BARRIER)) for scope in Scope)
HALT, EMPTY = endpoint.halt_command(), Command(Unit.COLLECTIVE, Collective.ALLGATHER, m=3)


@pytest.mark.parametrize(
    ("programs", "statuses"),
    [
        ([[GROUP, GROUP, CHIP]] * 2 + [[CHIP]] * 2, [[MATCH] * 3] * 2 + [[MATCH]] * 2),
        ([[EMPTY, HALT]] * 4, [[MATCH] * 2] * 4),
        ([[EMPTY], [replace(EMPTY, k=1)], [], []], [[MISMATCH]] * 2 + [[]] * 2),
        ([[GROUP], [HALT], [HALT], [HALT]], [[MISMATCH]] * 2 + [[]] * 2),
        ([[CHIP]] * 2 + [[SYSTEM]] * 2, [[MISMATCH]] * 4),
        ([[GROUP, CHIP]] * 2 + [[HALT]] * 2, [[MATCH, MISMATCH]] * 2 + [[MISMATCH]] * 2),
    ],
    ids=["independent groups", "empty", "K differs", "never joined", "scopes differ", "halt at the root"],
)
def test_matching(programs, statuses):
    """NET-4 to NET-6. None of these has a payload, so each answer is its status alone."""
    ups = [
        [endpoint.send(SMALL, index, Memory(), command) for command in commands]
        for index, commands in enumerate(programs)
    ]
    assert network.exchange(SMALL, ups) == [[[status] for status in each] for each in statuses]


@pytest.mark.parametrize("command", [GROUP, EMPTY, HALT])
@pytest.mark.parametrize(("status", "cause"), [(MATCH, Cause.NONE), (MISMATCH, Cause.COLLECTIVE_MISMATCH)])
def test_a_status_alone_gives_the_cause_and_touches_nothing(command, status, cause):
    """NET-9, TILE-5."""
    memory = Memory()
    assert (endpoint.receive(SMALL, memory, command, [status]), memory.pages) == (cause, {})


def test_flits():
    """NET-7 to NET-9: a broadcast of 2 rows of 3 from rank 1, two words to a flit."""
    config, memory = replace(SMALL, link_bytes_per_cycle=8), Memory()
    memory.write(0, np.arange(1, 9, dtype="<u4").tobytes())
    command = Command(Unit.COLLECTIVE, 0x23, 2, 3, 1, a=Operand(0, 16))
    header, payload = 0x0001_0003_0002_0023, [0x2_0000_0001, 3, 0x6_0000_0005, 7]
    ups = [[endpoint.send(config, index, memory, command)] for index in range(4)]
    assert ups == [[[header]], [[header, *payload]], [[header]], [[header]]]
    assert network.exchange(config, ups) == [[[0, *payload]]] * 4
    assert endpoint.send(config, 0, memory, replace(endpoint.halt_command(), m=5, k=5)) == [0x3F]


def test_a_link_is_dead_after_a_mismatch():
    """NET-9, while the other group goes on (NET-6)."""
    barrier, halt = [0x04], [0x3F]
    ups = [[barrier, barrier], [halt, barrier], [barrier, halt], [barrier, halt]]
    assert network.exchange(SMALL, ups) == [[[1]], [[1]], [[0]], [[0]]]
