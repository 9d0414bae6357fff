from dataclasses import replace

from tepin_spec.host import SliceRegister
from tepin_spec.machine import Cause, State, Trap
from tepin_verif.benches import top
from tepin_verif.benches.stimulus.assembly import Assembly

from .means import at_once, forge, misread, planted


def programs(test, *instructions):
    code = Assembly(0x1000)
    for name in instructions:
        code.emit(name)
    return [code.finish("a short program")] * test.config.slices


def reports(test, change, *instructions):
    """A short run, of which the scoreboard hears a changed outcome."""
    test.main = lambda: test.scenario(programs(test, *instructions))
    hear = test.rig.listeners.pop()
    test.rig.listeners.append(lambda outcome: hear(change(outcome)))


def result_with(**changes):
    return lambda outcome: replace(outcome, result=replace(outcome.result, **changes))


def slices_with(register, value):
    return lambda outcome: replace(outcome, slices=outcome.slices | {register: [value, value]})


class Calm(top.HostTest):
    calm = True


@planted(Calm, "host_b came before its request")
def needless_response(test):
    test.main = test.read_all
    at_once(test, lambda: forge(test.context.wires.ports["host_b"]))


@planted(Calm, "the wrong tkeep or length")
def ragged_frame(test):
    test.main = test.read_all
    at_once(test, lambda: forge(test.rig.others.tx, keep=1))


@planted(Calm, "no chip_done or chip_trap by cycle")
def endless_run(test):
    test.main = lambda: test.rig.chip.finish(cycle_limit=10)


@planted(Calm, "DONE was still set at the response to START")
def stale_done(test):
    async def main():
        await test.scenario(programs(test))
        misread(test.env.scoreboard.mirror._pins, "done", lambda _: 1)
        await test.rig.chip.start(0x1000)

    test.main = main


@planted(Calm, "TRAP-4 allows no trap")
def needless_trap(test):
    reports(test, result_with(traps=(Trap(0, Cause.BREAKPOINT, 0),)))


@planted(Calm, r"STATUS \(HOST-3, HOST-4\)")
def wrong_status(test):
    reports(test, lambda outcome: replace(outcome, status=0))


@planted(Calm, r"the activities \(HOST-6\)")
def busy_at_the_end(test):
    reports(test, slices_with(SliceRegister.ACTIVITY, 1))


@planted(Calm, "the slices' states")
def running_at_the_end(test):
    reports(test, slices_with(SliceRegister.STATE, State.RUNNING))


@planted(Calm, "RETIRED and PC of slice 0")
def wrong_count(test):
    reports(test, slices_with(SliceRegister.RETIRED, 2))


@planted(Calm, "the activities add up to")
def wrong_cycles(test):
    reports(test, result_with(cycles=1))


@planted(Calm, "CAUSE of slice 0")
def cause_with_no_trap(test):
    reports(test, slices_with(SliceRegister.CAUSE, 1))


@planted(Calm, "which no slice reports")
def wrong_first_trap(test):
    reports(test, lambda outcome: replace(outcome, first_trap=(0, 0, 0)), "ebreak")


@planted(Calm, "is in state 1 after a trap")
def running_after_a_trap(test):
    reports(test, slices_with(SliceRegister.STATE, 1), "ebreak")


@planted(Calm, "retired 9999 instructions in")
def more_instructions_than_cycles(test):
    reports(test, slices_with(SliceRegister.RETIRED, 9999), "ebreak")
