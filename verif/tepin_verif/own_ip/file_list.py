"""Reads a `.f` file, the sources that it lists and the files that they include."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tepin_spec.errors import InputError
from tepin_spec.files import read_text
from tepin_spec.ports import IPS

from .replacement import OWN_FOLDER, Replacement

MAX_FILES = 2000
MAX_BYTES = 64 << 20
_MAX_LIST_BYTES = 1 << 20
_SUFFIXES = (".v", ".sv", ".vh", ".svh")
_IGNORED = ("-sv", "-sverilog")
_COMMENT = re.compile(r"(?<!\S)(?://|#)[^\n]*|(?<!\S)/\*.*?(?:\*/|\Z)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\((\w+)\))")
_DEFINE = re.compile(r"[A-Za-z_]\w*(=[\w'.-]*)?", re.ASCII)
_INCLUDE = re.compile(r'^[ \t]*`include[ \t]+"([^"\n]+)"', re.MULTILINE)
_PLAIN_PATH = re.compile(r"[\w./@-]+", re.ASCII)


def read_replacements(lists: Mapping[str, str | os.PathLike[str]] | None) -> tuple[Replacement, ...]:
    """The block that each IP's file list describes."""
    lists = lists or {}
    for ip in lists:
        if ip not in IPS:
            raise InputError(f"--replace takes one of {', '.join(IPS)} before the =, not {ip!r}")
    return tuple(_Reader().read(ip, Path(os.path.abspath(lists[ip]))) for ip in IPS if ip in lists)


class _Reader:
    def __init__(self) -> None:
        self._texts: dict[Path, str] = {}
        self._lists: set[Path] = set()
        self._search: list[Path] = []
        self._defines: list[str] = []
        self._bytes = 0

    def read(self, ip: str, path: Path) -> Replacement:
        if path.suffix in _SUFFIXES:
            raise InputError(f"{path} is a source. Give --replace a file list (.f) that names it.")
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give --replace the file list (.f) of the block in it.")
        self._read_list(path, [path.parent], [])
        if not (sources := list(self._texts)):
            raise InputError(f"{path} lists no source. Name your Verilog files in it, one on a line.")
        folders = self._read_includes()
        # The copy keeps the files' places relative to one another, so that an include may start with `..`.
        root = Path(os.path.commonpath([*(file.parent for file in self._texts), *folders]))

        def inside(place: Path) -> str:
            name = Path(OWN_FOLDER, ip, place.relative_to(root)).as_posix()
            if not _PLAIN_PATH.fullmatch(name):
                raise InputError(
                    f"simulators cannot take the path {str(place.relative_to(root))!r} in {root}. "
                    "Rename it with letters, digits and . _ - alone."
                )
            return name

        files = tuple((inside(file), text) for file, text in self._texts.items())
        defines = tuple(dict.fromkeys(self._defines))
        return Replacement(
            ip, str(path), files, tuple(map(inside, sources)), tuple(map(inside, folders)), defines
        )

    def _read_list(self, path: Path, bases: Sequence[Path], enclosing: Sequence[Path]) -> None:
        """`bases` are the folders that a relative path may start from, before the current one."""
        if path.resolve() in enclosing or len(enclosing) > 16:
            raise InputError(f"{path} lists itself, or is nested too deeply. Remove the -f or -F.")
        if path in self._lists:
            return
        self._lists.add(path)
        words = _words(path, self._text(path, _MAX_LIST_BYTES))
        for word in words:
            if word in ("-f", "-F", "-v") and (operand := next(words, None)):
                file = _find(operand, bases, path)
                if word == "-v":
                    self._add_source(file, path)
                    continue
                inner = [file.parent, *bases] if word == "-F" else [*bases, file.parent]
                self._read_list(file, inner, [*enclosing, path.resolve()])
            elif values := _values(word, "+incdir+", "-I"):
                self._search += [_find(value, bases, path) for value in values]
            elif values := _values(word, "+define+", "-D"):
                self._add_defines(values, path)
            elif not word.startswith(("-", "+")):
                self._add_source(_find(word, bases, path), path)
            elif word not in _IGNORED:
                raise InputError(
                    f"{path} holds {word!r}. A file list may hold sources, +incdir+, +define+, "
                    "and -f, -F or -v followed by a file."
                )

    def _add_defines(self, defines: Sequence[str], listing: Path) -> None:
        for define in defines:
            if not _DEFINE.fullmatch(define):
                raise InputError(
                    f"{listing} defines {define!r}. Write NAME or NAME=VALUE with a number or a word, "
                    "and put any other macro in a header."
                )
        self._defines += defines

    def _add_source(self, file: Path, listing: Path) -> None:
        if file.suffix not in _SUFFIXES:
            raise InputError(f"{listing} lists {file.name}, and a source must end in {', '.join(_SUFFIXES)}")
        self._add(file)

    def _add(self, file: Path) -> None:
        if file not in self._texts:
            self._texts[file] = self._text(file, MAX_BYTES)

    def _text(self, file: Path, limit: int) -> str:
        if file.exists() and not file.is_file():
            raise InputError(f"{file} is not a plain file")
        text = read_text(file, limit=limit)
        self._bytes += len(text)
        if len(self._texts) + len(self._lists) >= MAX_FILES or self._bytes > MAX_BYTES:
            raise InputError(
                f"with {file} the block passes the limit of {MAX_FILES:,} files and {MAX_BYTES >> 20} MiB"
            )
        return text

    def _read_includes(self) -> list[Path]:
        """Follows every `include`, whatever `ifdef` it is under. Gives the folders that held them."""
        used, waiting = set(), list(self._texts)
        for file in waiting:
            for name in _INCLUDE.findall(self._texts[file]):
                if Path(name).is_absolute():
                    raise InputError(f"{file} includes {name}. Give a relative path, and use +incdir+.")
                places = (folder for folder in (*self._search, file.parent) if os.path.isfile(folder / name))
                # One that is missing may be in a branch that is never compiled. The parser will say.
                if folder := next(places, None):
                    used.add(folder)
                    if (header := Path(os.path.abspath(folder / name))) not in self._texts:
                        self._add(header)
                        waiting.append(header)
        return [folder for folder in dict.fromkeys((*self._search, *sorted(used))) if folder in used]


def _words(path: Path, text: str) -> Iterator[str]:
    def value(variable: re.Match[str]) -> str:
        if (name := variable[variable.lastindex or 0]) not in os.environ:
            raise InputError(f"{path} uses ${name}, which is not set")
        return os.environ[name]

    if "\0" in text:
        raise InputError(f"{path} is not a file list: it is not text")
    lexer = shlex.shlex(_COMMENT.sub("", text).replace("\\\n", " "), posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", '"'  # 8'hff holds no quote
    try:
        return iter([_VARIABLE.sub(value, word) for word in lexer])
    except ValueError as error:
        raise InputError(f"{path} is not a file list: {str(error).lower()}") from None


def _values(word: str, plus_form: str, dash_form: str) -> list[str]:
    if word.startswith(plus_form):
        return [value for value in word.removeprefix(plus_form).split("+") if value]
    return [word.removeprefix(dash_form)] if word.startswith(dash_form) and word != dash_form else []


def _find(name: str, bases: Sequence[Path], listing: Path) -> Path:
    for base in (*bases, Path.cwd()):
        if os.path.exists(base / name):
            return Path(os.path.abspath(base / name))
    raise InputError(f"{listing} names {name[:200]!r}, which is not in {bases[0]} or the current folder")
