"""The one memory that an SRAM macro replaces."""

from amaranth import Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out


class Ram(wiring.Component):
    """A memory with one write port and one synchronous read port. Add it with `place`.

    `read_data` changes in the cycle after `read_enable` and then holds. Reading an address in the cycle
    that writes it gives the old word. Contents start undefined. `write_enable` has a bit for each
    `granularity` bits of a word, or a single bit.
    """

    inline = True

    def __init__(self, *, depth: int, width: int, granularity: int | None = None) -> None:
        self._depth, self._width, self._granularity = depth, width, granularity
        self.module_name = f"ram_{depth}x{width}" + (f"_mask{granularity}" if granularity else "")
        super().__init__(
            {
                "read_enable": In(1),
                "read_address": In(range(depth)),
                "read_data": Out(width),
                "write_enable": In(width // (granularity or width)),
                "write_address": In(range(depth)),
                "write_data": In(width),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = memory.Memory(shape=self._width, depth=self._depth, init=[])
        read = words.read_port()
        write = words.write_port(granularity=self._granularity)
        m.d.comb += [
            read.en.eq(self.read_enable),
            read.addr.eq(self.read_address),
            self.read_data.eq(read.data),
            write.en.eq(self.write_enable),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
        ]
        return m
