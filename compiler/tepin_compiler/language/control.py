"""Run-time loops, conditionals, variables and scalar memory. A body runs once in Python, to be recorded."""

import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .scalars import Condition, Int, Scalar, held_in, parts, to_register
from .trace import LABEL, ZERO, KernelError, current

_UNROLL_UP_TO = 2


class Variable:
    """An integer that a loop or a conditional can change."""

    def __init__(self, initial: Int) -> None:
        self._register = current().compute("addi", rs1=to_register(initial))

    def get(self) -> Scalar:
        return held_in(current().compute("addi", rs1=self._register))

    def set(self, value: Int) -> None:
        current().emit("addi", rs1=to_register(value), rd=self._register)


def _jump_unless(condition: Condition | bool, label: int) -> None:
    if isinstance(condition, Condition):
        (~condition).jump(label)
    elif not condition:
        current().emit("jal", label, rd=ZERO)


@contextmanager
def when(condition: Condition | bool) -> Iterator[None]:
    """`with when(rows > 1):` runs its body only if the condition holds. A known one leaves no branch."""
    trace = current()
    if condition is False:
        with trace.discarded():
            yield
        return
    end = trace.new_label()
    _jump_unless(condition, end)
    depth = trace.open_block()
    yield
    trace.close_block(depth)
    if condition is not True:
        trace.emit(LABEL, end)


def while_(condition: Callable[[], Condition | bool]) -> Iterator[None]:
    """`for _ in while_(lambda: left.get() > 0):` repeats its body while the condition holds."""
    trace = current()
    top, end = trace.new_label(), trace.new_label()
    trace.emit(LABEL, top)
    depth = trace.open_block()
    _jump_unless(condition(), end)
    yield
    trace.emit("jal", top, rd=ZERO)
    trace.close_block(depth)
    trace.emit(LABEL, end)


def range(start: Int, stop: Int | None = None, step: Int = 1, *, unroll: bool = True) -> Iterator[Int]:
    """Python's `range` at run time, counting up. One known to be very short is unrolled, if `unroll`."""
    first, limit = (0, start) if stop is None else (start, stop)
    if isinstance(first, int) and isinstance(limit, int) and first >= limit:
        return
    if isinstance(step, int) and step <= 0:
        raise KernelError(f"a loop's step must be positive, not {step}")
    if isinstance(first, int) and isinstance(limit, int) and isinstance(step, int):
        values = builtins.range(first, limit, step)
        if unroll and len(values) <= _UNROLL_UP_TO:
            yield from values
            return
    counter = Variable(first)
    for _ in while_(lambda: counter.get() < limit):
        index = counter.get()
        yield index
        counter.set(index + step)


def _base_and_offset(address: Int) -> tuple[int, int]:
    offset = parts(address)[1] % 2048
    return to_register(address - offset), offset


def load(address: Int) -> Scalar:
    """The 32-bit word at `address`. It sees what earlier tile instructions wrote (MEM-2)."""
    base, offset = _base_and_offset(address)
    return held_in(current().compute("lw", rs1=base, imm=offset))


def store(address: Int, value: Int) -> None:
    base, offset = _base_and_offset(address)
    current().emit("sw", rs1=base, rs2=to_register(value), imm=offset)
