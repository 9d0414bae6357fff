"""How each tile instruction uses its slots, its regions (TILE-4), and the checks before it runs (TILE-5)."""

from collections.abc import Collection
from dataclasses import dataclass

from tepin_spec.config import ChipConfig
from tepin_spec.isa import MAX_DIMENSION, Collective, Format, RemoteOp, Scope, Unit
from tepin_spec.machine import Cause
from tepin_spec.ports import COMMAND_FIELDS

from . import remote, tensor, vector
from .collective import USES_K, WITHOUT_DATA, member_count, split_op
from .command import MX_FORMATS, Command, Operand
from .memory import Region

_F32 = (Format.F32,)
_PLAIN = (Format.F32, Format.BF16)
_ALIGNMENT: dict[int, int] = {Format.F32: 4, Format.BF16: 2}
_PORTS = {Unit.TENSOR: "tensor", Unit.VECTOR: "vector", Unit.COLLECTIVE: "endpoint", Unit.REMOTE: "remote"}


@dataclass(frozen=True)
class Use:
    """A slot that an instruction uses: the shape of its matrix, and what the instruction allows it to be."""

    slot: str
    operand: Operand
    rows: int
    columns: int
    formats: Collection[int]
    may_broadcast: bool = False

    def regions(self) -> list[Region]:
        """TILE-4: its elements and its scale plane, unless they are empty."""
        both = self.operand.elements(self.rows, self.columns), self.operand.scales(self.rows, self.columns)
        return [region for region in both if not region.empty]


def _tensor_uses(command: Command) -> list[Use]:
    """TU-1, TU-2."""
    m, n, k = command.m, command.n, command.k
    k_by_n = command.op in tensor.B_IS_K_BY_N
    pairs = [(Format.BF16, Format.BF16)] if k_by_n else list(tensor.GROUP_SIZES)
    b_rows, b_columns = (k, n) if k_by_n else (n, k)
    return [
        Use("d", command.d, m, n, _F32),
        Use("a", command.a, m, k, [a for a, _ in pairs]),
        Use("b", command.b, b_rows, b_columns, [b for a, b in pairs if a == command.a.format]),
    ]


def _vector_uses(command: Command) -> list[Use]:
    """VU-1, VU-2, VU-3, VU-6."""
    m, n = command.m, command.n
    if command.op in vector.REDUCTIONS:
        d = Use("d", command.d, m, 1, _F32)
    else:
        d = Use("d", command.d, m, n, MX_FORMATS if command.op in vector.QUANTISERS else _PLAIN)
    sources = [
        Use(slot, getattr(command, slot), m, n, (*_PLAIN, Format.IMM), may_broadcast=True)
        for slot in vector.source_slots(command.op)
    ]
    return [d, *sources]


def _collective_uses(config: ChipConfig, command: Command) -> list[Use]:
    """NET-2."""
    scope, operation = split_op(command.op)
    if operation in WITHOUT_DATA:
        return []
    columns = command.n
    if operation == Collective.ALLGATHER:
        columns += (member_count(config, scope) - 1) * command.k
    return [Use("d", command.d, command.m, columns, _F32), Use("a", command.a, command.m, command.n, _F32)]


def _uses(config: ChipConfig, command: Command) -> list[Use]:
    if command.unit == Unit.TENSOR:
        return _tensor_uses(command)
    if command.unit == Unit.VECTOR:
        return _vector_uses(command)
    if command.unit == Unit.REMOTE:
        return []  # GEN-1: its slots hold no matrices
    return _collective_uses(config, command)


def _sizes(command: Command) -> dict[str, int]:
    """Those of M, N and K that the instruction uses."""
    if command.unit == Unit.COLLECTIVE:
        _, operation = split_op(command.op)
        names = "" if operation in WITHOUT_DATA else "mnk" if operation in USES_K else "mn"
    else:
        names = "mn" if command.unit == Unit.VECTOR else "mnk"
    return {name: getattr(command, name) for name in names}


def _regions(config: ChipConfig, command: Command, slots: str) -> list[Region]:
    """TILE-4: the regions in the slice's own memory of the `slots` that the instruction uses."""
    if command.m == 0 or command.n == 0:  # TILE-5, step 3
        return []
    if command.unit == Unit.REMOTE:  # GEN-2: only the local region counts
        local_slot = "d" if command.op == RemoteOp.GET else "a"
        return [remote.local_region(command)] if local_slot in slots else []
    return [region for use in _uses(config, command) if use.slot in slots for region in use.regions()]


def reads(config: ChipConfig, command: Command) -> list[Region]:
    """TILE-4: the regions of the slice's own memory that a command may read."""
    accumulates = command.unit == Unit.TENSOR and command.op in tensor.ACCUMULATING
    return _regions(config, command, "dabc" if accumulates else "abc")


def writes(config: ChipConfig, command: Command) -> list[Region]:
    """TILE-4: the regions of the slice's own memory that it may write, with the gaps of an `allgather`."""
    return _regions(config, command, "d")


def used_fields(config: ChipConfig, command: Command) -> dict[str, int]:
    """PORT-7: the fields of the unit's `cmd` port that the instruction uses, with their values."""
    values = {"op": command.op, **_sizes(command)}
    for use in _uses(config, command):
        parts = ["address", "format"]
        if use.operand.format != Format.IMM:
            parts += ["stride", "broadcast", "stream"]
        if use.operand.format in MX_FORMATS:
            parts += ["scale_address", "scale_stride"]
        values |= {f"{use.slot}_{part}": getattr(use.operand, part) for part in parts}
    if command.unit == Unit.REMOTE:  # GEN-1
        for slot in "dac" if command.op == RemoteOp.PUT_FLAG else "da":
            operand = getattr(command, slot)
            values |= {f"{slot}_address": operand.address, f"{slot}_stride": operand.stride}
    return {name: int(values[name]) for name, _ in COMMAND_FIELDS[_PORTS[command.unit]] if name in values}


def _is_allowed(config: ChipConfig, use: Use) -> bool:
    """TILE-5, step 1."""
    return (
        use.operand.format in use.formats
        and (use.may_broadcast or not use.operand.broadcast)
        and (config.e5m2 or use.operand.format != Format.E5M2)
    )


def _has_no_such_root(config: ChipConfig, command: Command) -> bool:
    """NET-2."""
    if command.unit != Unit.COLLECTIVE:
        return False
    scope, operation = split_op(command.op)
    return operation == Collective.BROADCAST and command.k >= member_count(config, scope)


def _spans_chips(command: Command, chips: int) -> bool:
    """NET-1."""
    return command.unit == Unit.COLLECTIVE and split_op(command.op)[0] == Scope.SYSTEM and chips > 1


def _check_remote(config: ChipConfig, command: Command, slice_index: int, chip: int, chips: int) -> Cause:
    """GEN-2."""
    peer_chip, peer_slice = remote.peer(command)
    if peer_chip >= chips or peer_slice >= config.slices or (peer_chip, peer_slice) == (chip, slice_index):
        return Cause.BAD_OPERAND
    flag = remote.flag_region(command)
    if not flag.empty and flag.address % remote.FLAG_BYTES:
        return Cause.MISALIGNED
    regions = remote.local_region(command), remote.peer_region(command), flag
    if any(region.end > config.hbm_bytes for region in regions if not region.empty):
        return Cause.BAD_ADDRESS
    return Cause.NONE


def _is_aligned(operand: Operand) -> bool:
    """TILE-5, step 2."""
    alignment = _ALIGNMENT.get(operand.format, 1)
    return operand.address % alignment == 0 and operand.stride % alignment == 0


def check(config: ChipConfig, command: Command, slice_index: int = 0, chip: int = 0, chips: int = 1) -> Cause:
    """TILE-5: the trap that a command raises on that slice of that chip, or `Cause.NONE`."""
    uses = _uses(config, command)
    if (
        any(size > MAX_DIMENSION for size in _sizes(command).values())
        or not all(_is_allowed(config, use) for use in uses)
        or _has_no_such_root(config, command)
        or _spans_chips(command, chips)
    ):
        return Cause.BAD_OPERAND
    if command.unit == Unit.REMOTE:
        return _check_remote(config, command, slice_index, chip, chips)
    if not all(_is_aligned(use.operand) for use in uses):
        return Cause.MISALIGNED
    if any(region.end > config.hbm_bytes for region in _regions(config, command, "dabc")):
        return Cause.BAD_ADDRESS
    return Cause.NONE
