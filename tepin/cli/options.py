"""The options that several commands share."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tepin_spec.errors import InputError

_CONFIG = Option(metavar="C", help="A preset (tiny, small, wide, slice, jalapeno) or a TOML file.")
_PRECISION = Option(metavar="P", help="bf16, mxfp8, mxfp4-ffn or mxfp4.")

Config = Annotated[str, _CONFIG]
OptionalConfig = Annotated[str | None, _CONFIG]
Chips = Annotated[
    int | None, Option(metavar="N", help="How many chips, up to 256: 1, or a compiled program's own.")
]
Precision = Annotated[str, _PRECISION]
OptionalPrecision = Annotated[str | None, _PRECISION]
Model = Annotated[str, Argument(metavar="MODEL", help="A Hugging Face name or a local folder.")]
Backend = Annotated[str, Option(metavar="B", help="fsim-torch, fsim-rtl or rtl.")]
Prompt = Annotated[str | None, Option(metavar="TEXT", help="The input, as text.")]
Tokens = Annotated[str | None, Option(metavar="1,2,3", help="The input, as token ids; needs no tokenizer.")]
Prompts = Annotated[
    list[str] | None, Option(metavar="TEXT", help="The input, as text. Repeat it for a batch.")
]
TokenLists = Annotated[
    list[str] | None,
    Option(metavar="1,2,3", help="The input, as token ids; needs no tokenizer. Repeat it for a batch."),
]
Draft = Annotated[
    str | None, Option(metavar="MODEL2", help="A smaller model, on the same chip, for speculative decoding.")
]
DraftTokens = Annotated[
    int | None, Option(metavar="N", help="How many tokens the draft guesses in a round: 3 by default.")
]
Chat = Annotated[bool, Option("--chat", help="Wrap the prompt in the model's chat template.")]
MaxNewTokens = Annotated[int, Option(metavar="N", help="How many tokens to generate.")]
MaxContext = Annotated[
    int | None, Option(metavar="N", help="The KV cache's size: 2,048 unless the input or the model differs.")
]
Seed = Annotated[int, Option(metavar="S", help="The seed of everything random.")]
Dump = Annotated[
    Path | None, Option(metavar="DIR", help="Write each slice's HBM at the end: slice0.bin, ...")
]
Waves = Annotated[Path | None, Option(metavar="F.fst", help="Write a waveform of the rtl backend.")]
GoldenDevice = Annotated[str, Option(metavar="D", help="Where the BF16 golden runs: auto, cpu or cuda.")]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder for the output.")]
Replace = Annotated[
    list[str] | None,
    Option(metavar="IP=FILES.f", help="Put your own Verilog in the place of a block. May be repeated."),
]
Tuning = Annotated[Path | None, Option(metavar="DIR", help="Compile with the schedule that `tune` found.")]
Kernels = Annotated[
    list[str] | None,
    Option(metavar="PATTERN=FILE.py:NAME", help="Compute operations with your own kernel. May be repeated."),
]
Jobs = Annotated[int | None, Option(metavar="N", help="How many jobs at a time here: one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def replacements(arguments: list[str] | None) -> dict[str, Path]:
    lists: dict[str, Path] = {}
    for argument in arguments or ():
        ip, _, path = argument.partition("=")
        if not path:
            raise InputError(
                f"--replace takes IP=FILES.f, such as endpoint=mine/files.f, not {argument[:200]!r}"
            )
        if ip in lists:
            raise InputError(f"--replace names {ip} twice. Join its sources in one file list.")
        lists[ip] = Path(os.path.expanduser(path))  # a shell leaves a ~ after = alone
    return lists


def kernels(arguments: list[str] | None) -> Mapping[str, Callable[..., object]] | None:
    if not arguments:
        return None
    from tepin_compiler.launch import load_kernels

    return load_kernels(arguments)


def whole_numbers(option: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")] if text.strip() else []
    except ValueError:
        raise InputError(f"{option} takes whole numbers with commas between, not {text[:60]!r}") from None


def token_ids(text: str | None) -> list[int] | None:
    return None if text is None else whole_numbers("--tokens", text)


def token_lists(texts: list[str] | None) -> list[list[int]] | None:
    return [whole_numbers("--tokens", text) for text in texts] if texts else None
