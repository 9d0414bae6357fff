from tepin_spec.config import LINE_BYTES
from tepin_verif.benches import l1, l1_policy, l1_sharing
from tepin_verif.benches.kit.cache import Flush, Prefetch

from .means import at_once, forge, misread, planted, plays, slow, when


def change_beats(test, **pins):
    (port,) = test.rig.hbm.ports
    receive = port.w.recv_nowait

    def changed():
        vars(beat := receive()).update(pins)
        return beat

    port.w.recv_nowait = changed


def write_and_flush(test):
    plays(test, *test.whole("tensor0_write", [1]), Flush())


def answer_the_flush_during(test, work):
    rig = test.rig
    when(test, lambda: rig.flush.transfers and work(), lambda: forge(rig.flushed))


@planted(l1.OnePort, "without wlast")
def endless_burst(test):
    write_and_flush(test)
    change_beats(test, wlast=0)


@planted(l1.OnePort, "data under a low strobe")
def leaking_bytes(test):
    write_and_flush(test)
    change_beats(test, wstrb=1)


@planted(l1.OnePort, "is past the HBM")
def fill_past_the_end(test):
    misread(test.rig.hbm.ports[0].reads, "addr", lambda address: address + test.config.hbm_bytes)


@planted(l1.OnePort, "while a write of that line is unacknowledged")
def fill_behind_a_write_back(test):
    write_and_flush(test)
    (port,) = test.rig.hbm.ports
    port.writes.listeners.append(lambda fields: forge(port.reads, **fields))


@planted(l1.OnePort, "went back to HBM, and nobody wrote it")
def clean_write_back(test):
    write_and_flush(test)
    misread(test.rig.hbm.ports[0].writes, "addr", lambda address: address + LINE_BYTES)


@planted(l1.OnePort, "load_resp answered no earlier request")
def needless_response(test):
    at_once(test, lambda: forge(test.rig.clients["load"].response))


@planted(l1.OnePort, "bytes past its size are not zero")
def long_response(test):
    plays(test, *test.whole("load", [1]))
    misread(test.rig.clients["load"].response, "data", lambda data: data | 1 << 32)


@planted(l1.OnePort, "flush_resp answered no request")
def needless_flush_response(test):
    at_once(test, lambda: forge(test.rig.flushed))


@planted(l1.OnePort, "unacknowledged writes at flush_resp")
def flush_before_its_writes(test):
    write_and_flush(test)
    answer_the_flush_during(test, lambda: test.rig.hbm.open_writes)


@planted(l1.OnePort, "unanswered fills at flush_resp")
def flush_before_a_fill(test):
    hbm = test.rig.hbm
    hbm.hold = True

    async def main():
        await test.play([Prefetch(0)])
        await test.await_fills([0], "prefetch")
        await test.play([Flush()])

    test.main = main
    answer_the_flush_during(test, lambda: hbm.open_reads)


@planted(l1.WritebackError, r"writeback_error \(PORT-11\): the IP gave 0")
def unreported_write_error(test):
    misread(test.rig.writeback, "error", lambda _: 0)


@planted(l1.WritebackError, "writeback_error fell before a reset")
def forgotten_write_error(test):
    misread(test.rig.writeback, "error", lambda error: error and test.rig.hbm.bad_writes != set())


@planted(l1_sharing.HbmTurns, r"vector_write0 had \d+ answers when another had 40")
def starved_at_hbm(test):
    slow(test, test.rig.clients["vector_write0"].request, 40)


@planted(l1_sharing.WriteLimit, "writes evicted unacknowledged")
def too_many_evictions(test):
    """HBM acknowledges them behind the test's back."""
    when(test, lambda: True, lambda: setattr(test.rig.hbm, "write_delay", 0))


@planted(l1_sharing.WriteLimit, r": [01] writes evicted unacknowledged")
def too_few_evictions(test):
    slow(test, test.rig.clients["vector_write0"].request, 500)


@planted(l1_sharing.WriteLimit, "a read beside waiting writes")
def read_behind_evictions(test):
    test.responses("load").open = False


@planted(l1_policy.Replacement, "was evicted before one used longer ago")
def newest_victim(test):
    """Every write-back seems to be of the first victim, which the test has just written again."""
    victims = []
    misread(test.rig.hbm.ports[0].writes, "addr", lambda address: victims.append(address) or victims[0])


@planted(l1_policy.Replacement, r"fetches for .*\(MEM-6, MEM-11\)")
def victim_by_age_alone(test):
    """The L1 never learns which reads are streamed."""
    source = test.rig.clients["load"].request
    send = source.send
    source.send = lambda fields: send(fields | {"stream": 0})
