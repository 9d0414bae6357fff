"""The scalar core and its tile state (ISA-1 to ISA-7, TILE-1, TILE-5, TILE-7, GEN-3, TRAP-1)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tepin_spec.config import ChipConfig
from tepin_spec.isa import REMOTE_OPCODE, TILE_OPCODE, TILE_SETUP_OPCODE, Csr, Slot, Unit, decode
from tepin_spec.machine import Cause

from . import checks
from .command import Command, Operand
from .memory import BusError, Region, Storage
from .rv32 import ARITHMETIC, BRANCHES, CSR_UPDATES, IMMEDIATE_FORMS, LOADS, STORES, WORD_MASK


@dataclass(frozen=True)
class Load:
    """`data` is the bytes that were read, as an unsigned integer."""

    pc: int
    address: int
    size: int
    data: int


@dataclass(frozen=True)
class Store:
    """`data` is the bytes that were written, as an unsigned integer."""

    pc: int
    address: int
    size: int
    data: int


@dataclass(frozen=True)
class Wait:
    """GEN-3: one read of a `wait`'s word, which gave `data`. If it is too low, the core reads again."""

    pc: int
    address: int
    least: int
    data: int

    @property
    def satisfied(self) -> bool:
        return self.data >= self.least


@dataclass(frozen=True)
class Issue:
    """A tensor, vector, collective or remote instruction that has passed TILE-5. Its M or N may be 0."""

    pc: int
    command: Command


@dataclass(frozen=True)
class Prefetch:
    """TILE-7. The region may reach past the HBM."""

    pc: int
    region: Region
    stream: int


@dataclass(frozen=True)
class Halt:
    """ISA-3."""

    pc: int


@dataclass(frozen=True)
class Fault:
    """TRAP-1."""

    pc: int
    cause: Cause


Event = Load | Store | Wait | Issue | Prefetch | Halt | Fault


class _TrapError(Exception):
    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class Core:
    """Runs one instruction at a time. Loads and stores go to `memory`; tile commands are only reported.

    `retired` counts the instructions that did not trap, `ecall` included, and a `wait` once it is satisfied.
    """

    def __init__(
        self, config: ChipConfig, memory: Storage, slice_index: int = 0, chip: int = 0, chips: int = 1
    ) -> None:
        self.config = config
        self.memory = memory
        self._place = slice_index, chip, chips
        self._read_only_csrs: dict[int, int] = {
            Csr.MHARTID: slice_index,
            Csr.GROUPS: config.groups,
            Csr.GROUPSIZE: config.slices_per_group,
            Csr.CHIPID: chip,
            Csr.CHIPS: chips,
        }
        self.start(0)

    def start(self, entry: int, argument: int = 0) -> None:
        """ISA-2."""
        self.pc = entry
        self.x = [0] * 32
        self.x[10] = argument
        self.mscratch = 0
        self.k = 0
        self.slots = [Operand() for _ in Slot]
        self.retired = 0

    def run(self, entry: int, argument: int = 0) -> Iterator[Event]:
        """Yields each event of a run, of which the last is a `Halt` or a `Fault`.

        A `Wait` that is not satisfied comes again and again, until the caller has raised its word.
        """
        self.start(entry, argument)
        event = None
        while not isinstance(event, Halt | Fault):
            event = self.step()
            if event is not None:
                yield event

    def step(self) -> Event | None:
        """Runs an instruction and says what it did outside the core. A halt or fault keeps the PC."""
        self._next_pc = (self.pc + 4) & WORD_MASK
        try:
            event = self._execute(self._fetch())
        except _TrapError as trap:
            return Fault(self.pc, trap.cause)
        except BusError:
            return Fault(self.pc, Cause.BUS_ERROR)  # MEM-7
        if isinstance(event, Wait) and not event.satisfied:
            return event
        self.retired += 1
        self.pc = self._next_pc
        return event

    def _fetch(self) -> int:
        self._check_access(self.pc, 4)
        return int.from_bytes(self.memory.read(self.pc, 4), "little")

    def _check_access(self, address: int, size: int) -> None:
        """ISA-6, ISA-7."""
        if address % size:
            raise _TrapError(Cause.MISALIGNED)
        if address >= self.config.hbm_bytes:
            raise _TrapError(Cause.BAD_ADDRESS)

    def _execute(self, word: int) -> Event | None:
        decoded = decode(word)
        if decoded is None:
            raise _TrapError(Cause.ILLEGAL_INSTRUCTION)
        instruction, fields = decoded
        name = instruction.name
        rs1, rs2 = self.x[fields.get("rs1", 0)], self.x[fields.get("rs2", 0)]
        rd, imm = fields.get("rd", 0), fields.get("imm", 0)
        opcode = word & 0x7F

        if name in ARITHMETIC:
            self._set(rd, ARITHMETIC[name](rs1, rs2))
        elif name in IMMEDIATE_FORMS:
            self._set(rd, ARITHMETIC[IMMEDIATE_FORMS[name]](rs1, fields.get("shamt", imm & WORD_MASK)))
        elif name == "lui":
            self._set(rd, imm << 12)
        elif name == "auipc":
            self._set(rd, self.pc + (imm << 12))
        elif name == "jal":
            self._jump(self.pc + imm, link=rd)
        elif name == "jalr":
            self._jump((rs1 + imm) & ~1, link=rd)
        elif name in BRANCHES:
            if BRANCHES[name](rs1, rs2):
                self._jump(self.pc + imm)
        elif name in LOADS:
            return self._load(rd, (rs1 + imm) & WORD_MASK, *LOADS[name])
        elif name in STORES:
            return self._store(rs2, (rs1 + imm) & WORD_MASK, STORES[name])
        elif name.startswith("csr"):
            self._access_csr(name, fields, rs1)
        elif opcode == TILE_SETUP_OPCODE:
            self._set_tile_state(name, fields, rs1, rs2)
        elif name == "prefetch":
            return self._prefetch(rs1, rs2)
        elif name == "wait":
            return self._wait(rs1, rs2)
        elif opcode in (TILE_OPCODE, REMOTE_OPCODE):
            funct3, funct7 = word >> 12 & 7, word >> 25
            return self._issue(Command(Unit(funct3), funct7, rs1, rs2, self.k, *self.slots))
        elif name == "ecall":  # ISA-3
            self._next_pc = self.pc
            return Halt(self.pc)
        elif name == "ebreak":
            raise _TrapError(Cause.BREAKPOINT)
        else:
            assert name == "fence", name  # ISA-4: it does nothing
        return None

    def _set(self, rd: int, value: int) -> None:
        if rd != 0:
            self.x[rd] = value & WORD_MASK

    def _jump(self, target: int, link: int = 0) -> None:
        """ISA-7."""
        if target % 4:
            raise _TrapError(Cause.MISALIGNED)
        self._set(link, self.pc + 4)
        self._next_pc = target & WORD_MASK

    def _load(self, rd: int, address: int, size: int, extends_sign: bool) -> Load:
        self._check_access(address, size)
        data = self.memory.read(address, size)
        self._set(rd, int.from_bytes(data, "little", signed=extends_sign))
        return Load(self.pc, address, size, int.from_bytes(data, "little"))

    def _store(self, value: int, address: int, size: int) -> Store:
        self._check_access(address, size)
        data = value.to_bytes(4, "little")[:size]
        self.memory.write(address, data)
        return Store(self.pc, address, size, int.from_bytes(data, "little"))

    def _wait(self, address: int, least: int) -> Wait:
        """GEN-3: it is checked as `lw` is."""
        self._check_access(address, 4)
        return Wait(self.pc, address, least, int.from_bytes(self.memory.read(address, 4), "little"))

    def _access_csr(self, name: str, fields: dict[str, int], rs1: int) -> None:
        """ISA-5. Whether an instruction writes depends on its source field, not on the register's value."""
        kind = name.removesuffix("i")
        source, operand = (fields["uimm"], fields["uimm"]) if "uimm" in fields else (fields["rs1"], rs1)
        writes = kind == "csrrw" or source != 0
        if fields["csr"] == Csr.MSCRATCH:
            old = self.mscratch
            self.mscratch = CSR_UPDATES[kind](old, operand)
        elif fields["csr"] in self._read_only_csrs and not writes:
            old = self._read_only_csrs[fields["csr"]]
        else:
            raise _TrapError(Cause.ILLEGAL_INSTRUCTION)
        self._set(fields["rd"], old)

    def _set_tile_state(self, name: str, fields: dict[str, int], rs1: int, rs2: int) -> None:
        """TILE-1."""
        if name == "tsetk":
            self.k = rs1
            return
        if name == "tset":
            changes = {"address": rs1, "stride": rs2}
            changes |= {part: fields[part] for part in ("format", "broadcast", "stream")}
        else:
            changes = {"scale_address": rs1, "scale_stride": rs2}
        self.slots[fields["slot"]] = replace(self.slots[fields["slot"]], **changes)

    def _prefetch(self, m: int, n: int) -> Prefetch | None:
        """TILE-7."""
        if not self.config.prefetch:
            return None
        a = self.slots[Slot.A]
        return Prefetch(self.pc, Region(a.address, a.stride, m % 65_536, n % 65_536), a.stream)

    def _issue(self, command: Command) -> Issue:
        """TILE-5."""
        if cause := checks.check(self.config, command, *self._place):
            raise _TrapError(cause)
        return Issue(self.pc, command)
