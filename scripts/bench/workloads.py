"""What the benchmarks share: a kernel run alone, and a lone matmul."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from output import report

from tepin_compiler import language as tl
from tepin_compiler import quantize
from tepin_compiler.kernels.matmul import Units, parallel_matmul
from tepin_compiler.memory import Memory, known
from tepin_compiler.placement import Shares
from tepin_compiler.precision import Encoding, Operands
from tepin_compiler.roofline import Work, product_work
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Format
from tepin_spec.program import Program, Segment, SliceImage
from tepin_verif.backends import open_backend
from tepin_verif.measure import checked_run
from tepin_verif.native.process import Records

_CODE_BYTES = 1 << 16


class Stage:
    """The memory of one slice that runs a kernel alone."""

    def __init__(self, config: ChipConfig, index: int) -> None:
        self.config, self.index = config, index
        self.memory = Memory(config, index, base=_CODE_BYTES)
        self.segments: list[Segment] = []

    def place(self, values: np.ndarray, encoding: Encoding) -> tl.Tile:
        rows, columns = values.shape
        format = encoding.format
        if encoding.rule is None:
            codes = quantize.to_bf16(values) if format == Format.BF16 else values
            return tl.Tile.dense(self._store(codes), rows, columns, format)
        scales, codes = quantize.quantize(values, format.name.lower(), encoding.rule)
        codes = quantize.pack_nibbles(codes) if format == Format.E2M1 else codes
        address = self._store(codes)
        return tl.Tile(address, rows, columns, codes.shape[1], format, tl.Scales(self._store(scales.T), rows))

    def _store(self, plane: np.ndarray) -> int:
        address = self.memory.allocate(plane.nbytes)
        self.segments.append(Segment("constants", address, memoryview(plane.tobytes())))
        return address


def run_kernel(
    config: ChipConfig, kernel: Callable[[Stage], None], watch: Sequence[str] = ()
) -> tuple[int, Records]:
    """`checked_run` of what `kernel` places and traces on each slice, from a cold L1."""
    images = []
    for index in range(config.slices):
        stage = Stage(config, index)
        with tl.Trace() as trace:
            kernel(stage)
        code = tl.generate(trace, 0, stage.memory.allocate(tl.SPILL_BYTES))
        images.append(
            SliceImage((Segment("code", 0, memoryview(code.data)), *stage.segments), stage.memory.end)
        )
    program = Program(config=config, entry=0, slices=tuple(images))
    with open_backend("fsim-rtl", config, program) as fsim:
        return checked_run(fsim, program, watch, report)


def _multiply(a: np.ndarray, b: np.ndarray, operands: Operands, stage: Stage) -> None:
    share = Shares.even(len(b), stage.config.slices).of(stage.index)
    x = stage.place(a, operands.activation)
    weight = stage.place(b[share.start : share.stop], operands.weight)
    out = stage.memory.buffer(len(a), known(weight.rows))
    parallel_matmul(out, x, replace(weight, stream=True).T, Units.of(stage.config))


def matmul(config: ChipConfig, operands: Operands, *, m: int, k: int, n: int) -> tuple[int, Work]:
    """The compiler's kernel alone, from a cold L1 to the result in HBM. The slices share the columns."""
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal((count, k), np.float32) for count in (m, n))
    cycles, _ = run_kernel(config, partial(_multiply, a, b, operands))
    return cycles, product_work(m, b.size, operands)
