"""The simulator as a host sees it."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from ctypes import addressof
from typing import Literal, Self

import numpy as np

from tepin_spec.config import MAX_CHIPS, ChipConfig
from tepin_spec.errors import ChipError, InputError
from tepin_spec.machine import RunResult, Trap

from .collectives import reduce_in_tree
from .memory import SliceMemory
from .network import Network
from .observer import Observer, event_of
from .scheduler import Scheduler
from .state import ARGUMENT_REGISTER, WORD_MASK, Core

_NO_LIMIT = (1 << 63) - 1


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    settings = (os.environ.get(name, "") for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"))
    return min([cores, *(int(value) for value in settings if value.isdecimal() and int(value))])


def _check_positive(name: str, value: int | None) -> None:
    if value is not None and not (isinstance(value, int) and 0 < value <= _NO_LIMIT):
        raise InputError(f"{name} must be a positive whole number, not {value!r}")


class Simulator:
    """A system of `chips` chips with flat memory and program order: a `tepin_spec.machine.Machine`.

    Slices are counted through the system. A race (GEN-7) or a deadlock (GEN-8) is a `ChipError`.

    `mode` is `rtl`, which is bit-exact with the spec, or `torch`, which computes tile instructions with
    PyTorch's operators. `max_instructions` limits each slice in each run. `threads` is how many slices rtl
    mode runs at once: by default one for each core, and at most NUMBA_NUM_THREADS and OMP_NUM_THREADS.
    """

    def __init__(
        self,
        config: ChipConfig,
        mode: Literal["rtl", "torch"] = "rtl",
        *,
        chips: int = 1,
        max_instructions: int | None = None,
        threads: int | None = None,
    ) -> None:
        if mode not in ("rtl", "torch"):
            raise InputError(f"mode must be 'rtl' or 'torch', not {mode!r}")
        _check_positive("max_instructions", max_instructions)
        _check_positive("threads", threads)
        if not (isinstance(chips, int) and 1 <= chips <= MAX_CHIPS):
            raise InputError(f"chips must be a whole number from 1 to {MAX_CHIPS}, not {chips!r}")
        self.config, self.mode, self.chips = config, mode, chips
        self._slices = chips * config.slices
        self._max_instructions = max_instructions or _NO_LIMIT
        self._threads = min(threads or _default_threads(), self._slices)
        self._memories = [SliceMemory(config.hbm_bytes) for _ in range(self._slices)]
        self._cores = [Core()] * self._slices
        self._traps: tuple[Trap, ...] = ()
        self._busy = False
        self.observe(None)

        # Numba and PyTorch are slow to import, so only a simulator that needs them pays for them.
        from .native.loop import compile_loop

        self._native = compile_loop()
        self._torch_units = None
        if mode == "torch":
            from .torch_mode import TorchUnits

            self._torch_units = TorchUnits([memory.hbm for memory in self._memories])

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self._require_idle()
        view = memoryview(data)
        source = np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
        self._bytes(slice_index, address, len(source))[:] = source

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        return self._bytes(slice_index, address, size).tobytes()

    def run(self, entry: int, argument: int = 0) -> RunResult:
        """Starts every slice (ISA-2), and returns when every chip is done or one has trapped."""
        self._require_idle()
        if self._traps:
            raise ChipError(
                f"the chip has trapped ({self._traps[0]}), and only a reset clears that (TRAP-3). "
                "Make a new simulator."
            )
        for name, value in (("entry", entry), ("argument", argument)):
            if not 0 <= value <= WORD_MASK:
                raise InputError(f"{name} must be from 0 to {WORD_MASK:#x}, not {value!r}")

        self._cores = [self._start_core(index, entry, argument) for index in range(self._slices)]
        slices = list(zip(self._cores, self._memories, strict=True))
        networked = any(self._native.may_use_network(addressof(core)) for core in self._cores)
        for core, memory in slices:
            memory.next_epoch()  # that search marked the words that it visited
            core.written, core.epoch = memory.written.ctypes.data, memory.epoch
        units = self._torch_units
        scheduler = Scheduler(
            slices,
            advance=self._native.advance,
            network=Network(slices, self._native) if networked else None,
            reducer=units.reduce if units else reduce_in_tree,
            compute=units.compute if units else None,
            notify=self._notify if self._observer else None,
        )
        self._busy = True
        try:
            # An observer is the caller's code, so it must find PyTorch as the caller left it.
            with units.running() if units and not self._observer else nullcontext():
                self._traps = scheduler.run(0 if units or self._observer else self._threads)
        finally:
            self._busy = False
        return RunResult(traps=self._traps)

    def observe(self, observer: Observer | None, *, pcs: Iterable[int] | None = None) -> None:
        """Calls `observer` after each tensor, vector, collective or remote instruction, or those at `pcs`.

        It may call `read` and `registers`. An observed run uses only the caller's thread, and gives each
        slice's events in program order. An exception from the observer ends the run. None removes it.
        """
        self._require_idle()
        self._observer = observer
        self._watched = None if pcs is None else frozenset(pcs)
        self._sorted_watched = np.array(sorted(self._watched or ()), np.int64)

    def registers(self, slice_index: int) -> tuple[int, ...]:
        """`x0` to `x31`, unsigned."""
        return tuple(self._cores[self._checked_index(slice_index)].x)

    def pc(self, slice_index: int) -> int:
        """Where a slice is: after a run, at its `ecall` or its trap."""
        return self._cores[self._checked_index(slice_index)].pc

    def instructions(self, slice_index: int) -> int:
        """How many instructions a slice began in the last run."""
        return self._cores[self._checked_index(slice_index)].retired

    def close(self) -> None:
        """Frees the HBM."""
        self._require_idle(closed_ok=True)
        self._memories, self._torch_units = [], None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_core(self, index: int, entry: int, argument: int) -> Core:
        config, memory = self.config, self._memories[index]
        memory.next_epoch()
        watches_all = self._observer is not None and self._watched is None
        core = Core(
            pc=entry,
            index=index,
            chips=self.chips,
            groups=config.groups,
            group_size=config.slices_per_group,
            hbm_bytes=config.hbm_bytes,
            e5m2=config.e5m2,
            hbm=memory.hbm.ctypes.data,
            written=memory.written.ctypes.data,
            epoch=memory.epoch,
            scratch=memory.scratch.ctypes.data,
            computes=self.mode == "rtl",
            max_instructions=self._max_instructions,
            watched=self._sorted_watched.ctypes.data,
            watched_count=-1 if watches_all else len(self._sorted_watched),
        )
        core.x[ARGUMENT_REGISTER] = argument
        return core

    def _notify(self, core: Core) -> None:
        if self._observer and (self._watched is None or core.pc in self._watched):
            self._observer(event_of(core))

    def _require_idle(self, *, closed_ok: bool = False) -> None:
        if self._busy:
            raise InputError("the chip is running, and can only be read (MEM-1). Wait for run() to return.")
        if not closed_ok:
            self._require_open()

    def _require_open(self) -> None:
        if not self._memories:
            raise InputError("the simulator is closed. Make a new one.")

    def _checked_index(self, slice_index: int) -> int:
        if not 0 <= slice_index < self._slices:
            raise InputError(f"slice must be from 0 to {self._slices - 1}, not {slice_index!r}")
        return slice_index

    def _bytes(self, slice_index: int, address: int, size: int) -> np.ndarray:
        self._require_open()
        if address < 0 or size < 0 or address + size > self.config.hbm_bytes:
            raise InputError(
                f"{size} bytes at {address:#x} do not lie in a slice's {self.config.hbm_mib} MiB of HBM. "
                "Use a lower address, or raise hbm_mib."
            )
        return self._memories[self._checked_index(slice_index)].hbm[address : address + size]
