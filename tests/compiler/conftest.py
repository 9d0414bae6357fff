import numpy as np
import pytest

from tepin_fsim import Simulator
from tepin_spec.program import Row


class Host:
    """The least that drives a compiled model."""

    def __init__(self, program, machine=None, mode="rtl"):
        self.program = program
        self.machine = machine or Simulator(program.config, mode, chips=program.chips)
        program.load_into(self.machine)

    def step(self, rows):
        """The logits of the rows that ask for them. It checks the chip's argmax against them."""
        model, outputs = self.program.model, sum(row.output for row in rows)
        model.write_request(self.machine, rows)
        assert self.machine.run(self.program.entry).traps == ()
        logits = np.frombuffer(model.read_logits(self.machine, outputs), "<f4").reshape(-1, model.vocab_size)
        assert model.read_argmax(self.machine, outputs) == logits.argmax(axis=1).tolist()
        return logits

    def score(self, tokens, cuts=(), sequence=0):
        """The logits of every token, from steps that start at each of `cuts`, and as the program needs."""
        rows = [Row(sequence, position, int(token), True) for position, token in enumerate(tokens)]
        starts = sorted({*cuts, *range(0, len(rows), self.program.model.max_rows)})
        return np.concatenate(
            [self.step(rows[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]
        )


@pytest.fixture(scope="session")
def host():
    return Host


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    """Saves a small random checkpoint once for each set of options."""
    from tepin_verif.golden import save_random_model

    folders = {}

    def save(**options):
        if (key := repr(options)) not in folders:
            folders[key] = save_random_model(tmp_path_factory.mktemp("model"), **options)
        return folders[key]

    return save
