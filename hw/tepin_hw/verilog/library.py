"""Elaborates a component, and each distinct component placed under it, to RTLIL."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from amaranth import ClockDomain, Fragment, Signal
from amaranth.back import rtlil
from amaranth.hdl import IOBufferInstance, IOPort
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from tepin_spec.errors import InputError

from ..hierarchy import MAX_BITS, OVERFLOW, Recipe
from ..interfaces import terminals

_OVERFLOW_CELL = re.compile(rf"^ *end\s+cell \\{OVERFLOW} \S+\n", re.MULTILINE)

Rewrite = Callable[[Recipe, Fragment], None]
"""Edits each distinct component in place, once it is elaborated."""


@dataclass
class Entry:
    """One distinct component. `placements` counts the places in the source that instantiate it.

    `products` and `spares` are the component's attributes of those names: see `manifest.Origin`.
    """

    recipe: Recipe
    name: str
    inputs: tuple[str, ...]
    inline: bool
    placements: int = 0
    rtlil: str = ""
    products: Mapping[str, int] = field(default_factory=dict)
    spares: tuple[str, ...] = ()


class Library:
    """The modules of one design. It is the `Emitter` that `place` and `require` see as their platform."""

    def __init__(
        self,
        *,
        prefix: str,
        assertions: bool,
        rewrite: Rewrite | None = None,
        progress: Callable[[str], None] = lambda line: None,
    ) -> None:
        self._rewrite = rewrite
        self.progress = progress
        self.entries: list[Entry] = []
        self.checker: str | None = None
        self._prefix = prefix
        self._assertions = assertions

    def assertion_module(self) -> str | None:
        if self._assertions:
            self.checker = f"{self._prefix}assertion"
        return self.checker

    def module_for(self, recipe: Recipe, name: str | None = None) -> str:
        entry = next((entry for entry in self.entries if entry.recipe == recipe), None)
        if entry is None:
            entry = self._add(recipe, name)
        entry.placements += 1
        return entry.name

    def _add(self, recipe: Recipe, name: str | None) -> Entry:
        component = recipe.build()
        entry = Entry(
            recipe,
            self._unused_name(name or _default_name(component)),
            inputs=tuple(port.name for port in terminals(component) if not port.output),
            inline=getattr(component, "inline", False),
        )
        self.entries.append(entry)
        fragment = Fragment.get(component, self)
        if self._rewrite:
            self._rewrite(recipe, fragment)
        entry.products, entry.spares = getattr(component, "products", {}), getattr(component, "spares", ())
        _check_widths(component, entry.name)
        self.progress(f"elaborating {entry.name}")
        entry.rtlil = _convert(component, fragment, entry.name)
        return entry

    def _unused_name(self, stem: str) -> str:
        taken = {entry.name for entry in self.entries}
        name, variant = self._prefix + stem, 1
        while name in taken:
            variant += 1
            name = f"{self._prefix}{stem}_v{variant}"
        return name


def _convert(component: wiring.Component, fragment: Fragment, name: str) -> str:
    domain = ClockDomain("sync")
    fragment.add_domains(domain)
    ports: dict[str, Any] = {
        "clk": (domain.clk, PortDirection.Input),
        "rst": (domain.rst, PortDirection.Input),
    }
    # An input that comes through an I/O buffer is numbered on its own, which lifts the limit on their sum.
    buffered = sum(len(port.value) for port in terminals(component) if not port.output) > MAX_BITS
    for port in terminals(component):
        if buffered and not port.output:
            pad = IOPort(len(port.value), name=port.name)
            fragment.add_subfragment(IOBufferInstance(pad, i=port.value))
            ports[port.name] = (pad, PortDirection.Input)
            continue
        pin = Signal(port.value.shape(), name=port.name)
        fragment.add_statements("comb", pin.eq(port.value) if port.output else port.value.eq(pin))
        ports[port.name] = (pin, PortDirection.Output if port.output else PortDirection.Input)
    text, _ = rtlil.convert_fragment(fragment, ports, name, emit_src=False)
    # An overflow is the cell after the instance that it continues, so this gives its ports to that one.
    return _OVERFLOW_CELL.sub("", text)


def _default_name(component: wiring.Component) -> str:
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(component).__name__).lower().lstrip("_")
    return getattr(component, "module_name", snake_case)


def _check_widths(component: wiring.Component, name: str) -> None:
    """Amaranth would stop with a bare `AssertionError`."""
    for port in terminals(component):
        if (bits := len(port.value)) > MAX_BITS:
            raise InputError(
                f"{name} would have {bits:,} bits in the port {port.name}, and Amaranth allows {MAX_BITS:,}. "
                "Choose fewer slices or narrower links, or split the port."
            )
