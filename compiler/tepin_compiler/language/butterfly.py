"""Who exchanges with whom, so that every chip hears from all in a logarithmic number of rounds."""

from dataclasses import dataclass

_NONE = range(0)


@dataclass(frozen=True)
class Round:
    """A chip sends `peer` what it knows of the chips `sent`, and then awaits what that knows of `awaited`.

    Either may be empty, for no message. `channel` is the same at both ends, and no other pair that shares a
    chip with them has it.
    """

    peer: int
    channel: int
    sent: range
    awaited: range


def channels(chips: int) -> int:
    return chips.bit_length()


def rounds(chip: int, chips: int) -> list[Round]:
    """Recursive doubling among a power of two of members. The first members stand for two chips each.

    The second chip of such a pair hands its part to the first, and gets the whole back. Any two chips that
    meet send each other exactly one message.
    """
    levels = chips.bit_length() - 1
    pairs, everyone = chips - (1 << levels), range(chips)
    is_paired = chip < 2 * pairs
    if is_paired and chip % 2:
        return [Round(chip - 1, levels, range(chip, chip + 1), everyone)]

    def first_chip(member: int) -> int:
        return member + min(member, pairs)

    def block(member: int, level: int) -> range:
        first = member >> level << level
        return range(first_chip(first), first_chip(first + (1 << level)))

    member = chip // 2 if is_paired else chip - pairs
    doubling = []
    for level in range(levels):
        other = member ^ 1 << level
        doubling.append(Round(first_chip(other), level, block(member, level), block(other, level)))
    if not is_paired:
        return doubling
    second = range(chip + 1, chip + 2)
    return [Round(chip + 1, levels, _NONE, second), *doubling, Round(chip + 1, levels, everyone, _NONE)]
