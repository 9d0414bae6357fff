"""The core: a scalar pipeline in front of an out-of-order window of tile instructions."""

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import wiring

from tepin_spec.config import ChipConfig
from tepin_spec.machine import Activity, Cause, State

from ..interfaces import IP
from ..lib.assertion import require
from .dispatch import TileDispatch
from .fetch import InstructionFetch
from .halt import HaltSequence
from .issue import Issue, unit_channels
from .load_store import LoadStore
from .pipeline import Pipeline
from .prefetch import PrefetchWalker
from .tile_state import TileState
from .window import Window


class Core(IP):
    """Joins the blocks, and keeps the slice's state, its trap and its activity (PORT-8).

    fetch -> pipeline -> tile state, dispatch -> window -> issue -> units
                      -> loads and stores, prefetch, halt -> L1
    """

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("core", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self.config
        m.submodules.front = fetch = InstructionFetch(config)
        m.submodules.pipeline = pipeline = Pipeline(config)
        m.submodules.tiles = tiles = TileState()
        m.submodules.dispatch = dispatch = TileDispatch(config)
        m.submodules.scalar = scalar = LoadStore(config)
        m.submodules.halting = halt = HaltSequence(config)
        m.submodules.window = window = Window(config.issue_window)
        m.submodules.units = units = Issue(config)

        self._expose(m, fetch, "fetch_req", "fetch_resp")
        self._expose(m, pipeline, "slice", "system", "start")
        self._expose(m, dispatch, "slice", "system")
        self._expose(m, scalar, "load_req", "load_resp", "store_req", "store_resp")
        self._expose(m, halt, "flush_req", "flush_resp")
        self._expose(m, units, *(channel.name for channel in unit_channels(config)))
        for ends in (
            (fetch.instructions, pipeline.instructions),
            (pipeline.load, scalar.load),
            (pipeline.store, scalar.store),
            (pipeline.wait, scalar.wait),
            (pipeline.tile_setup, tiles.execute),
            (pipeline.tile, dispatch.execute),
            (pipeline.halt, halt.execute),
            (tiles.state, dispatch.state),
            (dispatch.entry, window.entry),
            (window.issue, units.window),
        ):
            wiring.connect(m, *ends)
        with m.If(scalar.probe):
            wiring.connect(m, scalar.footprint, window.footprint)
        with m.Else():
            wiring.connect(m, dispatch.footprint, window.footprint)

        active = Signal()
        going_on = Signal()
        m.d.comb += [
            active.eq((self.status.state == State.RUNNING) & ~self.control.stop & ~self.writeback.error),
            # TRAP-2: the pipeline's instruction is younger than any in the window.
            going_on.eq(active & ~window.has_failed),
            pipeline.enable.eq(going_on & ~window.acquiring),
            fetch.enable.eq(going_on & (pipeline.fault == Cause.NONE) & ~pipeline.halt.valid),
            fetch.invalidate.eq(self.start.valid),
            tiles.clear.eq(self.start.valid),
            dispatch.join.eq(halt.join),
            scalar.blocked.eq(window.blocked),
            window.enable.eq(active),
            window.probe.eq(scalar.probe | dispatch.probe),
            window.pc.eq(pipeline.pc),
            units.enable.eq(active),
            units.fuse.eq(self.control.fuse),
            halt.quiet.eq(window.empty & fetch.idle & self._prefetch(m, pipeline, tiles, active)),
        ]
        self._state(m, pipeline, window)
        self._activity(
            m, units, window, waits_for_memory=scalar.waiting | halt.flushing, at_wait=scalar.wait.valid
        )
        return m

    def _expose(self, m: Module, block: wiring.Component, *names: str) -> None:
        for name in names:
            wiring.connect(m, wiring.flipped(self.port(name)), getattr(block, name))

    def _prefetch(self, m: Module, pipeline: Pipeline, tiles: TileState, active: Signal) -> Value:
        """Adds the walker if the chip has one (TILE-7), and returns whether it is idle."""
        if not self.config.prefetch:
            m.d.comb += pipeline.prefetch.done.eq(1)
            return Const(1)
        m.submodules.walker = walker = PrefetchWalker(self.config)
        self._expose(m, walker, "prefetch")
        wiring.connect(m, pipeline.prefetch, walker.execute)
        wiring.connect(m, tiles.state, walker.state)
        m.d.comb += walker.enable.eq(active)
        return walker.idle

    def _state(self, m: Module, pipeline: Pipeline, window: Window) -> None:
        """HOST-5. Only the oldest unfinished instruction traps, so `status.pc` is the trap's PC (TRAP-2)."""
        status = self.status
        cause = Signal.like(status.cause)
        m.d.comb += [
            cause.eq(Mux(window.empty, pipeline.fault, window.cause)),
            status.pc.eq(Mux(window.empty, pipeline.pc, window.oldest_pc)),
            status.retired.eq(pipeline.retired),
        ]
        with m.If(self.start.valid):
            require(
                m, status.state.matches(State.IDLE, State.HALTED), "PORT-8: a start while not idle or halted"
            )
            m.d.sync += status.state.eq(State.RUNNING)
        with m.Elif(status.state == State.RUNNING):
            with m.If(cause != Cause.NONE):
                m.d.sync += [status.state.eq(State.TRAPPED), status.cause.eq(cause)]
            with m.Elif(self.writeback.error):  # MEM-8
                m.d.sync += [status.state.eq(State.TRAPPED), status.cause.eq(Cause.WRITEBACK_ERROR)]
            with m.Elif(self.control.stop):  # TRAP-3
                m.d.sync += status.state.eq(State.STOPPED)
            with m.Elif(pipeline.halt.valid & pipeline.halt.done):
                m.d.sync += status.state.eq(State.HALTED)

    def _activity(
        self, m: Module, units: Issue, window: Window, *, waits_for_memory: Value, at_wait: Value
    ) -> None:
        """HOST-6."""
        conditions = {
            Activity.IDLE: self.status.state != State.RUNNING,
            Activity.COMPUTE: units.computing,
            Activity.MEMORY: units.starved | waits_for_memory,
            Activity.COLLECTIVE: units.communicating | at_wait,
            Activity.DEPENDENCY: ~window.empty,
        }
        activity = Value.cast(Activity.FRONT_END)
        for first, applies in reversed(conditions.items()):
            activity = Mux(applies, first, activity)
        m.d.comb += self.status.activity.eq(activity)
