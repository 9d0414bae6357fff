from dataclasses import replace

from tepin_spec.isa import Collective, Scope
from tepin_verif.benches import endpoint
from tepin_verif.benches.kit.memory import Access

from .means import Pin, at_once, forge, misread, planted, plays


@planted(endpoint.Collectives, "up withdrew")
def withdrawn_offer(test):
    up = test.rig.link.up
    valid = up.valid
    up.valid = Pin(lambda: valid.value and up.waiting is None)


@planted(endpoint.Collectives, "asked for 0 bytes")
def empty_request(test):
    misread(test.rig.l1.ports[0].request, "size", lambda _: 0)


@planted(endpoint.Collectives, "stays high while the L1 owes the unit nothing")
def always_starved(test):
    work = test.rig.work
    misread(test.rig.unit, "starved", lambda _: bool(work) and work[0].taken is not None)


@planted(endpoint.Collectives, "done came for no command")
def needless_done(test):
    at_once(test, lambda: forge(test.rig.done))


@planted(endpoint.Collectives, "went up with no collective to send")
def needless_flit(test):
    at_once(test, lambda: forge(test.rig.link.up))


@planted(endpoint.Collectives, "done came before the last flit")
def done_with_the_header(test):
    test.rig.link.up.listeners.append(lambda _: forge(test.rig.done))


@planted(endpoint.Collectives, "sends no payload read slot a")
def listener_that_reads(test):
    job = test.job(Collective.BROADCAST, Scope.CHIP, 1, 1)
    plays(test, replace(job, op=replace(job.op, k=1)))
    read = Access("read", False, job.op.slots["a"].address, 4, bytes(4), False, 0, answered=True)
    test.rig.link.up.listeners.append(lambda _: [hear(read) for hear in test.rig.l1.listeners])


@planted(endpoint.Mismatches, r"the cause \(NET-9\)")
def unreported_mismatch(test):
    misread(test.rig.done, "cause", lambda _: 0)


@planted(endpoint.Gating, "whether the clock ever stopped")
def free_clock(test):
    test.context.wires.clock_enable = Pin(lambda: 1)
    test.jobs = lambda: [test.any_job(Collective.BARRIER)]


@planted(endpoint.FullQueues, "waited 2000 cycles for unit_starved")
def never_starved(test):
    misread(test.rig.unit, "starved", lambda _: 0)
    test.main = lambda: test.starve(test.any_job(Collective.ALLREDUCE_SUM))


@planted(endpoint.FullQueues, "unit_starved with the L1 silent .*gave 0")
def flickering_starved(test):
    misread(test.rig.unit, "starved", lambda starved: starved and test.context.wires.cycle % 2)
    test.main = lambda: test.starve(test.any_job(Collective.ALLREDUCE_SUM))
