"""Walks one Amaranth module, meets each site of a fault, and plants those that it is told to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Fragment, Mux, ResetSignal, Signal, Value
from amaranth.hdl._ast import Assign, Concat, Operator, Part, Slice, Statement, Switch, SwitchValue
from amaranth.hdl._xfrm import LHSMaskCollector

from . import faults
from .faults import Choices, Fault
from .origins import Expression, calls_of

_ASSERTIONS = "/lib/assertion.py"
Calls = tuple[Expression, ...]


@dataclass(frozen=True)
class Site:
    """A place in the source, and the `part` of it that can be wrong. A loop adds no sites."""

    calls: Calls
    part: str


Meet = Callable[[Site, Choices, str], tuple[Fault, Value] | None]
"""Takes a site, its faults and the wire that it stands for, if it makes many.

Returns the fault to plant there, if any, and the condition under which it acts.
"""


class Rewriter:
    """With no fault to plant, it leaves every node as it was."""

    def __init__(self, meet: Meet) -> None:
        self._meet = meet
        self._values: dict[int, tuple[Value, Value]] = {}
        self._first_writes: dict[int, Calls] = {}

    def rewrite(self, fragment: Fragment) -> None:
        domains, fragment.statements = fragment.statements, {}
        for domain, statements in domains.items():
            fragment.add_statements(domain, self._statements(statements))
        registers = LHSMaskCollector()
        registers.visit_stmt(domains.get("sync", ()))
        for signal, mask in registers.masks():
            if mask and not signal.reset_less and mask.bit_count() == len(signal):
                fragment.add_statements("sync", self._reset(signal))

    def _at(self, calls: Calls, part: str, choices: Choices, wire: str = "") -> tuple[Fault, Value] | None:
        return self._meet(Site(calls, part), choices, wire) if calls and choices else None

    def _statements(self, statements: Iterable[Statement]) -> list[Statement]:
        return [each if _only_asserts(each) else self._statement(each) for each in statements]

    def _statement(self, statement: Any) -> Statement:
        return self._assignment(statement) if isinstance(statement, Assign) else self._switch(statement)

    def _assignment(self, statement: Assign) -> Statement:
        target, calls = statement.lhs, calls_of(statement.src_loc)
        if not len(target):
            return statement
        for signal in target._lhs_signals():
            self._first_writes.setdefault(id(signal), calls)
        value = self._value(statement.rhs)
        wire = _name(target) if calls and "connect(" in calls[0].text else ""
        planted = self._at(calls, "assignment", faults.of_assignment(statement.rhs, len(target)), wire)
        if not planted:
            return statement if value is statement.rhs else target.eq(value)
        fault, active = planted
        if fault.kind == "dropped":
            return Switch(active, [(0, target.eq(value), None)])
        if fault.kind == "constant":
            return target.eq(Mux(active, value + int(fault.detail), value))
        return target.eq(faults.wrong_bit(fault, active, faults.fitted(value, len(target))))

    def _switch(self, switch: Switch) -> Statement:
        test = self._value(switch.test)
        cases = [(patterns, self._statements(body), origin) for patterns, body, origin in switch.cases]
        if _is_chain_of_ifs(switch):
            conditions = list(test.parts)
            for index, condition in enumerate(conditions):
                if planted := self._at(calls_of(cases[index][2]), "condition", faults.CONDITION):
                    conditions[index] = faults.wrong_condition(*planted, condition)
            return Switch(Cat(conditions), cases)
        sites = [calls_of(origin) if patterns else () for patterns, _, origin in cases]
        for site in dict.fromkeys(sites):
            if planted := self._at(site, "case", faults.CASE):
                # One more bit in the test, which this site's cases alone need to be low.
                test = Cat(test, planted[1])
                cases = [
                    (keys and tuple("-0"[own == site] + key for key in keys), body, origin)
                    for own, (keys, body, origin) in zip(sites, cases, strict=True)
                ]
        return Switch(test, cases)

    def _reset(self, signal: Signal) -> list[Statement]:
        calls = self._first_writes.get(id(signal), ())
        if not (planted := self._at(calls, "reset", faults.of_reset(len(signal)), signal.name)):
            return []
        fault, active = planted
        signal._reset_less = True
        resets, value = ResetSignal(), Const(signal.init, len(signal))
        if fault.kind == "unreset":
            return [Switch(resets & ~active, [(1, signal.eq(value), None)])]
        return [Switch(resets, [(1, signal.eq(faults.wrong_bit(fault, active, value)), None)])]

    def _value(self, node: Value) -> Value:
        if id(node) not in self._values:
            # The node is kept, so that its id stays its own.
            self._values[id(node)] = node, self._rebuilt(node)
        return self._values[id(node)][1]

    def _rebuilt(self, node: Value) -> Value:
        if isinstance(node, Operator):
            return self._operator(node)
        if isinstance(node, SwitchValue):
            return self._selection(node)
        if isinstance(node, Slice):
            return self._around(node, [node.value], lambda whole: Slice(whole, node.start, node.stop))[0]
        if isinstance(node, Part):
            operands = [node.value, node.offset]
            return self._around(node, operands, lambda *new: Part(*new, node.width, node.stride))[0]
        if isinstance(node, Concat):
            return self._around(node, node.parts, Cat)[0]
        return node

    def _around(
        self, node: Value, operands: Iterable[Value], make: Callable[..., Value]
    ) -> tuple[Value, list[Value]]:
        """The node over its rewritten operands, and those."""
        pairs = [(operand, self._value(operand)) for operand in operands]
        new = [rewritten for _, rewritten in pairs]
        return node if all(before is after for before, after in pairs) else make(*new), new

    def _operator(self, node: Operator) -> Value:
        def make(*operands: Value) -> Value:
            return Operator(node.operator, operands)

        result, operands = self._around(node, node.operands, make)
        if not len(node) or all(isinstance(operand, Const) for operand in operands):
            return result
        calls = calls_of(node.src_loc)
        if planted := self._at(calls, f"operator {node.operator}", faults.of_operator(node)):
            result = faults.either(planted[1], faults.wrong_operator(planted[0], operands), result)
        return self._constants(calls, f"operand of {node.operator}", operands, make, result)

    def _selection(self, node: SwitchValue) -> Value:
        keys, calls = [patterns for patterns, _ in node.cases], calls_of(node.src_loc)

        def make(test: Value, *arms: Value) -> Value:
            return SwitchValue(test, zip(keys, arms, strict=True))

        result, operands = self._around(node, [node.test, *(arm for _, arm in node.cases)], make)
        if not len(node) or isinstance(node.test, Const):
            return result
        is_mux = keys == [("0" * len(node.test),), None]
        if is_mux and (planted := self._at(calls, "mux", faults.SELECTION)):
            test, if_false, if_true = operands
            result = Mux(faults.wrong_condition(*planted, test.bool()), if_true, if_false)
        return self._constants(calls, "arm", operands, make, result)

    def _constants(
        self, calls: Calls, role: str, operands: list[Value], make: Callable[..., Value], result: Value
    ) -> Value:
        for index, operand in enumerate(operands):
            if not isinstance(operand, Const):
                continue
            if planted := self._at(calls, f"constant {role} {index}", faults.of_constant(operand)):
                wrong = [
                    *operands[:index],
                    faults.wrong_constant(planted[0], operand),
                    *operands[index + 1 :],
                ]
                result = faults.either(planted[1], make(*wrong), result)
        return result


def _only_asserts(statement: Any) -> bool:
    if isinstance(statement, Switch):
        bodies = [each for _, body, _ in statement.cases for each in body]
        return all(map(_only_asserts, bodies))
    return any(call.file.endswith(_ASSERTIONS) for call in calls_of(statement.src_loc))


def _is_chain_of_ifs(switch: Switch) -> bool:
    """Amaranth turns `If` and `Elif` into a switch over their conditions, with one bit in each pattern."""
    count = len(switch.test)
    chain = [(("1" + "-" * index).rjust(count, "-"),) for index in range(count)]
    keys = [patterns for patterns, _, _ in switch.cases if patterns is not None]
    return isinstance(switch.test, Concat) and len(switch.test.parts) == count and keys == chain


def _name(target: Value) -> str:
    return ", ".join(signal.name for signal in target._lhs_signals())
