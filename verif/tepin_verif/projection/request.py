"""The steps that the host would run for a request, and the cycles of each."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tepin_spec.program import Row

from ..driver import Phase, Step
from ..progress import Progress
from .timer import Timer

if TYPE_CHECKING:
    from tepin_fsim.timing import StepTiming

MAX_TIMED_ALIKE = 16


@dataclass(frozen=True)
class Drafting:
    """A draft model that guesses `tokens` at a time, of which the share `acceptance` is kept."""

    timer: Timer
    tokens: int
    acceptance: float


@dataclass(frozen=True)
class PlannedStep:
    """Each run is a sequence's number, its positions, and how many of the last of them ask for output."""

    phase: Phase
    draft: bool
    runs: tuple[tuple[int, range, int], ...]

    def rows(self) -> list[Row]:
        return [
            Row(sequence, at, 0, at >= positions.stop - outputs)
            for sequence, positions, outputs in self.runs
            for at in positions
        ]

    @property
    def shape(self) -> tuple[object, ...]:
        """Steps of one shape differ only in their positions."""
        return self.phase, self.draft, *((len(positions), outputs) for _, positions, outputs in self.runs)


@dataclass(frozen=True, kw_only=True)
class EstimatedStep(Step):
    """As a run's step, with `seconds` the timing model's own wall time.

    `stalls` divides the mean slice's cycles by activity. A step that is not `timed` is interpolated.
    """

    cycles: int
    timed: bool
    stalls: dict[str, int]


def cut(
    phase: Phase, runs: Sequence[tuple[int, range, int]], size: int, *, draft: bool = False
) -> Iterator[PlannedStep]:
    """Steps of at most `size` rows, as the driver cuts them."""
    step, room = [], size
    for sequence, positions, outputs in runs:
        first_output = positions.stop - outputs
        while positions:
            part, positions = positions[:room], positions[room:]
            step.append((sequence, part, min(len(part), max(0, part.stop - first_output))))
            room -= len(part)
            if not room:
                yield PlannedStep(phase, draft, tuple(step))
                step, room = [], size
    if step:
        yield PlannedStep(phase, draft, tuple(step))


def plan(
    lengths: Sequence[int], new_tokens: int, timer: Timer, drafting: Drafting | None = None
) -> list[PlannedStep]:
    """With no new tokens, the inputs are scored. No sequence meets an end token."""

    def steps(
        phase: Phase, start: int | None, stop: int, outputs: int | None, draft: bool = False
    ) -> Iterator[PlannedStep]:
        """Positions count from each prompt's end, and None stands for its start."""
        spans = [range(0 if start is None else length + start, length + stop) for length in lengths]
        runs = [(index, span, len(span) if outputs is None else outputs) for index, span in enumerate(spans)]
        return cut(phase, runs, (drafting.timer if drafting and draft else timer).max_rows, draft=draft)

    planned = list(steps("prefill", None, 0, 1 if new_tokens else None))
    cached, drafted, credit = 0, 0, 0.0
    if drafting and new_tokens > 2:
        planned += steps("prefill", None, 0, 0, draft=True)
    while (left := new_tokens - 1 - cached) > 0:
        guesses = min(drafting.tokens, left - 1) if drafting else 0
        for stop in range(cached + 1, cached + 1 + guesses):
            planned += steps("draft", drafted, stop, 1, draft=True)
            drafted = stop
        planned += steps("verify" if guesses else "decode", cached, cached + 1 + guesses, None)
        credit += guesses * drafting.acceptance if drafting else 0
        accepted = min(guesses, int(credit + 1e-9))
        cached, credit = cached + 1 + accepted, credit - accepted
        drafted = min(drafted, cached)
    return planned


def time_steps(
    planned: Sequence[PlannedStep], timer: Timer, drafting: Drafting | None, progress: Progress
) -> tuple[list[EstimatedStep], "StepTiming"]:
    """Also gives the last step in full. Of many steps of one shape, evenly spaced ones are timed."""
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for index, step in enumerate(planned):
        alike[step.shape].append(index)
    estimated: dict[int, EstimatedStep] = {}
    timings: dict[int, StepTiming] = {}
    for indices in alike.values():
        first = planned[indices[0]]
        own, rows = drafting.timer if drafting and first.draft else timer, len(first.rows())
        places = np.unique(np.linspace(0, len(indices) - 1, MAX_TIMED_ALIKE).round().astype(int))
        chosen, seconds = [indices[place] for place in places], {}
        progress(f"timing {len(chosen)} of {len(indices):,} {rows}-row {first.phase} steps")
        for index in chosen:
            request, began = planned[index].rows(), time.perf_counter()
            timings[index] = own.step(request)
            seconds[index] = time.perf_counter() - began
        figures = [{"cycles": timings[index].cycles, **timings[index].activity} for index in chosen]
        lines = {name: np.interp(indices, chosen, [each[name] for each in figures]) for name in figures[0]}
        for place, index in enumerate(indices):
            stalls = {name: round(line[place]) for name, line in lines.items()}
            cycles = stalls.pop("cycles")
            estimated[index] = EstimatedStep(
                phase=first.phase,
                rows=rows,
                cycles=cycles,
                seconds=seconds.get(index, 0.0),
                draft=first.draft,
                timed=index in seconds,
                stalls=stalls,
            )
    return [estimated[index] for index in range(len(planned))], timings[len(planned) - 1]
