"""Instruction words as text that the assembler reads back to the same words."""

import struct
from collections.abc import Iterator

from tepin_spec.isa import decode
from tepin_spec.program import Program

from .syntax import (
    FLAG_FIELDS,
    FULL_FENCE,
    NAMED_FIELDS,
    REGISTER_FIELDS,
    REGISTER_NAMES,
    has_memory_operand,
    is_pc_relative,
)

_NAMES = {field: {value: name for name, value in names.items()} for field, names in NAMED_FIELDS.items()}


def disassemble(word: int, pc: int = 0) -> str:
    """One instruction. A branch shows its target's address, and a word with no other spelling is `.word`."""
    if (decoded := decode(word)) is None:
        return f".word {word:#010x}"
    instruction, values = decoded
    if instruction.name == "fence":
        return (
            "fence" if values == {"rd": 0, "rs1": 0, "mode": FULL_FENCE} else f".word {word:#010x}  # fence"
        )
    texts = []
    for field, value in values.items():
        if field in REGISTER_FIELDS:
            texts.append(REGISTER_NAMES[value])
        elif field in FLAG_FIELDS:
            texts += [field] * value
        elif field in _NAMES:
            texts.append(_NAMES[field].get(value, hex(value)))
        elif is_pc_relative(instruction):
            texts.append(hex((pc + value) % (1 << 32)))
        else:
            texts.append(hex(value) if instruction.name in ("lui", "auipc") else str(value))
    if has_memory_operand(instruction):
        texts[1:] = [f"{texts[2]}({texts[1]})"]
    return f"{instruction.name} {', '.join(texts)}".rstrip()


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def listing(program: Program, slice_index: int = 0) -> Iterator[str]:
    """The lines of one slice's code: address, word and instruction, under their labels and sources."""
    labels: dict[int, list[str]] = {}
    for name, address in program.symbols.items():
        labels.setdefault(address, []).append(name)
    for segment in program.slices[slice_index].segments:
        if segment.section != "code":
            continue
        skipped = -segment.address % 4
        data = segment.data[skipped:]
        for index, (word,) in enumerate(struct.iter_unpack("<I", data[: len(data) // 4 * 4])):
            pc = segment.address + skipped + 4 * index
            yield from (f"{_printable(name)}:" for name in labels.get(pc, ()))
            if (code := program.locate(slice_index, pc)) and code.start == pc and code.kernel:
                operation = program.operation_at(slice_index, pc)
                where = f"{code.kernel} at {code.file}:{code.line}"
                yield _printable(f"# {operation.name}: {where}" if operation else f"# {where}")
            yield f"  {pc:08x}:  {word:08x}  {disassemble(word, pc)}"
