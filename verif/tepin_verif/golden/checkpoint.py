"""Loads and runs a Hugging Face model from a local folder: safetensors only, and never the folder's code."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

from tepin_spec.errors import InputError

Folder = str | os.PathLike[str]
Tokens = Sequence[int] | np.ndarray

FAMILIES = ("llama", "mistral", "mixtral", "granite", "granitemoe", "qwen2", "qwen3")
"""The values of `model_type` that have a twin."""

LOCAL_ONLY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides the progress bars and notices of transformers, and then restores the caller's settings."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def reading(what: str, folder: Folder) -> Iterator[None]:
    """Reports a failure to read `what` as bad input."""
    try:
        with quiet_transformers():
            yield
    # A damaged file surfaces as any of a dozen types; the tokenizers library raises bare `Exception`.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot read {what} in {folder}: {cause.rstrip('.')}. Fetch or save the checkpoint again"
        ) from error


def load_config(folder: Folder) -> Any:
    """The checkpoint's configuration, as transformers reads it."""
    if not (Path(folder) / "config.json").is_file():
        raise InputError(f"{folder} has no config.json; give the folder of a Hugging Face checkpoint")
    with reading("config.json", folder):
        return AutoConfig.from_pretrained(folder, **LOCAL_ONLY)


def load_model(folder: Folder, dtype: torch.dtype, **options: Any) -> Any:
    """The model on the CPU, ready for inference. `options` go to `from_pretrained`."""
    config = load_config(folder)
    if not any(Path(folder).glob("*.safetensors")):
        raise InputError(
            f"{folder} has no .safetensors file, and pickled weights are never loaded; "
            "convert the checkpoint to safetensors"
        )
    if hasattr(config, "num_local_experts"):
        # Hugging Face's plain loop over the experts: its grouped kernels are slow in BF16 on a CPU.
        options["experts_implementation"] = "eager"
    with reading("the weights", folder):
        model, found = AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **LOCAL_ONLY,
            **options,
        )
    # transformers fills both kinds with random values, which would make a wrong golden.
    wrong = sorted([*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])])
    if wrong:
        raise InputError(
            f"{folder} lacks {wrong[0]} in the shape that config.json implies ({len(wrong)} such in all); "
            "use weights and a config.json from the same checkpoint"
        )
    return model.eval().requires_grad_(False)


def token_batch(tokens: Tokens, config: Any) -> torch.Tensor:
    """`tokens` as a batch of one sequence, refused unless the model can take them."""
    ids = np.asarray(tokens)
    if ids.ndim != 1 or ids.size == 0 or ids.dtype.kind not in "iu":
        raise InputError("tokens must be a flat list of at least one integer id")
    outside = ids[(ids < 0) | (ids >= config.vocab_size)]
    if outside.size:
        raise InputError(f"token ids must be from 0 to {config.vocab_size - 1}, not {outside[0]}")
    context = getattr(config, "max_position_embeddings", ids.size)
    if ids.size > context:
        raise InputError(f"{ids.size} tokens exceed the model's context of {context}; give fewer")
    return torch.from_numpy(ids.astype(np.int64))[None]


def teacher_forced(model: Any, batch: torch.Tensor) -> np.ndarray:
    """FP32 logits with a row for each token of `batch`: row i predicts token i + 1."""
    with torch.inference_mode():
        logits = model(batch.to(model.device), use_cache=False).logits
    return logits[0].float().cpu().numpy()
