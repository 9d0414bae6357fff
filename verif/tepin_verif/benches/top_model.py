"""The whole chip's bench, continued: a small random Llama, compiled as any model is."""

import tempfile
from pathlib import Path
from typing import cast

import numpy as np
import pyuvm

from tepin_spec.machine import Machine
from tepin_spec.program import Program, Row

from ..backends import open_backend
from ..host import Host, model_of
from .kit.chip import ChipTest, Run
from .settings import MissedGate

_PRECISION = "mxfp8"
_STEPS = (range(3), range(3, 4))


@pyuvm.test()
class Llama(ChipTest):
    """A prefill and a decode of a small Llama: bit-exact with fsim, and within tolerance of the golden."""

    async def main(self) -> None:
        program, tokens, logits = self._gated_model()
        model, scoreboard = model_of(program), self.env.scoreboard
        hbm = cast(Machine, self.rig)  # loading and reading use no more of a machine than its memory
        program.load_into(hbm)
        extents = [[(0, image.extent)] for image in program.slices]
        for positions in _STEPS:
            model.write_request(hbm, [Row(0, at, tokens[at], True) for at in positions])
            await self.run(Run(f"positions {list(positions)}", program.entry, extents=extents))
            rows = logits[positions.start : positions.stop]
            if model.read_logits(hbm, len(rows)) != rows.tobytes():
                scoreboard.fail(
                    f"the logits of positions {list(positions)} are not those that passed the gate"
                )
            best = model.read_argmax(hbm, len(rows))
            scoreboard.expect("the argmax", best, rows.argmax(axis=1).tolist())
            scoreboard.compared += len(rows)

    def _gated_model(self) -> tuple[Program, list[int], np.ndarray]:
        """A program, the gate's tokens, and fsim's logits for them, which have passed the gate.

        KL over a few tokens is too noisy to judge. But a row's bits do not depend on how the prefill is cut,
        so the RTL is within tolerance if its rows are the first rows of these.
        """
        # PyTorch takes seconds to load, which the bench's other tests should not pay.
        from tepin_compiler import compile_model

        from .. import golden

        with tempfile.TemporaryDirectory() as scratch:
            folder = golden.save_random_model(
                Path(scratch), seed=self.random.randrange(2**31), num_hidden_layers=1
            )
            tokens = golden.gate_tokens(folder)
            program = compile_model(folder, self.config, _PRECISION, max_context=len(tokens))
            with open_backend("fsim-rtl", self.config, program) as fsim:
                logits = Host(fsim, program).score(tokens).logits
            reference = golden.golden_logits(folder, tokens).logits
            verdict = golden.gate(reference, golden.twin_logits(folder, tokens, _PRECISION), logits, tokens)
        if not verdict.passed:
            raise MissedGate(f"KL to the golden is {verdict.chip.kl:.3g}, above {verdict.bound:.3g}")
        return program, tokens, logits
