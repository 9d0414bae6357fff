"""Cycles on the RTL against the roofline, which counts only the bytes and products that the work needs."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tepin_compiler import PRECISIONS, compile_model, local_folder, quantize
from tepin_compiler import language as tl
from tepin_compiler.checkpoint import Source, read_settings
from tepin_compiler.families import build_model
from tepin_compiler.graph import Attention, Linear, Model, in_order
from tepin_compiler.kernels.matmul import Units, parallel_matmul
from tepin_compiler.language.tiles import ELEMENT_BITS
from tepin_compiler.memory import Memory, known
from tepin_compiler.placement import Shares
from tepin_compiler.precision import BF16, Encoding, Operands
from tepin_spec.config import ChipConfig, load_config
from tepin_spec.errors import ChipError
from tepin_spec.isa import MX_BLOCK, Format
from tepin_spec.machine import Machine
from tepin_spec.program import Program, Row, Segment, SliceImage
from tepin_verif.backends import open_backend
from tepin_verif.dumps import compare_memory, copy_memory
from tepin_verif.golden import save_random_model
from tepin_verif.host import model_of
from tepin_verif.native import RtlMachine

VARIANTS: dict[str, Callable[[ChipConfig], ChipConfig]] = {
    "preset": lambda config: config,
    "window-1": partial(replace, issue_window=1),
    "no-prefetch": partial(replace, prefetch=False),
}
PRODUCTS_PER_LANE = {  # TU-2
    (Format.BF16, Format.BF16): 4,
    (Format.E4M3, Format.E4M3): 16,
    (Format.E4M3, Format.E2M1): 32,
    (Format.E2M1, Format.E2M1): 64,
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


@dataclass(frozen=True)
class Work:
    """Bytes from HBM, and cycles of one tensor lane."""

    bytes: float = 0
    lane_cycles: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.bytes + other.bytes, self.lane_cycles + other.lane_cycles)

    def __mul__(self, times: int) -> "Work":
        return Work(self.bytes * times, self.lane_cycles * times)

    def roofline(self, config: ChipConfig) -> tuple[int, str]:
        """The fewest cycles in which the whole chip could do it, and what sets them."""
        memory = self.bytes / config.hbm_bytes_per_cycle
        compute = self.lane_cycles / (config.tensor_units * config.tensor_lanes)
        return round(max(memory, compute) / config.slices), "HBM" if memory > compute else "compute"


def element_bytes(encoding: Encoding) -> float:
    return ELEMENT_BITS[encoding.format] / 8 + (1 / MX_BLOCK if encoding.rule else 0)


def product_work(rows: int, weights: int, operands: Operands) -> Work:
    rate = PRODUCTS_PER_LANE[operands.activation.format, operands.weight.format]
    return Work(weights * element_bytes(operands.weight), rows * weights / rate)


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


def report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def run_to_end(machine: Machine, program: Program) -> int | None:
    result = machine.run(program.entry)
    if result.traps:
        raise ChipError(f"the benchmark trapped: {result.traps[0]}")
    return result.cycles


@contextmanager
def rtl_copy(fsim: Machine, program: Program) -> Iterator[Machine]:
    rtl = RtlMachine(program.config, progress=report)
    try:
        for index in range(program.config.slices):
            copy_memory(fsim, rtl, program, index)
        yield rtl
    finally:
        rtl.close()


def checked_cycles(fsim: Machine, program: Program) -> int:
    """Runs the RTL from `fsim`'s memory, and then `fsim`, which must leave the same bytes."""
    with rtl_copy(fsim, program) as rtl:
        cycles = run_to_end(rtl, program)
        run_to_end(fsim, program)
        if difference := compare_memory(rtl, fsim, program):
            raise ChipError(f"the RTL's memory is not fsim-rtl's: {difference}")
    assert cycles is not None
    return cycles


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
        return checked_cycles(fsim, program)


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


def _place_mxfp8(memory: Memory, values: np.ndarray, segments: list[Segment]) -> tl.Tile:
    scales, codes = quantize.quantize(values, "e4m3", "ceil")
    addresses = []
    for plane in (codes, scales.T):
        addresses.append(memory.allocate(plane.size))
        segments.append(Segment("constants", addresses[-1], memoryview(plane.tobytes())))
    rows, depth = values.shape
    return tl.Tile(addresses[0], rows, depth, depth, Format.E4M3, tl.Scales(addresses[1], rows))


def _matmul_image(config: ChipConfig, index: int, a: np.ndarray, b: np.ndarray) -> SliceImage:
    code_bytes, units, segments = 1 << 16, Units.of(config), list[Segment]()
    memory = Memory(config, index, base=code_bytes)
    share = Shares.even(len(b), config.slices).of(index)
    x, weight = (_place_mxfp8(memory, each, segments) for each in (a, b[share.start : share.stop]))
    out = memory.buffer(len(a), known(weight.rows))
    with tl.Trace() as trace:
        parallel_matmul(out, x, replace(weight, stream=True).T, units)
    code = tl.generate(trace, 0, memory.allocate(tl.SPILL_BYTES))
    return SliceImage((Segment("code", 0, memoryview(code.data)), *segments), memory.end)


def matmul(rows: int, folder: Path, config: ChipConfig) -> tuple[int, Work]:
    """The compiler's kernel alone, from a cold L1 to the result in HBM. The slices share the columns."""
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal((count, MATMUL_SIZE), np.float32) for count in (rows, MATMUL_SIZE))
    images = tuple(_matmul_image(config, index, a, b) for index in range(config.slices))
    program = Program(config=config, entry=0, slices=images)
    with open_backend("fsim-rtl", config, program) as fsim:
        return checked_cycles(fsim, program), product_work(rows, b.size, PRECISIONS["mxfp8"]["ffn"])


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
    "matmul-128": Figure(partial(matmul, 128), 0.97),
    "matmul-32": Figure(partial(matmul, 32), 0.90),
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
