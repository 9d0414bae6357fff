"""Simulation and compilation speed, as ratios to a Hugging Face FP32 decode token on two CPU threads."""

import argparse
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from tepin_compiler import compile_model, local_folder
from tepin_spec.config import ChipConfig, load_config
from tepin_spec.program import Program
from tepin_verif.backends import open_backend
from tepin_verif.golden import save_random_model
from tepin_verif.golden.checkpoint import load_model
from tepin_verif.host import Host

PROMPT = [504]
TOKENS = {"fsim-rtl": 15, "fsim-torch": 9, "rtl": 3}
TARGETS = {"fsim-rtl": 3, "fsim-torch": 15, "rtl": 1500, "compile": 300}
# SmolLM2-135M's layer and vocabulary.
SHAPE = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def hugging_face_token(folder: Path) -> float:
    torch.set_num_threads(2)
    model, token = load_model(folder, torch.float32), torch.tensor([PROMPT])
    with torch.inference_mode():
        cache = model(token).cache
        return statistics.median(seconds(lambda: model(token, cache=cache)) for _ in range(21))


def decode_token(backend: str, program: Program) -> float:
    with open_backend(backend, program.config, program) as machine:
        steps = Host(machine, program).generate(PROMPT, TOKENS[backend] + 1, ignore_eos=True).steps
    return statistics.median(step.seconds for step in steps if step.phase == "decode")


def ratios(folder: Path, config: ChipConfig, precision: str) -> None:
    unit = hugging_face_token(folder)
    print(f"Hugging Face FP32 decode token: {unit * 1000:.0f} ms")

    def report(name: str, time_taken: float) -> None:
        print(
            f"{name:11}{time_taken:8.2f} s {time_taken / unit:8.1f}×   target ≤ {TARGETS[name]}×", flush=True
        )

    report(
        "compile",
        statistics.median(seconds(lambda: compile_model(folder, config, precision)) for _ in range(3)),
    )
    program = compile_model(folder, config, precision)
    for backend in TOKENS:
        report(backend, decode_token(backend, program))


def _compile_cost(scale: int, config: ChipConfig, precision: str) -> tuple[float, ...]:
    """Seconds and peak allocation to compile `scale` times the weights, and seconds for a decode token."""
    with tempfile.TemporaryDirectory() as scratch:
        size = {"num_hidden_layers": 30 * scale, "vocab_size": 49_152 * scale}
        folder = save_random_model(Path(scratch), **SHAPE, **size)
        taken = seconds(lambda: compile_model(folder, config, precision))
        tracemalloc.start()
        program = compile_model(folder, config, precision)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return taken, peak, decode_token("fsim-rtl", program)


def _token_cost(count: int, program: Program) -> tuple[float, ...]:
    """Seconds and peak allocation to score `count` tokens."""
    with open_backend("fsim-rtl", program.config, program) as machine:
        tracemalloc.start()
        taken = seconds(lambda: Host(machine, program).score(range(count)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return taken, peak


def scaling(folder: Path, config: ChipConfig, precision: str) -> None:
    def report(title: str, names: Sequence[str], one: Sequence[float], ten: Sequence[float]) -> None:
        growth = (f"{name} {large / small:.1f}×" for name, small, large in zip(names, one, ten, strict=True))
        print(f"{title}: {', '.join(growth)}", flush=True)

    program = compile_model(folder, config, precision)
    tokens = [_token_cost(count, program) for count in (128, 1280)]
    report("10× the tokens on fsim-rtl", ("time", "memory"), *tokens)
    weights = [_compile_cost(scale, config, precision) for scale in (1, 10)]
    report("10× the weights", ("compile time", "compile memory", "fsim-rtl token"), *weights)


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="bench speed", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--config", default="small")
    parser.add_argument("--precision", default="mxfp8")
    parser.add_argument("--only", choices=("ratios", "scaling"))
    options = parser.parse_args(argv)
    for part in (ratios, scaling):
        if options.only in (None, part.__name__):
            part(local_folder(options.model), load_config(options.config), options.precision)
