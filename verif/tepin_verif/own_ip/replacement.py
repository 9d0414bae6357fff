"""A user's block as plain data, which needs no file and so can go to another machine."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

OWN_FOLDER = "own"


@dataclass(frozen=True)
class Replacement:
    """`origin` is the file list that it was read from. Every other path starts with `own/<ip>`.

    `files` pairs each path with its text, and `sources` names those to compile, in order. The rest are
    included. A define is `NAME` or `NAME=VALUE`.
    """

    ip: str
    origin: str
    files: tuple[tuple[str, str], ...]
    sources: tuple[str, ...]
    include_folders: tuple[str, ...]
    defines: tuple[str, ...]

    def __str__(self) -> str:
        return f"the {self.ip} of {self.origin}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Replacement":
        files = tuple((path, text) for path, text in values["files"])
        lists = (tuple(values[key]) for key in ("sources", "include_folders", "defines"))
        return cls(values["ip"], values["origin"], files, *lists)


def origins(blocks: Iterable[Replacement]) -> dict[str, str]:
    """The file list of each block, for a report."""
    return {block.ip: block.origin for block in blocks}


def replace_options(blocks: Iterable[Replacement]) -> list[str]:
    """The arguments that give a command these blocks."""
    return [word for block in blocks for word in ("--replace", f"{block.ip}={block.origin}")]
