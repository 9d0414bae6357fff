"""What the benches that run programs all cover: instructions, traps, stops, resets and HBM's responses."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from cocotbext.axi import AxiResp

from tepin_refmodel.core import Wait
from tepin_spec.config import ChipConfig
from tepin_spec.isa import INSTRUCTIONS, REMOTE_OPCODE, TILE_OPCODE, Unit, decode
from tepin_spec.machine import Activity, Cause, State

from ..kit.control import BUSY_ACTIVITIES, ControlRig, Ending
from ..kit.ports import Fields
from ..kit.prediction import Executed
from ..kit.wires import Wires
from ..stimulus.scalar import BRANCHES, LOADS, STORES
from . import Cross, Model, Point, collector

UNITS = ("tensor", "vector", "collective", "remote")
LINK_CAUSES = (Cause.LINK_CORRUPT, Cause.LINK_LOST)
INSTRUCTION = Point("instruction", (name for name in INSTRUCTIONS if name != "ebreak"))
CAUSE = Point("cause", (cause.name for cause in Cause if cause and cause not in LINK_CAUSES))
HBM_RESPONSES = (
    Point("hbm_channel", ("read", "write")),
    Point("hbm_outcome", ("OKAY", "SLVERR", "DECERR", "in order", "overtaking")),
    Cross("hbm_response", ("hbm_channel", "hbm_outcome")),
)
_ACTIVITIES = [activity.name for activity in BUSY_ACTIVITIES]


@cache
def decoded(word: int) -> tuple[str, dict[str, int]]:
    """The name and operands of a word, which has the name `illegal` if it encodes nothing."""
    found = decode(word)
    return (found[0].name, found[1]) if found else ("illegal", {})


def kind_of(word: int) -> str:
    """The unit of a tile instruction, the family of a scalar one, or else its name."""
    name, _ = decoded(word)
    if name not in ("illegal", "wait") and word & 0x7F in (TILE_OPCODE, REMOTE_OPCODE):
        return Unit(word >> 12 & 7).name.lower()
    families = {"load": LOADS, "store": STORES, "branch": BRANCHES}
    return next(
        (family for family, names in families.items() if name in names), "csr" if "csr" in name else name
    )


def names_of(trace: Iterable[Executed]) -> set[str]:
    return {decoded(executed.word)[0] for executed in trace}


def control_model(config: ChipConfig) -> Model:
    """The points of `ControlCollector`."""
    return (
        INSTRUCTION,
        CAUSE,
        Point("activity", _ACTIVITIES),
        Point("start", ("after reset", "after a halt")),
        Point("stop", (*_ACTIVITIES, "after the end")),
        Point("reset_in", (*_ACTIVITIES, "HALTED", "TRAPPED", "STOPPED")),
        Point("system", ("one chip", "several chips")),
        Point("wait", ("at once", "for a flag", "gave way to a trap", "gave way to a stop")),
        Point("fuse", ("none", "some") if config.built_tensor_units > 1 else ("none",)),
    )


class ControlCollector(collector.Collector):
    """An instruction counts once `status_retired` has pulsed for it. The reference says which it was."""

    rig: ControlRig

    def watch(self) -> None:
        self.rig.start.listeners.append(self._started)
        self.rig.status_listeners.append(self._status)

    def forget(self) -> None:
        self._last = {"state": int(State.IDLE), "activity": int(Activity.IDLE)}
        self._activities: set[int] = set()
        self._stopping = False

    def interrupted(self) -> None:
        state = State(self._last["state"])
        if state != State.IDLE:
            self.sample(reset_in=(Activity(self._last["activity"]) if state == State.RUNNING else state).name)

    def write(self, seen: object) -> None:
        if isinstance(seen, Ending):
            self.ended(seen, self.rig.prediction.trace[: seen.retired])

    def ended(self, ending: Ending, executed: list[Executed]) -> None:
        self._last = ending.status
        activities = [activity.name for activity in BUSY_ACTIVITIES if activity in self._activities]
        # A faulting word never retires, and a run that is stopped may be ahead of a fault.
        self.sample(instruction=names_of(executed) & set(INSTRUCTION.bins), activity=activities)
        if ending.status["state"] == State.TRAPPED:
            self.sample(cause=Cause(ending.status["cause"]).name)
        self.sample(wait=set(self._waits(ending)))

    def _waits(self, ending: Ending) -> Iterator[str]:
        prediction = self.rig.prediction
        flagged = {visit.awaited for visit in prediction.visits}
        for step in prediction.steps:
            if isinstance(step.event, Wait) and step.index < ending.retired:
                yield "for a flag" if step.index in flagged else "at once"
            elif isinstance(step.event, Wait) and step.index == ending.retired and not step.event.satisfied:
                yield f"gave way to a {'trap' if ending.status['state'] == State.TRAPPED else 'stop'}"

    def _started(self, _: Fields) -> None:
        start = "after a halt" if self._last["state"] == State.HALTED else "after reset"
        self.sample(start=start, fuse="some" if self.rig.control.get("fuse") else "none")
        self.sample(system="several chips" if self.rig.seat.system.last else "one chip")

    def _status(self, status: Fields) -> None:
        before, self._last = Activity(self._last["activity"]), status
        self._activities.add(status["activity"])
        if self.rig.stopped_at is not None and not self._stopping:
            self._stopping = True
            self.sample(stop=before.name if before else "after the end")


class HbmWatch:
    """Samples `HBM_RESPONSES` on every AXI4 port that the IP has."""

    def __init__(self, wires: Wires, note: Callable[..., None]) -> None:
        self._note = note
        for port in [
            name.removesuffix("_ar") for name in wires.ports if "hbm" in name and name.endswith("_ar")
        ]:
            for channel, request, response in (("read", "ar", "r"), ("write", "aw", "b")):
                waiting: deque[int] = deque()
                wires.ports[f"{port}_{request}"].listeners.append(partial(_note_id, waiting))
                answers = wires.ports.get(f"{port}_{response}") or wires.monitor(f"{port}_{response}")
                answers.listeners.append(partial(self._answered, channel, waiting))
                wires.reset_hooks.append(waiting.clear)

    def _answered(self, channel: str, waiting: deque[int], fields: Fields) -> None:
        order = "in order" if waiting[0] == fields["id"] else "overtaking"
        waiting.remove(fields["id"])
        for outcome in (order, AxiResp(fields["resp"]).name):
            self._note(hbm_channel=channel, hbm_outcome=outcome)


def _note_id(waiting: deque[int], request: Fields) -> None:
    waiting.append(request["id"])
