"""The golden: teacher-forced logits of the unmodified Hugging Face model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tepin_spec.errors import InputError
from tepin_verif.golden.checkpoint import Folder, Tokens, load_config, load_model, teacher_forced, token_batch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
DEVICES = ("auto", "cpu", "cuda")


@dataclass(frozen=True, eq=False)
class GoldenRun:
    """FP32 logits, tokens × vocabulary, with the dtype and device that computed them."""

    logits: np.ndarray
    dtype: str
    device: str

    @property
    def description(self) -> str:
        return describe_golden(self.dtype, self.device)


def describe_golden(dtype: str, device: str) -> str:
    """What ran, in words for a report."""
    if device == "cuda":
        return f"Hugging Face in {dtype.upper()} on a GPU"
    if dtype == "bf16":
        return "Hugging Face in BF16 on the CPU, with linear layers summed by FP32 kernels"
    return "Hugging Face in FP32 on the CPU"


@contextmanager
def fitting_the_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError("the golden does not fit in the GPU's free memory; choose the device cpu") from error


class WidenedLinear(TorchFunctionMode):
    """Computes BF16 linear layers with FP32 kernels: widen, multiply, round once.

    BF16 kernels accumulate in FP32 too, so only the order of the sum differs. They are several times slower
    on a CPU that has no BF16 instructions.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is functional.linear and not kwargs and args[0].dtype == torch.bfloat16:
            return function(*(None if operand is None else operand.float() for operand in args)).bfloat16()
        return function(*args, **(kwargs or {}))


def choose_device(dtype: str, device: str) -> str:
    """Resolves `device` to "cpu" or "cuda". FP32 runs on the CPU, and BF16 on a GPU where there is one."""
    if dtype not in DTYPES:
        raise InputError(f"the golden's dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    if device not in DEVICES:
        raise InputError(f"the golden's device must be one of {', '.join(DEVICES)}, not {device!r}")
    if device == "auto":
        return "cuda" if dtype == "bf16" and torch.cuda.is_available() else "cpu"
    if device == "cuda" and dtype == "fp32":
        raise InputError("the FP32 golden always runs on the CPU; choose the device auto or cpu")
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no GPU; install a CUDA build of it, or choose the device auto or cpu")
    return device


def golden_logits(folder: Folder, tokens: Tokens, *, dtype: str = "fp32", device: str = "auto") -> GoldenRun:
    """Runs the checkpoint in `folder` over `tokens`. Row i of the logits predicts token i + 1."""
    device = choose_device(dtype, device)
    batch = token_batch(tokens, load_config(folder))
    model = load_model(folder, DTYPES[dtype])
    with fitting_the_gpu(), WidenedLinear() if (dtype, device) == ("bf16", "cpu") else nullcontext():
        return GoldenRun(teacher_forced(model.to(device), batch), dtype, device)
