"""Asks Verilator what a user's block defines, and holds its ports against the spec's."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tepin_spec.config import ChipConfig, describe
from tepin_spec.errors import InputError
from tepin_spec.files import write_atomically
from tepin_spec.ports import Pin, channels

from ..tools import require
from .replacement import Replacement

_PARSE_SECONDS = 600
_QUOTED_LINES = 12
_MARK_OR_DEFINITION = re.compile(
    r'^`line \d+ "(?P<file>[^"]*)"|"(?:\\.|[^"\\\n])*"'
    r"|\b(?:module|macromodule|primitive)\s+(?:(?:automatic|static)\s+)?(?P<name>\w+)",
    re.MULTILINE,
)

Node = Mapping[str, Any]


@dataclass(frozen=True)
class Parsed:
    """`top` is the module with the IP's pins, and `modules` gives the file that defines each module."""

    top: str
    modules: Mapping[str, str]


def pins_of(ip: str, config: ChipConfig) -> list[Pin]:
    own = (pin for channel in channels(ip, config).values() for pin in channel.pins())
    return [Pin("clk", 1, False), Pin("rst", 1, False), *own]


def defines_of(block: Replacement, config: ChipConfig) -> list[str]:
    """The block's own, and `TEPIN_<KEY>` for each whole number or flag of the chip that its text mentions."""
    own = {define.partition("=")[0] for define in block.defines}
    values = {f"TEPIN_{key.upper()}": value for key, value in config.to_dict().items()}
    return [
        *block.defines,
        *(
            f"{name}={int(value)}"
            for name, value in values.items()
            if isinstance(value, int) and name not in own and any(name in text for _, text in block.files)
        ),
    ]


@lru_cache(maxsize=32)
def parse(block: Replacement, config: ChipConfig, prefix: str = "tepin_") -> Parsed:
    """Refuses a block that does not compile, lacks its module, or has other ports than the spec's."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for path, text in block.files:
            write_atomically(folder / path, text)
        modules = _definitions(_verilator(block, config, folder, ["-E"]))
        wanted = dict.fromkeys((prefix + block.ip, f"tepin_{block.ip}"))
        if not (top := next((name for name in wanted if name in modules), None)):
            raise InputError(
                f"{block.origin} defines no module {' or '.join(wanted)}. "
                f"`tepin generate --ip {block.ip} --stub` writes its shell."
            )
        flags = ["--json-only", "--json-only-output", "tree.json", "--Mdir", ".", "--top-module", top]
        _verilator(block, config, folder, [*flags, "--no-timing", "-Wno-fatal", "-Wno-lint", "-Wno-style"])
        tree = json.loads((folder / "tree.json").read_text())
    if problems := list(_mismatches(_ports(tree, top), pins_of(block.ip, config))):
        more = [f"and {len(problems) - _QUOTED_LINES} more"] if len(problems) > _QUOTED_LINES else []
        raise InputError(
            f"{top} of {block.origin} does not have the pins of the {describe(config)} chip's {block.ip}: "
            f"{'; '.join([*problems[:_QUOTED_LINES], *more])}. "
            f"`tepin generate --ip {block.ip} --stub` writes them."
        )
    return Parsed(top, modules)


def _verilator(block: Replacement, config: ChipConfig, folder: Path, flags: Sequence[str]) -> str:
    verilator = require("verilator")
    options = [f"+incdir+{name}" for name in block.include_folders]
    options += [f"+define+{define}" for define in defines_of(block, config)]
    try:
        result = subprocess.run(
            [verilator.path, *flags, *options, *block.sources],
            cwd=folder,
            env=verilator.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PARSE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"Verilator did not get through {block} in {_PARSE_SECONDS} s") from None
    if result.returncode:
        lines = result.stderr.splitlines()
        first = next((index for index, line in enumerate(lines) if line.startswith("%Error")), 0)
        quoted = "\n".join(lines[first : first + _QUOTED_LINES]).replace(f"own/{block.ip}/", "")
        raise InputError(f"{block} does not compile:\n{quoted}")
    return result.stdout


def _definitions(preprocessed: str) -> dict[str, str]:
    """Verilator's tree holds only the modules in use, but an unused one can clash too."""
    modules, file = {}, ""
    for match in _MARK_OR_DEFINITION.finditer(preprocessed):
        file = match["file"] or file
        if match["name"]:
            modules[match["name"]] = file
    return modules


def _ports(tree: Node, top: str) -> dict[str, tuple[str, int | None]]:
    """Each port's direction and width, which is None unless its type is packed."""
    types = {node["addr"]: node for node in _nodes(tree) if node["type"].endswith("DTYPE")}
    module = next(node for node in tree["modulesp"] if node["name"] == top)
    return {
        node["origName"]: (node["direction"].lower(), _width(types[node["dtypep"]], types))
        for node in module.get("stmtsp", ())
        if node["type"] == "VAR" and node.get("direction", "NONE") != "NONE"
    }


def _nodes(tree: Node) -> Iterator[Node]:
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        waiting += (child for value in node.values() if isinstance(value, list) for child in value)


def _width(kind: Node, types: Mapping[str, Node]) -> int | None:
    if kind["type"] == "BASICDTYPE":
        return None if kind["keyword"] in ("real", "string") else _span(kind.get("range", "0:0"))
    if kind["type"] in ("STRUCTDTYPE", "UNIONDTYPE") and kind.get("packed"):
        widths = [_width(member, types) or 0 for member in kind["membersp"]]
        return sum(widths) if kind["type"] == "STRUCTDTYPE" else max(widths)
    if kind["type"] in ("PACKARRAYDTYPE", "ENUMDTYPE", "REFDTYPE", "MEMBERDTYPE"):
        inner = _width(types[kind["refDTypep"]], types)
        return inner and inner * _span(kind.get("declRange", "0:0"))
    return None


def _span(bounds: str) -> int:
    left, right = map(int, bounds.strip("[]").split(":"))
    return abs(left - right) + 1


def _mismatches(ports: Mapping[str, tuple[str, int | None]], pins: Sequence[Pin]) -> Iterator[str]:
    for pin in pins:
        wanted = "output" if pin.output else "input"
        direction, width = ports.get(pin.name, (None, None))
        if direction is None:
            yield f"the {wanted} {pin.name} is missing"
        elif direction != wanted:
            yield f"{pin.name} is an {direction} and must be an {wanted}"
        elif width != pin.width:
            found = f"has {width} bit{'s' * (width != 1)}" if width else "is not a packed vector"
            yield f"{pin.name} {found} and must have {pin.width}"
    known = {pin.name for pin in pins}
    yield from (f"{name} is not in the spec" for name in ports if name not in known)
