"""What the benchmarks share: the roofline, a run that is checked against fsim, and a lone matmul."""

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tepin_compiler import language as tl
from tepin_compiler import quantize
from tepin_compiler.kernels.matmul import Units, parallel_matmul
from tepin_compiler.language.tiles import ELEMENT_BITS
from tepin_compiler.memory import Memory, known
from tepin_compiler.placement import Shares
from tepin_compiler.precision import Encoding, Operands
from tepin_spec.config import ChipConfig
from tepin_spec.errors import ChipError
from tepin_spec.isa import MX_BLOCK, Format
from tepin_spec.machine import Machine
from tepin_spec.program import Program, Segment, SliceImage
from tepin_verif.backends import open_backend
from tepin_verif.dumps import compare_memory, copy_memory
from tepin_verif.native import RtlMachine
from tepin_verif.native.process import Records

PRODUCTS_PER_LANE = {  # TU-2
    (Format.BF16, Format.BF16): 4,
    (Format.E4M3, Format.E4M3): 16,
    (Format.E4M3, Format.E2M1): 32,
    (Format.E2M1, Format.E2M1): 64,
}
_CODE_BYTES = 1 << 16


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


def report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def run_to_end(machine: Machine, program: Program) -> int | None:
    result = machine.run(program.entry)
    if result.traps:
        raise ChipError(f"the benchmark trapped: {result.traps[0]}")
    return result.cycles


def checked_run(fsim: Machine, program: Program, watch: Sequence[str] = ()) -> tuple[int, Records]:
    """Runs the RTL from `fsim`'s memory, and then `fsim`, which must leave the same bytes.

    Gives the cycles, and what passed on the channels in `watch`.
    """
    with closing(RtlMachine(program.config, progress=report)) as rtl:
        for index in range(program.config.slices):
            copy_memory(fsim, rtl, program, index)
        rtl.harness.watch(watch)
        cycles = run_to_end(rtl, program)
        run_to_end(fsim, program)
        if difference := compare_memory(rtl, fsim, program):
            raise ChipError(f"the RTL's memory is not fsim-rtl's: {difference}")
        assert cycles is not None
        return cycles, rtl.harness.drain()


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
        return checked_run(fsim, program, watch)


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
