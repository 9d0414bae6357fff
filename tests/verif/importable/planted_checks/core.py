from dataclasses import replace
from types import SimpleNamespace

from tepin_spec.machine import Activity, Cause, State
from tepin_verif.benches import core, core_combinations
from tepin_verif.benches.stimulus.operations import HALT
from tepin_verif.benches.stimulus.programs import countdown

from .means import Pin, at_once, forge, misread, planted, plays, when


def counts_down(test, turns=2, **changes):
    plays(test, replace(countdown(0x1000, turns).finish("a countdown"), **changes))


def on_start(test, action):
    test.rig.start.listeners.append(lambda _: action())


def on_fetch(test, action):
    test.rig.l1.listeners.append(lambda _: action())


def delay_the_stop(test, cycles):
    rig, drive = test.rig, test.rig.control.set
    rig.control.set = lambda **pins: pins == {"stop": 1} or drive(**pins)
    when(test, lambda: rig.stopped_at == test.context.wires.cycle - cycles, lambda: drive(stop=1))


@planted(core.Scalar, "nothing has moved for")
def stuck(test):
    test.rig.quiet_cycles = 50
    at_once(test, lambda: test.rig.l1.hold(writes=False, cycles=1000))


@planted(core.Scalar, "the state, cause and pc at rest")
def cause_at_rest(test):
    misread(test.rig.status, "cause", lambda _: 1)


@planted(core.Scalar, "the cause is 1 and the activity . in a run")
def cause_in_a_run(test):
    misread(test.rig.status, "cause", lambda _: test.rig.running)


@planted(core.Scalar, "the oldest unfinished instruction is at")
def stray_pc(test):
    misread(test.rig.status, "pc", lambda pc: pc + test.rig.running)


@planted(core.Scalar, "the activity is COMPUTE, and HOST-6 gives")
def false_activity(test):
    misread(test.rig.status, "activity", lambda activity: activity and Activity.COMPUTE)


@planted(core.Scalar, "the activity at the end")
def busy_at_the_end(test):
    counts_down(test)
    misread(test.rig.status, "activity", lambda activity: activity or test.rig.running)


@planted(core.Scalar, "instructions retired")
def uncounted_instruction(test):
    counts_down(test)
    on_start(test, lambda: setattr(test.rig.prediction, "retired", test.rig.prediction.retired + 1))


@planted(core.Stop, r"took \d+ cycles to stop")
def slow_stop(test):
    counts_down(test, 100, stop_after=60)
    delay_the_stop(test, 6)


@planted(core.Stop, "started after control_stop")
def work_after_a_stop(test):
    plays(test, replace(test.scalars(0x1000, 8), stop_after=20))
    delay_the_stop(test, 1000)


@planted(core.Stop, "the cause once stopped")
def cause_of_a_stop(test):
    counts_down(test, 100, stop_after=60)
    status = test.rig.status
    misread(status, "cause", lambda _: status.get("state") == State.STOPPED)


@planted(core.Scalar, "came before any start")
def work_before_a_start(test):
    at_once(test, lambda: forge(test.rig.prefetch))


@planted(core.Scalar, "is not of one line")
def short_fetch(test):
    misread(test.context.wires.ports["fetch_req"], "size", lambda _: 4)


@planted(core.Scalar, "no more loads or stores")
def needless_load(test):
    counts_down(test)
    ports = test.context.wires.ports
    ports["fetch_req"].listeners.append(lambda _: forge(ports["load_req"], size=4))


@planted(core.Scalar, "no instruction asks for the prefetch")
def needless_prefetch(test):
    on_fetch(test, lambda: forge(test.rig.prefetch))


@planted(core.Scalar, "the prefetched lines")
def dropped_prefetch(test):
    counts_down(test)
    on_start(test, lambda: test.rig.prediction.prefetches.add((0, 0)))


@planted(core.Scalar, "HALT came before everything was finished")
def early_halt(test):
    counts_down(test)
    on_fetch(test, lambda: forge(test.context.wires.ports["endpoint_cmd"], op=HALT.funct7))


@planted(core.Scalar, "flush_req must come once")
def early_flush(test):
    on_fetch(test, lambda: forge(test.rig.flush))


@planted(core.Scalar, "a prefetch came after flush_req")
def work_in_a_flush(test):
    counts_down(test)
    test.rig.flush.listeners.append(lambda _: forge(test.rig.prefetch))


@planted(core.Scalar, "the flush at the halt")
def halt_before_the_flush_ends(test):
    counts_down(test)
    test.rig.flushed.listeners.clear()


@planted(core.Scalar, "unfinished steps at the halt")
def halt_before_a_step_ends(test):
    counts_down(test)
    rig = test.rig
    rig.flushed.listeners.append(lambda _: rig.open.append(rig.prediction.last))


@planted(core.Scalar, "started after a known fault")
def work_after_a_fault(test):
    fault = (SimpleNamespace(index=-1), -100)
    test.rig.l1.listeners.insert(0, lambda access: access.write and test.rig.faults.append(fault))


@planted(core.OwnTraps, "the trap came before pc .* had finished")
def hasty_trap(test):
    """The trap of an illegal word shows while the product before it is in its unit."""
    rig, read = test.rig, test.rig.status.read
    rig.tensors[0].timing = 200, 0

    def trapped():
        if not rig.tensors[0].steps or len(rig.retired_at) < rig.prediction.retired:
            return read()
        trap = {
            "state": State.TRAPPED,
            "cause": Cause.ILLEGAL_INSTRUCTION,
            "pc": rig.prediction.last.event.pc,
        }
        return read() | trap | {"activity": Activity.IDLE}

    rig.status.read = trapped


@planted(core_combinations.SlowUnits, "overtook a hazard")
def missed_hazard(test):
    def all_conflict():
        for step in test.rig.prediction.steps:
            step.writes.add(-1)

    on_start(test, all_conflict)


@planted(core_combinations.SlowUnits, "although it is fused off")
def ignored_fuse(test):
    on_start(test, lambda: setattr(test.rig, "fuse", 1))


@planted(core_combinations.SlowUnits, "than the window holds")
def overfull_window(test):
    test.env.scoreboard.context = replace(test.context, config=replace(test.config, issue_window=1))


@planted(core_combinations.SlowUnits, "has a free unit and no hazard, and does not start")
def overlooked_unit(test):
    """The tensor unit is never offered a second command."""
    cmd = test.rig.tensors[0].cmd
    cmd.listeners.append(lambda _: vars(cmd).update(jammed=True, valid=Pin(lambda: 0)))
