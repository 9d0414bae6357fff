"""The input of the end-to-end gate: a model-written English text that ships with the package."""

from importlib import resources
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from tepin_spec.errors import InputError
from tepin_verif.golden.checkpoint import LOCAL_ONLY, Folder, load_config, reading, token_batch

GATE_TOKEN_COUNT = 1024

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_SEED = 0


def gate_text() -> str:
    """About 1,100 words of prose on unrelated subjects, in several registers."""
    return resources.files(__package__).joinpath("gate_text.txt").read_text(encoding="utf-8")


def gate_tokens(folder: Folder, count: int = GATE_TOKEN_COUNT) -> list[int]:
    """The first `count` tokens of `gate_text`, or seeded ids if `folder` holds no tokenizer."""
    config = load_config(folder)
    context = getattr(config, "max_position_embeddings", count)
    if not 1 <= count <= context:
        raise InputError(f"the gate takes from 1 to {context} tokens, the model's context, not {count}")
    if not any((Path(folder) / name).is_file() for name in _TOKENIZER_FILES):
        # Unlike numpy's newer generators, this one keeps its stream from release to release.
        return np.random.RandomState(_SEED).randint(config.vocab_size, size=count).tolist()

    with reading("the tokenizer", folder):
        tokens = AutoTokenizer.from_pretrained(folder, **LOCAL_ONLY).encode(gate_text())
    if count > len(tokens):
        raise InputError(f"the gate's text has only {len(tokens)} tokens, not {count}; ask for fewer")
    return token_batch(tokens[:count], config)[0].tolist()
