"""Ways to show a bench a faulty IP with no new build: the bench misreads a pin, or hears of a false transfer.

Each other module here has the name of a bench, and a test for each fault. `test_checkers.py` runs them.
"""

import sys

import pyuvm

from tepin_verif.benches.kit.packets import Pacer


def planted(sound, message):
    """Makes a test of `sound` after `fault(test)`. Its docstring is a pattern that its failure must match."""

    def register(fault):
        name = fault.__name__
        members = {"__doc__": message, "__module__": fault.__module__, "start_of_simulation_phase": fault}
        test = pyuvm.test()(type(name, (sound,), members))
        # pyuvm has put cocotb's test in this module, and cocotb looks in the fault's.
        vars(sys.modules[fault.__module__])[f"__{name}"] = globals().pop(f"__{name}")
        return test

    return register


def plays(test, *transactions):
    """Takes the place of the test's own stimulus."""
    test.main = lambda: test.play(transactions)


def misread(port, field, change):
    get = port.get
    port.get = lambda name: int(change(get(name))) if name == field else get(name)


def forge(port, **fields):
    """A transfer that never was. The other fields are 0."""
    port._transferred(dict.fromkeys(port.pins, 0) | fields)


def when(test, condition, action):
    """Acts at the end of every cycle in which the condition holds."""
    test.context.wires.hooks.append(lambda: condition() and action())


def at_once(test, action):
    when(test, lambda: test.context.wires.cycle == 1, action)


def slow(test, port, period):
    """The channel moves only once in so many cycles."""
    Pacer(test.context.wires).pace([port], period)


class Pin:
    """Stands for a pin that reads as `read()`, and that nothing drives."""

    def __init__(self, read):
        self._read = read

    value = property(lambda self: self._read(), lambda self, value: None)
