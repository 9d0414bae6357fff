"""One point of a sweep, as a job: the timing model, synthesis, and the estimate of energy."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tepin_compiler import compile_model
from tepin_spec.config import config_from_dict
from tepin_spec.errors import InputError
from tepin_spec.program import Row

from ..ppa import EnergyTable, activity_of, estimate_energy, measure, read_liberty
from ..progress import say
from ..projection.timer import Timer, sample_for


def evaluate(
    *,
    settings: str,
    config: dict[str, Any],
    precision: str,
    position: int,
    context: int,
    energies: dict[str, Any],
    liberty: tuple[str, str] | None,
) -> dict[str, Any]:
    """`settings` is the text of a `config.json`, and `liberty` a file's path and digest."""
    chip = config_from_dict(config)
    with TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(settings)
        try:
            program = compile_model(
                Path(scratch), chip, precision, max_context=context, weights=False, sample=sample_for(chip, 1)
            )
        except InputError as error:
            raise InputError(str(error).replace(scratch, "the model")) from error
    timing = Timer(program, chip).step([Row(0, position, 0, True)])
    synthesis = measure(chip, library=read_liberty(Path(liberty[0])) if liberty else None, progress=say)
    energy = estimate_energy(activity_of(timing), chip, synthesis, EnergyTable(**energies))
    return {
        "cycles": timing.cycles,
        "latency_seconds": timing.cycles / (chip.clock_mhz * 1e6),
        "gate_equivalents": synthesis.size.gate_equivalents,
        "area": synthesis.size.area,
        "energy_joules": energy.joules,
        "logic_depth": synthesis.logic_depth,
        "delay": synthesis.delay,
    }
