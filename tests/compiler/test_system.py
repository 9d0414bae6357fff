"""Collectives and models that span chips, on `fsim`, which refuses any race or deadlock (GEN-7, GEN-8)."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tepin_compiler import language as tl
from tepin_compiler.language.butterfly import channels, rounds
from tepin_fsim import Simulator
from tepin_spec.config import MAX_CHIPS, PRESETS
from tepin_spec.errors import ChipError

TINY, SMALL = PRESETS["tiny"], PRESETS["small"]
SINGLE = replace(SMALL, groups=1, slices_per_group=1)
SPILL, FLAGS, INPUT, OUTPUT, MAILBOX = 0x40000, 0x41000, 0x100000, 0x200000, 0x1000000


def test_the_rounds_pair_up_and_reach_every_chip():
    for chips in (*range(1, 35), 127, 128, 129, MAX_CHIPS - 1, MAX_CHIPS):
        sent, awaited = Counter(), Counter()
        for chip in range(chips):
            known = range(chip, chip + 1)
            for each in rounds(chip, chips):
                assert each.channel < channels(chips)
                if each.sent:
                    assert each.sent == known
                    sent[chip, each.peer, each.channel, each.sent] += 1
                if more := each.awaited:
                    assert len(more) == chips or known.stop == more.start or more.stop == known.start
                    known = range(min(known.start, more.start), max(known.stop, more.stop))
                    awaited[each.peer, chip, each.channel, more] += 1
            assert known == range(chips)
        assert sent == awaited
        assert len({(receiver, channel) for _, receiver, channel, _ in sent}) == sent.total()
        assert {key[:2] for key in sent} == {key[1::-1] for key in sent}


def run(config, chips, kernel, inputs, out_columns, *, runs=1, observer=None):
    """`kernel(system, out, a)` on each slice's matrix of `inputs`. Gives each slice's `out`."""
    _, rows, columns = inputs.shape
    room = tl.Mailbox.columns_for(config, chips, reduced=columns, gathered=columns)
    with Simulator(config, chips=chips) as machine:
        for index, values in enumerate(inputs):
            with tl.Trace() as trace:
                mailbox = tl.Mailbox(MAILBOX, rows, room, FLAGS) if chips > 1 else None
                system = tl.System(config, chips, index, mailbox)
                kernel(system, tl.Tile.dense(OUTPUT, rows, out_columns), tl.Tile.dense(INPUT, rows, columns))
                system.finish()
            machine.write(index, 0, tl.generate(trace, 0, SPILL).data)
            machine.write(index, INPUT, values.tobytes())
        machine.observe(observer)
        for _ in range(runs):
            assert machine.run(0).traps == ()
        data = [machine.read(index, OUTPUT, 4 * rows * out_columns) for index in range(len(inputs))]
    return np.frombuffer(b"".join(data), np.float32).reshape(len(inputs), rows, out_columns)


def values_for(config, chips, rows, columns):
    return np.random.default_rng(chips).normal(size=(chips * config.slices, rows, columns)).astype(np.float32)


def tree_sum(parts):
    """NET-3, of a power of two."""
    return parts[0] if len(parts) == 1 else tree_sum(parts[0::2] + parts[1::2])


def system_sum(inputs, chips):
    sums = [tree_sum(chip) for chip in np.split(inputs, chips)]
    pairs = chips - 2 ** int(np.log2(chips))
    return tree_sum(np.array([sums[2 * i] + sums[2 * i + 1] for i in range(pairs)] + sums[2 * pairs :]))


SYSTEMS = [(TINY, 1), (TINY, 2), (SMALL, 3), (SINGLE, 7), (TINY, 8)]


@pytest.mark.parametrize("columns", [3, 21, 64])
@pytest.mark.parametrize(("config", "chips"), SYSTEMS)
def test_each_collective_gives_every_slice_the_same_known_bits(config, chips, columns):
    inputs = values_for(config, chips, 3, columns)
    count = len(inputs)
    roots = sorted({0, min(config.slices, count - 1), count - 1})

    def reductions(system, out, a):
        """Lanes that sit out a narrow collective must not disturb the wide ones around it."""
        for _ in tl.range(3):
            system.all_reduce_sum(out[:, :columns], a)
            system.all_reduce_max(out[:, columns : columns + 1], a[:, :1])
            system.all_reduce_max(out[:, columns : 2 * columns], a)
            for place, root in enumerate(roots, 2):
                system.broadcast(out[:, place * columns : (place + 1) * columns], a, root)

    expected = np.hstack([system_sum(inputs, chips), inputs.max(axis=0), *inputs[roots]])
    assert (run(config, chips, reductions, inputs, expected.shape[1], runs=2) == expected).all()

    def gathers(system, out, a):
        for _ in tl.range(3):
            system.all_reduce_sum(out[:, :columns], a)
            system.all_gather(out, a)

    assert (run(config, chips, gathers, inputs, count * columns, runs=2) == np.hstack(inputs)).all()


def test_a_strip_longer_than_one_put():
    inputs = values_for(SINGLE, 3, 2, 20_000)
    assert (run(SINGLE, 3, tl.System.all_reduce_sum, inputs, 20_000) == system_sum(inputs, 3)).all()


@pytest.mark.parametrize(("config", "chips", "steps"), [(SMALL, 8, 3), (SINGLE, 128, 7)])
def test_a_chips_slices_share_the_traffic_in_few_steps(config, chips, steps):
    puts, sent = Counter(), Counter()

    def count(event):
        if event.peer is not None:
            puts[event.slice] += 1
            sent[event.slice] += event.m * event.n

    inputs = values_for(config, chips, 2, 64)
    out = run(config, chips, tl.System.all_reduce_sum, inputs, 64, observer=count)
    assert (out == system_sum(inputs, chips)).all()
    assert puts == dict.fromkeys(range(len(inputs)), steps)
    assert set(sent.values()) == {steps * inputs[0].nbytes // config.slices}


def test_a_mailbox_of_one_half_would_race(monkeypatch):
    sound = tl.System._half
    monkeypatch.setattr(
        tl.System, "_half", lambda *given, **options: replace(sound(*given, **options), address=MAILBOX)
    )

    def twice(system, out, a):
        system.all_reduce_sum(out, a)
        system.all_reduce_sum(out, a)

    with pytest.raises(ChipError, match="race"):
        run(TINY, 2, twice, values_for(TINY, 2, 1, 8), 8)
