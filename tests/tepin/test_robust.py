"""Whole commands on a full disk and with a damaged cache."""

import json
import os
import resource
import subprocess
import sys

import pytest

GENERATE = ("generate", "--ip", "endpoint", "--out")


def command(*arguments, **options):
    script = "from tepin.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True, **options
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def earlier(cli, tmp_path, monkeypatch):
    """A folder that holds a design, and a cache that holds nothing else."""
    monkeypatch.setenv("TEPIN_CACHE", str(tmp_path / "cache"))
    assert cli(*GENERATE, tmp_path / "out").returncode == 0
    return tmp_path / "out"


def test_generate_on_a_full_disk_leaves_the_earlier_design_whole(earlier):
    def limit():  # each file would fit, and not all of them
        size = max(map(len, before.values()))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    (earlier / "tepin_endpoint.v").write_text((earlier / "tepin_endpoint.v").read_text() + "// earlier\n")
    before = contents(earlier)
    result = command(*GENERATE, earlier, preexec_fn=limit)
    assert (result.returncode, contents(earlier)) == (3, before)
    assert "Free some space" in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr


def test_a_module_cut_short_in_the_cache_never_reaches_the_output(cli, earlier):
    before = contents(earlier)
    (entry,) = (earlier.parent / "cache" / "converted").iterdir()
    os.truncate(entry, entry.stat().st_size // 2)
    result = cli(*GENERATE, earlier)
    assert contents(earlier) == before
    assert result.returncode == 0 or f"delete {entry.parent}" in result.stderr


def test_generating_prunes_the_modules_of_long_ago(cli, earlier, monkeypatch):
    monkeypatch.setattr("tepin_verif.build.cache.KEPT_ENTRIES", 1)
    monkeypatch.setattr("tepin_verif.build.cache.KEPT_BYTES", 0)
    (recent,) = (earlier.parent / "cache" / "converted").iterdir()
    (old := recent.with_stem("old")).write_text("module")
    os.utime(old, (0, 0))
    assert cli(*GENERATE, earlier).returncode == 0
    assert list(recent.parent.iterdir()) == [recent]


def test_doctor_says_where_the_cache_is_and_how_big(cli, earlier):
    report = json.loads(cli("doctor", "--json").stdout)
    assert report["cache"] == str(earlier.parent / "cache") and report["cache_bytes"]["converted"] > 0
    assert "To clear it" in cli("doctor").stdout


def test_standard_output_on_a_full_disk_gives_one_message():
    with open("/dev/full", "w") as full:
        result = command("--version", stdout=full)
    assert (result.returncode, result.stderr.count("\n")) == (3, 1)
    assert "No space left on device. Free some space" in result.stderr
