"""The command `doctor`."""

import platform
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version

import tepin
from tepin_spec.files import cache_dir
from tepin_verif.build import cache

from . import options
from .output import print_json, print_table, say

_LIBRARIES = ("amaranth", "cocotb", "pyuvm", "numba", "torch", "transformers")


def doctor(json: options.Json = False) -> None:
    """Show the tools found, how to mend what is missing, and the cache's size."""
    tools, sizes = tepin.doctor(), cache.sizes()
    libraries = {"python": platform.python_version(), **{name: _version(name) for name in _LIBRARIES}}
    if json:
        found = {"tools": [asdict(tool) for tool in tools], "libraries": libraries}
        print_json({**found, "cache": cache_dir(), "cache_bytes": sizes})
        return
    rows = [(tool.name, tool.version or "missing", tool.path or tool.remedy) for tool in tools]
    rows += [
        (name, release or "missing", "" if release else f"pip install {name}")
        for name, release in libraries.items()
    ]
    print_table(("tool", "version", "where, or how to get it"), rows)
    say(f"\ncache: {_mebibytes(sum(sizes.values()))} in {cache_dir()} (set TEPIN_CACHE to move it)")
    if sizes:
        print_table(("folder", "size"), ((name, _mebibytes(size)) for name, size in sizes.items()))
        say("To clear it, delete any of these folders while no command runs. Only `tools` needs the network.")


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None
