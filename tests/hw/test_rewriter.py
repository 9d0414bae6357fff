"""The planting of faults in a module."""

from amaranth import Fragment, Module, Signal
from amaranth.sim import Simulator

from tepin_hw.lib.select import lookup
from tepin_hw.mutation.origins import traced
from tepin_hw.mutation.rewriter import Rewriter


def test_one_fault_takes_out_every_case_of_a_long_table():
    index, active, table = Signal(10), Signal(), range(1, 513)
    with traced():
        m = Module()
        entry = lookup(m, index, table, 10)
        fragment = Fragment.get(m, None)
    Rewriter(lambda site, choices, _: (choices[0][0], active) if site.part == "case" else None).rewrite(
        fragment
    )
    seen = []

    async def read(context):
        for planted in (0, 1):
            context.set(active, planted)
            for position in (0, 300, 511):
                context.set(index, position)
                seen.append(context.get(entry))

    simulator = Simulator(fragment)
    simulator.add_testbench(read)
    simulator.run()
    assert seen == [1, 301, 512, 0, 0, 0]
