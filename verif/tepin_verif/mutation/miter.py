"""The IP as designed beside one mutant of it, sharing all the logic in which they agree."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce

from tepin_spec.ports import Channel

from .graph import FALSE, TRUE, Graph, Register
from .netlist import Netlist

_SELECT = "mutant_select.number"
_RESET_ODDS_BITS = 10
Lookup = Callable[[int], int]
"""Gives the graph's literal for one of the netlist's."""


@dataclass(frozen=True)
class Miter:
    """The mutant is equivalent if no difference is ever true.

    `visible` has the differences at the IP's outputs, and at the inputs of what was cut out of it. `inner`
    has those in the next values of the registers that the two copies share, by signal.
    """

    visible: dict[str, int]
    inner: dict[str, int]
    registers: dict[int, Register]

    @property
    def points(self) -> dict[str, int]:
        return self.visible | self.inner


class Original:
    """The netlist with no mutant selected."""

    def __init__(self, netlist: Netlist, channels: Collection[Channel]) -> None:
        self.graph, self._netlist = Graph(), netlist
        self._valid = {
            channel.prefix + field: channel.prefix + "valid"
            for channel in channels
            for field, _ in channel.fields
            if channel.kind != "level"
        }
        self._selects = [bits for name, bits in netlist.inputs.items() if name.endswith(_SELECT)]
        self._memories = [
            name.removesuffix("RD_DATA") for name in netlist.inputs if name.endswith(".RD_DATA")
        ]
        self._variable = cache(lambda *_: self.graph.variable())
        self._readers: dict[int, list[int]] = defaultdict(list)
        self._values = {0: FALSE} | self._constants(0)
        (self._reset,) = netlist.inputs["rst"]
        # A reset may come in any cycle. It is rare, so that random simulation gets somewhere.
        rare = reduce(self.graph.both, (self.graph.variable() for _ in range(_RESET_ODDS_BITS)))
        self._values[self._reset >> 1] = rare
        for literal in (*(bit for bits in netlist.inputs.values() for bit in bits), *netlist.following):
            self._values.setdefault(literal >> 1, self.graph.variable())
        for node, (left, right) in netlist.gates.items():
            self._values[node] = self.graph.both(self._value(left), self._value(right))
            self._readers[left >> 1].append(node)
            self._readers[right >> 1].append(node)
        starts = self._starts(0)
        self._registers = {
            self._value(latch): Register(self._value(following), starts[latch])
            for latch, following in netlist.following.items()
        }

    def beside(self, number: int) -> Callable[[Collection[str]], Miter]:
        """Makes miters with a mutant, given the signals of which it gets registers of its own."""
        netlist, starts = self._netlist, self._starts(number)
        misreset = {latch for latch in starts if starts[latch] != self._registers[self._value(latch)].start}

        def miter(apart: Collection[str]) -> Miter:
            own = misreset | {latch for latch, word in netlist.words.items() if word in apart}
            copies = {latch >> 1: self._variable("copy", latch) for latch in own}
            mutated = self._with_reads(self._constants(number) | copies)
            inner: dict[str, int] = defaultdict(int)
            for latch, following in netlist.following.items():
                if latch not in own and (differs := self._differ(mutated, [following])):
                    word = netlist.words[latch]
                    inner[word] = self.graph.either(inner[word], differs)
            added = {
                mutated(latch): Register(mutated(netlist.following[latch]), starts[latch]) for latch in own
            }
            visible = {name: differs for name, differs in self._visible(mutated) if differs}
            return Miter(visible, dict(inner), self._registers | added)

        return miter

    def _value(self, literal: int) -> int:
        return self._values[literal >> 1] ^ literal & 1

    def _constants(self, number: int) -> dict[int, int]:
        return {bit >> 1: number >> at & 1 for bits in self._selects for at, bit in enumerate(bits)}

    def _starts(self, number: int) -> dict[int, int]:
        """What a reset leaves in each register: a constant, or any value, the same in both copies."""
        value = self._changed(self._constants(number) | {self._reset >> 1: TRUE})
        return {
            latch: value(following) if value(following) <= TRUE else self._variable("start", latch)
            for latch, following in self._netlist.following.items()
        }

    def _changed(self, sources: Mapping[int, int]) -> Lookup:
        """The netlist with other values on some inputs and registers. Only what they reach is built again."""
        changed = dict(sources)

        def value(literal: int) -> int:
            node = literal >> 1
            return changed.get(node, self._values[node]) ^ literal & 1

        queued = {reader for node in sources for reader in self._readers[node]}
        waiting = sorted(queued)
        while waiting:
            node = heapq.heappop(waiting)
            left, right = self._netlist.gates[node]
            if (new := self.graph.both(value(left), value(right))) != self._values[node]:
                changed[node] = new
                for reader in self._readers[node]:
                    if reader not in queued:
                        queued.add(reader)
                        heapq.heappush(waiting, reader)
        return value

    def _with_reads(self, sources: dict[int, int]) -> Lookup:
        """Writes are compared, so the two memories agree. A read of another address may give anything."""
        while True:
            mutated, reads = self._changed(sources), {}
            for memory in self._memories:
                addresses = self._ports(memory, "RD", self._netlist.outputs[memory + "RD_ADDR"])
                words = self._ports(memory, "RD", self._netlist.inputs[memory + "RD_DATA"])
                for address, word in zip(addresses, words, strict=True):
                    if elsewhere := self._differ(mutated, address):
                        for bit in word:
                            other = self._variable("read", bit)
                            reads[bit >> 1] = self.graph.mux(elsewhere, other, self._value(bit))
            if reads.items() <= sources.items():
                return mutated
            sources = sources | reads

    def _ports(self, memory: str, kind: str, bits: Sequence[int]) -> list[Sequence[int]]:
        width = len(bits) // len(self._netlist.outputs[f"{memory}{kind}_CLK"])
        return [bits[at : at + width] for at in range(0, len(bits), width)]

    def _differ(self, mutated: Lookup, bits: Sequence[int]) -> int:
        return self.graph.any(self.graph.differ(self._value(bit), mutated(bit)) for bit in bits)

    def _visible(self, mutated: Lookup) -> Iterator[tuple[str, int]]:
        """A payload counts only while it is valid, and a word only while it is written."""
        graph, outputs = self.graph, self._netlist.outputs
        for name, bits in outputs.items():
            memory, _, pin = name.rpartition(".")
            if pin == "WR_DATA":
                enables = map(self._value, outputs[f"{memory}.WR_EN"])
                differences = (self._differ(mutated, [bit]) for bit in bits)
                yield name, graph.any(map(graph.both, enables, differences))
            elif pin == "WR_ADDR":
                ports = self._ports(f"{memory}.", "WR", outputs[f"{memory}.WR_EN"])
                writes = (graph.any(dict.fromkeys(map(self._value, port))) for port in ports)
                differences = (self._differ(mutated, port) for port in self._ports(f"{memory}.", "WR", bits))
                yield name, graph.any(map(graph.both, writes, differences))
            elif pin != "RD_ADDR":
                counts = self._value(outputs[self._valid[name]][0]) if name in self._valid else TRUE
                yield name, graph.both(counts, self._differ(mutated, bits))
