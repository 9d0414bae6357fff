"""A program: what to load into each slice, how a host drives it, and tables that explain it.

`spec/program.md` defines each field. `program_file` saves and reads programs.
"""

import bisect
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .config import MAX_CHIPS, ChipConfig
from .errors import InputError
from .machine import Machine

Section = Literal["code", "constants", "weights"]
ElementName = Literal["fp32", "bf16", "e4m3", "e5m2", "e2m1", "u32"]

REQUEST_HEADER = struct.Struct("<4I")
REQUEST_ROW = struct.Struct("<4I")


def check_chips(chips: int) -> None:
    if type(chips) is not int or not 1 <= chips <= MAX_CHIPS:
        raise InputError(f"the number of chips must be a whole number from 1 to {MAX_CHIPS}, not {chips!r}")


@dataclass(frozen=True)
class Segment:
    """Bytes that the host writes to a slice's HBM before the first run (PROG-1)."""

    section: Section
    address: int
    data: memoryview = field(repr=False)

    @property
    def end(self) -> int:
        return self.address + self.data.nbytes


@dataclass(frozen=True)
class SliceImage:
    """One slice's part of a program. A dump holds the bytes from 0 up to `extent` (PROG-2)."""

    segments: tuple[Segment, ...]
    extent: int


class Row(NamedTuple):
    """One token of a step. With `output`, the step gives its logits and their argmax."""

    sequence: int
    position: int
    token: int
    output: bool = False


@dataclass(frozen=True)
class LogitsShard:
    """FP32 columns `first` to `first + count` of the logits, a row every `stride` bytes (PROG-7)."""

    slice: int
    address: int
    stride: int
    first: int
    count: int


@dataclass(frozen=True, kw_only=True)
class ModelInterface:
    """How a host drives a compiled model (PROG-4 to PROG-7)."""

    name: str
    precision: str
    layers: int
    vocab_size: int
    end_tokens: tuple[int, ...]
    max_context: int
    max_sequences: int
    max_rows: int
    has_weights: bool
    request_address: int
    argmax_address: int
    layer_address: int
    logits: tuple[LogitsShard, ...]
    tokenizer_files: dict[str, memoryview] = field(default_factory=dict, repr=False)

    def encode_request(self, rows: Sequence[Row]) -> bytes:
        """The bytes that ask for one step (PROG-5)."""
        if not 1 <= len(rows) <= self.max_rows:
            raise InputError(f"a step takes from 1 to {self.max_rows} rows, not {len(rows)}")
        last: dict[int, int] = {}
        for row in rows:
            self._check_row(row)
            if row.sequence in last and row.position != last[row.sequence] + 1:
                raise InputError(
                    f"position {row.position} of sequence {row.sequence} follows position "
                    f"{last[row.sequence]}. Within a step, a sequence's positions must rise by one."
                )
            last[row.sequence] = row.position
        body = (REQUEST_ROW.pack(row.sequence, row.position, row.token, bool(row.output)) for row in rows)
        return REQUEST_HEADER.pack(len(rows), 0, 0, 0) + b"".join(body)

    def _check_row(self, row: Row) -> None:
        if not 0 <= row.token < self.vocab_size:
            raise InputError(f"token id {row.token} is outside the vocabulary (0 to {self.vocab_size - 1})")
        if not 0 <= row.position < self.max_context:
            raise InputError(
                f"position {row.position} is outside the context of {self.max_context} tokens. "
                "Shorten the input, or compile with a larger --max-context."
            )
        if not 0 <= row.sequence < self.max_sequences:
            raise InputError(
                f"sequence {row.sequence} is outside the {self.max_sequences} that the KV cache holds"
            )

    def write_request(self, machine: Machine, rows: Sequence[Row]) -> None:
        request = self.encode_request(rows)
        for index in range(machine.chips * machine.config.slices):
            machine.write(index, self.request_address, request)

    def read_argmax(self, machine: Machine, outputs: int) -> list[int]:
        """The best token for each of the last step's `outputs` rows that asked for output (PROG-7)."""
        if not outputs:
            return []
        return list(struct.unpack(f"<{outputs}I", machine.read(0, self.argmax_address, 4 * outputs)))

    def read_logits(self, machine: Machine, outputs: int) -> bytearray:
        """Little-endian FP32 logits, `outputs` × `vocab_size`, of the last step (PROG-7)."""
        logits = bytearray(4 * outputs * self.vocab_size)
        for shard in self.logits if outputs else ():
            size = 4 * shard.count
            data = memoryview(machine.read(shard.slice, shard.address, shard.stride * (outputs - 1) + size))
            for row in range(outputs):
                start = 4 * (row * self.vocab_size + shard.first)
                logits[start : start + size] = data[row * shard.stride : row * shard.stride + size]
        return logits


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """One piece of a logical tensor in one slice's memory (PROG-8).

    Element `i` of the piece is element `origin + i` of the logical tensor, and lies `sum(i * strides)`
    elements from `address`. An MX piece has a scale byte for every 32 elements along the last axis, at
    `scale_address` with `scale_strides`.
    """

    name: str
    layer: int | None
    slice: int
    kind: Literal["weight", "constant", "cache", "activation"]
    format: ElementName
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    origin: tuple[int, ...]
    logical_shape: tuple[int, ...]
    scale_address: int | None = None
    scale_strides: tuple[int, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One step of the model (PROG-9). `{layer}` in a name stands for the running layer's index."""

    name: str
    kind: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    def name_in(self, layer: int) -> str:
        return self.name.replace("{layer}", str(layer))


@dataclass(frozen=True)
class CodeRange:
    """The instructions from `start` up to `end` came from one source line (PROG-10)."""

    start: int
    end: int
    operation: int | None
    kernel: str
    file: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Program:
    """`slices` and `code_ranges` have an entry for each slice of every chip. A bare one has no `model`."""

    config: ChipConfig
    entry: int
    slices: tuple[SliceImage, ...]
    needs_e5m2: bool = False
    model: ModelInterface | None = None
    symbols: dict[str, int] = field(default_factory=dict, repr=False)
    tensors: tuple[TensorInfo, ...] = field(default=(), repr=False)
    operations: tuple[Operation, ...] = field(default=(), repr=False)
    code_ranges: tuple[tuple[CodeRange, ...], ...] = field(default=(), repr=False)
    chips: int = 1

    @property
    def extent(self) -> int:
        """The end of what any slice uses: another program may start here."""
        return max(image.extent for image in self.slices)

    def check_fits(self, config: ChipConfig, chips: int | None = None) -> None:
        """Refuses a chip, or a number of them, on which the results would not be the same (PROG-3)."""
        ours = self.config
        if chips not in (None, self.chips):
            raise InputError(
                f"the program is for {self.chips} chip{'s' * (self.chips > 1)}, not {chips}. "
                f"Leave --chips out, or compile it again with --chips {chips}."
            )
        if (ours.groups, ours.slices_per_group) != (config.groups, config.slices_per_group):
            raise InputError(
                f"the program is for {ours.groups} × {ours.slices_per_group} slices, and the chip has "
                f"{config.groups} × {config.slices_per_group}. Compile it again for this chip."
            )
        if self.extent > config.hbm_bytes:
            raise InputError(
                f"the program needs {self.extent:,} bytes of HBM in a slice, and the chip has "
                f"{config.hbm_bytes:,}. Raise hbm_mib."
            )
        if self.needs_e5m2 and not config.e5m2:
            raise InputError("the program uses E5M2, and the chip cannot. Set e5m2 = true.")

    def load_into(self, machine: Machine) -> None:
        """Writes every segment to a system that the program fits."""
        self.check_fits(machine.config, machine.chips)
        for index, image in enumerate(self.slices):
            for segment in image.segments:
                machine.write(index, segment.address, segment.data)

    def locate(self, slice_index: int, pc: int) -> CodeRange | None:
        """Where the instruction at `pc` came from, if the program says."""
        ranges = self.code_ranges[slice_index] if self.code_ranges else ()
        index = bisect.bisect_right(ranges, pc, key=lambda code: code.start) - 1
        return ranges[index] if index >= 0 and pc < ranges[index].end else None

    def operation_at(self, slice_index: int, pc: int) -> Operation | None:
        code = self.locate(slice_index, pc)
        return None if code is None or code.operation is None else self.operations[code.operation]
