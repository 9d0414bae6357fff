"""Places a component as a Verilog module of its own, which is elaborated once however often it is used."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar, runtime_checkable

from amaranth import ClockSignal, Elaboratable, Instance, Module, ResetSignal, Value
from amaranth.lib import wiring

from .interfaces import Terminal, terminals

# Amaranth numbers the bits of a module's inputs, and of an instance's outputs, in 16 bits. Two constants,
# `clk` and `rst` take four of the numbers.
MAX_BITS = 2**16 - 4
OVERFLOW = "overflow"
"""The type of an instance that only holds more ports of another. `verilog.library` joins the two."""

Arguments = ParamSpec("Arguments")
Block = TypeVar("Block", bound=wiring.Component)
_Connection = tuple[str, str, Value]


@dataclass(frozen=True)
class Recipe:
    """How to build a component. Equal recipes share one Verilog module."""

    kind: Callable[..., wiring.Component]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def build(self) -> Any:
        return self.kind(*self.args, **self.kwargs)


@runtime_checkable
class Emitter(Protocol):
    """The Amaranth platform while Verilog is being generated."""

    def module_for(self, recipe: Recipe) -> str:
        """The name of the recipe's module."""

    def assertion_module(self) -> str | None:
        """The name of the module that checks an assertion, or None if assertions are left out."""


def place(
    m: Module,
    name: str,
    kind: Callable[Arguments, Block],
    /,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Block:
    """Adds `kind(*args, **kwargs)` to `m` as the instance `name`, and returns it for wiring.

    In Amaranth's simulator it is an ordinary submodule. Arguments are compared with `==`, so they must be
    plain data: numbers, layouts, a `ChipConfig`.
    """
    return _place(m, name, Recipe(kind, args, kwargs), ClockSignal())


def place_on_clock(m: Module, name: str, clock: Value, kind: Callable[..., Block], /, *args: Any) -> Block:
    """`place`, with `clock` on the instance's `clk`. Amaranth's simulator keeps the domain's own clock."""
    return _place(m, name, Recipe(kind, args, {}), clock)


def _place(m: Module, name: str, recipe: Recipe, clock: Value) -> Any:
    component = recipe.build()
    # In Verilog this copy only lends its ports, which Amaranth would report as a forgotten submodule.
    component._MustUse__silence = True
    first, *others = _parts(terminals(component))
    m.submodules[name] = _Placement(recipe, component, clock, first)
    for number, ports in enumerate(others):
        m.submodules[f"{name}__{number}"] = _Overflow(ports)
    return component


def _parts(ports: Iterable[Terminal]) -> list[list[_Connection]]:
    """The ports in order, cut wherever an instance would have too many outputs."""
    parts: list[list[_Connection]] = [[]]
    bits = 0
    for port in ports:
        if port.output and (bits := bits + len(port.value)) > MAX_BITS:
            parts.append([])
            bits = len(port.value)
        parts[-1].append(("o" if port.output else "i", port.name, port.value))
    return parts


class _Placement(Elaboratable):
    def __init__(self, recipe: Recipe, component: Any, clock: Value, ports: list[_Connection]) -> None:
        self._recipe, self._component, self._clock, self._ports = recipe, component, clock, ports

    def elaborate(self, platform: object) -> Elaboratable:
        if not isinstance(platform, Emitter):
            return self._component
        clocking = [("i", "clk", self._clock), ("i", "rst", ResetSignal())]
        return Instance(platform.module_for(self._recipe), *clocking, *self._ports)


class _Overflow(Elaboratable):
    def __init__(self, ports: list[_Connection]) -> None:
        self._ports = ports

    def elaborate(self, platform: object) -> Elaboratable:
        return Instance(OVERFLOW, *self._ports) if isinstance(platform, Emitter) else Module()
