"""The twin: the Hugging Face model in FP32, with the chip's quantisation faked on each matmul's operands.

Biases, norms, RoPE, the activation, softmax and the residual stream stay Hugging Face's own, in FP32.
Each operation that rounds is a small function, so that it can be replayed alone on the chip's inputs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from tepin_spec.errors import InputError
from tepin_verif.golden.checkpoint import (
    FAMILIES,
    Folder,
    Tokens,
    load_config,
    load_model,
    teacher_forced,
    token_batch,
)
from tepin_verif.golden.fake_quant import E2M1, E4M3, MxQuantiser, Quantiser, round_bf16

_ATTENTION_NAME = "tepin_twin"


@dataclass(frozen=True)
class Precision:
    """How the linear layers round their operands. The embedding, attention, routers and the head are BF16."""

    activations: Quantiser
    attention_weights: Quantiser
    ffn_weights: Quantiser


_MXFP8 = MxQuantiser(E4M3, "ceil")
_MXFP4 = MxQuantiser(E2M1, "floor")

PRECISIONS = {
    "bf16": Precision(round_bf16, round_bf16, round_bf16),
    "mxfp8": Precision(_MXFP8, _MXFP8, _MXFP8),
    "mxfp4-ffn": Precision(_MXFP8, _MXFP8, MxQuantiser(E2M1, "ceil")),
    "mxfp4": Precision(_MXFP4, _MXFP4, _MXFP4),
}


class TwinLinear(torch.nn.Module):
    """A linear layer that holds a quantised weight, quantises its input, and adds its bias in FP32."""

    def __init__(self, original: torch.nn.Linear, *, activations: Quantiser, weights: Quantiser) -> None:
        super().__init__()
        self.quantise_input = activations
        self.weight = torch.nn.Parameter(weights(original.weight), requires_grad=False)
        self.bias = original.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(self.quantise_input(x), self.weight, self.bias)


class TwinExperts(torch.nn.Module):
    """Hugging Face's experts, with both operands of each product quantised. It takes over their weights."""

    def __init__(self, original: Any, *, activations: Quantiser, weights: Quantiser) -> None:
        super().__init__()
        self.quantise_input, self.act_fn = activations, original.act_fn
        self.gate_up_proj, self.down_proj = original.gate_up_proj, original.down_proj
        for matrix in (*self.gate_up_proj, *self.down_proj):
            matrix.copy_(weights(matrix))

    def forward(self, x: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        x, total = self.quantise_input(x), torch.zeros_like(x)
        for expert in chosen.unique():
            rows, slots = torch.where(chosen == expert)
            gate, up = functional.linear(x[rows], self.gate_up_proj[expert]).chunk(2, dim=-1)
            result = functional.linear(self.quantise_input(self.act_fn(gate) * up), self.down_proj[expert])
            total[rows] += result * shares[rows, slots, None]
        return total


def feed_forward(layer: Any) -> tuple[str, Any]:
    """A decoder layer's FFN or mixture of experts, and its name in the layer."""
    name = "mlp" if hasattr(layer, "mlp") else "block_sparse_moe"
    return name, getattr(layer, name)


def router_name(block: Any) -> str | None:
    """The name of the module that chooses a block's experts. A dense FFN has none."""
    return next((name for name, child in block.named_children() if hasattr(child, "top_k")), None)


def attention_scores(query: torch.Tensor, key: torch.Tensor, scaling: float) -> torch.Tensor:
    """Scaled scores, queries × keys, from BF16 operands. Both come after RoPE."""
    return (round_bf16(query) @ round_bf16(key).mT).mul_(scaling)


def attention_output(probabilities: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """The weighted sum of values, from BF16 operands."""
    return round_bf16(probabilities) @ round_bf16(value)


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Attention as transformers calls it. One head at a time keeps a single matrix of scores in memory."""
    outputs = []
    for head in range(query.shape[1]):
        kv_head = head // module.num_key_value_groups
        scores = attention_scores(query[:, head], key[:, kv_head], scaling)
        if attention_mask is not None:
            scores += attention_mask[:, 0]
        outputs.append(attention_output(scores.softmax(dim=-1), value[:, kv_head]))
    return torch.stack(outputs, dim=2), None


AttentionInterface.register(_ATTENTION_NAME, _attention)
# Without a mask function under the same name, transformers would pass no causal mask at all.
AttentionMaskInterface.register(_ATTENTION_NAME, eager_mask)


def load_twin(folder: Folder, precision: str | Precision) -> Any:
    """The twin as a Hugging Face model, whose modules keep their names."""
    if isinstance(precision, str):
        if precision not in PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
        precision = PRECISIONS[precision]
    family = load_config(folder).model_type
    if family not in FAMILIES:
        raise InputError(f"a {family!r} model has no twin; use one of these families: {', '.join(FAMILIES)}")

    model = load_model(folder, torch.float32, attn_implementation=_ATTENTION_NAME)
    for layer in model.model.layers:
        _fake_linears(layer.self_attn, precision.activations, precision.attention_weights)
        _, block = feed_forward(layer)
        _fake_linears(block, precision.activations, precision.ffn_weights)
        if router := router_name(block):
            _fake_router(getattr(block, router))
            block.experts = TwinExperts(
                block.experts, activations=precision.activations, weights=precision.ffn_weights
            )
    model.lm_head = TwinLinear(model.lm_head, activations=round_bf16, weights=round_bf16)
    table = model.get_input_embeddings().weight
    table.data = round_bf16(table)
    return model


def _fake_linears(block: torch.nn.Module, activations: Quantiser, weights: Quantiser) -> None:
    for name, child in list(block.named_children()):
        if isinstance(child, torch.nn.Linear):
            setattr(block, name, TwinLinear(child, activations=activations, weights=weights))


def _fake_router(router: Any) -> None:
    """The choice and the shares stay Hugging Face's own. Like a `TwinLinear`, it says how it rounds."""
    router.weight.data = round_bf16(router.weight)
    router.quantise_input, router.bias = round_bf16, None
    router.register_forward_pre_hook(lambda _, inputs: round_bf16(*inputs))


def twin_logits(folder: Folder, tokens: Tokens, precision: str | Precision) -> np.ndarray:
    """The twin's FP32 logits, tokens × vocabulary. Row i predicts token i + 1."""
    batch = token_batch(tokens, load_config(folder))
    return teacher_forced(load_twin(folder, precision), batch)
