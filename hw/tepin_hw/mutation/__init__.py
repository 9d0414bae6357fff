"""Plants a designer's mistakes in an IP, each behind a value of one select input (docs/mutation.md)."""

from .planting import SELECT_MODULE, Mutant, emit_mutants, survey

__all__ = ["SELECT_MODULE", "Mutant", "emit_mutants", "survey"]
