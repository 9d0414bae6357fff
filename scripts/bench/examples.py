"""The example kernels on the RTL, start to done, and what layouts cost there. PyTorch checks each."""

import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from output import Row, row_parser, show

from tepin import language as tl
from tepin_compiler.precision import BF16, PRECISIONS
from tepin_compiler.roofline import PRODUCTS_PER_LANE, Work, element_bytes, product_work
from tepin_spec.config import ChipConfig, load_config

EXAMPLES = Path(__file__).parents[2] / "examples" / "kernels"
MLA_TARGET = 0.90
SHAPE, BOX, PASSES = (32, 128), (2, 32), 16


def _example(name: str, config: ChipConfig, **parameters: int) -> tuple[int, list[np.ndarray]]:
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    arguments = example["arguments"]()
    options = {"config": config, "backend": "rtl", "parameters": parameters}
    return tl.check(example[name], example["reference"], *arguments, **options).cycles, arguments


def _against_roofline(name: str, cycles: int, work: Work, config: ChipConfig) -> Row:
    roofline, bound = work.roofline(config)
    return {"row": name, "cycles": cycles, "roofline": roofline, "bound": bound, "share": roofline / cycles}


def mla(config: ChipConfig) -> Iterator[Row]:
    cycles, (q, cache) = _example("mla", config)
    latent = runpy.run_path(str(EXAMPLES / "mla.py"))["LATENT"]
    products = len(q) * len(cache) * (cache.shape[1] + latent)
    work = Work(cache.size * element_bytes(BF16), products / PRODUCTS_PER_LANE[BF16.format, BF16.format])
    yield _against_roofline("mla", cycles, work, config) | {"target": MLA_TARGET}


def matmul(config: ChipConfig) -> Iterator[Row]:
    for name, strip in (("matmul, then all-reduce", 1024), ("matmul with all-reduce", 64)):
        cycles, (x, weight) = _example("matmul_all_reduce", config, strip=strip)
        yield _against_roofline(
            name, cycles, product_work(len(x), weight.size, PRECISIONS["mxfp8"]["ffn"]), config
        )


def _sum_boxes(layout: object) -> Any:
    """In row-major order, a box's four lines lie in two of `small`'s eight banks."""

    def kernel(x: tl.Tensor[layout]) -> tl.Tensor:  # type: ignore[valid-type]
        out = tl.empty(SHAPE, layout)
        for _ in tl.range(PASSES):
            for top in range(0, SHAPE[0], BOX[0]):
                for left in range(0, SHAPE[1], BOX[1]):
                    box = slice(top, top + BOX[0]), slice(left, left + BOX[1])
                    tl.add(out[box], x[box], x[box])
        return out

    return kernel


def _convert(x: tl.Tensor, *, layout: Any) -> tl.Tensor:
    out = tl.empty(x.shape, layout)
    for _ in tl.range(PASSES):
        out[:] = x
    return out


def layouts(config: ChipConfig) -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    options = {"config": config, "backend": "rtl", "tolerance": 0}
    for layout in (tl.RowMajor(), tl.Swizzled(*BOX)):
        result = tl.check(_sum_boxes(layout), lambda x: x + x, x, **options)
        yield {"row": f"boxes of {layout}", "cycles": result.cycles}
    for layout in (tl.RowMajor(), tl.Swizzled(*BOX), tl.Blocked(16, 16), tl.ColumnMajor()):
        result = tl.check(_convert, lambda x: x, x, parameters={"layout": layout}, **options)
        yield {"row": f"copies to {layout}", "cycles": result.cycles}


FIGURES = {"mla": mla, "matmul": matmul, "layouts": layouts}


def _line(row: Row) -> str:
    line = "{row:44}{cycles:9,}".format(**row)
    line += "{roofline:10,}  {bound:8}{share:7.1%}".format(**row) if "share" in row else ""
    return line + (f"  ≥ {row['target']:.0%}" if "target" in row else "")


def main(argv: Sequence[str]) -> None:
    parser = row_parser("examples", __doc__, FIGURES)
    parser.add_argument("--config", default="small")
    options = parser.parse_args(argv)
    rows = (row for name in options.rows for row in FIGURES[name](load_config(options.config)))
    show(rows, options, f"{'row':44}{'cycles':>9}{'roofline':>10}  {'bound':8}{'share':>7}  target", _line)
