"""What a fault is, and what the comparisons must make of it."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest import MonkeyPatch

from tepin_spec.program import Program

L0, L1 = "model.layers.0", "model.layers.1"


@dataclass(frozen=True)
class Tamper:
    """A fault at the pins of the IP `at`, or with "links" on the wires between the slices and the network.

    `pins` gives some of them a Verilog expression. In it, `x` is the pin as the surroundings see it and
    `inner_x` as the IP does. While the vector unit runs a command for which `isolates` holds, it runs no
    other, and `isolated` is high. `pattern` finds, in a program, the value of the Verilog's `pattern`.
    """

    at: str
    pins: dict[str, str]
    isolates: str = "0"
    pattern: Callable[[Program], int] = lambda program: 0


@dataclass(frozen=True, kw_only=True)
class Fault:
    """`patch` changes Python code, and `tamper` the Verilog.

    The comparisons in `fails` must fail, and no other. `op` is where the fault first shows. `culprit` must be
    the verdict's first suspect or, where the comparisons cannot tell it from `behind`, its second.

    The rest keeps the cost down. `touches` are the model's comparisons that run the faulty part. `bench` is
    the IP and test, and `top` the top bench's test, that stand for the whole of `ip` and `top`.
    """

    name: str
    op: str
    culprit: str
    fails: set[str]
    behind: str | None = None
    step: int = 0
    patch: Callable[[MonkeyPatch], None] = lambda patch: None
    tamper: Tamper | None = None
    precision: str = "mxfp8"
    touches: tuple[str, ...]
    bench: tuple[str, str] | None = None
    top: str | None = None

    @property
    def layer(self) -> int | None:
        return int(self.op.split(".")[2]) if self.op.startswith("model.layers.") else None
