"""The command `estimate`."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepin
from tepin_verif.driver import step_title
from tepin_verif.projection.request import EstimatedStep
from tepin_verif.reports.plot import short_number, short_time

from . import options
from .output import print_json, print_table, progress, say


def estimate(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A Hugging Face name, a folder, a config.json or a compiled program."),
    ],
    config: options.OptionalConfig = None,
    chips: options.Chips = None,
    precision: options.OptionalPrecision = None,
    prompt: options.Prompts = None,
    tokens: options.TokenLists = None,
    prompt_length: Annotated[
        int | None, Option(metavar="N", help="The input's length, in place of an input; 128 by default.")
    ] = None,
    chat: options.Chat = False,
    max_new_tokens: options.MaxNewTokens = 16,
    ignore_eos: Annotated[bool, Option("--ignore-eos", help="An estimate never meets an end token.")] = True,
    max_context: options.MaxContext = None,
    score: Annotated[bool, Option("--score", help="Time the scoring of the input.")] = False,
    draft: options.Draft = None,
    draft_tokens: options.DraftTokens = None,
    acceptance: Annotated[
        float | None,
        Option(metavar="A", help="The share of the draft's guesses that is kept; 0.7 by default."),
    ] = None,
    tuning: options.Tuning = None,
    kernel: options.Kernels = None,
    batches: Annotated[
        str | None, Option(metavar="1,8,64", help="Also time a decode step at these batch sizes.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a report, with a plot over batch sizes.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Project cycles, stalls and token times with the timing model. It needs only a config.json."""
    result = tepin.estimate(
        model,
        prompt=prompt,
        tokens=options.token_lists(tokens),
        prompt_length=prompt_length,
        chat=chat,
        config=config,
        chips=chips,
        precision=precision,
        max_context=max_context,
        max_new_tokens=max_new_tokens,
        score=score,
        draft=draft,
        draft_tokens=draft_tokens,
        acceptance=acceptance,
        tuning=tuning,
        kernels=options.kernels(kernel),
        batches=options.whole_numbers("--batches", batches) if batches else None,
        out=out,
        progress=progress,
    )
    if json:
        print_json({"tokens": [], "text": None, **asdict(result)})
        return
    system = f"{result.chips} chips ({result.chip})" if result.chips > 1 else result.chip
    say(result.projection)
    say(f"{result.model} at {result.precision}, on {system} at {result.config.clock_mhz:,} MHz\n")
    _print_phases(result.steps)
    say(f"\ntime to first token  {short_time(result.time_to_first_token)}")
    if between := result.time_between_tokens:
        say(f"time between tokens  {short_time(between)}, or {short_number(1 / between)} tokens/s a user")
    say(f"time to last token   {short_time(result.time_to_last_token)}")
    _print_curve(result)
    if out:
        say(f"\nThe report is {out / 'report.html'}")


def _print_phases(steps: tuple[EstimatedStep, ...]) -> None:
    phases = defaultdict(list)
    for step in steps:
        phases[step_title(step)].append(step)
    rows = []
    for phase, own in phases.items():
        cycles, spent = sum(step.cycles for step in own), sum(sum(step.stalls.values()) for step in own)
        shares = (sum(step.stalls[name] for step in own) / spent for name in own[0].stalls)
        rows.append((phase, len(own), f"{cycles // len(own):,}", *(f"{share:.0%}" for share in shares)))
    print_table(("phase", "steps", "cycles a step", *steps[0].stalls), rows)


def _print_curve(result: tepin.Estimate) -> None:
    if not (curve := result.curve):
        return
    say(f"\nDecoding at position {curve.position:,}, beside the bound that the HBM's bandwidth sets:")
    rows = (
        (
            point.batch,
            f"{point.cycles:,}",
            *map(short_number, (point.tokens_per_second_per_user, point.bound_tokens_per_second_per_user)),
            *map(short_number, (point.tokens_per_second, point.bound_tokens_per_second)),
        )
        for point in curve.points
    )
    print_table(("batch", "cycles", "tokens/s a user", "bound", "tokens/s in all", "bound"), rows)
    for batch, reason in curve.left_out.items():
        say(f"A batch of {batch:,} is left out: {reason}")
