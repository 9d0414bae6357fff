"""Times a program's runs."""

import math
from collections.abc import Sequence
from ctypes import addressof, memmove, sizeof
from dataclasses import asdict

import numpy as np

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.errors import ChipError, InputError
from tepin_spec.isa import Unit
from tepin_spec.machine import Activity, Cause, Trap
from tepin_spec.program import Program, Row

from ..memory import SliceMemory, sparse_zeros
from ..reports import describe_places, name_slices
from ..state import ARGUMENT_REGISTER, WORD_MASK, Stop
from .cache import LISTS
from .constants import FITTED, MEASURED, Fitted
from .loop import compile_loop
from .results import StepTiming
from .routing import Route, Routing, uniform_route
from .sample import SampledSlice, sample_of
from .state import LEDGER_COLUMNS, NEVER, PAGE_BYTES, TENSOR, Chip, Outcome, Slice

MAX_INSTRUCTIONS = 200_000_000

_PAGES_IN_L1, _PAGE_LINES = 64, (2, 32)
_FRAME_HEADER_BYTES = _BEAT_BYTES = 32  # ETH-2, ETH-3


def _chip(config: ChipConfig, chips: int, fitted: Fitted) -> Chip:
    lines = config.l1_kib * 1024 // LINE_BYTES
    page_lines = min(max(lines // _PAGES_IN_L1, _PAGE_LINES[0]), _PAGE_LINES[1])
    return Chip(
        **{name: getattr(config, name) for name, *_ in Chip._fields_ if hasattr(config, name)},
        **asdict(MEASURED),
        **asdict(fitted),
        l1_lines=lines,
        page_shift=page_lines.bit_length() - 1,
        line_cycles=LINE_BYTES / config.hbm_bytes_per_cycle,
        frame_beats=(_FRAME_HEADER_BYTES + max(config.link_bytes_per_cycle, _BEAT_BYTES)) // _BEAT_BYTES,
        packet_window=config.scale_up_packets >> (chips - 1).bit_length(),  # ETH-4
    )


class _Storage:
    """What a slice's state points to. Weights are left out, since no scalar code reads them."""

    def __init__(self, own: SampledSlice, config: ChipConfig, chip: Chip) -> None:
        self.memory = SliceMemory(config.hbm_bytes)
        self.hbm = self.memory.hbm
        self.table = sparse_zeros(4 * (config.hbm_bytes // LINE_BYTES >> chip.page_shift))
        self.pages = np.empty((LISTS + math.ceil(chip.l1_share * chip.l1_lines) + 2) * PAGE_BYTES, np.uint8)
        self.ranges = np.array(
            [
                (code.start, code.end, code.operation + 1)
                for code in own.code_ranges
                if code.operation is not None
            ],
            np.int64,
        )
        for segment in own.image.segments:
            if segment.section != "weights":
                self.hbm[segment.address : segment.end] = np.frombuffer(segment.data, np.uint8)


class TimingModel:
    """The cycles that `program` takes on `config`, which is by default the chip that it was compiled for.

    It runs the scalar code and no tile arithmetic. With `sample`, it times only those slices of the system,
    and `program.slices` and `program.code_ranges` may hold only those. `max_instructions` limits each slice
    in each run. As on a chip, a run sees the scalar stores of the runs before it.
    """

    def __init__(
        self,
        program: Program,
        config: ChipConfig | None = None,
        *,
        sample: Sequence[int] | None = None,
        max_instructions: int = MAX_INSTRUCTIONS,
        fitted: Fitted = FITTED,
    ) -> None:
        self.program, self.config = program, config or program.config
        self._sample = sample_of(program, sample)
        program.check_fits(self.config)
        indices = [own.index for own in self._sample]
        self._routing = Routing(program, indices)
        self._places = np.full(program.chips * self.config.slices, -1, np.int32)
        self._places[indices] = range(len(indices))
        self._weights = np.array([own.weight for own in self._sample], np.float64)
        self._ledgers = np.zeros((len(indices), 1 + len(program.operations), LEDGER_COLUMNS))

        chip = _chip(self.config, program.chips, fitted)
        self._storage = [_Storage(own, self.config, chip) for own in self._sample]
        self._slices, self._at_start = (Slice * len(indices))(), (Slice * len(indices))()
        for place, s in enumerate(self._at_start):
            s.chip, s.core.max_instructions = chip, max_instructions
            self._prepare(s, place)
        self._advance = compile_loop()

    def step(self, rows: Sequence[Row], *, route: Route = uniform_route, seed: int = 0) -> StepTiming:
        """One step of a model (PROG-4). Earlier positions count as being in the KV cache already.

        `route` chooses each row's experts, from a generator that `seed` starts.
        """
        model = self.program.model
        if model is None:
            raise InputError("this program holds no model, so it takes no rows. Time it with `run`.")
        request = np.frombuffer(model.encode_request(rows), np.uint8)
        tables = self._routing.tables(len(rows), route, seed)
        self._reset()
        for s, storage in zip(self._slices, self._storage, strict=True):
            storage.hbm[model.request_address : model.request_address + len(request)] = request
            s.layer_address = model.layer_address
            if (table := tables.get(s.core.index)) is not None:
                s.routes, s.route_count = table.ctypes.data, len(table)
        return self._finish()

    def run(self, argument: int = 0) -> StepTiming:
        """One run of a program that has no model (ISA-2)."""
        if self.program.model is not None:
            raise InputError("this program holds a model, so it needs rows. Time it with `step`.")
        if not 0 <= argument <= WORD_MASK:
            raise InputError(f"argument must be from 0 to {WORD_MASK:#x}, not {argument!r}")
        self._reset()
        for s in self._slices:
            s.core.x[ARGUMENT_REGISTER] = argument
        return self._finish()

    def _prepare(self, s: Slice, place: int) -> None:
        own, storage, config, core = self._sample[place], self._storage[place], self.config, s.core
        core.pc, core.index, core.chips = self.program.entry, own.index, self.program.chips
        core.groups, core.group_size = config.groups, config.slices_per_group
        core.hbm, core.hbm_bytes, core.e5m2 = storage.hbm.ctypes.data, config.hbm_bytes, config.e5m2
        s.cache.table, s.cache.pages = storage.table.ctypes.data, storage.pages.ctypes.data
        s.slices, s.places = addressof(self._slices), self._places.ctypes.data
        s.ledger = self._ledgers[place].ctypes.data
        s.ranges, s.range_count = storage.ranges.ctypes.data, len(storage.ranges)
        s.group_first, s.group_count, s.group_load = own.group.first, own.group.count, own.group.load
        s.chip_first, s.chip_count, s.chip_load = own.chip.first, own.chip.count, own.chip.load
        s.window_at, s.doing = NEVER, Activity.FRONT_END
        units = [*Unit, *[TENSOR] * (config.tensor_units - 1)]
        s.station_count = len(units)
        for station, unit in zip(s.stations, units, strict=False):
            station.unit, station.at = unit, NEVER

    def _reset(self) -> None:
        memmove(self._slices, self._at_start, sizeof(self._slices))
        self._ledgers.fill(0)
        for s, storage in zip(self._slices, self._storage, strict=True):
            storage.memory.next_epoch()  # MEM-4 is about one run
            s.core.written, s.core.epoch = storage.memory.written.ctypes.data, storage.memory.epoch

    def _finish(self) -> StepTiming:
        while True:
            outcome = self._advance(addressof(self._slices), len(self._slices))
            if outcome == Outcome.FAULT:
                raise ChipError(self._describe_fault(next(s for s in self._slices if s.stop)))
            if outcome == Outcome.IDLE:
                if all(s.halted for s in self._slices):
                    break
                self._release_a_wait()
        ledger = (self._weights[:, None, None] * self._ledgers).sum(axis=0)
        cycles = round(max(s.now for s in self._slices))
        return StepTiming(cycles, ledger, len(self._places), self.program.operations)

    def _release_a_wait(self) -> None:
        """With nothing else left to happen, a flag must come from outside the sample, and is not late."""
        waiting = [place for place, s in enumerate(self._slices) if s.awaits_flag]
        if not waiting or len(self._sample) == len(self._places):
            what = "is deadlocked (GEN-8)" if waiting else "has collectives that do not match (NET-4)"
            places = [
                (s.core, f"waits for {'a flag' if s.awaits_flag else 'a collective'} at pc {s.core.pc:#010x}")
                for s in self._slices
                if not s.halted
            ]
            raise ChipError(
                f"the program {what}: {describe_places(places)}. The timing model computes no "
                "tile result, so if fsim runs this program, its control depends on one."
            )
        place = min(waiting, key=lambda place: self._slices[place].now)
        s = self._slices[place]
        self._storage[place].hbm.view(np.uint32)[s.core.m // 4] = s.core.n
        s.core_at = s.next_at = s.now

    def _describe_fault(self, s: Slice) -> str:
        core = s.core
        if s.stop == Stop.TRAPPED:
            return f"the chip trapped: {Trap(core.index, Cause(core.cause), core.pc)}"
        if s.stop == Stop.UNDEFINED:
            return f"{name_slices(core)} runs a word that it wrote, at pc {core.pc:#010x} (MEM-4)"
        return (
            f"{name_slices(core)} has not halted after {core.max_instructions:,} instructions, and is at pc "
            f"{core.pc:#010x}. Look for an endless loop, or for one that a tile result ends."
        )
