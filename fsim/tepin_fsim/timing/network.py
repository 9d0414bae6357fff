"""Collectives (NET-4), and copies and flags over the mesh (GEN-10) and the scale-up port (ETH-4).

A slice that is not in the sample is never late for a collective. It sends what its sampled counterpart does,
so a copy to such a slice also comes back: the same bytes and flag arrive at the sender.
"""

import numpy as np

from tepin_spec.isa import SCOPE_SHIFT, Collective, RemoteOp, Scope

from ..native.checks import OPERATION_MASK
from ..native.primitives import Record, compiled, inlined, pointer
from .cache import access
from .state import ENDPOINT, FLAGS_KEPT, NEVER, SLICE_BYTES, slice_at


@inlined
def sampled(s: Record, place: int) -> Record:
    return slice_at(s.slices + place * SLICE_BYTES)


@inlined
def _wake(s: Record, other: Record, at: float) -> None:
    other.next_at, s.signalled = min(other.next_at, at), True


@compiled
def join_collective(s: Record, entry: Record) -> None:
    """Holds the endpoint until every sampled member has sent the same header."""
    operation = entry.code & OPERATION_MASK
    uses_k = operation == Collective.ALLGATHER or operation == Collective.BROADCAST
    s.header = 1 + (entry.code | entry.m << 8 | entry.n << 24 | (entry.k if uses_k else 0) << 40)
    s.arrived, s.stations[ENDPOINT].at = s.now, NEVER
    in_group = entry.code >> SCOPE_SHIFT == Scope.GROUP
    first, count = (s.group_first, s.group_count) if in_group else (s.chip_first, s.chip_count)
    start = s.now
    for place in range(first, first + count):
        if sampled(s, place).header != s.header:
            return
        start = max(start, sampled(s, place).arrived)
    for place in range(first, first + count):
        member = sampled(s, place)
        member.header, member.stations[ENDPOINT].at = 0, start
        _wake(s, member, start)


@inlined
def _receiver(s: Record, entry: Record) -> Record:
    place = pointer(s.places, np.int32)[entry.peer]
    return sampled(s, place) if place >= 0 else s


@inlined
def _leaves_chip(s: Record, entry: Record) -> bool:
    slices = s.core.groups * s.core.group_size
    return entry.peer // slices != s.core.index // slices


@inlined
def _leaves_group(s: Record, entry: Record) -> bool:
    return entry.peer // s.core.group_size != s.core.index // s.core.group_size


@inlined
def _frame_cycles(chip: Record) -> float:
    return chip.frame_beats / chip.ethernet_share


@inlined
def _frame_delay(chip: Record, frames: float) -> float:
    """Frames keep their order (ETH-2), so the last of several takes the longest of their delays."""
    spread = chip.most_frame_delay - chip.least_frame_delay
    return chip.port_cycles + chip.least_frame_delay + spread * frames / (frames + 1)


@compiled
def send_packets(s: Record, entry: Record, packets: float) -> None:
    """Books the shared links for them and their responses."""
    chip = s.chip
    if _leaves_group(s, entry):
        group = sampled(s, s.group_first)
        group.switch_free = max(group.switch_free, s.now) + packets * s.group_load
    if _leaves_chip(s, entry):
        frames, own = packets * s.chip_load, sampled(s, s.chip_first)
        for port in (own, sampled(s, _receiver(s, entry).chip_first)):
            port.wire_free = max(port.wire_free, s.now) + frames * _frame_cycles(chip)
        round_trip = 2 * _frame_delay(chip, chip.packet_window)
        own.window_free = max(own.window_free, s.now) + frames * round_trip / chip.packet_window


@inlined
def _land_flag(s: Record, peer: Record, entry: Record, lands: float) -> None:
    flag = peer.flags[peer.flag_count % FLAGS_KEPT]
    flag.address, flag.value, flag.lands = entry.flag_address, entry.flag_value, lands
    peer.flag_count += 1
    pointer(peer.core.hbm + flag.address, np.uint32)[0] = flag.value
    if peer.awaits_flag:
        peer.core_at = max(peer.now, s.now)
        _wake(s, peer, peer.core_at)


@compiled
def end_copy(s: Record, station: Record, entry: Record) -> float:
    """Once its last packet is booked: gives the cycle of its last response."""
    chip, peer = s.chip, _receiver(s, entry)
    sent, delay = station.free + access(peer, entry.far), chip.mesh_round_trip / 2
    if _leaves_group(s, entry):
        sent = max(sent, sampled(s, s.group_first).switch_free)
        delay += chip.switch_round_trip / 2
    lands, finish = sent + delay, sent + 2 * delay
    if _leaves_chip(s, entry):
        own = sampled(s, s.chip_first)
        delay = _frame_delay(chip, station.cycles * s.chip_load)
        sent = max(sent, station.began + station.cycles * s.chip_load * _frame_cycles(chip))
        # Responses share the port with requests, but the first of them leave a delay later.
        lands = max(sent + delay, own.wire_free, own.window_free - delay)
        finish = max(lands + delay, max(own.wire_free, sampled(s, peer.chip_first).wire_free) + 2 * delay)
    if entry.code == RemoteOp.PUT_FLAG:
        _land_flag(s, peer, entry, lands)
    return finish


@compiled
def flag_lands(s: Record, address: int, least: int) -> float:
    """The cycle from which the word is at least `least` (GEN-3), or `NEVER` if no such flag is on its way."""
    if pointer(s.core.hbm + address, np.uint32)[0] < least:
        return NEVER
    lands = s.now
    for number in range(s.flag_count - 1, max(s.flag_count - FLAGS_KEPT, 0) - 1, -1):
        flag = s.flags[number % FLAGS_KEPT]
        if flag.address == address:
            if flag.value < least:
                break
            lands = max(s.now, flag.lands)
            if flag.lands <= s.now:
                break
    return lands if least else s.now
