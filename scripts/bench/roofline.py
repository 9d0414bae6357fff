"""Cycles on the RTL against the roofline, which counts only the bytes and products that the work needs."""

import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from output import Row, report, row_parser, show
from workloads import matmul

from tepin_compiler import PRECISIONS, compile_model, local_folder
from tepin_compiler.checkpoint import Source, read_settings
from tepin_compiler.families import build_model
from tepin_compiler.graph import Model
from tepin_compiler.roofline import Work, layer_work, product_work, step_work
from tepin_spec.config import ChipConfig, load_config
from tepin_verif.golden import save_random_model
from tepin_verif.measure import step_cycles

VARIANTS: dict[str, Callable[[ChipConfig], ChipConfig]] = {
    "preset": lambda config: config,
    "window-1": partial(replace, issue_window=1),
    "no-prefetch": partial(replace, prefetch=False),
}
MATMUL_SIZE = 1024
PROMPT_TOKENS = 5
VERIFY_ROWS = 4
LAYER_SETTINGS = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)

Measured = tuple[int, Sequence[Work]]
"""Cycles, and the work of each phase that follows another. Their floors add."""


def graph_of(folder: Path) -> Model:
    return build_model(read_settings(Source(folder))[0])


def whole_step(precision: str, positions: range, folder: Path, config: ChipConfig) -> Measured:
    """From the tokens to the last one's argmax. Only a context beyond the prompt adds to the roofline."""
    counted = positions if positions.start > PROMPT_TOKENS else range(len(positions))
    cycles = step_cycles(compile_model(folder, config, precision), positions, 1, report)
    return cycles, [step_work(graph_of(folder), precision, [counted], 1)]


def verify_step(folder: Path, config: ChipConfig) -> Measured:
    """Four rows of one sequence, which all ask for output. The head starts only when the layers have ended.

    SmolLM2-360M on `small`: the layers' 314,572,800 weights take 33/32 bytes each, at 256 bytes a cycle,
    which is 1,267,200 cycles. The head's 4 × 47,185,920 BF16 products, at 256 a cycle, take 737,280 more.
    """
    graph, positions = graph_of(folder), range(PROMPT_TOKENS, PROMPT_TOKENS + VERIFY_ROWS)
    cycles = step_cycles(compile_model(folder, config, "mxfp8"), positions, VERIFY_ROWS, report)
    head = product_work(VERIFY_ROWS, graph.logits.width * graph.stream.width, PRECISIONS["mxfp8"]["head"])
    return cycles, [step_work(graph, "mxfp8", [range(VERIFY_ROWS)], 0), head]


def prefill_layer(tokens: int, folder: Path, config: ChipConfig) -> Measured:
    """What a second layer adds to a model of one. Both have the model's layer shape, and random weights."""
    settings = json.loads((folder / "config.json").read_text())
    shape = {key: settings[key] for key in LAYER_SETTINGS if settings.get(key)}
    cycles = []
    for layers in (1, 2):
        with tempfile.TemporaryDirectory() as scratch:
            cut = save_random_model(
                Path(scratch), family=settings["model_type"], num_hidden_layers=layers, **shape
            )
            cycles.append(step_cycles(compile_model(cut, config, "mxfp8"), range(tokens), 0, report))
    return cycles[1] - cycles[0], [layer_work(graph_of(folder), "mxfp8", [range(tokens)])]


def square_matmul(rows: int, folder: Path, config: ChipConfig) -> Measured:
    cycles, work = matmul(config, PRECISIONS["mxfp8"]["ffn"], m=rows, k=MATMUL_SIZE, n=MATMUL_SIZE)
    return cycles, [work]


@dataclass(frozen=True)
class Figure:
    """`target` is the share of the roofline that the `small` preset should reach."""

    measure: Callable[[Path, ChipConfig], Measured]
    target: float | None
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"


_AFTER_PROMPT = range(PROMPT_TOKENS, PROMPT_TOKENS + 1)
FIGURES = {
    "decode": Figure(partial(whole_step, "mxfp8", _AFTER_PROMPT), 0.92),
    "decode-1024": Figure(partial(whole_step, "mxfp8", range(1024, 1025)), 0.75),
    "decode-mxfp4-ffn": Figure(partial(whole_step, "mxfp4-ffn", _AFTER_PROMPT), 0.75),
    "matmul-128": Figure(partial(square_matmul, 128), 0.97),
    "matmul-32": Figure(partial(square_matmul, 32), 0.90),
    "layer-128": Figure(partial(prefill_layer, 128), 0.75),
    "prefill-5": Figure(partial(whole_step, "mxfp8", range(PROMPT_TOKENS)), None),
    "verify-4": Figure(verify_step, 2_004_480 / 2_500_000, "HuggingFaceTB/SmolLM2-360M-Instruct"),
}


def measure(name: str, variant: str, model: str | None, config: ChipConfig) -> Row:
    report(f"measuring {name} on {variant}")
    model = model or FIGURES[name].model
    cycles, phases = FIGURES[name].measure(local_folder(model), VARIANTS[variant](config))
    floors, bounds = zip(*(work.roofline(config) for work in phases), strict=True)
    roofline, bound = sum(floors), bounds[0] if len(set(bounds)) == 1 else "both"
    return {
        "row": name,
        "model": model,
        "variant": variant,
        "cycles": cycles,
        "roofline": roofline,
        "bound": bound,
        "share": roofline / cycles,
        "target": FIGURES[name].target if variant == "preset" and config == load_config("small") else None,
    }


def _line(row: Row) -> str:
    line = "{row:18}{variant:13}{cycles:11,}{roofline:11,}  {bound:8}{share:7.1%}".format(**row)
    return line + (f"  ≥ {row['target']:.1%}" if row["target"] else "")


def main(argv: Sequence[str]) -> None:
    parser = row_parser("roofline", __doc__, FIGURES)
    parser.add_argument("--model", help="in place of each row's own")
    parser.add_argument("--config", default="small")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args(argv)
    config = load_config(options.config)
    rows = (
        measure(name, variant, options.model, config) for variant in options.variants for name in options.rows
    )
    heading = f"{'row':18}{'variant':13}{'cycles':>11}{'roofline':>11}  {'bound':8}{'share':>7}  target"
    show(rows, options, heading, _line)
