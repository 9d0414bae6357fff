"""Runs a step on fsim again, and keeps the operands and results of a few of its instructions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tepin_fsim import Simulator, TileEvent

from ...trace.instructions import HALT_WORD, Instruction
from ...trace.regions import addresses_of, read_at
from .rig import Run


@dataclass(frozen=True)
class Captured:
    """An instruction with the bytes that it read, as they were before it, and those that it wrote."""

    event: TileEvent
    read_addresses: np.ndarray
    inputs: np.ndarray
    written_addresses: np.ndarray
    outputs: np.ndarray


class _Complete(Exception):
    """Every wanted instruction has run."""


def capture(fsim: Simulator, run: Run, wanted: Sequence[Instruction]) -> dict[Instruction, Captured]:
    places = {(each.slice, each.order.ordinal): each for each in wanted if each.word != HALT_WORD}
    ordinals = [0] * fsim.config.slices
    overwritten: dict[int, np.ndarray] = {}
    captured: dict[Instruction, Captured] = {}

    def look_ahead(index: int) -> None:
        """An observer is called after an instruction, too late to see a source that was also `d`."""
        if coming := places.get((index, ordinals[index])):
            overwritten[index] = read_at(fsim, index, addresses_of(coming.writes))

    def observe(event: TileEvent) -> None:
        if instruction := places.get((event.slice, ordinals[event.slice])):
            reads, writes = addresses_of(event.reads), addresses_of(event.writes)
            inputs = read_at(fsim, event.slice, reads)
            _, read_places, written_places = np.intersect1d(reads, writes, True, return_indices=True)
            inputs[read_places] = overwritten[event.slice][written_places]
            captured[instruction] = Captured(event, reads, inputs, writes, read_at(fsim, event.slice, writes))
        if len(captured) == len(places):
            raise _Complete
        ordinals[event.slice] += 1
        look_ahead(event.slice)

    run.write_to(fsim)
    for index in range(fsim.config.slices):
        look_ahead(index)
    fsim.observe(observe)
    with suppress(_Complete):
        fsim.run(run.entry, run.argument)
    return captured
