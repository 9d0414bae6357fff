"""The `tepin` command: thin wrappers of the Python API, and its errors as exit statuses."""

import os
import signal
import sys
import threading
from typing import Annotated, NoReturn

import typer

import tepin

from . import (
    divergence,
    doctor,
    estimation,
    generation,
    models,
    mutation,
    ppa,
    programs,
    proofs,
    regression,
    sdk,
    simulation,
    sweep,
    tuning,
    verification,
)
from .output import Failed, plain, system_failure

INTERRUPTED = 130
_CALLBACK_SECONDS = 0.05

app = typer.Typer(
    help="Generates an LLM inference chip as Verilog, and shows that it computes the right thing.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    generation.generate,
    models.compile,
    models.run,
    verification.verify,
    divergence.diverge,
    estimation.estimate,
    tuning.tune,
    ppa.ppa,
    sweep.sweep,
    simulation.sim,
    regression.regress,
    mutation.mutate,
    proofs.prove,
    programs.exec,
    programs.disasm,
    sdk.sdk,
    doctor.doctor,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tepin {tepin.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Exit status: 0 success, 1 a comparison failed, 2 bad input, 3 a tool failed, a trap or a hang."""


def _fail(message: object, status: int) -> NoReturn:
    print(f"tepin: error: {plain(str(message))}", file=sys.stderr)
    sys.exit(status)


def _keep_interrupt(event: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that arrives in a callback, such as Numba's from LLVM. Send it again."""
    if isinstance(event.exc_value, KeyboardInterrupt):
        threading.Timer(_CALLBACK_SECONDS, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(event)


def main() -> None:
    # A job scheduler's SIGTERM cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = _keep_interrupt
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    try:
        try:
            app(prog_name="tepin")
        finally:
            sys.stdout.flush()  # here, so that a full disk is reported like any other failure
    except Failed:
        sys.exit(1)
    except tepin.TepinError as error:
        _fail(error, error.exit_status)
    except OSError as error:
        _fail(system_failure(error), tepin.ToolError.exit_status)
    except MemoryError:
        _fail("out of memory. Use a smaller model, context or chip.", tepin.ToolError.exit_status)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
