"""`emulation`: the compiled model on the RTL against fsim in rtl mode, bit for bit."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import zip_longest

import numpy as np

from tepin_spec.machine import Machine
from tepin_spec.program import Program

from ..backends import open_backend
from ..dumps import compare_memory
from ..host import Host, Output
from ..native.taps import hiding_block
from ..own_ip import Replacement
from ..progress import Progress
from ..reports.profile import ceilings, summarise
from .result import Comparison, judged


def compare_emulation(
    program: Program,
    prompt: Sequence[int],
    count: int,
    progress: Progress,
    blocks: Sequence[Replacement] = (),
) -> Comparison:
    """Its details hold each step's profile and the ceilings, unless a user's block hides the pins."""
    from ..trace import open_traced  # it loads fsim, which `import tepin` should not

    config = program.config
    if hiding_block(blocks, config):
        with (
            open_backend("fsim-rtl", config, program) as fsim,
            open_backend("rtl", config, program, replace=blocks, progress=progress) as unwatched,
        ):
            return compare_generation(unwatched, fsim, program, prompt, count, progress)
    with (
        open_backend("fsim-rtl", config, program) as fsim,
        open_traced(config, program, replace=blocks, progress=progress) as rtl,
    ):
        result = compare_generation(rtl, fsim, program, prompt, count, progress)
    steps = [
        {**step, "profile": summarise(profile, len(program.slices))}
        for step, profile in zip(result.details["steps"], rtl.profiles, strict=True)
    ]
    return replace(
        result, details={**result.details, "steps": steps, "ceilings": ceilings(config, program.chips)}
    )


def compare_generation(
    rtl: Machine, fsim: Machine, program: Program, prompt: Sequence[int], count: int, progress: Progress
) -> Comparison:
    """Continues `prompt` on both. The value counts the tokens, logits and bytes of HBM that differ."""
    expected = Host(fsim, program).generate(prompt, count, ignore_eos=True)
    actual = Host(rtl, program, progress).generate(prompt, count, ignore_eos=True)
    tokens = sum(ours != theirs for ours, theirs in zip_longest(actual.tokens, expected.tokens))
    logits = int(np.count_nonzero(_bits(actual) != _bits(expected)))
    memory = compare_memory(rtl, fsim, program)
    problems = []
    if tokens:
        problems.append(f"the RTL gave the tokens {list(actual.tokens)}, and fsim {list(expected.tokens)}")
    if logits:
        problems.append(f"{logits:,} logits differ")
    if memory:
        problems.append(f"HBM: {memory}")
    size = sum(image.extent for image in program.slices)
    steps = ", ".join(f"{step.phase} {step.cycles:,}" for step in actual.steps[:4] if step.cycles)
    summary = f"{count} tokens, {actual.logits.size:,} logits and {size:,} bytes of HBM; cycles: {steps}"
    return judged(
        "emulation",
        tokens + logits + (memory.count if memory else 0),
        0,
        summary + (", …" if len(actual.steps) > 4 else ""),
        problems,
        tokens=list(actual.tokens),
        steps=[asdict(step) for step in actual.steps],
    )


def _bits(output: Output) -> np.ndarray:
    return output.logits.view(np.uint32)
