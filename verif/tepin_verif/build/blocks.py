"""The Verilog of one block inside an IP, for a proof about that block alone."""

import importlib
from typing import Any


def emitted_block(path: str, *args: Any, **kwargs: Any) -> tuple[str, dict[str, str]]:
    """The top module's name and the files of `tepin_hw.<path>(*args, **kwargs)`."""
    from tepin_hw.generate import emit_block  # only a proof pays for this import

    module, _, name = path.rpartition(".")
    design = emit_block(getattr(importlib.import_module(f"tepin_hw.{module}"), name), *args, **kwargs)
    return design.top, design.files
