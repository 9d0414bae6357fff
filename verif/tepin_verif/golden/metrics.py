"""How far one set of logits is from the golden's, and the end-to-end gate.

Logits are tokens × vocabulary. They are read a few rows at a time, so they may be memory-mapped.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tepin_spec.errors import InputError
from tepin_verif.golden.checkpoint import Tokens

KL_FACTOR = 1.25
"""How much further than the twin from the golden a correct chip may be."""

KL_FLOOR = 1e-4
"""Nats added to the bound: about the whole KL of the `bf16` twin of SmolLM2-135M.

A correct chip may round to BF16 at more points than the twin, or at other ones, and the floor allows for
one more set of such roundings. At `mxfp8` it is under 1% of the bound.
"""

_CHUNK_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Agreement:
    """Means over the rows: KL(golden || other) in nats, and the share of rows with the same argmax."""

    kl: float
    top1: float
    perplexity: float
    golden_perplexity: float


@dataclass(frozen=True)
class Verdict:
    """The chip and the twin, each against the same golden."""

    chip: Agreement
    twin: Agreement

    @property
    def bound(self) -> float:
        """The largest KL of the chip that passes."""
        return KL_FACTOR * self.twin.kl + KL_FLOOR

    @property
    def passed(self) -> bool:
        """False too when any of the three has a logit that is not finite."""
        return self.chip.kl <= self.bound


def gate(golden: np.ndarray, twin: np.ndarray, chip: np.ndarray, tokens: Tokens) -> Verdict:
    """Judges the chip's logits. The bound is meant for `gate_tokens`: over a few rows, KL is too noisy."""
    return Verdict(chip=compare(golden, chip, tokens), twin=compare(golden, twin, tokens))


def compare(golden: np.ndarray, other: np.ndarray, tokens: Tokens) -> Agreement:
    """Compares two teacher-forced runs over `tokens`. KL is NaN if any logit is not finite."""
    if golden.shape != other.shape:
        raise InputError(f"logits must have the golden's shape {golden.shape}, not {other.shape}")
    golden_perplexity = perplexity(golden, tokens)
    kl, same_top = 0.0, 0
    for rows in _row_chunks(golden):
        expected, actual = _log_softmax(golden[rows]), _log_softmax(other[rows])
        kl += float((np.exp(expected) * (expected - actual)).sum())
        same_top += int((golden[rows].argmax(axis=1) == other[rows].argmax(axis=1)).sum())
    return Agreement(kl / len(golden), same_top / len(golden), perplexity(other, tokens), golden_perplexity)


def perplexity(logits: np.ndarray, tokens: Tokens) -> float:
    """The perplexity of every token after the first, where row i predicts token i + 1. NaN for one token."""
    ids = np.asarray(tokens)
    if logits.ndim != 2 or logits.size == 0 or ids.shape != logits.shape[:1]:
        raise InputError(f"logits must have a row for each of {ids.size} tokens, not shape {logits.shape}")
    if ids.min() < 0 or ids.max() >= logits.shape[1]:
        raise InputError(f"token ids must be from 0 to {logits.shape[1] - 1}, as the logits' columns are")
    predictions, targets = logits[:-1], ids[1:, None]
    if not targets.size:
        return math.nan
    log_likelihood = sum(
        np.take_along_axis(_log_softmax(predictions[rows]), targets[rows], axis=1).sum()
        for rows in _row_chunks(predictions)
    )
    with np.errstate(over="ignore"):
        return float(np.exp(-log_likelihood / targets.size))


def _row_chunks(logits: np.ndarray) -> Iterator[slice]:
    step = max(1, _CHUNK_ELEMENTS // logits.shape[1])
    return (slice(start, start + step) for start in range(0, len(logits), step))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    """Computed in FP64, which resolves a KL far below the floor. A row that is not all finite gives NaN."""
    rows = logits.astype(np.float64)
    rows[~np.isfinite(logits).all(axis=1)] = np.nan
    rows -= rows.max(axis=1, keepdims=True)
    rows -= np.log(np.exp(rows).sum(axis=1, keepdims=True))
    return rows
