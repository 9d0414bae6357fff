"""A tile instruction with its operands, and the bytes that it touches (TILE-2 to TILE-4)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from random import Random

from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import MX_BLOCK, SCOPE_SHIFT, Collective, Format, Scope, TensorOp, Unit, VectorOp
from tepin_spec.ports import COMMAND_FIELDS

BITS = {Format.F32: 32, Format.BF16: 16, Format.E4M3: 8, Format.E5M2: 8, Format.E2M1: 4}
MX_FORMATS = (Format.E4M3, Format.E5M2, Format.E2M1)
REDUCTIONS = (VectorOp.VREDSUM, VectorOp.VREDMAX, VectorOp.VARGMAX)
QUANTISERS = (VectorOp.VQUANT_FLOOR, VectorOp.VQUANT_CEIL)
ELEMENT_WISE = tuple(op for op in VectorOp if op not in REDUCTIONS + QUANTISERS)
UNIT_IPS = {Unit.TENSOR: "tensor", Unit.VECTOR: "vector", Unit.COLLECTIVE: "endpoint"}

Opcode = TensorOp | VectorOp | Collective


@dataclass(frozen=True)
class Region:
    address: int
    stride: int
    rows: int
    size: int

    @property
    def starts(self) -> list[int]:
        return [self.address + row * self.stride for row in range(self.rows if self.size else 0)]

    @property
    def pieces(self) -> int:
        """How many requests of up to a line move it."""
        return self.rows * -(-self.size // LINE_BYTES)

    def __iter__(self) -> Iterator[int]:
        """Every byte's address."""
        return chain.from_iterable(range(start, start + self.size) for start in self.starts)


@dataclass(frozen=True)
class Operand:
    """What a slot holds (TILE-1)."""

    address: int = 0
    stride: int = 0
    format: Format = Format.F32
    broadcast: bool = False
    stream: bool = False
    scale_address: int = 0
    scale_stride: int = 0

    def regions(self, rows: int, columns: int) -> list[Region]:
        """The elements, and then the scale plane if there is one."""
        if self.format == Format.IMM:
            return []
        elements = Region(self.address, self.stride, rows, row_bytes(self.format, columns, self.broadcast))
        if self.format not in MX_FORMATS:
            return [elements]
        return [elements, Region(self.scale_address, self.scale_stride, blocks(columns), rows)]


@dataclass(frozen=True)
class TileOp:
    """A tensor, vector or collective instruction. `members` is the R of a collective (NET-1)."""

    op: Opcode
    m: int
    n: int
    k: int
    slots: Mapping[str, Operand]
    scope: Scope = Scope.GROUP
    members: int = 1

    @property
    def unit(self) -> Unit:
        if isinstance(self.op, Collective):
            return Unit.COLLECTIVE
        return Unit.TENSOR if isinstance(self.op, TensorOp) else Unit.VECTOR

    @property
    def name(self) -> str:
        return self.op.name.lower().replace("_", ".")

    @property
    def funct7(self) -> int:
        return self.op | self.scope << SCOPE_SHIFT

    @property
    def uses_k(self) -> bool:
        return self.unit == Unit.TENSOR or self.op is Collective.ALLGATHER or self.op is Collective.BROADCAST

    def regions(self, slot: str) -> list[Region]:
        if not (self.m and self.n):
            return []
        operand = self.slots[slot]
        if slot == "d" and self.op is Collective.ALLGATHER:
            shares = (operand.address + 4 * rank * self.k for rank in range(self.members))
            return [Region(address, operand.stride, self.m, 4 * self.n) for address in shares]
        return operand.regions(*shape(self.op, slot, self.m, self.n, self.k))

    @property
    def destination(self) -> list[Region]:
        return self.regions("d") if self.slots else []

    @cached_property
    def writes(self) -> frozenset[int]:
        return self._slot_bytes.get("d", frozenset())

    @cached_property
    def reads(self) -> frozenset[int]:
        accumulates = self.op is TensorOp.MMA_NT or self.op is TensorOp.MMA_NN
        return self._bytes("".join(slot for slot in self.slots if slot != "d" or accumulates))

    @cached_property
    def lines(self) -> frozenset[int]:
        return frozenset(byte // LINE_BYTES for byte in self.reads | self.writes)

    @cached_property
    def _slot_bytes(self) -> dict[str, frozenset[int]]:
        return {slot: frozenset().union(*self.regions(slot)) for slot in self.slots}

    def stream_flags(self, address: int) -> set[bool]:
        """The `stream` flag, as its command carries it, of each slot that holds a byte (PORT-4)."""
        carried = self.unit != Unit.COLLECTIVE
        return {
            carried and self.slots[slot].stream for slot, held in self._slot_bytes.items() if address in held
        }

    def conflicts_with(self, other: "TileOp") -> bool:
        """Whether the two carry a hazard (TILE-8)."""
        clear = self.writes.isdisjoint(other.writes) and self.writes.isdisjoint(other.reads)
        return not (clear and other.writes.isdisjoint(self.reads))

    def is_defined(self) -> bool:
        """Whether it keeps the aliasing rules of TILE-6."""
        if len(self.writes) != sum(region.rows * region.size for region in self.destination):
            return False
        others = (slot for slot in self.slots if slot != "d" and not self._in_place(slot))
        return self.writes.isdisjoint(self._bytes("".join(others)))

    def used_fields(self) -> dict[str, int]:
        """The fields of its command (PORT-7) that mean something."""
        values = {"op": self.funct7, **({"m": self.m, "n": self.n} if self.slots else {})}
        if self.uses_k:
            values["k"] = self.k
        for slot, operand in self.slots.items():
            parts = [field.name for field in fields(operand)]
            if operand.format not in MX_FORMATS:
                parts = ["address", "format"] if operand.format == Format.IMM else parts[:-2]
            values |= {f"{slot}_{part}": int(getattr(operand, part)) for part in parts}
        return {name: values[name] for name, _ in COMMAND_FIELDS[UNIT_IPS[self.unit]] if name in values}

    def command(self, noise: Random) -> dict[str, int]:
        """Its command, with noise in the fields that it does not use."""
        widths = COMMAND_FIELDS[UNIT_IPS[self.unit]]
        return {name: noise.getrandbits(width) for name, width in widths} | self.used_fields()

    def __str__(self) -> str:
        words = [f"{self.name} M={self.m} N={self.n}", *([f"K={self.k}"] if self.uses_k else [])]
        if self.unit == Unit.COLLECTIVE:
            words.append(self.scope.name.lower())
        for slot, operand in self.slots.items():
            text = f"{slot}={operand.format.name.lower()}@{operand.address:#x}+{operand.stride}"
            if operand.format in MX_FORMATS:
                text += f",scales@{operand.scale_address:#x}+{operand.scale_stride}"
            words.append(text + ",broadcast" * operand.broadcast)
        return " ".join(words)

    def _bytes(self, slots: str) -> frozenset[int]:
        return frozenset().union(*(self._slot_bytes[slot] for slot in slots))

    def _in_place(self, slot: str) -> bool:
        source, d = self.slots[slot], self.slots["d"]
        if self.unit == Unit.VECTOR:
            allowed = self.op in ELEMENT_WISE
        else:
            allowed = self.unit == Unit.COLLECTIVE and self.op is not Collective.ALLGATHER
        same = (source.address, source.format) == (d.address, d.format)
        return (
            allowed
            and same
            and (source.stride == d.stride or self.m == 1)
            and (not source.broadcast or self.n == 1)
        )


def slots_of(op: Opcode) -> str:
    """The slots that an instruction uses."""
    if isinstance(op, TensorOp):
        return "dab"
    if isinstance(op, Collective):
        return "da" if op < Collective.BARRIER else ""
    if op in (VectorOp.VSEL, VectorOp.VIOTA):
        return "dabc" if op == VectorOp.VSEL else "d"
    return "dab" if VectorOp.VADD <= op <= VectorOp.VEQ else "da"


def shape(op: Opcode, slot: str, m: int, n: int, k: int) -> tuple[int, int]:
    """A slot's rows and columns."""
    if isinstance(op, TensorOp):
        transposed = op in (TensorOp.MM_NT, TensorOp.MMA_NT)
        return {"d": (m, n), "a": (m, k), "b": (n, k) if transposed else (k, n)}[slot]
    return (m, 1) if isinstance(op, VectorOp) and op in REDUCTIONS and slot == "d" else (m, n)


def row_bytes(element: Format, columns: int, broadcast: bool = False) -> int:
    return -(-BITS[element] * (1 if broadcast else columns) // 8)


def blocks(columns: int) -> int:
    return -(-columns // MX_BLOCK)
