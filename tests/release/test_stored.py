"""What users stored with a release opens whole in this one.

`stored` has a sample of each version of each format, and no sample ever changes. The lists in the JSON
samples are cut short. `tests/spec/test_program.py` opens the programs.
"""

import json
import tomllib
from dataclasses import asdict
from pathlib import Path

import tepin
from tepin_compiler.checkpoint import Source, read_settings
from tepin_compiler.families import build_model
from tepin_verif.mutation.results import read_survivors
from tepin_verif.ppa.energy import read_energy_table
from tepin_verif.signoff.evidence import read_mutation, read_proofs
from tepin_verif.tuning.record import read_schedule

STORED = Path(__file__).with_name("stored")


def test_a_configuration():
    written = tomllib.loads((STORED / "chip-1.toml").read_text())
    del written["version"], written["base"]
    assert len(written) == 15
    assert written.items() <= asdict(tepin.load_config(STORED / "chip-1.toml")).items()


def test_a_tuning_record(small_llama):
    path, graph = STORED / "tuning-1.json", build_model(read_settings(Source(small_llama))[0])
    schedule = read_schedule(path, graph, tepin.load_config("tiny"), 1, "mxfp8")
    assert json.loads(path.read_text())["schedule"].items() <= asdict(schedule).items()
    assert schedule != type(schedule)()


def test_a_table_of_energies():
    table = read_energy_table(STORED / "energies-1.toml")
    keys = tomllib.loads((STORED / "energies-1.toml").read_text())["picojoules"]
    assert table.name == "a sample"
    assert [table.picojoules[key] for key in keys] == list(range(1, 12))


def test_a_campaign_of_mutants():
    score = read_mutation(STORED / "mutation-1.json")
    assert (score.killed, score.equivalent, score.survived, score.met) == (272, 13, 15, False)
    assert read_survivors(STORED / "mutation-1.json", 20261226, "tiny") == {"tensor-89e763dc85"}


def test_a_report_of_proofs():
    (proof,) = read_proofs(STORED / "proofs-1.json")
    assert (proof.name, proof.rules, proof.passed, proof.depth) == ("stage", ("PORT-2",), True, None)
