"""A model and its input, checked against each other before the model is compiled."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tepin_spec.config import LINE_BYTES, ChipConfig, load_config
from tepin_spec.errors import InputError
from tepin_spec.files import read_text, write_atomically
from tepin_spec.program import Program, check_chips
from tepin_spec.program_file import read_program
from tepin_verif.host import check_input, model_of
from tepin_verif.progress import Progress, silent
from tepin_verif.projection.timer import Timer, sample_for
from tepin_verif.tokenizer import Tokenizer

from .arguments import DEFAULT_CONFIG, DEFAULT_PRECISION, Config, Kernels, PathLike, positive

_MAX_SETTINGS_BYTES = 1 << 20


def _are_ids(tokens: Any) -> bool:
    """Python's, numpy's and PyTorch's integers all are."""
    try:
        list(map(operator.index, tokens))
    except TypeError:
        return False
    return True


@dataclass(frozen=True)
class Input:
    """Text or token ids: exactly one of the two."""

    prompt: str | None
    tokens: Sequence[int] | None
    chat: bool = False

    def __post_init__(self) -> None:
        if (self.prompt is None) == (self.tokens is None):
            raise InputError("give the input with either --prompt or --tokens")
        if self.chat and self.prompt is None:
            raise InputError("--chat wraps a text. Give it with --prompt.")
        if self.tokens is not None and not _are_ids(self.tokens):
            raise InputError(
                f"tokens must be a list of whole numbers, such as [1, 2], not {self.tokens!r:.60}"
            )


def batch_of(
    prompt: str | Sequence[str] | None, tokens: Sequence[int] | Sequence[Sequence[int]] | None, chat: bool
) -> list[Input]:
    """The inputs in a text, a list of texts, a list of token ids or a list of such lists."""
    texts: Sequence[str] = [] if prompt is None else [prompt] if isinstance(prompt, str) else prompt
    lists: Sequence[Any] = (
        [] if tokens is None else tokens if len(tokens) and np.ndim(tokens[0]) else [tokens]
    )
    if bool(len(texts)) == bool(len(lists)):
        raise InputError("give the input with either --prompt or --tokens")
    if not all(isinstance(text, str) for text in texts) or not all(np.ndim(ids) == 1 for ids in lists):
        raise InputError("a batch is a list of texts as `prompt`, or a list of lists of ids as `tokens`")
    return [Input(text, None, chat) for text in texts] + [Input(None, ids, chat) for ids in lists]


@contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Says which of several things a refusal is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


@contextmanager
def as_checkpoint(model: PathLike) -> Iterator[PathLike]:
    """A lone JSON file stands for a folder that holds it as `config.json`. Refusals name the file."""
    path = Path(model)
    if path.suffix != ".json" or path.is_dir():
        yield model
    elif path.name == "config.json" and path.is_file():
        yield path.parent
    else:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, path.stem)
            write_atomically(folder / "config.json", read_text(path, limit=_MAX_SETTINGS_BYTES))
            try:
                yield folder
            except InputError as error:
                message = str(error).replace(f"config.json of {folder}", str(folder))
                raise InputError(message.replace(str(folder), str(model))) from error


class Workload:
    """A checkpoint, which is compiled when `program` is first used, or a program compiled earlier.

    An option left as None is the program's own, or for a checkpoint the default. The KV cache holds at
    least `sequences` sequences.
    """

    config: ChipConfig
    chips: int

    def __init__(
        self,
        model: PathLike,
        config: Config | None,
        precision: str | None,
        max_context: int | None,
        progress: Progress,
        chips: int | None = None,
        *,
        sequences: int = 1,
        tuning: PathLike | None = None,
        kernels: Kernels = None,
    ) -> None:
        if chips is not None:
            check_chips(chips)
        positive("--max-context", max_context)
        self.source, self._progress = model if isinstance(model, str) else Path(model), progress
        self.sequences = sequences
        self.is_compiled = Path(model).is_file()
        self._choices: dict[str, Any] = {"kernels": kernels}
        if self.is_compiled and Path(model).suffix in (".json", ".safetensors"):
            raise InputError(
                f"{model} is one file of a checkpoint. Give the folder with config.json and the weights; "
                "only `estimate`, `sweep` and `ppa` do without weights."
            )
        if self.is_compiled:
            if tuning is not None or kernels:
                raise InputError(
                    f"{model} is compiled already. Give --tuning and --kernel to `tepin compile`."
                )
            self._open_program(config, precision, max_context)
            self.program.check_fits(self.config, chips)
            self.chips = self.program.chips
        else:
            self._open_checkpoint(config, precision, max_context)
            self.chips = chips or 1
            if tuning is not None:
                self._read_tuning(Path(tuning))

    def _open_program(self, config: Config | None, precision: str | None, max_context: int | None) -> None:
        self.program = read_program(Path(self.source))
        model = model_of(self.program)
        self.config = self.program.config if config is None else load_config(config)
        self.precision, self.vocab_size = model.precision, model.vocab_size
        self.context = self.most_context = model.max_context
        self.tokenizer = Tokenizer(model.tokenizer_files)
        fixed = {"--precision": (precision, self.precision), "--max-context": (max_context, self.context)}
        for option, (asked, compiled) in fixed.items():
            if asked not in (None, compiled):
                raise InputError(
                    f"{self.source} was compiled with {option} {compiled}, not {asked}. "
                    "Leave the option out, or compile the model again."
                )
        if self.sequences > model.max_sequences:
            raise InputError(
                f"{self.source} was compiled with --max-sequences {model.max_sequences}, and there are "
                f"{self.sequences:,} inputs. Compile the model again with --max-sequences {self.sequences}."
            )

    def _open_checkpoint(self, config: Config | None, precision: str | None, max_context: int | None) -> None:
        from tepin_compiler import PRECISIONS, inspect_model
        from tepin_compiler.compile import DEFAULT_CONTEXT, MAX_SEQUENCES

        if self.sequences > MAX_SEQUENCES:
            raise InputError(f"a batch holds at most {MAX_SEQUENCES:,} sequences, not {self.sequences:,}")
        self.config = load_config(DEFAULT_CONFIG if config is None else config)
        self.precision = DEFAULT_PRECISION if precision is None else precision
        if self.precision not in PRECISIONS:
            raise InputError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        facts = inspect_model(self.source)
        self.vocab_size, self.tokenizer = facts.vocab_size, Tokenizer(facts.tokenizer_files)
        self.context = max_context or min(DEFAULT_CONTEXT, facts.context)
        self.most_context = max_context or facts.context

    def _read_tuning(self, path: Path) -> None:
        from tepin_compiler.compile import model_graph
        from tepin_verif.tuning.record import read_schedule

        graph = model_graph(self.source)
        self._choices["schedule"] = read_schedule(path, graph, self.config, self.chips, self.precision)

    def admit(self, source: Input, new_tokens: int) -> list[int]:
        """The input's token ids. Where no context was asked for, the context grows to hold them."""
        if source.prompt is not None:
            ids = self.tokenizer.encode(source.prompt, chat=source.chat)
        else:
            assert source.tokens is not None
            ids = [int(token) for token in source.tokens]
        check_input(ids, new_tokens, vocab_size=self.vocab_size, context=self.most_context)
        self.context = max(self.context, len(ids) + max(0, new_tokens - 1))
        return ids

    def admit_batch(self, sources: Sequence[Input], new_tokens: int) -> list[list[int]]:
        if len(sources) == 1:
            return [self.admit(sources[0], new_tokens)]
        batch = []
        for number, source in enumerate(sources, 1):
            with concerning(f"input {number} of {len(sources)}"):
                batch.append(self.admit(source, new_tokens))
        return batch

    @cached_property
    def program(self) -> Program:
        return self._compile()

    def compile_beside(self, other: Program, name: PathLike) -> None:
        """Makes `program` one that shares the chips with `other`, in the addresses above it (PROG-2)."""
        base = other.extent + -other.extent % LINE_BYTES
        taken = f"{base / 2**20:,.1f} of a slice's {self.config.hbm_mib:,} MiB"
        with concerning(f"cannot put {self.source} beside {name}, which takes {taken}"):
            if base >= self.config.hbm_bytes:
                raise InputError("no HBM is left. Raise hbm_mib.")
            self.program = self._compile(base=base)

    def dump_stages(self, folder: Path) -> None:
        """Has the compiler write its stages there, when it makes `program`."""
        self._choices["stages"] = folder

    def timer(self, **options: Any) -> Timer:
        """The timing model, on code that needs no weights. `options` are the compiler's."""
        if self.is_compiled:
            return Timer(self.program, self.config)
        sample = sample_for(self.config, self.chips)
        return Timer(self._compile(weights=False, sample=sample, progress=silent, **options), self.config)

    def _compile(self, **options: Any) -> Program:
        from tepin_compiler import compile_model

        sizes = {"chips": self.chips, "max_context": self.context, "max_sequences": self.sequences}
        options = {**sizes, **self._choices, "progress": self._progress, **options}
        return compile_model(self.source, self.config, self.precision, **options)
