"""The bench around the collective network: every slice's end of its link (NET-8, NET-9)."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tepin_refmodel import network
from tepin_refmodel.collective import MISMATCH, Header, Message

from . import base
from .ports import Fields

_QUIET_CYCLES = 60
_SILENCE = 1000


@dataclass(frozen=True)
class Round:
    """Every slice's messages, in order. If some are never answered or mismatch, a reset follows."""

    ups: list[list[Message]]
    cycle_limit: int | None = None
    unfinished: bool = False
    """Whether a payload stops short of what its header promises."""


class Member:
    """A slice's end of its link: it sends a message, and the next once the whole answer has come (NET-8)."""

    def __init__(self, context: base.Context, index: int) -> None:
        self.wires = context.wires
        self.up, self.down = self.wires.source(f"up{index}"), self.wires.sink(f"down{index}")
        self.messages: deque[Message] = deque()
        self.answers: deque[Message] = deque()
        self.received = 0
        self.header: Header | None = None
        self.held: list[int] = []
        self.wires.reset_hooks.append(self._reset)

    def _reset(self) -> None:
        self.messages.clear()
        self.answers.clear()
        self.received, self.held = 0, []

    def send_next(self) -> None:
        if self.messages:
            random, (header, *payload) = self.wires.random, self.messages.popleft()
            delay = 0 if self.wires.calm else random.choice((0, 0, 0, 3, 30))
            self.header = Header.from_flit(header)
            self.up.send({"data": header}, delay)
            # Some endpoints wait for the status before their payload, and some do not.
            self.held = payload if not self.wires.calm and random.random() < 0.2 else []
            self._send([] if self.held else payload)

    def advance(self) -> None:
        self._send(self.held)
        self.held = []
        self.received += 1
        if self.received == len(self.answers[0]):
            self.received = 0
            if self.answers.popleft()[0] != MISMATCH:
                self.send_next()

    def _send(self, flits: Sequence[int]) -> None:
        for flit in flits:
            self.up.send({"data": flit})


class NetworkRig:
    def __init__(self, context: base.Context) -> None:
        self.members = [Member(context, index) for index in range(context.config.slices)]


class NetworkDriver(base.Driver):
    rig: NetworkRig

    async def drive(self, transaction: Round) -> None:
        wires, members = self.context.wires, self.rig.members
        downs = network.exchange(self.context.config, transaction.ups)
        for member, ups, answers in zip(members, transaction.ups, downs, strict=True):
            member.messages, member.answers = deque(ups), deque(answers)
            member.send_next()
        limit = transaction.cycle_limit or sum(
            300 + 40 * len(answer) for answers in downs for answer in answers
        )
        await self.until(
            lambda: not any(member.answers for member in members), limit, self._missing, silence=_SILENCE
        )
        pairs = zip(transaction.ups, downs, strict=True)
        if transaction.unfinished or any(
            len(ups) != len(answers) or [MISMATCH] in answers for ups, answers in pairs
        ):
            await wires.wait(_QUIET_CYCLES)
            await wires.reset()

    async def drain(self) -> None:
        await self.context.wires.wait(_QUIET_CYCLES)

    def _missing(self) -> str:
        return "; ".join(
            f"flit {member.received} of {len(member.answers[0])} on down{index}"
            for index, member in enumerate(self.rig.members)
            if member.answers
        )


class NetworkMonitor(base.Monitor):
    def connect_phase(self) -> None:
        for index, member in enumerate(self.rig.members):
            member.down.listeners.append(partial(self._came_down, index))

    def _came_down(self, index: int, fields: Fields) -> None:
        self.ap.write((index, fields["data"]))


class NetworkScoreboard(base.Scoreboard):
    rig: NetworkRig

    def write(self, seen: tuple[int, int]) -> None:
        index, flit = seen
        member = self.rig.members[index]
        if not member.answers:
            self.fail(f"down{index} gave {flit:#x}, and the reference gives nothing (NET-4)")
        if flit != (expected := member.answers[0][member.received]):
            what = f"result flit {member.received - 1}" if member.received else "the status"
            self.fail(
                f"{member.header}: {what} on down{index} is {flit:#x}, and the reference gives {expected:#x}"
            )
        self.compared += 1
        member.advance()
