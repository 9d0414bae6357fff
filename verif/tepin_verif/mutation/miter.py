"""The IP as designed beside one mutant of it, sharing all the logic in which they agree."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

from tepin_spec.ports import Channel

from .graph import FALSE, TRUE, Graph, Register
from .netlist import Netlist

_SELECT = "mutant_select.number"
_RESET_ODDS_BITS = 10
_NARROW_BITS = 8
_RAM_ENABLES = {"read_address": "read_enable", "write_address": "write_enable", "write_data": "write_enable"}
Lookup = Callable[[int], int]
"""Gives the graph's literal for one of the netlist's."""
Difference = Callable[[Sequence[int]], int]
"""Gives a literal that is true whenever the mutant differs in any of some bits of the netlist."""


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
    """The netlist with no mutant selected. While it is valid, an input in `legal` has one of its values."""

    def __init__(
        self, netlist: Netlist, channels: Collection[Channel], legal: Mapping[str, Collection[int]]
    ) -> None:
        self.graph, self._netlist = Graph(), netlist
        self._valid = {
            channel.prefix + field: channel.prefix + "valid"
            for channel in channels
            for field in ("ready", *dict(channel.fields))
            if channel.kind != "level"
        }
        for name in netlist.outputs:
            ram, _, pin = name.rpartition(".")
            if pin in _RAM_ENABLES and f"{ram}.{_RAM_ENABLES[pin]}" in netlist.outputs:
                self._valid[name] = f"{ram}.{_RAM_ENABLES[pin]}"
        self._selects = [bits for name, bits in netlist.inputs.items() if name.endswith(_SELECT)]
        self._memories = [
            name.removesuffix("RD_DATA") for name in netlist.inputs if name.endswith(".RD_DATA")
        ]
        self._variable = cache(lambda *_: self.graph.variable())
        self._starts = cache(self._after_reset)
        self._readers: dict[int, list[int]] = defaultdict(list)
        self._values = {0: FALSE} | self._constants(0)
        (self._reset,) = netlist.inputs["rst"]
        # A reset may come in any cycle. It is rare, so that random simulation gets somewhere.
        rare = reduce(self.graph.both, (self.graph.variable() for _ in range(_RESET_ODDS_BITS)))
        self._values[self._reset >> 1] = rare
        for literal in (*(bit for bits in netlist.inputs.values() for bit in bits), *netlist.following):
            self._values.setdefault(literal >> 1, self.graph.variable())
        for pin in legal.keys() & netlist.inputs.keys():
            self._confine(pin, legal[pin])
        for node, (left, right) in netlist.gates.items():
            self._values[node] = self.graph.both(self._value(left), self._value(right))
            self._readers[left >> 1].append(node)
            self._readers[right >> 1].append(node)
        starts = self._starts(0)
        self._registers = {
            self._value(latch): Register(self._value(following), starts[latch])
            for latch, following in netlist.following.items()
        }
        widths = Counter(netlist.words.values())
        self.datapath = {
            self._value(latch)
            for latch, word in netlist.words.items()
            if widths[word] > _NARROW_BITS and starts[latch] > TRUE
        }
        """The registers of wide signals that have no reset."""

    def exact(self, number: int, apart: Collection[str]) -> Miter:
        """The mutant has registers of its own for the signals in `apart`."""
        starts, own = self._starts(number), self._own(number, apart)
        copies = {latch >> 1: self._variable("copy", latch) for latch in own}
        mutated = self._with_reads(self._constants(number) | copies)
        added = {mutated(at): Register(mutated(self._netlist.following[at]), starts[at]) for at in own}
        return self._miter(partial(self._differ, mutated), own, added)

    def tainted(self, number: int, apart: Collection[str]) -> Miter:
        """Each register of the signals in `apart` has a flag, which is set while the mutant's may differ.

        This can find differences that are not there. But a solver need not compare two copies of a
        multiplier to see that clean operands give a clean product.
        """
        own, mutated = self._own(number, apart), self._changed(self._constants(number))
        groups = self._groups(own)
        flags = {at >> 1: self._variable("copy", group[0]) for group in groups for at in group}
        reads: dict[int, int] = {}
        while True:
            difference = partial(self._may_differ, mutated, self._taints(mutated, flags | reads))
            found = {bit >> 1: flag for bit, flag in self._misreads(difference)}
            if found == reads:
                break
            reads = found
        misreset = self._own(number, ())
        added = {
            flags[group[0] >> 1]: Register(
                difference([self._netlist.following[at] for at in group]), int(not misreset.isdisjoint(group))
            )
            for group in groups
        }
        return self._miter(difference, own, added)

    def _groups(self, latches: Collection[int]) -> list[list[int]]:
        """The registers that share a flag: all those of a wide signal, which saves a lemma for each bit."""
        words: dict[str, list[int]] = defaultdict(list)
        for latch in sorted(latches):
            words[self._netlist.words[latch]].append(latch)
        narrow = [[latch] for word in words.values() if len(word) <= _NARROW_BITS for latch in word]
        return narrow + [word for word in words.values() if len(word) > _NARROW_BITS]

    def _confine(self, pin: str, legal: Collection[int]) -> None:
        """A legal value passes as it is, so none is lost. The least takes the place of any other."""
        graph, bits = self.graph, self._netlist.inputs[pin]
        free = [self._value(bit) for bit in bits]
        starts = sorted(value for value in legal if value - 1 not in legal)
        stops = sorted(value + 1 for value in legal if value + 1 not in legal)
        inside = graph.any(
            graph.both(graph.below(free, start) ^ 1, graph.below(free, stop))
            for start, stop in zip(starts, stops, strict=True)
        )
        illegal = graph.both(self._is_valid(pin), inside ^ 1)
        for at, bit in enumerate(bits):
            self._values[bit >> 1] = graph.mux(illegal, starts[0] >> at & 1, free[at])

    def _is_valid(self, pin: str) -> int:
        if not (valid := self._valid.get(pin)):
            return TRUE
        return self.graph.any(
            map(self._value, self._netlist.outputs.get(valid) or self._netlist.inputs[valid])
        )

    def _own(self, number: int, apart: Collection[str]) -> set[int]:
        """The registers that the two copies cannot share."""
        starts, usual = self._starts(number), self._starts(0)
        return {at for at, word in self._netlist.words.items() if word in apart or starts[at] != usual[at]}

    def _miter(self, difference: Difference, own: set[int], added: dict[int, Register]) -> Miter:
        inner: dict[str, int] = {}
        for latch, following in self._netlist.following.items():
            if latch not in own and (differs := difference([following])):
                word = self._netlist.words[latch]
                inner[word] = self.graph.either(inner.get(word, FALSE), differs)
        visible = {name: differs for name, differs in self._visible(difference) if differs}
        return Miter(visible, inner, self._registers | added)

    def _value(self, literal: int) -> int:
        return self._values[literal >> 1] ^ literal & 1

    def _constants(self, number: int) -> dict[int, int]:
        return {bit >> 1: number >> at & 1 for bits in self._selects for at, bit in enumerate(bits)}

    def _after_reset(self, number: int) -> dict[int, int]:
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

        def rebuild(node: int, left: int, right: int) -> bool:
            changed[node] = self.graph.both(value(left), value(right))
            return changed[node] != self._values[node]

        self._spread(sources, rebuild)
        return value

    def _taints(self, mutated: Lookup, sources: Mapping[int, int]) -> dict[int, int]:
        """When `sources` may change each node. A clean zero on the other input of a gate stops them."""
        taints, graph = dict(sources), self.graph

        def taint(node: int, left: int, right: int) -> bool:
            first, second = taints.get(left >> 1, FALSE), taints.get(right >> 1, FALSE)
            passes_first = graph.both(first, graph.either(second, mutated(right)))
            taints[node] = graph.either(passes_first, graph.both(second, mutated(left)))
            return taints[node] != FALSE

        self._spread(sources, taint)
        return taints

    def _spread(self, sources: Collection[int], visit: Callable[[int, int, int], bool]) -> None:
        """Visits the gates after `sources` in order, and goes on past each for which `visit` is true."""
        queued = {reader for node in sources for reader in self._readers[node]}
        waiting = sorted(queued)
        while waiting:
            node = heapq.heappop(waiting)
            if visit(node, *self._netlist.gates[node]):
                for reader in self._readers[node]:
                    if reader not in queued:
                        queued.add(reader)
                        heapq.heappush(waiting, reader)

    def _with_reads(self, sources: dict[int, int]) -> Lookup:
        """Writes are compared, so the two memories agree. A read of another address may give anything."""
        while True:
            mutated = self._changed(sources)
            reads = {
                bit >> 1: self.graph.mux(elsewhere, self._variable("read", bit), self._value(bit))
                for bit, elsewhere in self._misreads(partial(self._differ, mutated))
            }
            if reads.items() <= sources.items():
                return mutated
            sources = sources | reads

    def _misreads(self, difference: Difference) -> Iterator[tuple[int, int]]:
        """The bits read from memories whose address may differ, and when it does."""
        for memory in self._memories:
            addresses = self._ports(memory, "RD", self._netlist.outputs[memory + "RD_ADDR"])
            words = self._ports(memory, "RD", self._netlist.inputs[memory + "RD_DATA"])
            for address, word in zip(addresses, words, strict=True):
                if elsewhere := difference(address):
                    yield from ((bit, elsewhere) for bit in word)

    def _ports(self, memory: str, kind: str, bits: Sequence[int]) -> list[Sequence[int]]:
        width = len(bits) // len(self._netlist.outputs[f"{memory}{kind}_CLK"])
        return [bits[at : at + width] for at in range(0, len(bits), width)]

    def _differ(self, mutated: Lookup, bits: Sequence[int]) -> int:
        return self.graph.any(self.graph.differ(self._value(bit), mutated(bit)) for bit in bits)

    def _may_differ(self, mutated: Lookup, taints: Mapping[int, int], bits: Sequence[int]) -> int:
        return self.graph.any((self._differ(mutated, bits), *(taints.get(bit >> 1, FALSE) for bit in bits)))

    def _visible(self, difference: Difference) -> Iterator[tuple[str, int]]:
        """A payload and a `ready` count only with their `valid`, and a word only while it is written."""
        graph, outputs = self.graph, self._netlist.outputs
        for name, bits in outputs.items():
            memory, _, pin = name.rpartition(".")
            if pin == "WR_DATA":
                enables = map(self._value, outputs[f"{memory}.WR_EN"])
                differences = (difference([bit]) for bit in bits)
                yield name, graph.any(map(graph.both, enables, differences))
            elif pin == "WR_ADDR":
                ports = self._ports(f"{memory}.", "WR", outputs[f"{memory}.WR_EN"])
                writes = (graph.any(dict.fromkeys(map(self._value, port))) for port in ports)
                differences = (difference(port) for port in self._ports(f"{memory}.", "WR", bits))
                yield name, graph.any(map(graph.both, writes, differences))
            elif pin != "RD_ADDR":
                yield name, graph.both(self._is_valid(name), difference(bits))
