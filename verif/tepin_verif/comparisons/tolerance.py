"""`fsim-torch` and `fsim-rtl`: the compiled model against the golden, on the gate's text."""

import math
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

from tepin_spec.program import Program

from .. import golden
from ..backends import open_backend
from ..golden.checkpoint import load_config
from ..golden.model import choose_device
from ..host import Host, model_of
from ..progress import Progress
from .result import Comparison, judged

_GOLDEN_DTYPE = {"fsim-torch": "fp32", "fsim-rtl": "bf16"}


class Gate:
    """Judges each fsim mode against its own golden. They share one text and one run of the twin."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder, self._device = folder, choose_device("bf16", device)
        context = load_config(folder).max_position_embeddings
        self.tokens = golden.gate_tokens(folder, min(golden.GATE_TOKEN_COUNT, context))
        self._twin = cache(partial(golden.twin_logits, folder, self.tokens))

    def compare(self, program: Program, backend: str, progress: Progress) -> Comparison:
        dtype, precision = _GOLDEN_DTYPE[backend], model_of(program).precision
        progress(f"running the golden in {dtype.upper()}, and its {precision} twin")
        device = self._device if dtype == "bf16" else "cpu"
        reference = golden.golden_logits(self._folder, self.tokens, dtype=dtype, device=device)
        twin = self._twin(precision)
        with open_backend(backend, program.config, program) as machine:
            logits = Host(machine, program, progress).score(self.tokens).logits
        verdict = golden.gate(reference.logits, twin, logits, self.tokens)
        finite = math.isfinite(verdict.chip.kl) and math.isfinite(verdict.bound)
        summary = (
            f"{len(self.tokens):,} tokens against {reference.description}; the twin's KL is "
            f"{verdict.twin.kl:.3g}, and top-1 is {verdict.chip.top1:.1%} (twin {verdict.twin.top1:.1%})"
        )
        if not finite:
            return judged(backend, None, None, summary, ["some logits are not finite"])
        return judged(
            backend,
            verdict.chip.kl,
            verdict.bound,
            summary,
            tokens=len(self.tokens),
            golden={"dtype": reference.dtype, "device": reference.device},
            chip=asdict(verdict.chip),
            twin=asdict(verdict.twin),
        )
