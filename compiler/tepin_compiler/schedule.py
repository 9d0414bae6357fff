"""The choices that a search may make. The defaults are what `compile` uses with no tuning record."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from tepin_spec.errors import InputError

CHANGES_BITS = frozenset(("qkv_split", "o_split", "down_split", "head_ways"))
"""The knobs of placement, which may change the order of a sum. No other changes a bit of a result."""

CHOICES: Mapping[str, tuple[Any, ...]] = {
    "qkv_split": ("auto", "heads", "columns"),
    "o_split": ("auto", "heads", "columns"),
    "down_split": ("depth", "columns"),
    "head_ways": (1, 2, 8, 64, 8192),
    "few_rows": (1, 4, 16, 64),
    "band_rows": (32, 64, 128),
    "tail": (0.0, 0.05, 0.1, 0.15, 0.25),
    "wide_strips": (1, 2, 4, 8),
    "qkv_order": ("qkv", "kqv", "kvq", "vkq"),
    "ffn_order": ("gate-up", "up-gate"),
    "gap_prefetch": (0.0, 0.3, 0.4, 0.5, 0.6),
    "attention_prefetch": (0.0, 0.2, 0.3, 0.4, 0.6),
    "short_gap_prefetch": (0.0, 0.15, 0.25, 0.4),
    "few_rows_prefetch": (0.0, 0.15, 0.25, 0.4),
}
"""The values of each knob that are worth trying. A number may be any from the first to the last."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Plain JSON values. Every combination compiles to a correct program."""

    qkv_split: str = "auto"
    """`heads` computes q, k and v where attention needs them. `columns` shares them evenly and gathers them.
    `auto` is `heads` if the KV heads divide evenly among the slices."""
    o_split: str = "auto"
    """`heads` cuts `o_proj` along K, if each slice has whole heads of whole MX blocks. `auto` is as above."""
    down_split: str = "depth"
    """`depth` cuts `down_proj` along K. `columns` gathers its input, and leaves no slice without work."""
    head_ways: int = 8192
    """The most slices that share the positions of one KV head."""

    few_rows: int = 64
    """A step of up to this many rows, and at most a tile of them, runs code that streams the weights."""
    band_rows: int = 64
    """A larger step takes this many rows at a time."""
    tail: float = 0.1
    """With few rows, about this part of a product is left to overlap the work that follows the rest."""
    wide_strips: int = 4
    """A wide result, such as the logits, is computed in up to this many strips."""

    qkv_order: str = "qkv"
    ffn_order: str = "gate-up"

    gap_prefetch: float = 0.4
    """The part of the L1 that a step of one row fills with the next weights during a norm."""
    attention_prefetch: float = 0.3
    """The same, during attention over a short context."""
    short_gap_prefetch: float = 0.25
    """The same, during the FFN's activation."""
    few_rows_prefetch: float = 0.25
    """The same for a step of a few rows, during any of them."""

    def __post_init__(self) -> None:
        for knob in fields(self):
            value, choices = getattr(self, knob.name), CHOICES[knob.name]
            if knob.type is str:
                valid, wanted = value in choices, f"one of {', '.join(choices)}"
            else:
                valid = type(value) in (int, knob.type) and choices[0] <= value <= choices[-1]
                wanted = f"a {'whole ' if knob.type is int else ''}number from {choices[0]} to {choices[-1]}"
            if not valid:
                raise InputError(f"a schedule's {knob.name} must be {wanted}, not {value!r}")
