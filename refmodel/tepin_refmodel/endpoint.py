"""A slice's end of its collective link (NET-2, NET-5, NET-8, NET-9)."""

from dataclasses import replace

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Scope, Unit
from tepin_spec.machine import Cause

from .collective import (
    MISMATCH,
    USES_K,
    WITHOUT_DATA,
    Header,
    Message,
    join_op,
    member_count,
    pack,
    rank,
    split_op,
    unpack,
)
from .command import Command
from .memory import Storage


def halt_command() -> Command:
    """NET-5: what a halting slice sends."""
    return Command(Unit.COLLECTIVE, join_op(Scope.CHIP, Collective.HALT))


def header_of(command: Command) -> Header:
    """NET-4: the header, with 0 for each size that the collective does not use."""
    scope, operation = split_op(command.op)
    if operation in WITHOUT_DATA:
        return Header(scope, operation, 0, 0, 0)
    return Header(scope, operation, command.m, command.n, command.k if operation in USES_K else 0)


def sends_payload(config: ChipConfig, slice_index: int, header: Header) -> bool:
    """NET-8: whether any flit follows that slice's header."""
    if header.operation == Collective.BROADCAST and rank(config, header.scope, slice_index) != header.k:
        return False
    return header.payload_flits(config) > 0


def send(config: ChipConfig, slice_index: int, memory: Storage, command: Command) -> Message:
    """NET-8: the flits that go up."""
    header = header_of(command)
    if not sends_payload(config, slice_index, header):
        return [header.to_flit()]
    return [header.to_flit(), *pack(config, command.a.read_fp32(memory, header.m, header.n))]


def receive(config: ChipConfig, memory: Storage, command: Command, down: Message) -> Cause:
    """NET-2, NET-9: writes the results to D, and gives the cause that `done` reports."""
    status, *results = down
    if status == MISMATCH:
        return Cause.COLLECTIVE_MISMATCH
    header = header_of(command)
    length = header.payload_flits(config)
    payloads = member_count(config, header.scope) if header.operation == Collective.ALLGATHER else 1
    for r in range(payloads):
        share = replace(command.d, address=command.d.address + 4 * r * header.k)
        share.write_fp32(memory, unpack(config, header, results[r * length : (r + 1) * length]))
    return Cause.NONE
