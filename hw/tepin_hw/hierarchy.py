"""Places a component as a Verilog module of its own, which is elaborated once however often it is used."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar, runtime_checkable

from amaranth import ClockSignal, Elaboratable, Instance, Module, ResetSignal, Value
from amaranth.lib import wiring

from .interfaces import terminals

Arguments = ParamSpec("Arguments")
Block = TypeVar("Block", bound=wiring.Component)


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
    placement = _Placement(Recipe(kind, args, kwargs), ClockSignal())
    m.submodules[name] = placement
    return placement.component


def place_on_clock(m: Module, name: str, clock: Value, kind: Callable[..., Block], /, *args: Any) -> Block:
    """`place`, with `clock` on the instance's `clk`. Amaranth's simulator keeps the domain's own clock."""
    placement = _Placement(Recipe(kind, args, {}), clock)
    m.submodules[name] = placement
    return placement.component


class _Placement(Elaboratable):
    def __init__(self, recipe: Recipe, clock: Value) -> None:
        self._recipe, self._clock = recipe, clock
        self.component = recipe.build()
        # In Verilog this copy only lends its ports, which Amaranth would report as a forgotten submodule.
        self.component._MustUse__silence = True

    def elaborate(self, platform: object) -> Elaboratable:
        if not isinstance(platform, Emitter):
            return self.component
        ports = [("o" if port.output else "i", port.name, port.value) for port in terminals(self.component)]
        clocking = [("i", "clk", self._clock), ("i", "rst", ResetSignal())]
        return Instance(platform.module_for(self._recipe), *clocking, *ports)
