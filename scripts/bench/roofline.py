"""Cycles on the RTL against the roofline, which counts only the bytes and products that the work needs."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from workloads import (
    PRODUCTS_PER_LANE,
    Work,
    checked_run,
    element_bytes,
    matmul,
    product_work,
    report,
    run_to_end,
)

from tepin_compiler import PRECISIONS, compile_model, local_folder
from tepin_compiler.checkpoint import Source, read_settings
from tepin_compiler.families import build_model
from tepin_compiler.graph import Attention, Linear, Model, in_order
from tepin_compiler.precision import BF16
from tepin_spec.config import ChipConfig, load_config
from tepin_spec.isa import Format
from tepin_spec.program import Program, Row
from tepin_verif.backends import open_backend
from tepin_verif.golden import save_random_model
from tepin_verif.host import model_of

VARIANTS: dict[str, Callable[[ChipConfig], ChipConfig]] = {
    "preset": lambda config: config,
    "window-1": partial(replace, issue_window=1),
    "no-prefetch": partial(replace, prefetch=False),
}
MATMUL_SIZE = 1024
PROMPT_TOKENS = 5
LAYER_SETTINGS = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)


def layer_work(graph: Model, precision: str, positions: range) -> Work:
    """A layer's weights, the keys and values of earlier steps, and the products that no mask hides."""
    work = Work()
    for node in in_order(graph.layer):
        if isinstance(node, Linear):
            work += product_work(len(positions), node.width * node.x.width, PRECISIONS[precision][node.role])
        elif isinstance(node, Attention):
            products = 2 * node.q.width * sum(position + 1 for position in positions)
            cached = 2 * node.k.width * positions.start * element_bytes(BF16)
            work += Work(cached, products / PRODUCTS_PER_LANE[Format.BF16, Format.BF16])
    return work


def graph_of(folder: Path) -> Model:
    return build_model(read_settings(Source(folder))[0])


def step_cycles(program: Program, positions: range, *, output: bool) -> int:
    """One step on the RTL, after `fsim` has filled the KV cache with the earlier positions."""
    model = model_of(program)
    tokens = np.random.default_rng(0).integers(model.vocab_size, size=positions.stop).tolist()
    rows = [Row(0, at, token, output and at == positions[-1]) for at, token in enumerate(tokens)]
    with open_backend("fsim-rtl", program.config, program) as fsim:
        for top in range(0, positions.start, model.max_rows):
            model.write_request(fsim, rows[top : min(top + model.max_rows, positions.start)])
            run_to_end(fsim, program)
        model.write_request(fsim, rows[positions.start :])
        return checked_run(fsim, program)[0]


def whole_step(precision: str, positions: range, folder: Path, config: ChipConfig) -> tuple[int, Work]:
    """From the tokens to the last one's argmax. Only a context beyond the prompt adds to the roofline."""
    graph = graph_of(folder)
    counted = positions if positions.start > PROMPT_TOKENS else range(len(positions))
    head = product_work(1, graph.logits.width * graph.stream.width, PRECISIONS[precision]["head"])
    cycles = step_cycles(compile_model(folder, config, precision), positions, output=True)
    return cycles, layer_work(graph, precision, counted) * graph.layers + head


def prefill_layer(tokens: int, folder: Path, config: ChipConfig) -> tuple[int, Work]:
    """What a second layer adds to a model of one. Both have the model's layer shape, and random weights."""
    settings = json.loads((folder / "config.json").read_text())
    shape = {key: settings[key] for key in LAYER_SETTINGS if settings.get(key)}
    cycles = []
    for layers in (1, 2):
        with tempfile.TemporaryDirectory() as scratch:
            cut = save_random_model(
                Path(scratch), family=settings["model_type"], num_hidden_layers=layers, **shape
            )
            cycles.append(step_cycles(compile_model(cut, config, "mxfp8"), range(tokens), output=False))
    return cycles[1] - cycles[0], layer_work(graph_of(folder), "mxfp8", range(tokens))


def square_matmul(rows: int, folder: Path, config: ChipConfig) -> tuple[int, Work]:
    return matmul(config, PRECISIONS["mxfp8"]["ffn"], m=rows, k=MATMUL_SIZE, n=MATMUL_SIZE)


@dataclass(frozen=True)
class Figure:
    """`target` is the share of the roofline that the `small` preset should reach."""

    measure: Callable[[Path, ChipConfig], tuple[int, Work]]
    target: float | None


_AFTER_PROMPT = range(PROMPT_TOKENS, PROMPT_TOKENS + 1)
FIGURES = {
    "decode": Figure(partial(whole_step, "mxfp8", _AFTER_PROMPT), 0.85),
    "decode-1024": Figure(partial(whole_step, "mxfp8", range(1024, 1025)), 0.75),
    "decode-mxfp4-ffn": Figure(partial(whole_step, "mxfp4-ffn", _AFTER_PROMPT), 0.75),
    "matmul-128": Figure(partial(square_matmul, 128), 0.97),
    "matmul-32": Figure(partial(square_matmul, 32), 0.90),
    "layer-128": Figure(partial(prefill_layer, 128), 0.75),
    "prefill-5": Figure(partial(whole_step, "mxfp8", range(PROMPT_TOKENS)), None),
}


def measure(name: str, variant: str, folder: Path, config: ChipConfig) -> dict[str, Any]:
    report(f"measuring {name} on {variant}")
    cycles, work = FIGURES[name].measure(folder, VARIANTS[variant](config))
    roofline, bound = work.roofline(config)
    return {
        "row": name,
        "variant": variant,
        "cycles": cycles,
        "roofline": roofline,
        "bound": bound,
        "share": roofline / cycles,
        "target": FIGURES[name].target if variant == "preset" and config == load_config("small") else None,
    }


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="bench roofline", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--config", default="small")
    parser.add_argument("--rows", nargs="+", choices=FIGURES, default=list(FIGURES))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(argv)
    folder, config = local_folder(options.model), load_config(options.config)
    results = (
        measure(name, variant, folder, config) for variant in options.variants for name in options.rows
    )
    if options.json:
        print(json.dumps({"model": options.model, "config": options.config, "results": list(results)}))
        return
    print(f"{'row':18}{'variant':13}{'cycles':>11}{'roofline':>11}  {'bound':8}{'share':>7}  target")
    for result in results:
        line = "{row:18}{variant:13}{cycles:11,}{roofline:11,}  {bound:8}{share:7.1%}".format(**result)
        print(line + (f"  ≥ {result['target']:.0%}" if result["target"] else ""), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
