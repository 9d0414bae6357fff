"""Cycles on the RTL of one full-size slice and of the networks at full width. Each run must match fsim."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from output import Row, report, row_parser, show
from workloads import Stage, matmul, run_kernel

from tepin_compiler import PRECISIONS
from tepin_compiler import language as tl
from tepin_compiler.precision import FP32
from tepin_spec.config import ChipConfig, load_config
from tepin_spec.isa import SCOPE_SHIFT, Collective, Scope

_WORD_BYTES = 4
# On `slice`, every unit gets a part, and no size is a whole number of tiles or steps.
_RAGGED = {"m": 70, "k": 288, "n": 600}
_LARGE = {"m": 256, "k": 1024, "n": 1920}
_MODES = {"bf16": "bf16", "mxfp8": "mxfp8", "mxfp8-mxfp4": "mxfp4-ffn", "mxfp4": "mxfp4"}


def product(precision: str, config: ChipConfig, **shape: int) -> tuple[int, int, str]:
    cycles, work = matmul(config, PRECISIONS[precision]["ffn"], **shape)
    return cycles, *work.roofline(config)


def _operand(stage: Stage, rows: int, columns: int) -> tl.Tile:
    values = np.random.default_rng(stage.index).standard_normal((rows, columns), np.float32)
    return stage.place(values, FP32)


def all_reduce(
    scope: Scope, count: int, config: ChipConfig, *, resident: bool = True
) -> tuple[int, int, str]:
    """From the last endpoint's command to the last one's `done`, which follows its last write (PORT-7).

    A `resident` operand is in the L1, and the sum replaces it. Otherwise it comes from HBM.
    """

    def kernel(stage: Stage) -> None:
        source = _operand(stage, 1, count)
        out = source if resident else stage.memory.buffer(1, count)
        if resident:
            tl.copy(out, source)
            tl.wait_for(out)
        tl.barrier()
        tl.all_reduce_sum(out, source, scope)

    _, records = run_kernel(config, kernel, watch=("endpoint_cmd", "endpoint_done"))
    issues, results = [], []
    for each in records:
        commands, dones = each["endpoint_cmd"], each["endpoint_done"]
        (place,) = np.flatnonzero(commands["op"] == scope << SCOPE_SHIFT | Collective.ALLREDUCE_SUM)
        issues.append(int(commands["cycle"][place]))
        results.append(int(dones["cycle"][place]))
    return max(results) - max(issues), -(-count * _WORD_BYTES // config.link_bytes_per_cycle), "link"


def every_collective(config: ChipConfig) -> tuple[int, int, str]:
    """Each one in each group and then on the chip, from start to done. Rows end inside a flit."""
    rows, columns = 2, 7
    scopes = {Scope.GROUP: config.slices_per_group, Scope.CHIP: config.slices}

    def kernel(stage: Stage) -> None:
        source, buffer = _operand(stage, rows, columns), partial(stage.memory.buffer, rows)
        for scope, members in scopes.items():
            tl.all_reduce_sum(buffer(columns), source, scope)
            tl.all_reduce_max(buffer(columns), source, scope)
            tl.all_gather(buffer(members * columns), source, scope)
            tl.broadcast(buffer(columns), source, members - 1, scope)
            tl.barrier(scope)

    payloads = sum(3 + members for members in scopes.values())
    flits = payloads * rows * -(-columns * _WORD_BYTES // config.link_bytes_per_cycle)
    return run_kernel(config, kernel)[0], flits, "link"


@dataclass(frozen=True)
class Figure:
    """`measure` gives the cycles, their floor and what sets it. The targets hold on `preset`."""

    preset: str
    measure: Callable[[ChipConfig], tuple[int, int, str]]
    least_share: float | None = None
    most_cycles: int | None = None


FIGURES = {
    **{f"mode-{mode}": Figure("slice", partial(product, name, **_RAGGED)) for mode, name in _MODES.items()},
    "matmul-256": Figure("slice", partial(product, "mxfp8", **_LARGE), least_share=0.80),
    "collectives": Figure("wide", every_collective),
    "allreduce-64": Figure("wide", partial(all_reduce, Scope.CHIP, 64), most_cycles=100),
    "allreduce-64-group": Figure("wide", partial(all_reduce, Scope.GROUP, 64)),
    "allreduce-3k": Figure("wide", partial(all_reduce, Scope.CHIP, 3072), least_share=0.90),
    "allreduce-3k-group": Figure("wide", partial(all_reduce, Scope.GROUP, 3072)),
    "allreduce-16k-hbm": Figure("wide", partial(all_reduce, Scope.CHIP, 16384, resident=False)),
}


def measure(name: str, config: str | None) -> Row:
    figure = FIGURES[name]
    chip = config or figure.preset
    report(f"measuring {name} on {chip}")
    cycles, floor, bound = figure.measure(load_config(chip))
    has_target = chip == figure.preset
    return {
        "row": name,
        "config": chip,
        "cycles": cycles,
        "floor": floor,
        "bound": bound,
        "share": floor / cycles,
        "least_share": figure.least_share if has_target else None,
        "most_cycles": figure.most_cycles if has_target else None,
    }


def _line(row: Row) -> str:
    line = "{row:20}{config:8}{cycles:8,}{floor:8,}  {bound:8}{share:7.1%}".format(**row)
    line += f"  ≥ {row['least_share']:.0%}" if row["least_share"] else ""
    return line + (f"  ≤ {row['most_cycles']} cycles" if row["most_cycles"] else "")


def main(argv: Sequence[str]) -> None:
    parser = row_parser("scale", __doc__, FIGURES)
    parser.add_argument("--config", help="in place of each row's own preset")
    options = parser.parse_args(argv)
    rows = (measure(name, options.config) for name in options.rows)
    heading = f"{'row':20}{'config':8}{'cycles':>8}{'floor':>8}  {'bound':8}{'share':>7}  target"
    show(rows, options, heading, _line)
