"""Collectives over every slice of a system, from a chip's collectives and puts between chips (NET-1).

A *lane* is the slices that have the same index in their chips. Each lane carries a strip of the columns
between the chips, and a collective within each chip then joins the strips.

Why nothing races (GEN-6, GEN-7): a lane numbers its exchanges from 1, and that number is the value of each
flag. A flag has one sender, and its receiver waits for every value. Exchanges take the two halves of the
mailbox in turn. A peer writes for exchange e only after this slice's flag of e − 1, which released all that
this slice did with that half in e − 2.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tepin_spec.config import ChipConfig
from tepin_spec.isa import MAX_DIMENSION, PEER_CHIP_SHIFT

from . import instructions
from .butterfly import Round, channels, rounds
from .control import Variable, store
from .instructions import Flag
from .scalars import Int
from .tiles import Tile
from .trace import KernelError

_LONGEST_RUN = MAX_DIMENSION // 64 * 16  # in words, and whole packets on any link


@dataclass(frozen=True)
class Mailbox:
    """Memory at the same addresses in every slice: two halves of `rows` × `columns` words, and the flags.

    The flags are `flag_words` words, which must be zero when a run begins.
    """

    address: int
    rows: int
    columns: int
    flags: int

    @staticmethod
    def flag_words(chips: int) -> int:
        return channels(chips)

    @staticmethod
    def columns_for(config: ChipConfig, chips: int, *, reduced: int, gathered: int) -> int:
        """To reduce or broadcast up to `reduced` columns, and gather up to `gathered` from each slice."""
        return max((1 + channels(chips) + config.slices) * _strip_pitch(config, reduced), chips * gathered)


def _strip_pitch(config: ChipConfig, columns: int) -> int:
    """An even share in whole packets (GEN-10), so a narrow tile leaves some lanes idle."""
    packet = config.link_bytes_per_cycle // 4
    return -(-columns // (config.slices * packet)) * packet


def _known_columns(tile: Tile) -> int:
    if not isinstance(tile.columns, int):
        raise KernelError("a collective between chips needs a width that is known at compile time")
    return tile.columns


@dataclass(frozen=True)
class _Strips:
    """One exchange's half of the mailbox. `columns` are this lane's, of the tile that is exchanged."""

    columns: slice
    lanes: int
    own: Tile
    inboxes: list[Tile]
    joined: Tile

    @property
    def width(self) -> int:
        return int(self.columns.stop - self.columns.start)


class System:
    """The slice `index`, counted through the system. With one chip, each collective is one instruction.

    Make it outside any loop. Every slice must make the same calls with the same sizes, and `finish` last.
    """

    def __init__(self, config: ChipConfig, chips: int, index: int, mailbox: Mailbox | None = None) -> None:
        if (mailbox is None) != (chips == 1):
            raise KernelError("a system has a mailbox exactly when it has several chips")
        self._config, self._chips = config, chips
        self._chip, self._lane = divmod(index, config.slices)
        self._rounds = rounds(self._chip, chips)
        if mailbox:
            self._mailbox, self._exchange = mailbox, Variable(0)

    def all_reduce_sum(self, out: Tile, a: Tile) -> None:
        """Adds each chip's slices (NET-3), and then the chips in the tree of `butterfly.rounds`."""
        instructions.all_reduce_sum(out, a)
        self._reduce_chips(out, instructions.add)

    def all_reduce_max(self, out: Tile, a: Tile) -> None:
        instructions.all_reduce_max(out, a)
        self._reduce_chips(out, instructions.maximum)

    def all_gather(self, out: Tile, a: Tile) -> None:
        """Sets the slices' tiles side by side. With several chips, `out` must be dense."""
        if self._chips == 1:
            return instructions.all_gather(out, a)
        pitch = _known_columns(a)
        lane = self._half(a.rows, self._chips * pitch, takes_part=True)
        instructions.copy(lane[:, self._chip * pitch : (self._chip + 1) * pitch], a)
        for each in self._rounds:
            known = lane[:, each.sent.start * pitch : each.sent.stop * pitch]
            self._swap(each, known, known)
        instructions.all_gather(out.split_rows(self._config.slices * pitch), lane.split_rows(pitch))

    def broadcast(self, out: Tile, a: Tile, root: int) -> None:
        """Gives every slice the tile of the slice `root`."""
        source, rank = divmod(root, self._config.slices)
        if not 0 <= source < self._chips:
            raise KernelError(f"the system has no slice {root}")
        if self._chip == source:
            instructions.broadcast(out, a, rank)
        if self._chips == 1:
            return
        strips = self._strips(out)
        held = out[:, strips.columns] if self._chip == source else strips.own
        for each in self._rounds if strips.width else ():
            # A chip with nothing to pass on still sends its flag, which frees the peer to reuse the mailbox.
            width = strips.width if source in each.sent and each.peer != source else 0
            self._swap(each, strips.own[:, :width], held[:, :width])
        if self._chip != source:
            self._join(out, held, strips)

    def finish(self) -> None:
        """Clears the flags, so that no count grows from run to run. Every write of them has been awaited."""
        for each in self._rounds:
            if each.awaited:
                store(self._flag(each), 0)

    def _reduce_chips(self, out: Tile, combine: Callable[[Tile, Tile, Tile], None]) -> None:
        if self._chips == 1:
            return
        strips = self._strips(out)
        own, result = strips.own[:, : strips.width], strips.own
        partial = out[:, strips.columns]
        for each in self._rounds if strips.width else ():
            inbox = strips.inboxes[each.channel]
            theirs = inbox[:, : strips.width]
            self._swap(each, theirs, partial)
            if self._chip in each.awaited:
                result = inbox
            elif each.awaited:
                combine(own, *((partial, theirs) if self._chip < each.peer else (theirs, partial)))
                partial = own
        self._join(out, result, strips)

    def _half(self, rows: Int, columns: int, *, takes_part: bool) -> Tile:
        """An idle lane stays in the half of its last exchange, as its peers may be writing the other."""
        mailbox = self._mailbox
        if columns > mailbox.columns or (isinstance(rows, int) and rows > mailbox.rows):
            raise KernelError("the mailbox is too small for this collective")
        if takes_part:
            self._exchange.set(self._exchange.get() + 1)
        half = self._exchange.get() % 2 * (4 * mailbox.rows * mailbox.columns)
        return Tile.dense(mailbox.address + half, rows, columns)

    def _strips(self, tile: Tile) -> _Strips:
        columns, slots = _known_columns(tile), 1 + channels(self._chips)
        pitch = _strip_pitch(self._config, columns)
        start, stop = (min(lane * pitch, columns) for lane in (self._lane, self._lane + 1))
        half = self._half(tile.rows, (slots + self._config.slices) * pitch, takes_part=stop > start)
        own, *inboxes = (half[:, slot * pitch : (slot + 1) * pitch] for slot in range(slots))
        return _Strips(slice(start, stop), -(-columns // pitch), own, inboxes, half[:, slots * pitch :])

    def _join(self, out: Tile, strip: Tile, strips: _Strips) -> None:
        """Gives each slice of the chip every lane's strip."""
        if strips.lanes == 1:
            instructions.broadcast(out, strip[:, : out.columns], 0)
        elif out.columns == strips.joined.columns:
            instructions.all_gather(out, strip)
        else:
            instructions.all_gather(strips.joined, strip)
            instructions.copy(out, strips.joined[:, : out.columns])

    def _flag(self, each: Round) -> int:
        return self._mailbox.flags + 4 * each.channel

    def _swap(self, each: Round, there: Tile, here: Tile) -> None:
        """One round: sends `here` to `there` in the peer, and waits for the peer's message."""
        flag = Flag(self._flag(each), self._exchange.get())
        if each.sent:
            peer = each.peer << PEER_CHIP_SHIFT | self._lane
            columns = _known_columns(here)
            for left in range(0, max(columns, 1), _LONGEST_RUN):
                right = min(left + _LONGEST_RUN, columns)
                last = flag if right == columns else None
                instructions.put(there[:, left:right], here[:, left:right], peer, flag=last)
        if each.awaited:
            instructions.wait(flag)
