"""Programs that trap: one for each rule that can raise a cause of TRAP-1."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import Any

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import (
    INSTRUCTIONS,
    Collective,
    Csr,
    Format,
    RemoteOp,
    Scope,
    TensorOp,
    VectorOp,
    decode,
    encode,
)
from tepin_spec.machine import Cause

from .assembly import T0, T1, Assembly, Program
from .operations import BF16_MODE, collective_header, tensor_op, vector_op
from .placement import Arena, operand
from .scatter import at_the_brink
from .tiles import Operand, TileOp

_F32 = Format.F32
_PAST = 1 << 32


class TrapPrograms:
    """Every program starts a slow product first, which the trap must wait for, and ends in a store that the
    trap must prevent (TRAP-2)."""

    def __init__(self, random: Random, config: ChipConfig, base: int) -> None:
        self.random, self.config, self.base = random, config, base

    def in_the_core(self) -> Iterator[Program]:
        """Traps that a program causes by itself."""
        yield from self._illegal_words()
        yield self._word("ebreak", Cause.BREAKPOINT, encode("ebreak"))
        yield from self._accesses()
        yield from self._jumps()
        for name, cause, op in self._bad_tile_ops():
            code, _ = self._start()
            yield self._end(code, name, cause, code.tile(op))

    def each_own_cause(self) -> list[Program]:
        """One of `in_the_core` for each cause."""
        programs = list(self.in_the_core())
        self.random.shuffle(programs)
        return list({program.trap: program for program in programs}.values())

    def bus_errors(self) -> Iterator[Program]:
        """MEM-7 for each kind of access, and MEM-8."""
        code, _ = self._start()
        while code.pc % LINE_BYTES:
            code.emit("addi")
        yield self._failing(code, "a fetch", code.pc, code.pc)
        for name, failing in (("lw", self._failing), ("sh", self._failing_write)):
            code, arena = self._start()
            code.emit(name, rs1=code.li(T0, arena.next))
            yield failing(code, name, code.pc - 4, arena.next)
        for make, slot in ((self._product, "b"), (self._sum, "a"), (self._sum, "d"), (self._reduce, "a")):
            code, arena = self._start()
            pc = code.tile(op := make(arena))
            failing = self._failing_write if slot == "d" else self._failing
            yield failing(code, f"slot {slot} of {op.name}", pc, op.slots[slot].address)
        # The younger faults are found first, and the oldest must be reported.
        code, arena = self._start()
        pc, younger = code.tile(older := self._product(arena)), self._sum(arena)
        code.tile(younger)
        code.emit("ebreak")
        addresses = (older.slots["a"].address, younger.slots["a"].address)
        yield self._failing(code, "the oldest of three faults", pc, *addresses)
        yield from self.failing_lines(1)

    def failing_lines(self, rounds: int) -> Iterator[Program]:
        """A load and a write-back that fail, with nothing before them. HBM draws the kind of each error."""
        for _ in range(rounds):
            code = Assembly(self.base)
            code.emit("lw", rs1=code.li(T0, code.data))
            yield self._failing(code, "a lone load", code.pc - 4, code.data)
            program = self._end(Assembly(self.base), "a failed write-back", Cause.WRITEBACK_ERROR, None)
            yield replace(program, bad_writes=frozenset({code.data // LINE_BYTES}))

    def harmless_errors(self) -> Program:
        """Failing lines that are only prefetched, or fetched and never run (MEM-7, TRAP-2)."""
        code, arena = self._start()
        code.prefetch(Operand(arena.next), 1, LINE_BYTES)
        jump = code.reserve()
        skipped = code.pc // LINE_BYTES + 1
        while code.pc // LINE_BYTES <= skipped:
            code.words.append(0)
        code.patch(jump, "jal")
        program = self._end(code, "errors that nothing needs", Cause.NONE, None)
        return replace(program, bad_reads=frozenset({skipped, arena.next // LINE_BYTES}))

    def mismatches(self) -> Iterator[Program]:
        """NET-4 at a collective, and NET-5 at the `ecall`."""
        for index in range(2):
            code, arena = self._start()
            pc = code.tile(self._reduce(arena))
            program = self._end(code, "a mismatched collective", Cause.COLLECTIVE_MISMATCH, pc)
            yield replace(program, mismatch=index, trap_pc=code.pc - 4 if index else pc)

    def _illegal_words(self) -> Iterator[Program]:
        words = {
            "the zero word": 0,
            "fence.i": 0x100F,
            "mret": 0x3020_0073,
            "custom-3": 0x7B,
            "a wait with a destination": encode("wait") | 1 << 7,
            "a reserved remote instruction": encode("put") | len(RemoteOp) << 25,
            "a shift by 32": encode("slli", rd=1, rs1=1) | 1 << 25,
            "an unknown CSR": encode("csrrs", rd=1, csr=0xC00),
            "csrrw of a read-only CSR": encode("csrrw", csr=Csr.MHARTID),
            "csrrs of a read-only CSR with a zero register": encode("csrrs", csr=Csr.GROUPS, rs1=20),
            "csrrci of a read-only CSR": encode("csrrci", csr=Csr.CHIPS, uimm=1),
            "a reserved format": encode("tset") | len(Format) << 25,
            "tscale of slot c": encode("tscale") | 3 << 7,
            "a reserved scope": encode("barrier") | 3 << 30,
            "HALT as an instruction": encode("allreduce.sum", scope=Scope.CHIP) | Collective.HALT << 25,
        }
        for name, word in words.items():
            yield self._word(name, Cause.ILLEGAL_INSTRUCTION, word)

    def near_misses(self, count: int) -> Iterator[Program]:
        """Illegal words that are one bit away from an instruction."""
        while count:
            instruction = self.random.choice(list(INSTRUCTIONS.values()))
            word = instruction.match | self.random.getrandbits(32) & ~instruction.mask
            if decode(word := word ^ 1 << self.random.randrange(32)) is None:
                count -= 1
                code = Assembly(self.base)
                code.words.append(word)
                yield self._end(code, f"the word {word:#010x}", Cause.ILLEGAL_INSTRUCTION, self.base)

    def unknown_csrs(self) -> Iterator[Program]:
        """Numbers that are one bit away from a CSR's (ISA-5)."""
        for number in sorted({csr ^ 1 << bit for csr in Csr for bit in range(12)} - set(Csr)):
            code = Assembly(self.base)
            code.emit("csrrs", rd=1, csr=number)
            yield self._end(code, f"the CSR {number:#x}", Cause.ILLEGAL_INSTRUCTION, self.base)

    def _accesses(self) -> Iterator[Program]:
        end = self.config.hbm_bytes
        cases = [
            (name, self.base + offset, Cause.MISALIGNED)
            for name, offset in (("lh", 1), ("lhu", 3), ("lw", 1), ("lw", 2), ("sh", 3), ("sw", 1), ("sw", 2))
        ]
        if end < _PAST:
            cases += [("lb", end, Cause.BAD_ADDRESS), ("sw", _PAST - 4, Cause.BAD_ADDRESS)]
            cases += [("sb", end, Cause.BAD_ADDRESS), ("lhu", _PAST - 2, Cause.BAD_ADDRESS)]
            cases += [("lw", end + 1, Cause.MISALIGNED)]
        for name, address, cause in cases:
            code, _ = self._start()
            code.emit(name, rs1=code.li(T0, address + 16), imm=-16)
            yield self._end(code, f"{name} at {address:#x}", cause, code.pc - 4)

    def _jumps(self) -> Iterator[Program]:
        for name, operands in (("jal", {"imm": 6}), ("beq", {"imm": -2}), ("jalr", {"rs1": T1, "imm": 2})):
            code, _ = self._start()
            code.li(T1, self.base)
            code.emit("bne", imm=2)  # not taken, so its target is not checked
            code.emit(name, **operands)
            yield self._end(code, f"{name} to a misaligned target", Cause.MISALIGNED, code.pc - 4)
        program = self._end(self._start()[0], "a misaligned entry", Cause.MISALIGNED, self.base + 2)
        yield replace(program, entry=self.base + 2)
        if (end := self.config.hbm_bytes) < _PAST:
            code, _ = self._start()
            code.image.append((end - 4, encode("addi").to_bytes(4, "little")))
            code.emit("jalr", rs1=code.li(T0, end - 4))
            yield self._end(code, "running off the end of the HBM", Cause.BAD_ADDRESS, end)
            yield replace(
                program, name="an entry past the HBM", entry=end, trap=Cause.BAD_ADDRESS, trap_pc=end
            )

    def _bad_tile_ops(self) -> Iterator[tuple[str, Cause, TileOp]]:
        """TILE-5."""
        arena, config = Arena(self.random, self.base + 0xC000, aligned=True), self.config
        product, total, reduce = self._product(arena), self._sum(arena), self._reduce(arena)
        mx = tensor_op(arena, TensorOp.MM_NT, (Format.E4M3, Format.E2M1), 2, 3, 65)
        quantise = vector_op(arena, config, VectorOp.VQUANT_CEIL, 2, 33, d=Format.E2M1, a=_F32)
        select = vector_op(arena, config, VectorOp.VSEL, 2, 3, **dict.fromkeys("dabc", _F32))
        gather = replace(reduce, op=Collective.ALLGATHER, k=reduce.n)
        operands = {
            "M past its limit": replace(total, m=0x1_0000),
            "N past its limit, with M zero": replace(reduce, m=0, n=0x8000_0001),
            "K past its limit": replace(product, k=0x1_0000),
            "a pitch past its limit": replace(gather, k=0x1_0000),
            "a root that is no member": replace(reduce, op=Collective.BROADCAST, k=reduce.members),
            "a product into bf16": with_slot(product, "d", format=Format.BF16),
            "bf16 times e4m3": with_slot(product, "b", format=Format.E4M3),
            "e2m1 times e4m3": with_slot(with_slot(mx, "a", format=Format.E2M1), "b", format=Format.E4M3),
            "an MX product in the nn form": replace(mx, op=TensorOp.MM_NN),
            "a product with broadcast": with_slot(product, "a", broadcast=True),
            "a destination with broadcast": with_slot(total, "d", broadcast=True),
            "an immediate destination": with_slot(total, "d", format=Format.IMM),
            "an MX vector source": with_slot(select, "c", format=Format.E4M3),
            "a reduction into bf16": replace(
                with_slot(quantise, "d", format=Format.BF16), op=VectorOp.VREDSUM
            ),
            "quantising into f32": with_slot(quantise, "d", format=_F32),
            "a collective on bf16": with_slot(reduce, "a", format=Format.BF16),
            "a bad format and a bad alignment": with_slot(
                with_slot(total, "a", address=1), "b", format=Format.E4M3
            ),
        }
        if not config.e5m2:
            operands["an e5m2 product"] = with_slot(mx, "a", format=Format.E5M2)
            operands["quantising into e5m2"] = with_slot(quantise, "d", format=Format.E5M2)
        alignments = {
            "an f32 address": with_slot(select, "c", address=self.base + 2),
            "a bf16 stride": with_slot(product, "b", stride=65),
            "the stride of an empty instruction": replace(with_slot(reduce, "d", stride=2), m=0),
            "a bad alignment and a bad address": with_slot(
                with_slot(total, "d", address=_PAST - 4), "b", stride=1
            ),
        }
        addresses = {
            "a last row that wraps": with_slot(replace(total, m=3), "a", stride=0x8000_0000),
            "a huge product of rows and stride": with_slot(replace(total, m=0x8001), "b", stride=0x2_0000),
            **{
                f"slot {slot} of {op.name}{', scales' * plane}": at_the_brink(
                    config, op, slot, scales=bool(plane), past=True
                )
                for op, slot, plane in (
                    *((product, "a", 0), (product, "d", 0), (replace(product, op=TensorOp.MMA_NN), "b", 0)),
                    *((mx, "b", 0), (mx, "a", 1), (mx, "b", 1), (quantise, "d", 0), (quantise, "d", 1)),
                    *((select, "c", 0), (reduce, "a", 0), (gather, "d", 0)),
                )
            },
        }
        for cause, ops in (
            (Cause.BAD_OPERAND, operands),
            (Cause.MISALIGNED, alignments),
            (Cause.BAD_ADDRESS, addresses),
        ):
            yield from ((name, cause, op) for name, op in ops.items())

    def _product(self, arena: Arena) -> TileOp:
        return tensor_op(arena, TensorOp.MM_NT, BF16_MODE, 3, 5, 24)

    def _sum(self, arena: Arena) -> TileOp:
        return vector_op(arena, self.config, VectorOp.VADD, 2, 5, d=_F32, a=_F32, b=_F32)

    def _reduce(self, arena: Arena) -> TileOp:
        header = collective_header(self.random, self.config, Collective.ALLREDUCE_SUM, Scope.CHIP, 2, 5)
        return replace(header, slots={slot: operand(arena, _F32, 2, 5, source=False) for slot in "da"})

    def _start(self) -> tuple[Assembly, Arena]:
        code = Assembly(self.base)
        arena = Arena(self.random, code.data + LINE_BYTES, aligned=True)
        code.tile(self._product(arena))
        return code, arena

    def _word(self, name: str, cause: Cause, word: int) -> Program:
        code, _ = self._start()
        code.words.append(word)
        return self._end(code, name, cause, code.pc - 4)

    def _failing(self, code: Assembly, name: str, pc: int, *addresses: int) -> Program:
        program = self._end(code, f"a bus error on {name}", Cause.BUS_ERROR, pc)
        return replace(program, bad_reads=frozenset(address // LINE_BYTES for address in addresses))

    def _failing_write(self, code: Assembly, name: str, pc: int, address: int) -> Program:
        """The write covers the start of a bad line, and a load then needs its end (MEM-11)."""
        code.emit("lw", rd=T1, rs1=code.li(T0, address), imm=LINE_BYTES - 4)
        load = code.pc - 4
        return replace(self._failing(code, name, pc, address), late_pc=load)

    def _end(self, code: Assembly, name: str, cause: Cause, pc: int | None) -> Program:
        code.emit("sw", rs1=code.li(T0, code.data), rs2=T0)
        return replace(code.finish(name), trap=cause, trap_pc=pc)


def with_slot(op: TileOp, slot: str, **changes: Any) -> TileOp:
    return replace(op, slots={**op.slots, slot: replace(op.slots[slot], **changes)})
