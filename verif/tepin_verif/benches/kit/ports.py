"""The bench's end of one channel: it drives a stream or a pulse into the IP, or watches one come out."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tepin_spec.ports import Channel

from .unknowns import value_of

if TYPE_CHECKING:
    from .wires import Wires

Fields = dict[str, int]
Listener = Callable[[Fields], None]


class Handshakes:
    """Counts what one channel's `valid` and `ready` have shown."""

    def __init__(self) -> None:
        self.transfers = self.stalls = self.back_to_back = 0
        self.last_offer = self.last_stall = self._last_transfer = -1

    def offer(self, cycle: int, taken: bool) -> None:
        self.last_offer = cycle
        if taken:
            self.transfers += 1
            self.back_to_back += self._last_transfer == cycle - 1
            self._last_transfer = cycle
        else:
            self.stalls += 1
            self.last_stall = cycle


class Port:
    """The pins of one channel."""

    def __init__(self, wires: "Wires", channel: Channel) -> None:
        self.wires, self.name = wires, channel.name
        self.pins = {field: wires.dut[channel.prefix + field] for field, _ in channel.fields}
        self.widths = dict(channel.fields)
        self.valid: Any = wires.dut[channel.prefix + "valid"] if channel.kind != "level" else None
        self.ready: Any = wires.dut[channel.prefix + "ready"] if channel.kind == "stream" else None
        self.listeners: list[Listener] = []
        self.transfers = 0
        self.seen = Handshakes()
        self.odds: float = 0
        """How likely the bench is to stall this channel in a cycle."""
        self._misread = next((field for field in self.pins if channel.prefix + field == wires.corrupt), None)

    def get(self, field: str) -> int:
        return value_of(self.pins[field]) ^ (field == self._misread)

    def read(self) -> Fields:
        return {field: self.get(field) for field in self.pins}

    def set(self, **fields: int) -> None:
        for field, value in fields.items():
            self.pins[field].value = int(value)

    def _transferred(self, fields: Fields) -> None:
        self.transfers += 1
        self.seen.offer(self.wires.cycle, True)
        self.wires.last_transfer = self.wires.cycle
        for listener in self.listeners:
            listener(fields)


class Source(Port):
    """Drives a stream or a pulse into the IP, with random idles. While idle, the fields carry noise."""

    def __init__(self, wires: "Wires", channel: Channel) -> None:
        super().__init__(wires, channel)
        self._queue: deque[tuple[int, Fields]] = deque()
        self._offered: Fields | None = None
        self._high = False

    @property
    def idle(self) -> bool:
        return self._offered is None and not self._queue

    @property
    def refused(self) -> bool:
        """Whether the IP did not take the offer of the cycle just sampled. For hooks."""
        return self._offered is not None

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def send(self, fields: Mapping[str, int], delay: int = 0) -> None:
        """Queues a transfer, to be offered in order and after at least `delay` more cycles."""
        self._queue.append((self.wires.cycle + delay, {field: fields[field] for field in self.pins}))

    def clear(self) -> None:
        self._queue.clear()
        self._offered = None
        self.valid.value = self._high = False

    def sample(self) -> None:
        if (offered := self._offered) is None:
            return
        if self.ready is None or self.ready.value:
            self._offered = None
            self._transferred(offered)
        else:
            self.seen.offer(self.wires.cycle, False)

    def drive(self) -> None:
        if self._offered is not None:
            return
        wires, queue = self.wires, self._queue
        if queue and queue[0][0] <= wires.cycle and not (self.odds and wires.random.random() < self.odds):
            self._offered = queue.popleft()[1]
            self.set(**self._offered)
            if not self._high:
                self.valid.value = self._high = True
        elif self._high:
            self.valid.value = self._high = False
            self.set(**{field: wires.random.getrandbits(width) for field, width in self.widths.items()})


class Monitor(Port):
    """Watches a stream or a pulse from the IP, and checks that an offer stands until it is taken (PORT-2)."""

    def __init__(self, wires: "Wires", channel: Channel) -> None:
        super().__init__(wires, channel)
        self.waiting: Fields | None = None
        """The offer that was refused in the last cycle."""
        self.offered = 0
        """The cycle in which the latest offer was first made."""

    def clear(self) -> None:
        self.waiting = None

    def sample(self) -> None:
        if not self.valid.value:
            if self.waiting is not None:
                self.wires.refuse(f"{self.name} withdrew {show(self.waiting)} (PORT-2)")
            return
        fields = self.read()
        if self.waiting is None:
            self.offered = self.wires.cycle
        elif fields != self.waiting:
            self.wires.refuse(
                f"{self.name} changed {show(self.waiting)} to {show(fields)} before it was taken (PORT-2)"
            )
        if self._taken():
            self.waiting = None
            self._transferred(fields)
        else:
            self.waiting = fields
            self.seen.offer(self.wires.cycle, False)

    def _taken(self) -> bool:
        return self.ready is None or bool(self.ready.value)


class Sink(Monitor):
    """Takes a stream from the IP, with random back-pressure, whenever `open` is true."""

    def __init__(self, wires: "Wires", channel: Channel) -> None:
        super().__init__(wires, channel)
        self.open = True
        self.jammed = False
        """If set, it takes nothing until the next reset."""
        self._ready = False

    def clear(self) -> None:
        """It takes nothing in a reset, or a queue that the reset had missed would drain unseen."""
        super().clear()
        self.ready.value = self._ready = self.jammed = False

    def _taken(self) -> bool:
        return self._ready

    def drive(self) -> None:
        ready = self.open and not self.jammed and not (self.odds and self.wires.random.random() < self.odds)
        if ready != self._ready:
            self.ready.value = self._ready = ready


def show(fields: Mapping[str, int]) -> str:
    return "(" + ", ".join(f"{name}={value:#x}" for name, value in fields.items()) + ")"
