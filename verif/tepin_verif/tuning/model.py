"""One step of a model, as the subject of a search: how a schedule is timed, checked and confirmed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tepin_compiler import compile_model, local_folder
from tepin_compiler.schedule import CHANGES_BITS, CHOICES, Schedule
from tepin_spec.config import config_from_dict
from tepin_spec.program import Program

from ..backends import open_backend
from ..host import model_of
from ..measure import prepare_step, run_to_end, seeded_rows, step_cycles
from ..progress import say
from ..projection.timer import Timer, sample_for
from .search import Knobs

# After the tuned step, a check runs one of each size for which the compiler has other code.
PROBE_ROWS = (1, 4, 1, 70)
_REPLAYED_PROMPT, _REPLAYED_TOKENS = 37, 2  # the prompt reaches a second block of positions


@dataclass(frozen=True, kw_only=True)
class ModelStep:
    """Plain data, so that a worker can be sent it. The last `outputs` of the `rows` ask for output."""

    model: str
    config: Mapping[str, Any]
    chips: int
    precision: str
    max_context: int
    position: int
    rows: int
    outputs: int

    def default(self) -> Knobs:
        return asdict(Schedule())

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return CHOICES

    def estimate(self, knobs: Knobs) -> int:
        chip = config_from_dict(self.config)
        program = self._compile(knobs, weights=False, sample=sample_for(chip, self.chips))
        return Timer(program, chip).step(seeded_rows(1, self._positions, self.outputs)).cycles

    def check(self, knobs: Knobs) -> str | None:
        """Its logits must be those of its placement's plain schedule. A new placement is also replayed."""
        placed = self.default() | {knob: knobs[knob] for knob in CHANGES_BITS}
        program = self._compile(knobs)
        if knobs != placed and not np.array_equal(self._probe(program), self._probe(self._compile(placed))):
            return "its logits are not those of the plain schedule"
        if placed != self.default():
            from ..diverge.against_golden import diverge_from_golden

            count = min(_REPLAYED_PROMPT, self.max_context - _REPLAYED_TOKENS + 1)
            prompt = [row.token for row in seeded_rows(model_of(program).vocab_size, range(count))]
            replay = diverge_from_golden(program, local_folder(self.model), prompt, _REPLAYED_TOKENS)
            if replay.first_divergence:
                return f"it diverges from the golden at {replay.first_divergence.op}"
        return None

    def confirm(self, knobs: Knobs) -> int:
        return step_cycles(self._compile(knobs), self._positions, self.outputs, say)

    @property
    def _positions(self) -> range:
        return range(self.position, self.position + self.rows)

    def _compile(self, knobs: Knobs, **options: Any) -> Program:
        return compile_model(
            self.model,
            config_from_dict(self.config),
            self.precision,
            chips=self.chips,
            max_context=self.max_context,
            schedule=Schedule(**knobs),
            **options,
        )

    def _probe(self, program: Program) -> np.ndarray:
        """The bits of the logits of the tuned step, and of the steps after it that the context holds."""
        model, positions = model_of(program), self._positions
        with open_backend("fsim-rtl", program.config, program) as fsim:
            prepare_step(fsim, program, positions, self.outputs)
            run_to_end(fsim, program)
            logits = model.read_logits(fsim, self.outputs)
            for rows in PROBE_ROWS:
                if positions := range(positions.stop, min(positions.stop + rows, self.max_context)):
                    model.write_request(fsim, seeded_rows(model.vocab_size, positions, 1))
                    run_to_end(fsim, program)
                    logits += model.read_logits(fsim, 1)
        return np.frombuffer(logits, np.uint32)
