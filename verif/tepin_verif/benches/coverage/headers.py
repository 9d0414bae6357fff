"""The bins of a collective's header, for both ends of a link (NET-4, NET-8)."""

from tepin_refmodel.collective import WITHOUT_DATA, Header
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Scope

from .group import Cross, Model, Point
from .unit import SIZES, size_bin


def _has_size(op: str, size: str) -> bool:
    return Collective[op] not in WITHOUT_DATA and size != "over 1024"


def model(config: ChipConfig) -> Model:
    return (
        Point("op", (op.name for op in Collective)),
        Point("scope", (scope.name for scope in Scope)),
        Cross("op_x_scope", ("op", "scope"), lambda op, scope: op != "HALT" or scope == "CHIP"),
        Point("m", ("0", "1", "several", "over 1024")),
        Point(
            "n",
            (size for size in ("0", *SIZES) if size != "part of a step" or config.link_bytes_per_cycle > 8),
        ),
        Cross("op_x_m", ("op", "m"), _has_size),
        Cross("op_x_n", ("op", "n"), _has_size),
    )


def bins(config: ChipConfig, header: Header) -> dict[str, object]:
    """A size above 0 counts only if a payload moved."""
    rows = str(header.m) if header.m <= 1 else "several" if header.m <= 1024 else "over 1024"
    columns = size_bin(header.n, config.link_bytes_per_cycle // 4)
    return {
        "op": header.operation.name,
        "scope": header.scope.name,
        "m": [rows] * (header.n > 0 or not header.m),
        "n": [columns] * (header.m > 0 or not header.n),
    }
