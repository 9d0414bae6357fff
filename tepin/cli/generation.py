"""The command `generate`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import tepin
from tepin_spec.ports import IPS

from ..api.arguments import DEFAULT_CONFIG
from . import options
from .output import print_json, progress, say, say_replaced


def generate(
    out: options.OutFolder,
    config: options.Config = DEFAULT_CONFIG,
    ip: Annotated[str, Option(metavar="NAME", help=f"One block: {', '.join(IPS)}.")] = "top",
    prefix: Annotated[str, Option(metavar="P", help="What every module's name starts with.")] = "tepin_",
    assertions: Annotated[
        bool, Option(help="Whether the Verilog checks its own rules in simulation.")
    ] = True,
    replace: options.Replace = None,
    stub: Annotated[bool, Option("--stub", help="Write only the shell of the IP, to fill in.")] = False,
    json: options.Json = False,
) -> None:
    """Write the chip as Verilog-2005."""
    progress(f"generating {ip} for {config}")
    result = tepin.generate(
        out,
        config=config,
        ip=ip,
        prefix=prefix,
        assertions=assertions,
        replace=options.replacements(replace),
        stub=stub,
        progress=progress,
    )
    if json:
        print_json(asdict(result))
    elif stub:
        say(f"{result.files[0]} is the shell of {result.top}, listed in {result.file_list}")
    else:
        say(f"{len(result.files)} modules, listed in {result.file_list}; the top is {result.top}")
        say_replaced(result.replaced)
