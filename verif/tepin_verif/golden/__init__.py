"""The golden model, its twin and the gate between them."""

from tepin_verif.golden.random_model import save_random_model

__all__ = ["save_random_model"]
