"""The other slices as one slice's program meets them: they answer its copies, and fill its mailboxes."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from random import Random

from tepin_refmodel import remote
from tepin_refmodel.core import Wait
from tepin_refmodel.packet import Packet
from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.packets import Kind

from ..stimulus.assembly import CODE_BYTES, DATA_BYTES, WORD_MASK, Program
from ..stimulus.copies import MAILBOX_BYTES, below
from ..stimulus.seats import Seat
from .base import Mismatch
from .memory import SparseMemory
from .packets import describe
from .wires import Wires

BEFORE_START = -1
_ODDS_OF_SENDING = 0.05


@dataclass(frozen=True)
class Dialogue:
    """A request and its response. If it is not `exact`, a bus error has left the data unknown."""

    request: Packet
    response: Packet
    exact: bool = True


@dataclass(frozen=True)
class Visit:
    """One command of a peer. It comes once `due` instructions have retired, and the one before is answered.

    The `wait` at the place `awaited` in the trace cannot end before it.
    """

    dialogues: list[Dialogue]
    due: int
    awaited: int


def visits_for(
    random: Random,
    config: ChipConfig,
    program: Program,
    seat: Seat,
    memory: SparseMemory,
    wait: Wait,
    at: int,
) -> list[Visit]:
    """Peers write, read back and at last satisfy the `wait` at the place `at`, all in `memory`."""
    width, own = config.link_bytes_per_cycle, program.image[0][0]
    anywhere = [random.randint(0, config.hbm_bytes - width) for _ in range(4)]
    clear = [address for address in anywhere if not -width < address - own < CODE_BYTES + DATA_BYTES]
    places = [(address, random.choice((width, random.randint(1, width)))) for address in clear]
    letter = (wait.address + remote.FLAG_BYTES, min(width, MAILBOX_BYTES - remote.FLAG_BYTES))
    enough = random.choice((wait.least, wait.least + 1, random.randint(wait.least, WORD_MASK)))

    def puts(pieces: Iterable[tuple[int, int]], flag: int) -> list[tuple[Kind, int, int, int]]:
        data = [(Kind.PUT, address, size, random.getrandbits(8 * size)) for address, size in pieces]
        return [*data, (Kind.FLAG, wait.address, remote.FLAG_BYTES, flag)]

    failing = [(line * LINE_BYTES, width) for line in sorted(program.bad_reads)]
    commands = (
        puts((*places, letter), max(wait.data, below(random, wait.least))),
        [(Kind.GET, address, size, 0) for address, size in (*places, *failing, letter)],
        puts([letter], min(WORD_MASK, enough)),
    )
    dues = sorted(
        random.choice((BEFORE_START, BEFORE_START, random.randint(0, at), at, at)) for _ in commands
    )
    visits = []
    for command, due in zip(commands, dues, strict=True):
        route = (*seat.place, *seat.peer(random, config))
        dialogues = []
        for kind, *rest in command:
            response = remote.serve(memory, request := Packet(int(kind), *route, *rest))
            if (request.address, request.size) in failing:
                response = replace(response, data=0, error=1)
            dialogues.append(Dialogue(request, response))
        visits.append(Visit(dialogues, due, at))
    return visits


class Peers:
    """Plays `visits`, and answers the requests of `copies`. `send` takes a packet to the slice.

    `progress` gives the instructions that the slice has retired, or `BEFORE_START`.
    """

    def __init__(self, wires: Wires, send: Callable[[Packet], None], progress: Callable[[], int]) -> None:
        self.wires, self._send, self._progress = wires, send, progress
        self.visits: deque[Visit] = deque()
        self.copies: deque[Dialogue] = deque()
        self.owed: deque[Packet] = deque()
        """The responses that the slice has yet to give."""
        self.listeners: list[Callable[[Packet], None]] = []
        """Each hears every packet of the slice that is as expected."""
        wires.hooks.append(self._tick)
        wires.reset_hooks += (self.visits.clear, self.copies.clear, self.owed.clear)

    @property
    def ready_for_start(self) -> bool:
        return not self.owed and not (self.visits and self.visits[0].due == BEFORE_START)

    def hear(self, packet: Packet) -> None:
        """Checks a packet that the slice has sent (GEN-9 to GEN-11)."""
        if not packet.is_request:
            self._expect(packet, self.owed.popleft() if self.owed else None)
        elif self.copies:
            dialogue = self.copies.popleft()
            self._expect(
                packet, dialogue.request if dialogue.exact else replace(dialogue.request, data=packet.data)
            )
            self._send(dialogue.response)
        else:
            self._expect(packet, None)

    def _expect(self, packet: Packet, expected: Packet | None) -> None:
        if packet != expected:
            raise Mismatch(
                f"cycle {self.wires.cycle}: the slice sent the {describe(packet)}, and the reference sends "
                f"{f'the {describe(expected)}' if expected else 'nothing'} (GEN-9)"
            )
        for listener in self.listeners:
            listener(packet)

    def _tick(self) -> None:
        if not self.visits or self.owed or self.visits[0].due > self._progress():
            return
        if self.wires.random.random() < _ODDS_OF_SENDING:
            for dialogue in self.visits.popleft().dialogues:
                self.owed.append(dialogue.response)
                self._send(dialogue.request)
