"""Model families: each turns a `config.json` into a graph. Defaults are Hugging Face's."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from .checkpoint import Settings
from .graph import Add, Attention, Embedding, GatedSilu, Linear, Model, Node, RmsNorm, Stream
from .rope import read_rotation

MAX_LAYERS = 1024
MAX_VOCABULARY = 1 << 22
MAX_WIDTH = 65504  # the largest multiple of 32 that a tile instruction's dimension holds
MAX_HEADS = 256  # a step's rows × heads is one such dimension
_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_CONTEXT = "max_position_embeddings"

# Settings of related models that these graphs lack, with the values that change nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "quantization_config": (),
    "auto_map": ({},),
    "per_layer_config": ({},),
    "rope_interleaved": (False,),
    "is_causal": (True,),
    "attention_chunk_size": (),
    "attention_multiplier": (),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
    "clip_qkv": (),
    "embedding_multiplier": (1,),
    "residual_multiplier": (1,),
    "logits_scaling": (1,),
    "num_local_experts": (0,),
}

Windows = tuple[int | None, ...]


@dataclass(frozen=True, kw_only=True)
class _Decoder:
    """What differs between the Llama-like families."""

    windows: Windows
    qkv_bias: bool = False
    o_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    default_kv_heads: int | None = None
    default_head_dim: int | None = None
    default_context: int = 2048


def _llama(settings: Settings, layers: int) -> _Decoder:
    settings.require("layer_types", ["full_attention"] * layers)
    if settings.values.get("use_sliding_window") is not False:
        settings.require("sliding_window")
    bias = settings.flag("attention_bias")
    return _Decoder(windows=(None,) * layers, qkv_bias=bias, o_bias=bias, mlp_bias=settings.flag("mlp_bias"))


def _mistral(settings: Settings, layers: int) -> _Decoder:
    settings.require("layer_types")
    settings.require("attention_bias", False)
    settings.require("mlp_bias", False)
    return _Decoder(
        windows=(settings.optional_count("sliding_window", 4096),) * layers,
        default_kv_heads=8,
        default_context=131072,
    )


def _qwen_windows(settings: Settings, layers: int) -> Windows:
    window = settings.optional_count("sliding_window", 4096) if settings.flag("use_sliding_window") else None
    if (types := settings.values.get("layer_types")) is None:
        first = settings.count("max_window_layers", 28, low=0)
        return tuple(window if layer >= first else None for layer in range(layers))
    known = ("full_attention", "sliding_attention") if window else ("full_attention",)
    if not isinstance(types, list) or len(types) != layers or any(kind not in known for kind in types):
        settings.refuse("layer_types", f"it must list {' or '.join(known)} for each of the {layers} layers")
    return tuple(window if kind == "sliding_attention" else None for kind in types)


def _qwen2(settings: Settings, layers: int) -> _Decoder:
    settings.require("mlp_bias", False)
    return _Decoder(
        windows=_qwen_windows(settings, layers), qkv_bias=True, default_kv_heads=32, default_context=32768
    )


def _qwen3(settings: Settings, layers: int) -> _Decoder:
    settings.require("mlp_bias", False)
    bias = settings.flag("attention_bias")
    return _Decoder(
        windows=_qwen_windows(settings, layers),
        qkv_bias=bias,
        o_bias=bias,
        qk_norm=True,
        default_kv_heads=32,
        default_context=32768,
        default_head_dim=128,
    )


_FAMILIES: dict[str, tuple[str, Callable[[Settings, int], _Decoder]]] = {
    "llama": ("LlamaForCausalLM", _llama),
    "mistral": ("MistralForCausalLM", _mistral),
    "qwen2": ("Qwen2ForCausalLM", _qwen2),
    "qwen3": ("Qwen3ForCausalLM", _qwen3),
}


def _attention(settings: Settings, family: _Decoder, x: Node, epsilon: float) -> Node:
    heads = settings.count("num_attention_heads", 32, high=MAX_HEADS)
    kv_heads = settings.optional_count("num_key_value_heads", family.default_kv_heads) or heads
    head_dim = settings.count(
        "head_dim", family.default_head_dim or x.width // heads, high=MAX_WIDTH // heads
    )
    if heads % kv_heads:
        settings.refuse("num_key_value_heads", f"it must divide the {heads} attention heads")
    if head_dim % 2:
        settings.refuse("head_dim", f"rotary embedding needs an even head size, not {head_dim}")
    rotation = read_rotation(settings, head_dim, settings.count(_CONTEXT, family.default_context))

    name = "model.layers.{layer}.self_attn"
    q: Node = Linear(f"{name}.q_proj", x, heads * head_dim, "attention", family.qkv_bias)
    k: Node = Linear(f"{name}.k_proj", x, kv_heads * head_dim, "attention", family.qkv_bias)
    v = Linear(f"{name}.v_proj", x, kv_heads * head_dim, "attention", family.qkv_bias)
    if family.qk_norm:
        q = RmsNorm(f"{name}.q_norm", q, head_dim, epsilon)
        k = RmsNorm(f"{name}.k_norm", k, head_dim, epsilon)
    mixed = Attention(name, q, k, v, rotation, family.windows)
    return Linear(f"{name}.o_proj", mixed, x.width, "attention", family.o_bias)


def _mlp(settings: Settings, family: _Decoder, x: Node) -> Node:
    name, size = "model.layers.{layer}.mlp", settings.count("intermediate_size", high=MAX_WIDTH)
    gate = Linear(f"{name}.gate_proj", x, size, "ffn", family.mlp_bias)
    up = Linear(f"{name}.up_proj", x, size, "ffn", family.mlp_bias)
    return Linear(f"{name}.down_proj", GatedSilu(f"{name}.act_fn", gate, up), x.width, "ffn", family.mlp_bias)


def build_model(settings: Settings, stored: Container[str] = ()) -> Model:
    """The graph of a checkpoint. `stored` holds its tensors' names, which settle how embeddings are tied."""
    kind = settings.values.get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        settings.refuse("model_type", f"Tepin compiles {', '.join(_FAMILIES)}")
    architecture, define = _FAMILIES[kind]
    settings.require("architectures", [architecture])
    for key, harmless in _UNSUPPORTED.items():
        settings.require(key, *harmless)
    layers = settings.count("num_hidden_layers", high=MAX_LAYERS)
    hidden = settings.count("hidden_size", high=MAX_WIDTH)
    vocabulary = settings.count("vocab_size", high=MAX_VOCABULARY)
    epsilon = settings.number("rms_norm_eps", 1e-6, zero=True)
    family = define(settings, layers)

    stream, name = Stream("model:stream", hidden), "model.layers.{layer}"
    normed = RmsNorm(f"{name}.input_layernorm", stream, hidden, epsilon)
    x = Add(f"{name}.self_attn:residual", stream, _attention(settings, family, normed, epsilon))
    normed = RmsNorm(f"{name}.post_attention_layernorm", x, hidden, epsilon)
    layer = Add(f"{name}.mlp:residual", x, _mlp(settings, family, normed))

    # Hugging Face ties to whichever of the two is stored, and keeps them apart where both are.
    table, head = _EMBEDDING, _HEAD
    if settings.flag("tie_word_embeddings") and not (table in stored and head in stored):
        table = head = head if head in stored else table
    logits = Linear(
        "lm_head", RmsNorm("model.norm", stream, hidden, epsilon), vocabulary, "head", tied_to=head
    )
    embedding = Embedding("model.embed_tokens", vocabulary, hidden, table)
    return Model(stream, embedding, layer, layers, logits, settings.count(_CONTEXT, family.default_context))
