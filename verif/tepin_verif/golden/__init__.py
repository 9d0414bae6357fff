"""The golden model, its twin and the gate between them.

The golden is the unmodified Hugging Face model. The twin is the same model with the chip's quantisation
faked in PyTorch. This package imports no other part of Tepin, so it shares no mistake with what it judges.
"""

from tepin_verif.golden.checkpoint import FAMILIES
from tepin_verif.golden.metrics import KL_FACTOR, KL_FLOOR, Agreement, Verdict, compare, gate, perplexity
from tepin_verif.golden.model import GoldenRun, golden_logits
from tepin_verif.golden.random_model import save_random_model
from tepin_verif.golden.text import GATE_TOKEN_COUNT, gate_text, gate_tokens
from tepin_verif.golden.twin import PRECISIONS, Precision, load_twin, twin_logits

__all__ = [
    "FAMILIES",
    "GATE_TOKEN_COUNT",
    "KL_FACTOR",
    "KL_FLOOR",
    "PRECISIONS",
    "Agreement",
    "GoldenRun",
    "Precision",
    "Verdict",
    "compare",
    "gate",
    "gate_text",
    "gate_tokens",
    "golden_logits",
    "load_twin",
    "perplexity",
    "save_random_model",
    "twin_logits",
]
