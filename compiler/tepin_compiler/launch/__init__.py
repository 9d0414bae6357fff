"""Users' kernels: their signatures, their files, and programs that run one alone on arrays."""

from .loader import KernelFile, load_kernels
from .program import KernelProgram, build
from .signature import Kernel

__all__ = ["Kernel", "KernelFile", "KernelProgram", "build", "load_kernels"]
