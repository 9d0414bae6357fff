from tepin_verif.benches import vector, vector_pace

from .means import forge, misread, planted, slow


def ports(test, *, write):
    return [port for port in test.rig.l1.ports if port.write == write]


def repeat(test, *, write):
    """The monitor hears twice of each write, or of each read."""
    hear = test.rig.l1.listeners[0]
    test.rig.l1.listeners.append(lambda access: access.write == write and hear(access))


def slow_reads(test, period):
    for port in ports(test, write=False):
        slow(test, port.request, period)


@planted(vector.Forms, "done came before the answer to the")
def early_done(test):
    test.rig.l1.listeners.append(lambda _: forge(test.rig.done))


@planted(vector.Forms, "the bytes written")
def short_writes(test):
    for port in ports(test, write=True):
        misread(port.request, "size", lambda size: max(1, size - 1))


@planted(vector.Forms, "writes of a byte, each due once")
def repeated_writes(test):
    repeat(test, write=True)


@planted(vector.Forms, "bytes read, and TU-8 or VU-7 allows")
def repeated_reads(test):
    repeat(test, write=False)


@planted(vector.Rates, r"took \d+ cycles, and its stated rate allows 640")
def slow_command(test):
    slow_reads(test, 7)


@planted(vector.Rates, "ran at its stated rate, yet unit_starved was high")
def starved_at_full_rate(test):
    work, wires = test.rig.work, test.context.wires
    misread(test.rig.unit, "starved", lambda _: bool(work) and work[0].taken is not None and wires.cycle % 2)


@planted(vector_pace.Pace, r"\(VU-7\) took \d+ cycles")
def slow_commands(test):
    slow_reads(test, 9)


@planted(vector_pace.RunAhead, "reads ahead of the first answer")
def few_reads_ahead(test):
    slow_reads(test, 500)
