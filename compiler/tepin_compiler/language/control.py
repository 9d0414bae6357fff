"""Run-time loops, conditionals, variables and scalar memory. A body runs once in Python, to be recorded."""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from .carried import refuse_carried
from .scalars import Condition, Int, Scalar, describe, held_in, parts, set_limit, smaller, to_register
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


@contextmanager
def when(condition: Condition | Scalar | bool) -> Iterator[None]:
    """`with when(rows > 1):` runs its body only if the condition holds. A known one leaves no branch."""
    trace = current()
    if not isinstance(condition, Condition):
        condition = condition != 0 if isinstance(condition, Scalar) else bool(condition)
    if condition is False:
        with trace.discarded(), refuse_carried(loop=False):
            yield
        return
    end = trace.new_label()
    if condition is not True:
        trace.note(lambda show: f"when {condition}:")
        (~condition).jump(end)
    depth = trace.open_block(indents=condition is not True)
    with nullcontext() if condition is True else refuse_carried(loop=False):
        yield
    trace.close_block(depth)
    if condition is not True:
        trace.emit(LABEL, end)


def count(start: Int, stop: Int | None = None, step: Int = 1, *, unroll: bool = True) -> Iterator[Int]:
    """`range`, for the language's own loops."""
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
    # In a user's kernel the counter counts turns, so that an index is a known multiple of its step.
    trace = current()
    by_turns = trace.in_user_kernel and isinstance(step, int)
    counter, origin, scale = (Variable(0), first, step) if by_turns else (Variable(first), 0, 1)

    top, end = trace.new_label(), trace.new_label()
    trace.emit(LABEL, top)
    trace.note(
        lambda show: f"for {describe(index)} in range({', '.join(map(describe, (first, limit, step)))}):"
    )
    depth = trace.open_block()
    Condition("bge", origin + counter.get() * scale, limit).jump(end)
    value = counter.get()
    yield (index := origin + value * scale)
    counter.set(value + (1 if by_turns else step))
    trace.emit("jal", top, rd=ZERO)
    trace.close_block(depth)
    trace.emit(LABEL, end)


def range(start: Int, stop: Int | None = None, step: Int = 1, *, unroll: bool = True) -> Iterator[Int]:
    """Python's `range` at run time, counting up. One known to be very short is unrolled, if `unroll`."""
    for bound in (start, 0 if stop is None else stop, step):
        parts(bound)  # refuses what is no integer
    if current().in_user_kernel and isinstance(step, Scalar):
        require(step - 1)
    for index in count(start, stop, step, unroll=unroll):
        with nullcontext() if isinstance(index, int) else refuse_carried(loop=True):
            yield index


def blocks(total: Int, size: int) -> Iterator[slice]:
    """A run-time loop over slices of `size` that cover `total`. The last may be short."""
    if not isinstance(size, int) or size <= 0:
        raise KernelError(
            f"a block's size must be a positive integer that is known at compile time, not {size!r}"
        )
    whole = total - total % size if isinstance(total, int) else total
    for start in range(0, whole, size):
        length = size if isinstance(total, int) else smaller(total - start, size)
        set_limit(length, size)
        yield slice(start, start + length)
    if isinstance(total, int) and total % size:
        yield slice(whole, total)


def require(margin: Int) -> None:
    """Traps with `BREAKPOINT` if a run-time value is negative."""
    trace, key = current(), ("required", parts(margin))
    if isinstance(margin, Scalar) and not trace.recall(key):
        tile_state, passed = dict(trace.tile_state), trace.new_label()
        (margin >= 0).jump(passed)
        trace.emit("ebreak")
        trace.emit(LABEL, passed)
        trace.tile_state = tile_state  # only one path gets here
        trace.remember(key, True)


def _base_and_offset(address: Int) -> tuple[int, int]:
    offset = parts(address)[1] % 2048
    return to_register(address - offset), offset


def load(address: Int) -> Scalar:
    """The 32-bit word at `address`. It sees what earlier tile instructions wrote (MEM-2)."""
    base, offset = _base_and_offset(address)
    value = held_in(current().compute("lw", rs1=base, imm=offset))
    current().note(lambda show: f"{describe(value)} = load {describe(address)}")
    return value


def store(address: Int, value: Int) -> None:
    base, offset = _base_and_offset(address)
    current().note(lambda show: f"store {describe(address)}, {describe(value)}")
    current().emit("sw", rs1=base, rs2=to_register(value), imm=offset)
