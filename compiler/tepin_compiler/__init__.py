"""From a Hugging Face checkpoint to one program for each slice. `docs/compiler.md` is the manual."""

from .assembly import assemble, disassemble, listing, load_executable
from .compile import ModelFacts, compile_model, inspect_model, local_folder
from .precision import PRECISIONS

__all__ = [
    "PRECISIONS",
    "ModelFacts",
    "assemble",
    "compile_model",
    "disassemble",
    "inspect_model",
    "listing",
    "load_executable",
    "local_folder",
]
