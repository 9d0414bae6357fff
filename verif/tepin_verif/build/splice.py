"""Puts users' blocks in the place of generated ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError

from ..own_ip import Replacement
from ..own_ip.parser import defines_of, parse
from .hierarchy import block_module, modules_of, reachable, renamed_instances

OWN_LIST = "own.f"


@dataclass(frozen=True)
class Spliced:
    """A design as text by path. If it holds any of `blocks`, `own.f` lists their sources and options."""

    top: str
    files: dict[str, str]
    blocks: tuple[Replacement, ...]

    def require_all(self, blocks: Sequence[Replacement]) -> None:
        for block in blocks:
            if block not in self.blocks:
                around = f" outside the replaced {self.blocks[-1].ip}" if self.blocks else ""
                raise InputError(f"{self.top} holds no {block.ip}{around}. Leave out --replace {block.ip}.")


def check_replacements(blocks: Sequence[Replacement], config: ChipConfig, prefix: str = "tepin_") -> None:
    """Refuses, before any long work, a block that does not compile or has the wrong ports."""
    for block in blocks:
        parse(block, config, prefix)


def splice(
    files: Mapping[str, str],
    ip: str,
    config: ChipConfig,
    blocks: Sequence[Replacement],
    prefix: str = "tepin_",
) -> Spliced:
    """`files` are those generated for `ip`. A block that has no place in them is left out."""
    top, modules = prefix + ip, modules_of(files)
    places = {name: block for block in blocks if (name := block_module(modules, block.ip, prefix))}
    kept = reachable(modules, [top], without=places)
    used = {
        name: block
        for name, block in places.items()
        if name in reachable(modules, [top], set(places) - {name})
    }
    if not used:
        return Spliced(top, dict(files), ())
    spliced = {name: text for name, text in files.items() if name.endswith(".vlt") or name[:-2] in kept}
    for old, block in used.items():
        new = parse(block, config, prefix).top
        top = new if old == top else top
        for name, text in spliced.items():
            is_control = name.endswith(".vlt")
            spliced[name] = (
                text.replace(f'"{old}"', f'"{new}"') if is_control else renamed_instances(text, old, new)
            )
    chosen = tuple(used.values())
    lines = [*_options(chosen, config), *_sources(chosen, modules_of(spliced), config, prefix)]
    spliced |= {path: text for block in chosen for path, text in block.files}
    return Spliced(top, {**spliced, OWN_LIST: "".join(f"{line}\n" for line in lines)}, chosen)


def _sources(
    blocks: Sequence[Replacement], generated: Mapping[str, str], config: ChipConfig, prefix: str
) -> list[str]:
    """A file that the design already has, word for word, is compiled once. Any other clash is refused."""
    defined = {name: ("the generated design", text) for name, text in generated.items()}
    sources = []
    for block in blocks:
        texts, shared = dict(block.files), set()
        for name, path in parse(block, config, prefix).modules.items():
            if name not in defined:
                defined[name] = str(block), texts.get(path, "")
            elif defined[name][1] == texts.get(path) and path in block.sources:
                shared.add(path)
            else:
                raise InputError(f"both {block} and {defined[name][0]} define the module {name}. Rename one.")
        sources += [path for path in block.sources if path not in shared]
    return sources


def _options(blocks: Sequence[Replacement], config: ChipConfig) -> list[str]:
    """A simulator has one set of macros and one search path, so the blocks must agree on them."""
    seen: dict[str, tuple[Replacement, str]] = {}
    options = []
    for block in blocks:
        defines = defines_of(block, config)
        meanings = {f"the macro {define.partition('=')[0]}": define for define in defines}
        headers = ((PurePosixPath(path), text) for path, text in block.files if path not in block.sources)
        meanings |= {f"the header {path.name}": text for path, text in headers}
        for what, meaning in meanings.items():
            other, earlier = seen.setdefault(what, (block, meaning))
            if earlier != meaning:
                raise InputError(f"{block} and {other} differ in {what}. Rename one.")
        options += [f"+incdir+{folder}" for folder in block.include_folders]
        options += [f"+define+{define}" for define in defines]
    return list(dict.fromkeys(options))
