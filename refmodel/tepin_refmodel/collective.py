"""What both ends of a link agree on: members, headers and flits (NET-1, NET-4, NET-7, NET-8).

A flit is an integer. A message is a header or status flit and the payloads that follow it.
"""

import math
from dataclasses import dataclass

import numpy as np

from tepin_spec.config import ChipConfig
from tepin_spec.isa import SCOPE_SHIFT, Collective, Scope

from .fp32 import Words

Message = list[int]

MATCH, MISMATCH = 0, 1
USES_K = (Collective.ALLGATHER, Collective.BROADCAST)
WITHOUT_DATA = (Collective.BARRIER, Collective.HALT)


def join_op(scope: int, operation: int) -> int:
    """NET-8: a collective's funct7."""
    return scope << SCOPE_SHIFT | operation


def split_op(op: int) -> tuple[Scope, Collective]:
    """NET-8: the scope and operation in a funct7."""
    scope, operation = divmod(op, 1 << SCOPE_SHIFT)
    return Scope(scope), Collective(operation)


def member_count(config: ChipConfig, scope: Scope) -> int:
    """NET-1: R."""
    return config.slices_per_group if scope == Scope.GROUP else config.slices


def rank(config: ChipConfig, scope: Scope, slice_index: int) -> int:
    """NET-1."""
    return slice_index % member_count(config, scope)


@dataclass(frozen=True)
class Header:
    """NET-4, NET-8."""

    scope: Scope
    operation: Collective
    m: int
    n: int
    k: int

    @classmethod
    def from_flit(cls, flit: int) -> "Header":
        return cls(*split_op(flit & 0x7F), flit >> 16 & 0xFFFF, flit >> 32 & 0xFFFF, flit >> 48 & 0xFFFF)

    def to_flit(self) -> int:
        return join_op(self.scope, self.operation) | self.m << 16 | self.n << 32 | self.k << 48

    def payload_flits(self, config: ChipConfig) -> int:
        """NET-7: the length of one payload."""
        return self.m * math.ceil(self.n / _words_in_flit(config))


def _words_in_flit(config: ChipConfig) -> int:
    return config.link_bytes_per_cycle // 4


def pack(config: ChipConfig, matrix: Words) -> list[int]:
    """NET-7: a matrix as a payload."""
    width = _words_in_flit(config)
    return [
        int.from_bytes(row[start : start + width].astype("<u4").tobytes(), "little")
        for row in matrix
        for start in range(0, len(row), width)
    ]


def unpack(config: ChipConfig, header: Header, payload: list[int]) -> Words:
    """NET-7: a payload as a matrix."""
    if len(payload) != header.payload_flits(config):
        raise ValueError(f"the payload must be {header.payload_flits(config)} flits, not {len(payload)}")
    data = b"".join(flit.to_bytes(config.link_bytes_per_cycle, "little") for flit in payload)
    padded_columns = header.n + -header.n % _words_in_flit(config)
    return np.frombuffer(data, "<u4").reshape(header.m, padded_columns)[:, : header.n]
