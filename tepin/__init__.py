"""Tepin: a generator of an LLM inference chip, and the co-verification framework that shows it right.

The names here are the public API, which `docs/python.md` describes. Each function does the job of the
command of the same name. Heavy libraries load only when a job needs them.
"""

from importlib.metadata import version

from tepin_spec.config import ChipConfig, load_config
from tepin_spec.errors import ChipError, InputError, TepinError, ToolError

from .api.divergence import Divergence, diverge
from .api.doctor import doctor
from .api.estimation import Estimate, estimate
from .api.generation import Generated, generate
from .api.models import Compiled, Run, compile, run
from .api.mutation import Mutation, mutate
from .api.ppa import Ppa, ppa
from .api.programs import Execution, disasm, exec
from .api.proofs import Proofs, prove
from .api.regression import Regression, regress
from .api.sdk import Sdk, sdk
from .api.simulation import sim
from .api.sweep import Sweep, sweep
from .api.tuning import Tuning, tune
from .api.verification import Verification, verify

__version__ = version("tepin")

__all__ = [
    "ChipConfig",
    "ChipError",
    "Compiled",
    "Divergence",
    "Estimate",
    "Execution",
    "Generated",
    "InputError",
    "Mutation",
    "Ppa",
    "Proofs",
    "Regression",
    "Run",
    "Sdk",
    "Sweep",
    "TepinError",
    "ToolError",
    "Tuning",
    "Verification",
    "compile",
    "disasm",
    "diverge",
    "doctor",
    "estimate",
    "exec",
    "generate",
    "load_config",
    "mutate",
    "ppa",
    "prove",
    "regress",
    "run",
    "sdk",
    "sim",
    "sweep",
    "tune",
    "verify",
]
