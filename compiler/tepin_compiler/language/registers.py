"""Register allocation: a linear scan over live ranges, spilling to memory what does not fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .trace import CONSTANT, LABEL, ZERO, KernelError, Step

SPILL_BYTES = 2048  # the reach of a load's offset

_SPILL_BASE = 29
_RELOAD = {"rs1": 30, "rs2": 31, "rd": 30}
_FREE = range(1, _SPILL_BASE)


def _live_ranges(steps: Sequence[Step]) -> dict[int, tuple[int, int]]:
    """Each register's first and last step. One that enters a loop lives until the loop's end."""
    ranges: dict[int, tuple[int, int]] = {}
    labels: dict[int, int] = {}
    for index, step in enumerate(steps):
        for register in step.registers.values():
            ranges[register] = ranges.get(register, (index,))[0], index
        if step.target is None:
            continue
        if step.name == LABEL:
            labels[step.target] = index
        elif (top := labels.get(step.target)) is not None:
            for register, (first, last) in ranges.items():
                if first < top <= last:
                    ranges[register] = first, index
    ranges.pop(ZERO, None)
    return ranges


def _assign(ranges: dict[int, tuple[int, int]]) -> tuple[dict[int, int], list[int]]:
    assigned, spilled = {ZERO: 0}, []
    free, live = list(reversed(_FREE)), set[int]()
    for register, (first, _) in sorted(ranges.items(), key=lambda item: item[1]):
        for ended in sorted(other for other in live if ranges[other][1] <= first):
            live.remove(ended)
            free.append(assigned[ended])
        live.add(register)
        if free:
            assigned[register] = free.pop()
            continue
        victim = max(live, key=lambda other: (ranges[other][1], other))
        live.remove(victim)
        spilled.append(victim)
        if victim != register:
            assigned[register] = assigned.pop(victim)
    return assigned, spilled


def allocate(steps: Sequence[Step], spill_address: int) -> Iterator[Step]:
    """The same steps on the core's 32 registers."""
    assigned, spilled = _assign(_live_ranges(steps))
    offsets = {register: 4 * index for index, register in enumerate(spilled)}
    if 4 * len(offsets) > SPILL_BYTES:
        raise KernelError(f"the program holds too many scalars at once: {len(offsets)} would be spilled")
    if offsets:
        yield Step(CONSTANT, steps[0].origin, {"rd": _SPILL_BASE}, {"imm": spill_address})
    for step in steps:
        in_memory = {
            field: {"imm": offsets[name]} for field, name in step.registers.items() if name in offsets
        }
        for field in ("rs1", "rs2"):
            if field in in_memory:
                yield Step("lw", step.origin, {"rd": _RELOAD[field], "rs1": _SPILL_BASE}, in_memory[field])
        registers = {field: assigned.get(name, _RELOAD[field]) for field, name in step.registers.items()}
        yield replace(step, registers=registers)
        if "rd" in in_memory:
            yield Step("sw", step.origin, {"rs2": _RELOAD["rd"], "rs1": _SPILL_BASE}, in_memory["rd"])
