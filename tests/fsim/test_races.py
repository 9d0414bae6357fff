"""Each kind of race (GEN-7), beside a twin that GEN-6 orders."""

import pytest

from tepin_fsim import logs
from tepin_spec.errors import ChipError
from tepin_spec.isa import Scope

DATA, SPARE, FLAG, CREDIT = 0x2000, 0x4000, 0x8000, 0x8004
BYTE = DATA + 0x41


@pytest.fixture
def run(make_bench, code):
    """Runs a program on each slice, twice: with the first held back, and then with the others."""

    def run(*programs, racy, byte=BYTE, mode="rtl", **shape):
        shape = shape or {"slices_per_group": len(programs)}
        for late in ([0], range(1, len(programs))):
            held = [
                code().idle() if index in late else code().li(5, 0).li(5, 0) for index in range(len(programs))
            ]
            for delay, program in zip(held, programs, strict=True):
                delay.words += program.words
            bench = make_bench(mode, max_instructions=None, threads=1, **shape)
            if racy:
                with pytest.raises(ChipError, match=rf"race \(GEN-7\) on the byte at {byte:#010x}"):
                    bench.run(*held)
            else:
                assert not bench.run(*held)
        return bench

    return run


racy_or_not = pytest.mark.parametrize("racy", [True, False])


def put(program, peer, address=BYTE):
    return program.remote("put", peer, (SPARE, 0), (address, 0), 1, 1)


def get(program, peer, address=BYTE):
    return program.remote("get", peer, (address, 0), (SPARE, 0), 1, 1)


def operands(program, **places):
    """Slots that are apart, but for those named."""
    for index, name in enumerate("dabc"):
        program.slot(name, places.get(name, SPARE + 0x400 * index), 0x40)
    return program


def product(program, scales):
    operands(program).slot("a", 0x5000, 32, "e4m3", scales=(0x5100, 2))
    return program.slot("b", 0x5000, 32, "e4m3", scales=(scales, 2)).tile("mm.nt", 2, 2, 32)


READS = {
    "lw": lambda p: p.load(BYTE - 1),
    "lbu": lambda p: p.load(BYTE, "lbu"),
    "wait": lambda p: p.wait(BYTE - 1, 0),
    "a": lambda p: operands(p, a=DATA).tile("vmov", 2, 1),
    "c": lambda p: operands(p, c=DATA).tile("vsel", 2, 1),
    "scales": lambda p: product(p, BYTE - 1),
    "collective a": lambda p: operands(p, a=DATA).tile("allreduce.sum", 2, 1),
    "put a": lambda p: p.remote("put", 0, (BYTE, 0), (0x6000, 0), 1, 1),
}
WRITES = {
    "sh": lambda p: p.store(BYTE - 1, name="sh"),
    "d": lambda p: operands(p, d=DATA).tile("viota", 2, 1),
    "d scales": lambda p: (
        operands(p).slot("d", 0x5000, 1, "e4m3", scales=(BYTE, 1)).tile("vquant.ceil", 1, 1)
    ),
    "collective d": lambda p: operands(p, d=DATA).tile("allgather", 2, 1, 1),
    "get d": lambda p: p.remote("get", 0, (0x6000, 0), (BYTE, 0), 1, 1),
}


@pytest.mark.parametrize("remote", [put, get])
@pytest.mark.parametrize("local", [*READS, *WRITES])
def test_a_remote_access_against_each_local_one(run, code, remote, local):
    touch = (READS | WRITES)[local]
    run(remote(code(), 1), touch(code()), racy=remote is put or local in WRITES, groups=2)
    run(remote(code(), 1).flag(1, FLAG, 1), touch(code().wait(FLAG, 1)), racy=False, groups=2)
    run(remote(code().wait(FLAG, 1), 1), touch(code()).flag(0, FLAG, 1), racy=False, groups=2)


def test_the_error_names_the_byte_and_both_accesses(make_bench, code, mode):
    sender, reader = put(code(), 0x101), code().load(BYTE - 1)
    with pytest.raises(ChipError) as error:
        make_bench(mode, chips=2, groups=2, threads=1).run(code(), sender, code(), reader)
    assert str(error.value).startswith(
        "race (GEN-7) on the byte at 0x00002041 of chip 1 slice 1: nothing orders the write by chip 0 "
        f"slice 1 (put at pc {sender.last_pc:#010x}) and the read by chip 1 slice 1 (lw at pc 0x00000008)."
    )


@racy_or_not
def test_interleaved_runs_race_only_where_they_meet(run, code, racy):
    """One writes bytes 0-2, 8-10, 16-18 and 24-26. The other writes 3-7, and 19-23 or 18-22."""
    one = code().remote("put", 2, (SPARE, 0), (DATA, 8), 4, 3)
    other = code().remote("put", 2, (SPARE, 0), (DATA + 3, 16 - racy), 2, 5)
    run(one, other, code(), racy=racy, byte=DATA + 18)


@racy_or_not
def test_only_the_written_shares_of_an_allgather_count(run, code, racy):
    def gather(program):
        return operands(program, d=BYTE - 1 - (8 if racy else 4)).tile("allgather", 1, 1, 2)

    run(gather(put(code(), 1)), gather(code()), racy=racy)


@racy_or_not
def test_only_the_root_of_a_broadcast_reads(run, code, racy):
    def broadcast(program):
        return operands(program, a=BYTE - 1).tile("broadcast", 1, 1, int(racy))

    run(broadcast(put(code(), 1)), broadcast(code()), racy=racy)


@racy_or_not
def test_a_flag_orders_only_what_is_before_it(run, code, mode, racy):
    sender = put(code().flag(1, FLAG, 1), 1) if racy else put(code(), 1).flag(1, FLAG, 1)
    run(sender, code().wait(FLAG, 1).load(BYTE, "lb"), racy=racy, mode=mode)


@racy_or_not
def test_a_transitive_chain(run, code, racy):
    relay = code().flag(2, FLAG, 1).wait(FLAG, 1) if racy else code().wait(FLAG, 1).flag(2, FLAG, 1)
    run(put(code(), 3).flag(1, FLAG, 1), relay, get(code().wait(FLAG, 1), 3), code(), racy=racy)


@pytest.mark.parametrize(
    ("name", "scope", "racy"),
    [("barrier", Scope.CHIP, False), ("barrier", Scope.GROUP, True), ("allreduce.max", Scope.CHIP, True)],
)
def test_only_a_barrier_orders_its_members(run, code, name, scope, racy):
    def meet(program):
        return operands(program).op(name, scope=scope)

    run(meet(put(code(), 1)), meet(code()).load(BYTE, "lb"), racy=racy, groups=2)


@racy_or_not
def test_a_reused_buffer_needs_a_credit(run, code, racy):
    sender, receiver = code(), code()
    for turn in range(1, 4):
        put(sender.wait(CREDIT, 0 if racy else turn - 1), 1).flag(1, FLAG, turn)
        receiver.wait(FLAG, turn).load(BYTE, "lb").flag(0, CREDIT, turn)
    run(sender, receiver, racy=racy)


@racy_or_not
def test_a_wait_follows_only_the_earliest_write_that_satisfies_it(run, code, racy):
    sender = put(code().flag(1, FLAG, 2), 1).flag(1, FLAG, 3)
    run(sender, code().wait(FLAG, 2 if racy else 3).load(BYTE, "lb"), racy=racy)


@racy_or_not
def test_a_wait_that_the_old_value_satisfies_orders_nothing(run, code, racy):
    receiver = code().store(FLAG, int(racy)).flag(0, CREDIT, 1).wait(FLAG, 1).load(BYTE, "lb")
    run(put(code().wait(CREDIT, 1), 1).flag(1, FLAG, 1), receiver, racy=racy)


@pytest.mark.parametrize("reset", ["sw", "put", "put.flag"])
@racy_or_not
def test_a_flag_is_reset_only_in_order_with_its_waits(run, code, reset, racy):
    sender, receiver = code().flag(1, FLAG, 1), code().wait(FLAG, 1)
    if reset == "sw":
        receiver.store(FLAG)
    receiver.flag(0, CREDIT, 1)
    sender.wait(CREDIT, 0 if racy else 1)
    if reset != "sw":
        sender.remote(reset, 1, (SPARE, 0), (FLAG, 0), int(reset == "put"), 4, flag=(FLAG, 0))
    put(sender.flag(1, CREDIT, 1), 1).flag(1, FLAG, 1)
    run(sender, receiver.wait(CREDIT, 1).wait(FLAG, 1).load(BYTE, "lb"), racy=racy, byte=FLAG)


@racy_or_not
def test_a_value_that_comes_and_goes_is_a_race_and_no_deadlock(run, code, racy):
    sender = code().flag(1, FLAG, 1).flag(1, FLAG, 0 if racy else 1)
    run(sender, code().wait(FLAG, 1), racy=racy, byte=FLAG)


@racy_or_not
@pytest.mark.parametrize("value", [0, 1])
def test_a_plain_put_to_a_word_needs_another_flag_before_its_wait(run, code, value, racy):
    sender = code().store(SPARE, value).remote("put", 1, (SPARE, 0), (FLAG, 0), 1, 4).flag(1, CREDIT, 1)
    sender.flag(1, FLAG, 2)
    run(sender, code().wait(CREDIT, int(not racy)).wait(FLAG, 2), racy=racy, byte=FLAG)


@racy_or_not
def test_a_flag_may_not_be_polled_with_lw(run, code, racy):
    run(code().flag(1, FLAG, 1), code().wait(FLAG, int(not racy)).load(FLAG), racy=racy, byte=FLAG)


@racy_or_not
def test_two_senders_may_not_share_a_flag(run, code, racy):
    run(code().flag(2, FLAG, 1), code().flag(2, FLAG if racy else CREDIT, 1), code(), racy=racy, byte=FLAG)


@pytest.mark.parametrize("remote", [put, get])
@racy_or_not
def test_an_access_precedes_the_halt_of_another_chip(run, code, remote, racy):
    sender = code().flag(0x101, FLAG, 1) if racy else code()
    remote(sender, 0x100)
    if not racy:
        sender.flag(0x101, FLAG, 1)
    run(sender, code(), code(), code().wait(FLAG, 1), racy=racy, chips=2, groups=2)


def test_one_run_happens_before_the_next(run, code):
    bench = run(put(code(), 1), code(), racy=False)
    assert not bench.run(code().wait(FLAG, 0), code().store(BYTE, name="sb"))


@pytest.mark.parametrize("threads", [1, 2])
def test_logs_stay_bounded_in_a_long_exchange(make_bench, code, monkeypatch, threads):
    """Each turn stores to new words, so only pruning keeps a log short."""
    sizes, store = [], logs.Log._store
    monkeypatch.setattr(logs.Log, "_store", lambda log, kept: sizes.append(len(kept)) or store(log, kept))
    programs = [code().li(8, 0x10000).li(9, 1500) for _ in range(2)]
    for index, program in enumerate(programs):
        top = len(program.words)
        program.op("addi", rd=7, rs1=7, imm=1).op("addi", rd=8, rs1=8, imm=4).op("sw", rs1=8, rs2=7)
        program.li(4, FLAG).op("tset", slot=3, rs1=4, rs2=7).tile("put.flag", 0, 0, 1 - index)
        program.op("wait", rs1=4, rs2=7).op("bne", rs1=7, rs2=9, imm=4 * (top - len(program.words)))
    assert not make_bench(slices_per_group=2, threads=threads).run(*programs)
    assert len(sizes) > 4 and max(sizes) < 10
