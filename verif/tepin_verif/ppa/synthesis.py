"""Synthesises the blocks of a design, several at a time."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from .. import tools
from ..cores import tools_at_once
from ..progress import Progress
from .blocks import Block
from .liberty import Library
from .netlist import Netlist, netlist_of


def synthesise(
    blocks: Mapping[str, Block], library: Library | None, progress: Progress
) -> dict[str, Netlist]:
    """The netlist of each block, in gates of two inputs or in `library`'s cells."""
    yosys = tools.require("yosys")

    def netlist(number: int, block: Block) -> Netlist:
        return netlist_of(block, library, yosys, lambda line: progress(f"{line} ({number} of {len(blocks)})"))

    pool = ThreadPoolExecutor(tools_at_once())
    try:
        largest_first = sorted(blocks.values(), key=lambda block: -len(block.verilog))
        jobs = {
            block.name: pool.submit(netlist, number, block) for number, block in enumerate(largest_first, 1)
        }
        return {name: jobs[name].result() for name in blocks}
    finally:
        pool.shutdown(cancel_futures=True)
