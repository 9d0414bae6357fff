"""`compile` and `run`: a model becomes a program, and the program generates text."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tepin_spec.errors import InputError
from tepin_spec.files import atomic_writer
from tepin_spec.machine import Machine
from tepin_spec.program_file import write_program
from tepin_verif.backends import check_backend, open_backend
from tepin_verif.build import check_capacity, check_replacements
from tepin_verif.dumps import write_dump
from tepin_verif.host import Host, Step
from tepin_verif.images import check_one_chip, write_images
from tepin_verif.native.taps import check_watchable
from tepin_verif.own_ip import origins
from tepin_verif.progress import Progress, silent
from tepin_verif.sampling import make_sampler

from .arguments import (
    DEFAULT_CONFIG,
    DEFAULT_PRECISION,
    Config,
    PathLike,
    Replace,
    output_file,
    output_folder,
    own_blocks,
    positive,
)
from .workload import Input, Workload

if TYPE_CHECKING:
    from tepin_verif.trace import StepProfile


@dataclass(frozen=True)
class Compiled:
    """A saved program. `slice_bytes` is the HBM that it uses in each slice of the system.

    `tokens` are those that a chip must give for the images.
    """

    path: Path
    precision: str
    max_context: int
    slice_bytes: tuple[int, ...]
    images: Path | None = None
    tokens: tuple[int, ...] = ()
    chips: int = 1


@dataclass(frozen=True)
class Run:
    """`tokens` are the new ones, and `text` is None with no tokenizer. Only scoring gives a `perplexity`.

    With a trace or a profile, `profile` has an entry for each of the `steps`.
    """

    prompt_tokens: tuple[int, ...]
    tokens: tuple[int, ...]
    text: str | None
    steps: tuple[Step, ...]
    perplexity: float | None
    logits: np.ndarray = field(repr=False, compare=False)
    profile: tuple["StepProfile", ...] = field(default=(), repr=False)
    replaced: dict[str, str] = field(default_factory=dict)


def compile(
    model: PathLike,
    out: PathLike,
    *,
    config: Config = DEFAULT_CONFIG,
    chips: int = 1,
    precision: str = DEFAULT_PRECISION,
    max_context: int | None = None,
    images: PathLike | None = None,
    prompt: str | None = None,
    tokens: Sequence[int] | None = None,
    chat: bool = False,
    max_new_tokens: int = 16,
    score: bool = False,
    progress: Progress = silent,
) -> Compiled:
    """Compiles a checkpoint into a file that `run` takes in its place.

    `images` names a folder for what another simulator needs to run the input, past any end token.
    """
    path, folder = output_file(out), None if images is None else output_folder(images)
    if folder is None and (prompt is not None or tokens is not None or chat or score):
        raise InputError("an input is used only for --images. Add --images DIR, or leave the input out.")
    source = Input(prompt, tokens, chat) if folder else None
    positive("--max-new-tokens", None if score else max_new_tokens)
    new_tokens = 0 if score else max_new_tokens
    if Path(model).is_file():
        raise InputError(f"{model} is a file. Give a checkpoint's folder or its name on Hugging Face.")
    workload = Workload(model, config, precision, max_context, progress, chips)
    if folder:
        check_one_chip(workload.chips)
    ids = workload.admit(source, new_tokens) if source else []
    program = workload.program
    write_program(program, path)
    expected = write_images(program, folder, ids, new_tokens, progress).tokens if folder else ()
    extents = tuple(image.extent for image in program.slices)
    return Compiled(path, precision, workload.context, extents, folder, expected, program.chips)


def run(
    model: PathLike,
    *,
    prompt: str | None = None,
    tokens: Sequence[int] | None = None,
    chat: bool = False,
    backend: str = "fsim-rtl",
    config: Config | None = None,
    chips: int | None = None,
    precision: str | None = None,
    max_context: int | None = None,
    max_new_tokens: int = 16,
    ignore_eos: bool = False,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int = 1,
    score: bool = False,
    logits: PathLike | None = None,
    dump: PathLike | None = None,
    waves: PathLike | None = None,
    trace: PathLike | None = None,
    profile: bool = False,
    replace: Replace = None,
    progress: Progress = silent,
) -> Run:
    """Continues the input on a backend or, with `score`, gives its perplexity and every token's logits."""
    source = Input(prompt, tokens, chat)
    positive("--max-new-tokens", None if score else max_new_tokens)
    sampler = make_sampler(temperature, top_p, seed)
    logits_file, waves_file, trace_file = (
        None if path is None else output_file(path) for path in (logits, waves, trace)
    )
    timed = profile or trace is not None
    dump_folder = None if dump is None else output_folder(dump)
    check_backend(backend, waves=waves_file, timed=timed)
    blocks = own_blocks(replace, runs_rtl=backend == "rtl")
    workload = Workload(model, config, precision, max_context, progress, chips)
    check_replacements(blocks, workload.config)
    if backend == "rtl":
        check_capacity(workload.config, flat=bool(blocks or waves_file))
    if timed:
        check_watchable(blocks, workload.config)
    ids = workload.admit(source, 0 if score else max_new_tokens)

    program, chip = workload.program, workload.config
    profiles: list[StepProfile] = []
    with ExitStack() as stack:
        machine: Machine
        if timed:
            from tepin_verif.trace import open_traced

            opened = open_traced(
                chip, program, trace=trace_file, waves=waves_file, replace=blocks, progress=progress
            )
            machine = traced = stack.enter_context(opened)
            profiles = traced.profiles
        else:
            machine = stack.enter_context(
                open_backend(backend, chip, program, waves=waves_file, replace=blocks, progress=progress)
            )
        host = Host(machine, program, progress)
        output = (
            host.score(ids)
            if score
            else host.generate(ids, max_new_tokens, ignore_eos=ignore_eos, sampler=sampler)
        )
        if dump_folder:
            write_dump(machine, program, dump_folder)
    if logits_file:
        with atomic_writer(logits_file) as file:
            np.save(file, output.logits)
    text = workload.tokenizer.decode(output.tokens, after=ids)
    perplexity = _perplexity(output.logits, ids) if score else None
    return Run(
        tuple(ids),
        output.tokens,
        text,
        output.steps,
        perplexity,
        output.logits,
        tuple(profiles),
        origins(blocks),
    )


def _perplexity(logits: np.ndarray, ids: Sequence[int]) -> float | None:
    from tepin_verif.golden import perplexity

    value = perplexity(logits, ids)
    return value if np.isfinite(value) else None
