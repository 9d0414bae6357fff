"""How the benchmarks take their rows and show their results."""

import argparse
import json
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

Row = dict[str, Any]


def report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def row_parser(name: str, description: str | None, rows: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"bench {name}", description=description)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def show(rows: Iterable[Row], options: argparse.Namespace, heading: str, line: Callable[[Row], str]) -> None:
    """A table whose lines appear as they are measured, or one JSON object."""
    if options.json:
        print(json.dumps({"config": options.config, "results": list(rows)}))
        return
    print(heading)
    for row in rows:
        print(line(row), flush=True)
