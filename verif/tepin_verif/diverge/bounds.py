"""Each operation of the twin in FP64, with the most that the chip's arithmetic can differ from it.

`docs/diverge.md` derives every bound. Nothing here is fitted to a run.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch

from tepin_spec.isa import MX_BLOCK

from ..golden.fake_quant import round_bf16
from ..golden.taps import family_code, rotate

FP32_ROUNDOFF = 2.0**-24
BF16_ROUNDOFF = 2.0**-8
UNDERFLOW = 2.0**-100
"""Added to every bound that is not 0: more than all that an operation can lose to subnormals."""

_BF16_GROUP = 4  # TU-2
_PARTIAL_SUMS, _FOLDS = 64, 6  # VU-3
_WEIGHTS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Expected:
    """A result, and the error allowed in each element. With no `bound`, the chip must match it exactly.

    `narrowed` says that the chip then rounds to BF16, so the bound is on the value before that.
    """

    values: torch.Tensor
    bound: torch.Tensor | None = None
    narrowed: bool = False


def growth(roundings: Any) -> torch.Tensor:
    """The largest relative error after so many FP32 roundings."""
    return torch.expm1(
        torch.as_tensor(roundings, dtype=torch.float64) * (FP32_ROUNDOFF / (1 - FP32_ROUNDOFF))
    )


@dataclass(frozen=True)
class Arithmetic:
    """How many roundings a term of a sum can meet. In torch mode, any order is allowed."""

    in_spec_order: bool
    slices: int

    def product(self, depth: int, group: int = _BF16_GROUP) -> int:
        """An addend is truncated (TU-5) and rounded, and joins the others in some order (TU-3, NET-3)."""
        return (-(-depth // group) if self.in_spec_order else depth) + 1

    def row_sum(self, length: int) -> int:
        return -(-length // _PARTIAL_SUMS) + _FOLDS if self.in_spec_order else length


def _within(values: torch.Tensor, bound: torch.Tensor, *, narrowed: bool = False) -> Expected:
    return Expected(values, bound + UNDERFLOW, narrowed)


def linear(module: Any, x: torch.Tensor, arithmetic: Arithmetic) -> Expected:
    """`x` is already quantised, and so is the twin's weight."""
    depth = x.shape[1]
    parts = module.weight.split(max(1, _WEIGHTS_AT_ONCE // depth))
    wide, magnitude = x.double(), x.abs()
    values = torch.cat([wide @ part.double().T for part in parts], dim=1)
    # The sum of magnitudes is in FP32 for speed, so it is raised by its own error.
    terms = torch.cat([magnitude @ part.abs().T for part in parts], dim=1).double() * (1 + growth(depth))
    if module.bias is not None:
        values, terms = values + module.bias, terms + module.bias.abs()
    group = _BF16_GROUP if module.quantise_input is round_bf16 else MX_BLOCK
    return _within(values, terms * growth(arithmetic.product(depth, group) + 1))


def rms_norm(module: Any, x: torch.Tensor, arithmetic: Arithmetic) -> Expected:
    size = len(module.weight)
    runs = x.double().unflatten(1, (-1, size))
    scale = (runs.square().mean(-1, keepdim=True) + module.variance_epsilon).rsqrt()
    values = (runs * scale * module.weight).flatten(1)
    return _within(values, values.abs() * growth((arithmetic.row_sum(size) + 5) / 2 + 4))


def rope_angles(module: Any, angles: tuple[torch.Tensor, ...], positions: torch.Tensor) -> list[Expected]:
    """`angles` are Hugging Face's own cosines and sines. Both sides are FP32, so errors count twice."""
    settings = module.config.rope_parameters
    reach = module.inv_freq.double().repeat(2)
    if settings["rope_type"] == "llama3":
        low, high = settings["low_freq_factor"], settings["high_freq_factor"]
        fastest_blended = 2 * math.pi * high / settings["original_max_position_embeddings"]
        reach = reach + fastest_blended * high / (high - low)
    angle_error = positions[:, None] * reach * growth(abs(math.log(settings["rope_theta"])) + 12)
    return [_within(part.double(), 2 * (angle_error + growth(2))) for part in angles]


def rope(
    module: Any, q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor
) -> list[Expected]:
    q, k, cos, sin = (x.double() for x in (q, k, cos, sin))
    none = torch.zeros_like(cos)
    terms = zip(rotate(module, q, k, cos, none), rotate(module, q, k, none, sin), strict=True)
    return [_within(a + b, (a.abs() + b.abs()) * growth(2), narrowed=True) for a, b in terms]


def attention(
    module: Any,
    q: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    visible: torch.Tensor,
    arithmetic: Arithmetic,
) -> Expected:
    """`keys` and `values` have a row for every position so far, and `visible` is queries × positions."""
    q, keys, values = (x.unflatten(1, (-1, module.head_dim)).double() for x in (q, keys, values))
    kv_heads = torch.arange(keys.shape[1]).view(1, -1, 1, 1)
    grouping = family_code(module).repeat_kv(kv_heads, module.num_key_value_groups).flatten().tolist()
    score_error = growth(arithmetic.product(module.head_dim) + 6)
    sum_error = growth(
        arithmetic.product(len(keys)) + arithmetic.row_sum(len(keys)) + 2 * arithmetic.slices + 8
    )
    results, bounds, hidden = [], [], ~visible
    for head, kv_head in enumerate(grouping):
        query, key, value = q[:, head] * module.scaling, keys[:, kv_head], values[:, kv_head]
        weights = (query @ key.T).masked_fill_(hidden, -math.inf).softmax(dim=1)
        largest = (query.abs() @ key.abs().T).masked_fill_(hidden, 0).amax(dim=1, keepdim=True)
        shift = (1 + BF16_ROUNDOFF) * torch.exp(2 * score_error * largest + growth(12)) - 1
        # A value that is not finite must not reach, as 0 × NaN, the queries that cannot see it.
        broken = ~value.isfinite()
        value = value.masked_fill(broken, 0)
        result = weights @ value
        if broken.any():
            result[visible.double() @ broken.double() > 0] = math.nan
        results.append(result)
        relative = (1 + shift / (1 - shift).clamp(min=UNDERFLOW)) * (1 + sum_error) - 1
        bounds.append(relative * (weights @ value.square()).sqrt())
    return _within(torch.cat(results, dim=1), torch.cat(bounds, dim=1))


def gated_silu(module: Any, gate: torch.Tensor, up: torch.Tensor) -> Expected:
    gate = gate.double()
    values = module(gate) * up
    # Past this, the result is 0 or the exponential is lost beside the 1.
    near = gate.clamp(-200, 200)
    return _within(values, values.abs() * growth((2 * near.abs() + 2) * torch.sigmoid(-near) + 5))
