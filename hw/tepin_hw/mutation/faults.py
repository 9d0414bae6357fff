"""The fault model: the mistakes that each kind of node can hold, and the logic that makes each one."""

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth import Cat, Const, Mux, Shape, Value
from amaranth.hdl._ast import Operator


@dataclass(frozen=True)
class Fault:
    """`detail` is the new operator, the step of a constant, or the position of a bit."""

    kind: str
    detail: str | int = ""
    constant: int = 0

    def __str__(self) -> str:
        return _WORDS[self.kind].format(symbol(self.detail), self.constant)


Choices = Sequence[Sequence[Fault]]
"""A site's faults by kind. A draw takes a kind and then one of its faults, so width adds no weight."""

_WORDS = {
    "operator": "operator replaced by {}",
    "boundary": "comparison changed to {}",
    "omitted": "operator left out",
    "constant": "the constant {1} changed by {0:+}",
    "negated": "condition negated",
    "swapped": "arms swapped",
    "true": "condition stuck true",
    "false": "condition stuck false",
    "never": "case never taken",
    "dropped": "assignment dropped",
    "low": "bit {} stuck at 0",
    "high": "bit {} stuck at 1",
    "inverted": "bit {} inverted",
    "unreset": "reset dropped",
    "misreset": "bit {} of the reset value inverted",
}
_SYMBOLS: dict[str | int, str] = {"b": "bool()", "r|": "any()", "r&": "all()", "r^": "xor()"}
_REPLACEMENTS = {
    "&": ("|",),
    "|": ("&", "^"),
    "^": ("|", "&"),
    "+": ("-",),
    "-": ("+",),
    "*": ("+",),
    "==": ("!=",),
    "!=": ("==",),
    "<<": (">>",),
    ">>": ("<<",),
    "<": (">=",),
    "<=": (">",),
    ">": ("<=",),
    ">=": ("<",),
}
_BOUNDARIES = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_REDUCTIONS = {"b": "r&", "r|": "r&", "r&": "r|", "r^": "r|"}
_SHIFT_BITS = 12  # Amaranth widens a left shift by the largest amount

CONDITION: Choices = [[Fault("negated")], [Fault("true")], [Fault("false")]]
SELECTION: Choices = [[Fault("swapped")], [Fault("true")], [Fault("false")]]
CASE: Choices = [[Fault("never")]]


def symbol(operator: str | int) -> str | int:
    """An operator of Amaranth's as the source writes it."""
    return _SYMBOLS.get(operator, operator)


def of_operator(node: Operator) -> Choices:
    if len(node.operands) == 1:
        if node.operator in ("~", "-"):
            return [[Fault("omitted")]]
        reduces = node.operator in _REDUCTIONS and len(node.operands[0]) > 1
        return [[Fault("operator", _REDUCTIONS[node.operator])]] if reduces else []
    choices = [[Fault("operator", other) for other in _REPLACEMENTS.get(node.operator, ())]]
    if node.operator in _BOUNDARIES:
        choices.append([Fault("boundary", _BOUNDARIES[node.operator])])
    return [faults for faults in choices if faults]


def of_constant(constant: Const) -> Choices:
    return [[Fault("constant", step, constant.value) for step in ((1, -1) if constant.value else (1,))]]


def of_assignment(value: Value, width: int) -> Choices:
    if isinstance(value, Const):
        return [[Fault("dropped")], *of_constant(value)]
    bits = ([Fault(kind, bit) for bit in range(width)] for kind in ("low", "high", "inverted"))
    return [[Fault("dropped")], *bits]


def of_reset(width: int) -> Choices:
    return [[Fault("unreset")], [Fault("misreset", bit) for bit in range(width)]]


def either(active: Value, wrong: Value, right: Value) -> Value:
    """`wrong` while `active`, in the shape of `right`."""
    shape = right.shape()
    chosen = Mux(active, fitted(wrong, shape.width), right.as_unsigned())
    return chosen.as_signed() if shape.signed else chosen


def fitted(value: Value, width: int) -> Value:
    """`value` as an assignment to `width` bits would leave it."""
    spare = max(0, width - len(value))
    return Cat(value, value[-1].replicate(spare) if value.shape().signed else Const(0, spare))[:width]


def wrong_operator(fault: Fault, operands: Sequence[Value]) -> Value:
    if fault.kind == "omitted":
        return operands[0]
    if fault.detail == "<<":
        operands = [operands[0], operands[1][:_SHIFT_BITS]]
    return Operator(fault.detail, operands)


def wrong_constant(fault: Fault, constant: Const) -> Const:
    value = constant.value + int(fault.detail)
    if value < 0 and not constant.shape().signed:  # a copy in a loop may be zero where the first is not
        value = 1
    return Const(value, Shape(max(len(constant), len(Const(value)) + 1), constant.shape().signed))


def wrong_condition(fault: Fault, active: Value, condition: Value) -> Value:
    if fault.kind == "true":
        return condition | active
    return condition & ~active if fault.kind == "false" else condition ^ active


def wrong_bit(fault: Fault, active: Value, value: Value) -> Value:
    position = int(fault.detail) % len(value)
    bit = value[position]
    wrong = {"low": bit & ~active, "high": bit | active}.get(fault.kind, bit ^ active)
    return Cat(value[:position], wrong, value[position + 1 :])
