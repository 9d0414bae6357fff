"""The model's forward pass, with each operation of the twin fed what the chip's earlier operations gave.

The order and the wiring here are Hugging Face's. They are never read from the program, so a compiler that
drops an operation or feeds it the wrong tensor is found out.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from tepin_spec.program import Row

from ..golden.fake_quant import round_bf16
from ..golden.taps import Taps
from . import bounds
from .bounds import Arithmetic, Expected


class Check(Protocol):
    """Judges an operation's outputs, and returns the chip's."""

    def __call__(self, name: str, kind: str, *expected: Expected) -> list[torch.Tensor]: ...


class Replay:
    """Follows one sequence. It keeps the keys and values that the chip has cached so far."""

    def __init__(self, twin: Any, arithmetic: Arithmetic, check: Check) -> None:
        self._twin, self._arithmetic, self._check = twin, arithmetic, check
        self._cached: dict[str, list[torch.Tensor]] = {}

    def layers(self, rows: Sequence[Row], taps: Taps) -> torch.Tensor:
        """Returns the stream after the last layer. `taps` are the twin's, for its angles and its masks."""
        model = self._twin.model
        embedded = model.embed_tokens(torch.tensor([row.token for row in rows]))
        stream = self._exactly("model.embed_tokens", "embedding", embedded)
        positions = torch.tensor([row.position for row in rows])
        expected = bounds.rope_angles(model.rotary_emb, taps.results["model.rotary_emb"], positions)
        angles = self._check("model.rotary_emb", "rope_angles", *expected)
        for index, mask in enumerate(taps.masks):
            assert mask is not None, "the twin's attention always takes an explicit mask"
            name = f"model.layers.{index}"
            mixed = self._attention(name, stream, angles, mask[0, 0] == 0)
            stream = self._exactly(f"{name}.self_attn:residual", "add", stream + mixed)
            stream = self._exactly(f"{name}.mlp:residual", "add", stream + self._mlp(name, stream))
        return stream

    def head(self, selected: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From the stream's rows that ask for output to the chip's logits and their argmax."""
        x = self._exactly("model:select_outputs", "select_outputs", selected)
        logits = self._linear(
            "lm_head", self._quantised("model.norm", self._norm("model.norm", x), "lm_head")
        )
        return logits, self._exactly("lm_head:argmax", "argmax", logits.argmax(dim=1, keepdim=True).float())

    def _exactly(self, name: str, kind: str, values: torch.Tensor) -> torch.Tensor:
        return self._check(name, kind, Expected(values))[0]

    def _norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        expected = bounds.rms_norm(self._twin.get_submodule(name), x, self._arithmetic)
        return self._check(name, "rms_norm", expected)[0]

    def _quantised(self, producer: str, x: torch.Tensor, consumer: str) -> torch.Tensor:
        quantiser = self._twin.get_submodule(consumer).quantise_input
        return self._exactly(f"{producer}:quantize", "quantize", quantiser(x))

    def _linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        expected = bounds.linear(self._twin.get_submodule(name), x, self._arithmetic)
        return self._check(name, "linear", expected)[0]

    def _attention(
        self, layer: str, stream: torch.Tensor, angles: list[torch.Tensor], visible: torch.Tensor
    ) -> torch.Tensor:
        name, norm = f"{layer}.self_attn", f"{layer}.input_layernorm"
        module = self._twin.get_submodule(name)
        x = self._quantised(norm, self._norm(norm, stream), f"{name}.q_proj")
        q, k = (self._normed_heads(name, part, self._linear(f"{name}.{part}_proj", x)) for part in "qk")
        v = self._linear(f"{name}.v_proj", x)
        q, k = self._check(f"{name}:rope", "rope", *bounds.rope(module, q, k, *angles))
        cached = self._check(f"{name}:kv_cache", "kv_append", Expected(k), Expected(round_bf16(v)))
        if name in self._cached:
            cached = [torch.cat(parts) for parts in zip(self._cached[name], cached, strict=True)]
        keys, values = self._cached[name] = cached
        expected = bounds.attention(module, q, keys, values, visible, self._arithmetic)
        (mixed,) = self._check(f"{name}:attention", "attention", expected)
        return self._linear(f"{name}.o_proj", self._quantised(name, mixed, f"{name}.o_proj"))

    def _normed_heads(self, attention: str, part: str, x: torch.Tensor) -> torch.Tensor:
        has_norm = hasattr(self._twin.get_submodule(attention), f"{part}_norm")
        return self._norm(f"{attention}.{part}_norm", x) if has_norm else x

    def _mlp(self, layer: str, stream: torch.Tensor) -> torch.Tensor:
        name, norm = f"{layer}.mlp", f"{layer}.post_attention_layernorm"
        x = self._quantised(norm, self._norm(norm, stream), f"{name}.gate_proj")
        gate, up = self._linear(f"{name}.gate_proj", x), self._linear(f"{name}.up_proj", x)
        expected = bounds.gated_silu(self._twin.get_submodule(f"{name}.act_fn"), gate, up)
        (gated,) = self._check(f"{name}.act_fn", "gated_silu", expected)
        return self._linear(
            f"{name}.down_proj", self._quantised(f"{name}.act_fn", gated, f"{name}.down_proj")
        )
