"""Lists what users may rely on. Run this file to add a new part of it to `surface.txt`; it removes none."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import typer

import tepin
from tepin import language
from tepin.cli import app
from tepin_refmodel.mx import quantize
from tepin_spec import config, host, isa
from tepin_spec.files import write_atomically
from tepin_spec.machine import Cause

RECORD = Path(__file__).with_name("surface.txt")
PAGES = [page for folder in ("docs", "spec") for page in Path(__file__).parents[2].glob(f"{folder}/*.md")]
# A result's field is public only if the manual names it.
DOCUMENTED = {word for page in PAGES for word in re.findall(r"`(\w+)`", page.read_text())}
PLAIN = (type(None), bool, int, float, str)


def with_default(name, default):
    return f"{name}={default!r}".replace(" ", "_") if isinstance(default, PLAIN) else name


def of_function(function):
    """A caller relies on each place, name and default, and on nothing else being required."""
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"requires({','.join(each.name for each in named if each.default is each.empty)})"
    for place, each in enumerate(named):
        prefix = "" if each.kind == each.KEYWORD_ONLY else f"{place}:"
        yield prefix + with_default(each.name, each.default)


def of_class(kind):
    if issubclass(kind, Exception):
        yield from (base.__name__ for base in kind.__mro__[1:] if issubclass(base, Exception))
    elif dataclasses.is_dataclass(kind) and kind is not language.Tensor:
        yield from (field.name for field in dataclasses.fields(kind) if field.name in DOCUMENTED)


def of_command(command):
    for each in command.params:
        yield from (name + "!" * each.required for name in (*each.opts, *each.secondary_opts))


def of_python():
    for module in (tepin, language):
        for name in module.__all__:
            value, title = getattr(module, name), f"{module.__name__}.{name}"
            if not inspect.isfunction(value):
                yield title, of_class(value) if isinstance(value, type) else ()
                continue
            yield title, of_function(value)
            result = typing.get_type_hints(value).get("return") if module is tepin else None
            if dataclasses.is_dataclass(result) and result.__name__ not in module.__all__:
                yield f"{title}()", of_class(result)
    yield "tepin_refmodel.mx.quantize", of_function(quantize)


def of_chip():
    for name, instruction in isa.INSTRUCTIONS.items():
        operands = (f"{operand.name}@{operand.mask:08x}" for operand in instruction.operands)
        yield f"instruction {name}", [f"{instruction.match:08x}", *operands]
    for kind in (isa.Slot, isa.Format, isa.Scope, isa.Csr, Cause, host.Register, host.SliceRegister):
        yield f"codes {kind.__name__}", [f"{each.name}={each.value}" for each in kind]
    for name, preset in config.PRESETS.items():
        yield f"preset {name}", [with_default(*setting) for setting in preset.to_dict().items()]


def current():
    """The facts about each public name."""
    commands = typer.main.get_command(app).commands.items()
    entries = [*((f"tepin {name}", of_command(each)) for name, each in commands), *of_python(), *of_chip()]
    return {name: list(facts) for name, facts in entries}


def recorded():
    lines = (line.partition(" |") for line in RECORD.read_text().splitlines())
    return {name: facts.split() for name, _, facts in lines}


def missing(wanted, found):
    """The names and facts of `wanted` that `found` lacks."""
    for name, facts in wanted.items():
        if name not in found:
            yield name
        else:
            yield from (f"{name}: {fact}" for fact in facts if fact not in found[name])


if __name__ == "__main__":
    merged = recorded()
    for name, facts in current().items():
        merged[name] = list(dict.fromkeys([*merged.get(name, ()), *facts]))
    write_atomically(RECORD, "".join(" ".join([name, "|", *facts]) + "\n" for name, facts in merged.items()))
