"""The remote unit: its regions, its requests, and how it serves those of others (GEN-1, GEN-9, GEN-10)."""

from collections.abc import Sequence

from tepin_spec.config import ChipConfig
from tepin_spec.isa import PEER_CHIP_SHIFT, RemoteOp
from tepin_spec.machine import Cause
from tepin_spec.packets import Kind

from .command import Command, Operand
from .memory import BusError, Region, Storage
from .packet import Packet

FLAG_BYTES = 4


def peer(command: Command) -> tuple[int, int]:
    """GEN-1: the peer's chip and slice."""
    return divmod(command.k, 1 << PEER_CHIP_SHIFT)


def _runs(command: Command, operand: Operand) -> Region:
    """GEN-1: M runs of N bytes, whatever the slot's format and flags."""
    return Region(operand.address, operand.stride, command.m, command.n)


def local_region(command: Command) -> Region:
    """GEN-1: what a `get` writes, or a `put` reads, in the slice's own memory."""
    return _runs(command, command.d if command.op == RemoteOp.GET else command.a)


def peer_region(command: Command) -> Region:
    """GEN-1: what a `get` reads, or a `put` writes, in the peer."""
    return _runs(command, command.a if command.op == RemoteOp.GET else command.d)


def flag_region(command: Command) -> Region:
    """GEN-2: the flag in the peer. It is empty unless the command is a `put.flag`."""
    return Region(command.c.address, 0, int(command.op == RemoteOp.PUT_FLAG), FLAG_BYTES)


def pieces(config: ChipConfig, region: Region) -> list[tuple[int, int]]:
    """GEN-10: the address and size of each packet's part of a region, in order."""
    width = config.link_bytes_per_cycle
    return [
        (start + at, min(width, size - at)) for start, size in region.runs() for at in range(0, size, width)
    ]


def _read(memory: Storage, address: int, size: int) -> tuple[int, bool]:
    """GEN-9: a packet's data, which is zero if the read failed, and whether it did."""
    try:
        return int.from_bytes(memory.read(address, size), "little"), False
    except BusError:
        return 0, True


def _write_fails(memory: Storage, address: int, data: bytes) -> bool:
    try:
        memory.write(address, data)
    except BusError:
        return True
    return False


def requests(
    config: ChipConfig, memory: Storage, command: Command, slice_index: int, chip: int
) -> tuple[list[Packet], Cause]:
    """GEN-10: a command's requests in order, and `BUS_ERROR` if a read of their data failed."""
    route = (*peer(command), chip, slice_index)
    theirs = pieces(config, peer_region(command))
    if command.op == RemoteOp.GET:
        return [Packet(Kind.GET, *route, address, size) for address, size in theirs], Cause.NONE
    packets, cause = [], Cause.NONE
    for (source, size), (address, _) in zip(pieces(config, local_region(command)), theirs, strict=True):
        data, failed = _read(memory, source, size)
        packets.append(Packet(Kind.PUT, *route, address, size, data))
        if failed:  # PORT-7: a bus error does not shorten the work
            cause = Cause.BUS_ERROR
    if command.op == RemoteOp.PUT_FLAG:
        packets.append(Packet(Kind.FLAG, *route, command.c.address, FLAG_BYTES, command.c.stride))
    return packets, cause


def serve(memory: Storage, request: Packet) -> Packet:
    """GEN-9: does what a request asks in the server's memory, and gives the response."""
    if request.kind == Kind.GET:
        kind = Kind.DATA
        data, failed = _read(memory, request.address, request.size)
    else:
        kind = Kind.ACK
        data, failed = 0, _write_fails(memory, request.address, request.payload)
    route = request.source_chip, request.source_slice, request.chip, request.slice
    return Packet(kind, *route, request.address, request.size, data, int(failed))


def receive(config: ChipConfig, memory: Storage, command: Command, responses: Sequence[Packet]) -> Cause:
    """GEN-10: takes all of a command's responses in order, and writes those of a `get` to D.

    Gives `BUS_ERROR` if a response has `error` or a write failed (GEN-2).
    """
    failures = [bool(response.error) for response in responses]
    if command.op == RemoteOp.GET:
        for (address, _), response in zip(pieces(config, local_region(command)), responses, strict=True):
            failures.append(_write_fails(memory, address, response.payload))
    return Cause.BUS_ERROR if any(failures) else Cause.NONE
