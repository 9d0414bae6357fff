"""The core's rates and scheduling policy, which the spec leaves free and so its bench cannot judge."""

from collections import deque
from dataclasses import dataclass, field, replace

import pytest

from tepin_hw.core.core import Core
from tepin_spec.config import LINE_BYTES, PRESETS
from tepin_spec.isa import Format, Scope, Slot, encode
from tepin_spec.machine import Cause, State

CONFIG = replace(PRESETS["small"], issue_window=4)
UNITS = ("tensor0", "tensor1", "vector", "endpoint", "remote")
ONE, ADDRESS = 1, 2
PROLOGUE = [encode("addi", rd=ONE, imm=1), encode("tsetk", rs1=ONE)]


@dataclass
class Run:
    """Cycles of a run's events. A command is known by the page of its destination."""

    retired: list = field(default_factory=list)
    started: dict = field(default_factory=dict)
    finished: dict = field(default_factory=dict)
    units: dict = field(default_factory=dict)
    commands: list = field(default_factory=list)
    prefetches: list = field(default_factory=list)
    end: tuple = ()


def slot(which, page, format_=Format.F32):
    return [encode("lui", rd=ADDRESS, imm=page), encode("tset", slot=which, rs1=ADDRESS, format=format_)]


def matmul(page):
    sources = slot(Slot.A, 100, Format.BF16) + slot(Slot.B, 100, Format.BF16)
    return sources + slot(Slot.D, page) + [encode("mm.nt", rs1=ONE, rs2=ONE)]


def move(page, source=100):
    return slot(Slot.A, source) + slot(Slot.D, page) + [encode("vmov", rs1=ONE, rs2=ONE)]


def run(simulate, words, *, latencies=None, failing=()):
    """Runs PROLOGUE, `words` and a halt against an L1 and units that are always ready."""
    code = b"".join(word.to_bytes(4, "little") for word in (*PROLOGUE, *words, encode("ecall")))
    core, log = Core(CONFIG), Run()
    queues = {unit: deque() for unit in UNITS}

    def serve_unit(ctx, unit, cycle):
        command, done, queue = core.port(f"{unit}_cmd"), core.port(f"{unit}_done"), queues[unit]
        is_due = bool(queue) and queue[0][0] <= cycle
        ctx.set(done.valid, is_due)
        if is_due:
            page = queue.popleft()[1]
            ctx.set(done.p.cause, Cause.BUS_ERROR if page in failing else Cause.NONE)
            log.finished[page] = cycle
        if ctx.get(command.valid):
            page = "collective" if unit == "endpoint" else ctx.get(command.p.d_address) >> 12
            log.started[page], log.units[page] = cycle, unit
            log.commands.append((cycle, unit))
            queue.append((cycle + (latencies or {}).get(page, 1), page))

    async def bench(ctx):
        for name in ("fetch_req", "prefetch", "flush_req", *(f"{unit}_cmd" for unit in UNITS)):
            ctx.set(core.port(name).ready, 1)
        ctx.set(core.start.valid, 1)
        await ctx.tick()
        ctx.set(core.start.valid, 0)
        for cycle in range(1000):
            if ctx.get(core.status.state) != State.RUNNING:
                break
            for unit in UNITS:
                serve_unit(ctx, unit, cycle)
            if ctx.get(core.status.retired):
                log.retired.append(cycle)
            if ctx.get(core.prefetch.valid):
                log.prefetches.append(cycle)
            *_, fetching, address, flushing = await ctx.tick().sample(
                core.fetch_req.valid, core.fetch_req.p.address, core.flush_req.valid
            )
            ctx.set(core.fetch_resp.valid, fetching)
            ctx.set(core.fetch_resp.p.data, int.from_bytes(code[address : address + LINE_BYTES], "little"))
            ctx.set(core.flush_resp.valid, flushing)
        log.end = tuple(ctx.get(value) for value in (core.status.state, core.status.cause, core.status.pc))

    simulate(core, bench)
    assert failing or log.end[0] == State.HALTED
    return log


def test_cycles_for_each_kind_of_instruction(simulate):
    chained = encode("add", rd=3, rs1=3, rs2=ONE)
    cases = [
        *[(chained, 1)] * 20,
        (encode("mul", rd=3, rs1=3, rs2=3), 3),
        (encode("div", rd=3, rs1=3, rs2=ONE), 35),
        *[(encode("viota", rs1=ONE, rs2=ONE), 4)] * 3,
        (encode("jal", imm=4), 1),
        (chained, 2),
    ]
    retired = run(simulate, [word for word, _ in cases]).retired[len(PROLOGUE) - 1 :]
    assert [retired[index + 1] - retired[index] for index in range(len(cases))] == [n for _, n in cases]


def test_short_work_flows_past_a_long_matmul(simulate):
    """TILE-8: more moves than the window has places finish first, and the one that needs the matmul waits."""
    independent = range(10, 10 + 2 * CONFIG.issue_window)
    words = matmul(1) + move(2, source=1) + [word for page in independent for word in move(page)]
    log = run(simulate, words, latencies={1: 200})
    assert max(log.finished[page] for page in independent) < log.finished[1] < log.started[2]


@pytest.mark.parametrize(
    ("offset", "stride", "together"),
    [(8, 24, True), (16, 24, True), (4, 24, False), (20, 24, False), (8, 48, False)],
)
def test_column_strips_of_one_matrix_run_together(simulate, offset, stride, together):
    """TILE-8: each product writes two rows of 8 bytes. The first one's are 24 bytes apart."""

    def strip(start, pitch):
        two, step = 3, 4
        return [
            encode("lui", rd=ADDRESS, imm=1),
            encode("addi", rd=ADDRESS, rs1=ADDRESS, imm=start),
            encode("addi", rd=two, imm=2),
            encode("addi", rd=step, imm=pitch),
            encode("tset", slot=Slot.D, rs1=ADDRESS, rs2=step, format=Format.F32),
            encode("mm.nt", rs1=two, rs2=two),
        ]

    sources = slot(Slot.A, 100, Format.BF16) + slot(Slot.B, 100, Format.BF16)
    # Starting just below a page gives each command a page of its own in the log.
    log = run(simulate, sources + strip(-4, 24) + strip(offset - 4, stride), latencies={0: 100})
    assert (log.started[1] < log.finished[0]) == together


def test_an_idle_tensor_unit_comes_first_and_a_busy_one_queues_one_command(simulate):
    log = run(
        simulate, [word for page in (1, 2, 3, 4) for word in matmul(page)], latencies={1: 100, 2: 100, 3: 100}
    )
    assert [log.units[page] for page in (1, 2, 3, 4)] == ["tensor0", "tensor1", "tensor0", "tensor1"]
    assert log.started[4] < log.finished[1]


def test_the_oldest_fault_wins_when_it_lies_in_a_later_place(simulate):
    """TRAP-2: the failing move takes the place that the first one left, and fails before the older matmul."""
    older = move(5) + matmul(1)
    words = older + [encode("fence")] * 10 + move(2) + [encode("ebreak")]
    log = run(simulate, words, latencies={5: 15, 1: 100}, failing={1, 2})
    assert log.finished[5] < log.started[2] < log.finished[2] < log.finished[1]
    assert log.end == (State.TRAPPED, Cause.BUS_ERROR, 4 * (len(PROLOGUE) + len(older) - 1))


def test_a_prefetch_walks_a_line_a_cycle_behind_the_core(simulate):
    rows = 100
    words = [encode("addi", rd=3, imm=rows), encode("prefetch", rs1=3, rs2=ONE), *move(1)]
    log = run(simulate, words)
    assert len(log.prefetches) == rows == log.prefetches[-1] - log.prefetches[0] + 1
    assert log.finished[1] < log.prefetches[rows // 2]


def remote(name, page, source=100):
    """A copy with slice 1, which the prologue's `K` names."""
    return slot(Slot.A, source) + slot(Slot.D, page) + [encode(name, rs1=ONE, rs2=ONE)]


@pytest.mark.parametrize(
    ("name", "page", "source", "waits"),
    [("put", 1, 100, False), ("put", 2, 1, True), ("get", 2, 1, False), ("put.flag", 2, 100, True)],
)
def test_a_copy_waits_for_its_local_region_and_a_flag_for_everything(simulate, name, page, source, waits):
    """GEN-2, GEN-5: a slow product writes page 1."""
    log = run(simulate, matmul(1) + remote(name, page, source), latencies={1: 60})
    (product, _), (copy, _), _ = log.commands
    assert (copy > product + 60) == waits


def test_nothing_crosses_a_barrier(simulate):
    """GEN-5."""
    words = [*matmul(1), encode("barrier", scope=Scope.CHIP), encode("fence")]
    log = run(simulate, words, latencies={1: 60, "collective": 20})
    _, (barrier, _), _ = log.commands
    assert log.finished[1] < barrier < barrier + 20 < log.retired[-2]
