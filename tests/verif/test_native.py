"""The native harness: its memory model, its watchdog and its waveforms."""

from contextlib import closing

import pytest

from tepin_compiler import assemble
from tepin_spec.config import PRESETS
from tepin_spec.errors import ChipError, InputError
from tepin_spec.machine import Activity, Cause, Trap
from tepin_verif.backends import open_backend
from tepin_verif.native import RtlMachine
from tepin_verif.own_ip.stub import stub_of

TINY = PRESETS["tiny"]
FST_SIGNAL_COUNT = slice(49, 57)


def chip(source, **options):
    return open_backend("rtl", TINY, assemble(source, TINY), **options)


def test_memory_is_sparse_zeroed_and_private_to_a_slice():
    with chip("halt") as machine:
        machine.write(1, TINY.hbm_bytes - 3, b"end")
        assert machine.read(1, TINY.hbm_bytes - 4, 4) == b"\0end"
        assert machine.read(0, TINY.hbm_bytes - 4, 4) == bytes(4)
        with pytest.raises(InputError, match="not all in the HBM"):
            machine.read(0, TINY.hbm_bytes - 3, 4)


def test_each_dependent_miss_pays_the_latency():
    """MEM-10. The loads have no pattern for a prefetcher to follow."""
    addresses = [0x10000 + 64 * (index * index * 37 % 4093) for index in range(1, 41)]
    with chip("".join(f"li t0, {address}\nlw t1, 0(t0)\n" for address in addresses) + "halt") as machine:
        result = machine.run(0)
    assert result.activity[0][Activity.MEMORY] >= len(addresses) * TINY.hbm_latency


def test_a_stream_is_held_to_the_bandwidth():
    """MEM-10. The tensor unit alone could take these weights twice as fast."""
    rows, size = 256, 512
    source = f"""
        li t0, 0x100000; li t1, {size}; li t2, 0x10000; li t3, 0x20000; li t4, 0x30000
        li s0, 1; li s1, {rows}
        tset b, t0, t1, e4m3, stream; tscale b, t4, s1; tset a, t2, zero, e4m3; tscale a, t4, s0
        tset d, t3, zero, f32; tsetk t1; mm.nt s0, s1; halt
    """
    with chip(source) as machine:
        floor = rows * size / TINY.hbm_bytes_per_cycle
        assert floor <= machine.run(0).cycles < 1.5 * floor


def test_a_trap_gives_its_cause_and_ends_the_machine():
    """TRAP-3."""
    with chip("csrr t0, mhartid\nbeqz t0, 1f\nebreak\n1: j 1b") as machine:
        assert machine.run(0).traps == (Trap(1, Cause.BREAKPOINT, 8),)
        with pytest.raises(ChipError, match="reset"):
            machine.run(0)


def test_the_limit_reports_each_slice_and_what_it_waits_for():
    source = "csrr t0, mhartid\nbeqz t0, 1f\nbarrier chip\nhalt\n1: j 1b"
    with chip(source, limit=3000) as machine, pytest.raises(ChipError) as error:
        machine.run(0)
    assert "slice 0: pc 0x00000010 fetches or runs scalar code (assembly:5)" in str(error.value)
    assert "slice 1: pc 0x00000008 waits for a collective (assembly:3)" in str(error.value)


def test_the_watchdog_ends_a_deadlock():
    """GEN-8. The `wait` reads its flag all the while."""
    source = "csrr t0, mhartid\nbeqz t0, 1f\nbarrier chip\n1: li t0, 0x400\nwait t0, t0\nhalt"
    with chip(source) as machine, pytest.raises(ChipError, match=r"hung.*deadlock \(GEN-8\)") as error:
        machine.run(0)
    assert "slice 0: pc 0x00000010 waits for a flag (assembly:5)" in str(error.value)
    assert "slice 1: pc 0x00000008 waits for a collective (assembly:3)" in str(error.value)


@pytest.mark.parametrize(
    "work",
    [
        "li t0, 4000; 1: addi t0, t0, -1; bnez t0, 1b",
        "li t0, 0x2000; tset a, t0, zero, f32; tset d, t0, s1, f32; li t0, 12000; put t0, s1",
    ],
    ids=["scalar", "a put within the L1"],
)
def test_waiting_for_a_slice_that_works_is_no_hang(work, monkeypatch):
    monkeypatch.setattr("tepin_verif.native.machine.PATIENCE", 2000)
    source = f"""
        li s0, 0x400; li s1, 1; csrr t0, mhartid; beqz t0, 2f; wait s0, s1; halt
        2: tsetk s1; {work}; tset c, s0, s1, f32; put.flag zero, zero; halt
    """
    with chip(source) as machine:
        result = machine.run(0)
    assert result.traps == () and result.activity[1][Activity.COLLECTIVE] > 10_000


@pytest.mark.regress
def test_waves_are_written_as_fst(tmp_path):
    with chip("halt", waves=tmp_path / "run.fst") as machine:
        machine.run(0)
    assert b"Verilated" in (tmp_path / "run.fst").read_bytes()[:400]


@pytest.mark.regress
def test_waves_hold_every_chip(tmp_path):
    """A top with only pins builds in seconds."""
    top = stub_of("top", TINY, "tepin_").replace("host_bvalid = 1'd0", "host_bvalid = 1'd1")

    def signals(chips):
        path = tmp_path / f"{chips}.fst"
        with closing(RtlMachine(TINY, chips=chips, waves=path, edit=lambda _: {"tepin_top.v": top})) as rtl:
            rtl.harness.advance(10)
        return int.from_bytes(path.read_bytes()[FST_SIGNAL_COUNT], "big")

    assert signals(3) == 3 * signals(1) > 0


def test_taps_record_only_what_is_watched():
    with chip("csrr t1, mhartid\nli t0, 0x1000\nsh t1, 2(t0)\nhalt") as machine:
        machine.run(0)
        assert machine.harness.drain() == [{}, {}]
        machine.harness.watch(["store_req"])
        machine.run(0)
        for index, records in enumerate(machine.harness.drain()):
            (store,) = records["store_req"]
            assert (store["address"], store["size"], store["data"][0]) == (0x1002, 2, index)
        assert not len(machine.harness.drain()[0]["store_req"])


def test_a_plusarg_must_look_like_one():
    with pytest.raises(InputError, match="must start with"):
        RtlMachine(TINY, plusargs=["fault=3"])
