"""A sparse memory, and the model of an L1 that serves a client's ports from it."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random

from tepin_refmodel.memory import PAGE_BYTES, Memory
from tepin_spec.config import LINE_BYTES, ChipConfig

from .ports import Fields
from .wires import Wires


class SparseMemory(Memory):
    """Starts zeroed or, given `noise`, full of bytes that depend only on it and on the address."""

    def __init__(self, noise: int | None = None) -> None:
        super().__init__()
        self.noise = noise

    def fresh_page(self, number: int) -> bytes:
        if self.noise is None:
            return super().fresh_page(number)
        return Random(self.noise << 32 | number).randbytes(PAGE_BYTES)

    def load(self, image: Iterable[tuple[int, bytes]]) -> None:
        for address, data in image:
            self.write(address, data)

    def copy(self) -> "SparseMemory":
        other = SparseMemory(self.noise)
        other.pages = {number: page.copy() for number, page in self.pages.items()}
        return other


Reader = Callable[[int, int], bytes]


def first_difference(seen: Reader, expected: Reader, runs: Iterable[tuple[int, int]]) -> str | None:
    """Describes the first aligned word at which two memories differ, within runs of (address, size)."""
    for start, size in runs:
        ours, theirs = seen(start, size), expected(start, size)
        if ours != theirs:
            wrong = [offset for offset in range(size) if ours[offset] != theirs[offset]]
            word = (start + wrong[0]) & ~3
            got, want = (int.from_bytes(read(word, 4), "little") for read in (seen, expected))
            return (
                f"byte {start + wrong[0]:#x} differs ({len(wrong)} of the {size} from {start:#x}): "
                f"the word at {word:#x} is {got:#010x}, and the reference has {want:#010x}"
            )
    return None


def touched_pages(*memories: SparseMemory) -> list[tuple[int, int]]:
    numbers = sorted({number for memory in memories for number in memory.pages})
    return [(number * PAGE_BYTES, PAGE_BYTES) for number in numbers]


def lines_of(address: int, size: int) -> range:
    return range(address // LINE_BYTES, (address + size - 1) // LINE_BYTES + 1)


@dataclass
class Access:
    """A request that the L1 model has taken."""

    port: str
    write: bool
    address: int
    size: int
    data: bytes
    error: bool
    offered: int
    """The cycle in which the client first offered it."""
    stream: bool = False
    answered: bool = False

    @property
    def span(self) -> range:
        return range(self.address, self.address + self.size)

    def __str__(self) -> str:
        return f"{'write' if self.write else 'read'} of {self.size} bytes at {self.address:#x} on {self.port}"


class L1Model:
    """Answers every L1 port of a client (PORT-4 to PORT-6), with random latency and random depth.

    A read is served when it is taken, and a write takes effect only when it is answered: of what PORT-6
    allows, that is the hardest on a client that does not wait. An access to a line in `bad_lines` fails.
    """

    def __init__(self, wires: Wires, config: ChipConfig, memory: SparseMemory) -> None:
        self.wires, self.config, self.memory = wires, config, memory
        self.bad_lines: set[int] = set()
        self.listeners: list[Callable[[Access], None]] = []
        """Each hears every request as it is taken."""
        names = (name for name, channel in wires.channels.items() if "size" in dict(channel.fields))
        self.ports = [_Port(self, name.removesuffix("_req")) for name in names if name.endswith("_req")]
        wires.hooks.append(self._tick)

    @property
    def idle(self) -> bool:
        return not any(port.pending for port in self.ports)

    @property
    def owes(self) -> bool:
        """Whether a port keeps its client waiting, rather than waiting for it to take a response."""
        return any(
            (port.pending or port.request.waiting) and not port.response.refused for port in self.ports
        )

    def hold(self, *, writes: bool, cycles: int, depth: int = 1024) -> None:
        """For so many cycles, each write port or each read port takes `depth` requests and answers none."""
        for port in self.ports:
            if port.write == writes:
                port.silent_until, port.depth = self.wires.cycle + cycles, depth
                port.request.open = len(port.pending) < depth

    def _tick(self) -> None:
        if self.wires.cycle % 400 == 1 and not self.wires.calm:
            for port in (port for port in self.ports if port.silent_until < self.wires.cycle):
                port.depth = self.wires.random.choice((1, 4, 16, 16, 256, 256))
                port.latency = self.wires.random.choice((0, 0, 3, 3, 10, 40) if port.depth > 4 else (0, 3))
                port.request.open = len(port.pending) < port.depth


class _Port:
    def __init__(self, l1: L1Model, name: str) -> None:
        self.l1, self.name = l1, name
        self.request = l1.wires.sink(f"{name}_req", self._take)
        self.response = l1.wires.source(f"{name}_resp", self._answered)
        self.write = "data" in self.request.widths
        self.width = (self.request if self.write else self.response).widths["data"] // 8
        self.pending: deque[Access] = deque()
        self.depth, self.latency = 256, 0
        self.silent_until = 0
        l1.wires.reset_hooks.append(self._reset)

    def _reset(self) -> None:
        self.pending.clear()
        self.silent_until = 0
        self.request.open = True

    def _take(self, fields: Fields) -> None:
        l1, address, size = self.l1, fields["address"], fields["size"]
        if not 1 <= size <= self.width or address + size > l1.config.hbm_bytes:
            l1.wires.refuse(
                f"{self.name} asked for {size} bytes at {address:#x}, "
                f"but a request has 1 to {self.width} bytes inside the HBM"
            )
        error = bool(l1.bad_lines) and not l1.bad_lines.isdisjoint(lines_of(address, size))
        if self.write:
            data = fields["data"].to_bytes(self.width, "little")[:size]
        else:
            data = l1.wires.random.randbytes(self.width) if error else l1.memory.read(address, size)
        stream = bool(fields.get("stream"))
        access = Access(self.name, self.write, address, size, data, error, self.request.offered, stream)
        self.pending.append(access)
        self.request.open = len(self.pending) < self.depth
        for listener in l1.listeners:
            listener(access)
        delay = l1.wires.random.randint(0, self.latency) if self.latency else 0
        delay = max(delay, self.silent_until - l1.wires.cycle)
        self.response.send({"data": int.from_bytes(data, "little"), "error": error}, delay)

    def _answered(self, _: Fields) -> None:
        access = self.pending.popleft()
        access.answered = True
        self.request.open = len(self.pending) < self.depth
        if access.write and not access.error:
            self.l1.memory.write(access.address, access.data)
