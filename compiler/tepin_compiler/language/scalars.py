"""Run-time 32-bit integers. Python integers mix with them freely, and fold at compile time."""

import operator
from dataclasses import dataclass
from typing import NoReturn

from .trace import CONSTANT, LABEL, ZERO, KernelError, current

Terms = tuple[tuple[int, int], ...]
_OPPOSITE = {"beq": "bne", "bne": "beq", "blt": "bge", "bge": "blt"}
_SIGNS = {"beq": "==", "bne": "!=", "blt": "<", "bge": ">="}
_HOLDS = {"beq": operator.eq, "bne": operator.ne, "blt": operator.lt, "bge": operator.ge}


@dataclass(frozen=True, eq=False)
class Scalar:
    """A sum of registers, each times a constant, plus a constant.

    Sums stay symbolic until an instruction needs one, so `(first + count) - first` is `count` at no cost.
    Comparisons are signed. `//` and `%` take operands that are not negative.
    """

    terms: Terms
    constant: int = 0

    def __add__(self, other: "Int") -> "Int":
        if _is_tensor(other):
            return NotImplemented
        terms, constant = parts(other)
        merged = dict(self.terms)
        for register, factor in terms:
            merged[register] = merged.get(register, 0) + factor
        return _from_parts(tuple(sorted(merged.items())), self.constant + constant)

    def __mul__(self, other: "Int") -> "Int":
        if _is_tensor(other):
            return NotImplemented
        if isinstance(other, Scalar):
            return _binary("mul", self, other)
        _, by = parts(other)
        return _from_parts(
            tuple((register, factor * by) for register, factor in self.terms), self.constant * by
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Int":
        return self * -1

    def __sub__(self, other: "Int") -> "Int":
        return self + -other

    def __rsub__(self, other: int) -> "Int":
        return -self + other

    def __floordiv__(self, other: "Int") -> "Int":
        if isinstance(other, int) and is_multiple(self, other):
            terms = tuple((register, factor // other) for register, factor in self.terms)
            return Scalar(terms, self.constant // other)
        if isinstance(other, int) and other.bit_count() == 1:
            return held_in(current().compute("srli", rs1=to_register(self), shamt=other.bit_length() - 1))
        return _binary("divu", self, other)

    def __rfloordiv__(self, other: int) -> "Int":
        return _binary("divu", other, self)

    def __mod__(self, other: "Int") -> "Int":
        if isinstance(other, int) and other.bit_count() == 1:
            return _binary("and", self, other - 1)
        return _binary("remu", self, other)

    def __rmod__(self, other: int) -> "Int":
        return _binary("remu", other, self)

    def __eq__(self, other: "Int") -> "Condition":  # type: ignore[override]
        return _compare("beq", self, other)

    def __ne__(self, other: "Int") -> "Condition":  # type: ignore[override]
        return _compare("bne", self, other)

    def __lt__(self, other: "Int") -> "Condition":
        return _compare("blt", self, other)

    def __ge__(self, other: "Int") -> "Condition":
        return _compare("bge", self, other)

    def __gt__(self, other: "Int") -> "Condition":
        return _compare("blt", other, self)

    def __le__(self, other: "Int") -> "Condition":
        return _compare("bge", other, self)

    def __bool__(self) -> NoReturn:
        raise KernelError("this value is known only at run time. Test it with `when`, not with `if`.")

    def __index__(self) -> NoReturn:
        raise KernelError(
            "this value is known only at run time, so Python cannot count to it. Use `tl.range`."
        )


Int = int | Scalar


@dataclass(frozen=True, eq=False)
class Condition:
    """A run-time comparison, for `when`. `~` gives its opposite."""

    branch: str
    left: Int
    right: Int

    def __invert__(self) -> "Condition":
        return Condition(_OPPOSITE[self.branch], self.left, self.right)

    def __bool__(self) -> bool:
        difference = self.left - self.right
        if isinstance(difference, Scalar):
            raise KernelError("this comparison is known only at run time. Use `when`, `smaller` or `larger`.")
        return bool(_HOLDS[self.branch](difference, 0))

    def __str__(self) -> str:
        return f"{describe(self.left)} {_SIGNS[self.branch]} {describe(self.right)}"

    def jump(self, label: int) -> None:
        """Goes to `label` if the condition holds."""
        current().emit(self.branch, label, rs1=to_register(self.left), rs2=to_register(self.right))


def _is_tensor(operand: object) -> bool:
    """A tensor's own operators take a scalar."""
    return hasattr(operand, "placement")


def _compare(branch: str, left: Int, right: Int) -> Condition:
    return NotImplemented if _is_tensor(left) or _is_tensor(right) else Condition(branch, left, right)


def parts(value: Int) -> tuple[Terms, int]:
    """A form of `value` that compares and hashes at compile time."""
    if isinstance(value, Scalar):
        return value.terms, value.constant
    if not isinstance(value, int):
        raise KernelError(f"expected an integer, not {type(value).__name__}")
    return (), value


def _from_parts(terms: Terms, constant: int) -> Int:
    terms = tuple(term for term in terms if term[1])
    return Scalar(terms, constant) if terms else constant


def held_in(register: int) -> Scalar:
    return Scalar(((register, 1),))


def is_known(value: Int, expected: int) -> bool:
    """Whether `value` is `expected` at compile time."""
    return isinstance(value, int) and value == expected


def is_multiple(value: Int, of: int) -> bool:
    """Whether `value` is a multiple of `of` whatever its registers hold."""
    terms, constant = parts(value)
    return constant % of == 0 and all(factor % of == 0 for _, factor in terms)


def describe(value: Int) -> str:
    """As a sum over the trace's registers."""
    terms, constant = parts(value)
    ordered = sorted(terms, key=lambda term: term[1] < 0)
    text = "".join(f"{factor:+}*%{register}" for register, factor in ordered)
    text += f"{constant:+}" if constant or not terms else ""
    return text.replace("+1*", "+").replace("-1*", "-").removeprefix("+")


def limit_of(size: Int) -> int | None:
    """The most that a size can be here, if that is known."""
    return size if isinstance(size, int) else current().recall(("limit", parts(size)))


def set_limit(size: Int, most: int) -> None:
    """The code so far has made sure that `size` is at most `most`."""
    if isinstance(size, Scalar):
        known = limit_of(size)
        current().remember(("limit", parts(size)), most if known is None else min(most, known))


def _scaled(register: int, factor: int) -> int:
    if factor == 1:
        return register
    if factor.bit_count() == 1:
        return current().compute("slli", rs1=register, shamt=factor.bit_length() - 1)
    return current().compute("mul", rs1=register, rs2=to_register(factor))


def _sum(terms: Terms) -> int:
    total = ZERO
    for register, factor in sorted(terms, key=lambda term: term[1] < 0):
        term = _scaled(register, abs(factor))
        first = total == ZERO and factor > 0
        total = term if first else current().compute("add" if factor > 0 else "sub", rs1=total, rs2=term)
    return total


def to_register(value: Int) -> int:
    """A register that holds `value`. The caller must not write it."""
    trace = current()
    terms, constant = parts(value)
    if not terms:
        return trace.compute(CONSTANT, imm=constant) if constant else ZERO
    total = trace.once(terms, lambda: _sum(terms))
    if not constant:
        return total
    if -2048 <= constant < 2048:
        return trace.compute("addi", rs1=total, imm=constant)
    return trace.compute("add", rs1=total, rs2=to_register(constant))


def _binary(name: str, left: Int, right: Int) -> Scalar:
    trace = current()
    key = (name, parts(left), parts(right))
    return held_in(
        trace.once(key, lambda: trace.compute(name, rs1=to_register(left), rs2=to_register(right)))
    )


def _choose(condition: Condition, if_true: Int, if_false: Int) -> Int:
    if isinstance(condition.left - condition.right, int):
        return if_true if condition else if_false
    trace = current()
    other, done = to_register(if_false), trace.new_label()
    result = trace.compute("addi", rs1=to_register(if_true))
    condition.jump(done)
    trace.emit("addi", rd=result, rs1=other)
    trace.emit(LABEL, done)
    return held_in(result)


def smaller(a: Int, b: Int) -> Int:
    """`min` of two integers that may be known only at run time."""
    result = _choose(Condition("blt", a, b), a, b)
    for most in map(limit_of, (a, b)) if isinstance(result, Scalar) else ():
        if most is not None:
            set_limit(result, most)
    return result


def larger(a: Int, b: Int) -> Int:
    """`max` of two integers that may be known only at run time."""
    return _choose(Condition("blt", a, b), b, a)


def ceil_divide(value: Int, by: Int) -> Int:
    return (value + (by - 1)) // by


def round_up(value: Int, to: int) -> Int:
    return ceil_divide(value, to) * to
