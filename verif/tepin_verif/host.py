"""The host loop: writes token ids, starts the chips and reads the result. The chips do all else."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tepin_spec.errors import ChipError, InputError
from tepin_spec.machine import Machine
from tepin_spec.program import ModelInterface, Program, Row

from .backends import describe_traps
from .progress import Progress, silent

Phase = Literal["prefill", "decode"]
Sampler = Callable[[np.ndarray], int]


@dataclass(frozen=True)
class Step:
    """One run of the chip, from start to done. `cycles` is None on fsim; `seconds` is wall time."""

    phase: Phase
    rows: int
    cycles: int | None
    seconds: float


@dataclass(frozen=True)
class Output:
    """The new tokens, and FP32 logits with a row for each new token, or when scoring for each input token."""

    tokens: tuple[int, ...]
    logits: np.ndarray = field(repr=False)
    steps: tuple[Step, ...]


def model_of(program: Program) -> ModelInterface:
    if program.model is None:
        raise InputError("this program holds no model. Run it with `tepin exec`.")
    if not program.model.has_weights:
        raise InputError("this program has no weights. Compile it from a whole checkpoint.")
    return program.model


def check_input(prompt: Sequence[int], new_tokens: int, *, vocab_size: int, context: int) -> None:
    """Refuses an input that would fail in a later step. The last new token needs no place in the context."""
    if not prompt:
        raise InputError("the input is empty. Give at least one token.")
    if outside := [token for token in prompt if not 0 <= token < vocab_size]:
        raise InputError(f"token id {outside[0]} is outside the vocabulary (0 to {vocab_size - 1})")
    if len(prompt) + max(0, new_tokens - 1) > context:
        more = f" and {new_tokens:,} new ones" if new_tokens else ""
        raise InputError(
            f"{len(prompt):,} input tokens{more} do not fit in the context of {context:,}. "
            "Ask for fewer, or raise --max-context if the model allows it."
        )


class Host:
    """Drives one sequence through a machine that holds `program`."""

    def __init__(self, machine: Machine, program: Program, progress: Progress = silent) -> None:
        self._machine, self._program, self._progress = machine, program, progress
        self._model = model_of(program)
        self._steps: list[Step] = []

    def generate(
        self, prompt: Sequence[int], count: int, *, ignore_eos: bool = False, sampler: Sampler | None = None
    ) -> Output:
        """Continues `prompt` for up to `count` tokens. With no sampler, each is the chip's own argmax."""
        self._begin(prompt, count)
        last = len(prompt) - 1
        for rows in self._chunks([Row(0, at, token, at == last) for at, token in enumerate(prompt)]):
            self._step("prefill", rows)
        tokens: list[int] = []
        logits = []
        while True:
            logits.append(self._logits(1)[0])
            tokens.append(sampler(logits[-1]) if sampler else self._argmax())
            if len(tokens) == count or (tokens[-1] in self._model.end_tokens and not ignore_eos):
                return Output(tuple(tokens), np.stack(logits), tuple(self._steps))
            self._step("decode", [Row(0, last + len(tokens), tokens[-1], True)])

    def score(self, tokens: Sequence[int]) -> Output:
        """Teacher-forced: row i of the logits predicts token i + 1."""
        self._begin(tokens, 0)
        logits = np.empty((len(tokens), self._model.vocab_size), np.float32)
        for rows in self._chunks([Row(0, at, token, True) for at, token in enumerate(tokens)]):
            self._step("prefill", rows)
            logits[rows[0].position : rows[-1].position + 1] = self._logits(len(rows))
        return Output((), logits, tuple(self._steps))

    def follow(self, prompt: Sequence[int], count: int) -> Output:
        """The steps that comparisons take: exactly `count` greedy tokens or, with 0, the prompt scored."""
        return self.generate(prompt, count, ignore_eos=True) if count else self.score(prompt)

    def _begin(self, prompt: Sequence[int], count: int) -> None:
        check_input(prompt, count, vocab_size=self._model.vocab_size, context=self._model.max_context)
        self._steps = []

    def _chunks(self, rows: list[Row]) -> list[list[Row]]:
        size = self._model.max_rows
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def _step(self, phase: Phase, rows: Sequence[Row]) -> None:
        began = time.perf_counter()
        self._model.write_request(self._machine, rows)
        result = self._machine.run(self._program.entry)
        if result.traps:
            raise ChipError(f"the chip trapped: {describe_traps(self._program, result.traps)}")
        step = Step(phase, len(rows), result.cycles, time.perf_counter() - began)
        self._steps.append(step)
        cycles = "" if step.cycles is None else f"{step.cycles:,} cycles, "
        self._progress(f"{phase} to position {rows[-1].position}: {cycles}{step.seconds:.1f} s")

    def _argmax(self) -> int:
        (token,) = self._model.read_argmax(self._machine, 1)
        if token >= self._model.vocab_size:
            raise ChipError(f"the chip's argmax is {token}, which is outside the vocabulary")
        return token

    def _logits(self, rows: int) -> np.ndarray:
        return np.frombuffer(self._model.read_logits(self._machine, rows), "<f4").reshape(rows, -1)
