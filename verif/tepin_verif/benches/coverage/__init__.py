"""Functional coverage: what each bench's monitors must have seen before its IP is signed off.

The module of an IP's name holds `model(config)`, its points and crosses, and `Collector`, which samples them.
"""

from importlib import import_module
from types import ModuleType

from tepin_spec.config import ChipConfig
from tepin_spec.ports import channels

from .group import Cross, Model, Point, bins_of

__all__ = ["Cross", "Model", "Point", "points"]

HANDSHAKES = ("transfer", "stalled", "back_to_back")
RESET = Point("reset", ("in traffic", "traffic after"))


def points(ip: str, config: ChipConfig) -> dict[str, tuple[str, ...]]:
    """The bins of each point of an IP's bench. All have `handshake`, with three bins for each stream."""
    streams = (name for name, channel in channels(ip, config).items() if channel.kind == "stream")
    handshakes = tuple(f"{name}/{kind}" for name in streams for kind in HANDSHAKES)
    return {"handshake": handshakes, **bins_of(model_of(ip, config))}


def module_of(ip: str) -> ModuleType:
    return import_module(f"{__name__}.{ip}")


def model_of(ip: str, config: ChipConfig) -> Model:
    return (RESET, *module_of(ip).model(config))
