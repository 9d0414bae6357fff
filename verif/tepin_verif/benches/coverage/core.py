"""The core's coverage: operand corners, each rule that traps, and hazards between every two kinds of work."""

from collections import defaultdict
from collections.abc import Iterator

from tepin_refmodel import checks, order
from tepin_refmodel.core import Issue, Load, Wait
from tepin_spec.config import ChipConfig
from tepin_spec.isa import MAX_DIMENSION, Csr
from tepin_spec.machine import Cause, State

from ..kit.control import Ending
from ..kit.prediction import Executed, Step
from ..kit.surroundings import CoreRig, Transfer
from ..stimulus.scalar import BRANCHES, CSR_OPS, IMMEDIATE_OPS, LOADS, REGISTER_OPS, SHIFTS, STORES
from . import Cross, Model, Point
from .programs import UNITS, ControlCollector, control_model, decoded, kind_of

_CORNERS = {0: "0", 1: "1", 0xFFFF_FFFF: "-1", 0x8000_0000: "least", 0x7FFF_FFFF: "most"}
_IMMEDIATES = (0, 1, -1, -2048, 2047)
_AMOUNTS = (0, 1, 31)
_ACCESSES = LOADS | STORES
_PRODUCERS = ("load", "multiply", "divide", "csr", "other")
_TRAPS = {
    Cause.ILLEGAL_INSTRUCTION: ("illegal", "csr"),
    Cause.BREAKPOINT: ("ebreak",),
    Cause.MISALIGNED: ("fetch", "load", "store", "branch", "jal", "jalr", "wait", *UNITS),
    Cause.BAD_ADDRESS: ("fetch", "load", "store", "wait", *UNITS),
    Cause.BAD_OPERAND: (*UNITS, "M", "N", "K", "scope"),
    Cause.BUS_ERROR: ("fetch", "load", "store", "wait", *UNITS),
    Cause.WRITEBACK_ERROR: ("ecall",),
    Cause.COLLECTIVE_MISMATCH: ("collective", "ecall"),
}
_PAST_THE_HBM = [f"BAD_ADDRESS/{kind}" for kind in ("fetch", "load", "store", "wait")]
_USE_K = ("tensor", "collective")
_LENGTHS = ("1", "under 256", "under 32768", "top bit")


def model(config: ChipConfig) -> Model:
    return (*control_model(config), *_scalar_model(config), *_tile_model(config))


def _scalar_model(config: ChipConfig) -> Model:
    whole_space = config.hbm_bytes == 1 << 32
    traps = [f"{cause.name}/{kind}" for cause, kinds in _TRAPS.items() for kind in kinds]
    return (
        Point("two_registers", (*REGISTER_OPS, *BRANCHES)),
        Point("rs1", _CORNERS.values()),
        Point("rs2", _CORNERS.values()),
        Cross("register_corners", ("two_registers", "rs1", "rs2")),
        Point("with_immediate", IMMEDIATE_OPS),
        Point("immediate", _IMMEDIATES),
        Cross("immediate_corners", ("with_immediate", "rs1", "immediate")),
        Point("shift", SHIFTS),
        Point("amount", _AMOUNTS),
        Cross("shift_corners", ("shift", "rs1", "amount")),
        Point(
            "branch", (*(f"{name}/{way}" for name in BRANCHES for way in ("taken", "not taken")), "backward")
        ),
        Point("jump_length", ("under 64", "under 4096", "under 1 MiB", "longer")),
        Point("access", (f"{name}/{at}" for name, size in _ACCESSES.items() for at in range(0, 4, size))),
        Point("csr", (*(f"{name}/MSCRATCH" for name in CSR_OPS), *(csr.name for csr in Csr))),
        Point(
            "dependency",
            (f"{kind}/{rs}/{gap}" for kind in _PRODUCERS for rs in ("rs1", "rs2") for gap in (1, 2)),
        ),
        Point("x0", ("written", "loaded")),
        Point("trap", (trap for trap in traps if not (whole_space and trap in _PAST_THE_HBM))),
    )


def _tile_model(config: ChipConfig) -> Model:
    window = config.issue_window

    def has_hazard(hazard: str, older: str, younger: str) -> bool:
        return {"load": hazard == "RAW", "wait": hazard == "RAW", "store": hazard != "RAW"}.get(
            younger, window > 1
        )

    def may_overtake(older: str, younger: str) -> bool:
        return younger not in UNITS or (window > 1 and not older == younger in ("collective", "remote"))

    return (
        Point("unit", UNITS),
        Point("dimension", "mnk"),
        Point("length", _LENGTHS),
        Cross("size", ("unit", "dimension", "length"), lambda unit, size, _: size != "k" or unit in _USE_K),
        Point("empty", UNITS),
        Point("tensor_unit", range(config.built_tensor_units)),
        Point("window", ("one", "full", *(["half"] if window > 3 else []))),
        Point("hazard", ("RAW", "WAR", "WAW")),
        Point("older", UNITS),
        Point("younger", (*UNITS, "load", "store", "wait")),
        Cross("waited", ("hazard", "older", "younger"), has_hazard),
        Point("order", ("started first", "finished first")),
        Cross("overtook", ("order", "older", "younger"), lambda _, *pair: may_overtake(*pair)),
        Point("release", ("put.flag", "barrier")),
        Cross("released_after", ("release", "older"), lambda *_: window > 1),
        Point("acquire", ("wait", "barrier")),
        Point("held", (*UNITS, "load", "store")),
        Cross("acquired_before", ("acquire", "held")),
        Point("prefetch", ("kept", "streamed") if config.prefetch else ()),
    )


class Collector(ControlCollector):
    """The scoreboard has matched each request on the pins with a step before this hears of it."""

    rig: CoreRig

    def watch(self) -> None:
        super().watch()
        self.rig.step_listeners.append(self._stepped)

    def write(self, seen: object) -> None:
        super().write(seen)
        if isinstance(seen, Transfer) and seen.unit and seen.channel == "cmd":
            if seen.unit in self.rig.tensors:
                self.note(tensor_unit=self.rig.tensors.index(seen.unit))
        elif isinstance(seen, Transfer) and seen.channel == "prefetch":
            self.note(prefetch="streamed" if seen.fields["stream"] else "kept")

    def ended(self, ending: Ending, executed: list[Executed]) -> None:
        super().ended(ending, executed)
        bins: dict[str, set[str]] = defaultdict(set)
        for at in range(len(executed) - 1):
            self._corners(executed[at])
            for point, name in _scalar_bins(executed, at):
                bins[point].add(name)
        self.sample(**bins)
        if ending.status["state"] == State.TRAPPED:
            cause = Cause(ending.status["cause"])
            self.sample(
                trap=[f"{cause.name}/{kind}" for kind in self._culprits(cause) if kind in _TRAPS[cause]]
            )

    def _corners(self, executed: Executed) -> None:
        if (rs1 := _CORNERS.get(executed.rs1)) is None:
            return
        name, fields = decoded(executed.word)
        if (name in REGISTER_OPS or name in BRANCHES) and executed.rs2 in _CORNERS:
            self.note(two_registers=name, rs1=rs1, rs2=_CORNERS[executed.rs2])
        elif name in IMMEDIATE_OPS and fields["imm"] in _IMMEDIATES:
            self.note(with_immediate=name, rs1=rs1, immediate=fields["imm"])
        elif name in SHIFTS and fields["shamt"] in _AMOUNTS:
            self.note(shift=name, rs1=rs1, amount=fields["shamt"])

    def _culprits(self, cause: Cause) -> list[str]:
        prediction = self.rig.prediction
        last = prediction.trace[prediction.last.index]
        unfetched = last.pc % 4 or last.pc >= self.config.hbm_bytes
        if unfetched or (cause == Cause.BUS_ERROR and not prediction.last.reads | prediction.last.writes):
            return ["fetch"]
        kind = kind_of(last.word)
        sizes = {"M": last.rs1, "N": last.rs2, "K": last.k if kind in ("tensor", "remote") else 0}
        if kind == "collective" and decoded(last.word)[1]["scope"] not in self.rig.seat.scopes:
            return ["scope"]
        return [kind, *(size for size, value in sizes.items() if kind in UNITS and value > MAX_DIMENSION)]

    def _stepped(self, step: Step) -> None:
        rig, younger = self.rig, _kind(step)
        if not younger:
            return
        finished = step.finished is not None
        for older in rig.window():
            if older.index < step.index and (finished or not older.started or step.is_access):
                self.note(
                    order="finished first" if finished else "started first",
                    older=_kind(older),
                    younger=younger,
                )
        if not finished:
            self._started_after_hazards(step, younger)
            self._command(step, younger)

    def _started_after_hazards(self, step: Step, younger: str) -> None:
        """A step has waited for an older one that was unfinished when the core came to it."""
        steps, retired_at = self.rig.prediction.steps, self.rig.retired_at
        arrived = retired_at[min(step.index, len(retired_at)) - 1] if retired_at else 0
        place = steps.index(step)
        for older in steps[max(0, place - 2 * self.config.issue_window) : place]:
            # Whatever follows an acquire at once is held by it, wherever the core waits.
            if older is steps[place - 1] and order.acquires(older.event) and younger != "wait":
                self.note(acquire="barrier" if older.command else "wait", held=younger)
            if isinstance(older.event, Issue) and (older.finished or 0) > arrived:
                if order.releases(step.event):
                    self.note(release="put.flag" if younger == "remote" else "barrier", older=_kind(older))
                hazards = {
                    "RAW": (older.writes, step.reads),
                    "WAR": (older.reads, step.writes),
                    "WAW": (older.writes, step.writes),
                }
                for hazard, (first, second) in hazards.items():
                    if not first.isdisjoint(second):
                        self.note(hazard=hazard, older=_kind(older), younger=younger)

    def _command(self, step: Step, unit: str) -> None:
        if not isinstance(step.event, Issue):
            return
        used = checks.used_fields(self.config, step.event.command)
        for dimension in "mnk":
            if (size := used.get(dimension)) and (dimension != "k" or unit in _USE_K):
                self.note(
                    unit=unit,
                    dimension=dimension,
                    length=_LENGTHS[sum(size > most for most in (1, 255, 32767))],
                )
        held, entries = len(self.rig.window()), self.config.issue_window
        levels = {
            "one": held <= 1,
            "full": held >= max(1, entries - 1),
            "half": entries > 3 and held == entries // 2,
        }
        for level in (level for level, reached in levels.items() if reached):
            self.note(window=level)


def _kind(step: Step) -> str:
    if isinstance(step.event, Issue):
        return step.event.command.unit.name.lower()
    if isinstance(step.event, Wait):
        return "wait"
    return ("load" if isinstance(step.event, Load) else "store") if step.is_access else ""


def _scalar_bins(trace: list[Executed], at: int) -> Iterator[tuple[str, str]]:
    executed, leap = trace[at], trace[at + 1].pc - trace[at].pc
    (name, fields), kind = decoded(executed.word), kind_of(executed.word)
    if kind == "branch":
        yield "branch", "backward" if leap < 0 else f"{name}/{'not taken' if leap == 4 else 'taken'}"
    elif name in _ACCESSES:
        yield "access", f"{name}/{(executed.rs1 + fields['imm']) % 4}"
    elif kind == "csr":
        yield "csr", Csr(fields["csr"]).name
        if fields["csr"] == Csr.MSCRATCH:
            yield "csr", f"{name}/MSCRATCH"
    elif kind in UNITS and "rs1" in fields and not (executed.rs1 and executed.rs2):
        yield "empty", kind
    if leap != 4:
        limits = {"under 64": 64, "under 4096": 4096, "under 1 MiB": 1 << 20}
        yield "jump_length", next((length for length, limit in limits.items() if abs(leap) < limit), "longer")
    if fields.get("rd") == 0 and name != "fence":
        yield "x0", "loaded" if kind == "load" else "written"
    for gap in (1, 2):
        producer, made = decoded(trace[at - gap].word) if at >= gap else ("", {})
        for source in ("rs1", "rs2"):
            if made.get("rd") and made["rd"] == fields.get(source):
                yield "dependency", f"{_producer(producer)}/{source}/{gap}"


def _producer(name: str) -> str:
    families = {"mul": "multiply", "div": "divide", "rem": "divide", "csr": "csr"}
    return "load" if name in LOADS else families.get(name[:3], "other")
