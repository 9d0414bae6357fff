"""The command `sim`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepin
from tepin_spec.ports import IPS
from tepin_verif.benches import list_benches, list_tests

from ..api.arguments import DEFAULT_CONFIG
from . import options
from .output import Failed, print_json, print_table, progress, say, say_replaced


def sim(
    bench: Annotated[str | None, Argument(metavar="BENCH", help=f"One of {', '.join(IPS)}.")] = None,
    config: options.Config = DEFAULT_CONFIG,
    listing: Annotated[bool, Option("--list", help="List the benches' tests, or BENCH's.")] = False,
    test: Annotated[str | None, Option(metavar="NAME", help="Run only this test.")] = None,
    seed: options.Seed = 1,
    waves: Annotated[bool, Option("--waves", help="Write an FST waveform.")] = False,
    simulator: Annotated[
        str, Option(metavar="NAME", help="verilator, or icarus, which fails on an X.")
    ] = "verilator",
    replace: options.Replace = None,
    out: options.OutFolder = Path("out/sim"),
    json: options.Json = False,
) -> None:
    """Run one pyuvm bench and write JUnit XML."""
    if listing:
        tests = {name: list_tests(name) for name in ([bench] if bench else list_benches())}
        if json:
            print_json({"benches": tests})
        else:
            rows = ((name, *entry) for name, entries in tests.items() for entry in entries.items())
            print_table(("bench", "test", "what it checks"), rows)
        return
    if bench is None:
        raise tepin.InputError(f"name a bench ({', '.join(IPS)}), or give --list")
    result = tepin.sim(
        bench,
        out=out,
        config=config,
        test=test,
        seed=seed,
        waves=waves,
        simulator=simulator,
        replace=options.replacements(replace),
        progress=progress,
    )
    if json:
        print_json({"passed": result.passed, **asdict(result)})
    else:
        print_table(
            ("test", "result", "compared", "cycles"),
            ((t.name, "passed" if t.passed else "failed", t.compared, t.cycles) for t in result.tests),
        )
        say_replaced(result.replaced)
        for failure in result.failures:
            say(f"\n{failure.name}: {failure.message}\nTo repeat it: {failure.repeat}")
        say("\n".join(str(path) for path in ("", result.junit, result.log, result.waves) if path is not None))
    if not result.passed:
        raise Failed
