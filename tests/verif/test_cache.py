"""The cache under real processes: several at once, killed, and short of room."""

import os
import resource
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tepin_spec.errors import ToolError
from tepin_spec.files import cache_dir
from tepin_verif.build import cache
from tepin_verif.build.sources import run_tool
from tepin_verif.progress import silent
from tepin_verif.tools import require

# Says when it is in mid-build, and finishes when its input closes.
MAKER = """
import sys
from tepin_verif.build.cache import cached
def make(scratch):
    (scratch / "made").write_text(sys.argv[2])
    print("making", flush=True)
    sys.stdin.read()
    return scratch / "made"
print(cached("shelf", sys.argv[1], make, lambda text: print(text, flush=True)).read_text())
"""
BUILDER = """
import sys
from tepin_spec.errors import ToolError
from tepin_verif.build.icarus import compile_for_icarus
gates = "wire [4095:0] w; genvar i; for (i = 0; i < 4096; i = i + 1) not (w[i], 1'b0);"
wires = {"top.v": f"module top; {gates} endmodule"}
try:
    print(compile_for_icarus(wires, "top", waves=False, title="top", progress=lambda text: None))
except ToolError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    """A shelf of a cache that holds nothing but the tools."""
    require("icarus")
    (tmp_path / "tools").symlink_to(cache_dir() / "tools")
    monkeypatch.setenv("TEPIN_CACHE", str(tmp_path))
    return tmp_path / "shelf"


def maker(name, text):
    command = [sys.executable, "-c", MAKER, name, text]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def fetch(name, text, progress=silent):
    def make(scratch):
        (scratch / "made").write_text(text)
        return scratch / "made"

    return cache.cached("shelf", name, make, progress).read_text()


def contents(shelf):
    return sorted(path.name for path in shelf.iterdir() if path.suffix not in (".lock", ".sum"))


def test_one_key_waits_for_its_maker_and_another_does_not(shelf):
    with maker("a", "first") as first:
        assert first.stdout.readline() == "making\n"
        with maker("a", "second") as second:
            assert "waiting for another process" in second.stdout.readline()
            assert fetch("b", "other") == "other"
            assert [each.communicate()[0] for each in (first, second)] == ["first\n"] * 2
    assert contents(shelf) == ["a", "b"]


@pytest.mark.parametrize("name", ["a", "b"])
def test_the_next_build_of_any_key_clears_up_after_a_kill(shelf, name):
    with maker("a", "half") as killed:
        killed.stdout.readline()
        killed.kill()
    assert [left[:6] for left in contents(shelf)] == ["a.work"]
    assert fetch(name, "whole") == "whole"
    assert contents(shelf) == [name]


@pytest.mark.parametrize("damage", ["", "who", "whale"])
def test_a_damaged_entry_is_made_again(shelf, damage):
    lines = []
    assert [fetch("a", "whole"), fetch("a", "again")] == ["whole"] * 2
    (shelf / "a").write_text(damage)
    assert fetch("a", "again", lines.append) == "again"
    assert "is damaged" in lines[0]


def test_what_was_made_on_a_full_disk_is_not_kept(shelf, monkeypatch):
    fetch("a", "earlier")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(ToolError, match=r"No space left.*Free some space"):
        fetch("b", "cut short")
    assert (contents(shelf), fetch("a", "again")) == (["a"], "earlier")


def test_a_compiler_out_of_room_is_reported_in_one_line(shelf):
    script = "echo 'a.cpp: fatal error: error writing to a.s: No space left on device'; echo more; exit 2"
    with pytest.raises(ToolError, match=r"^cannot make .*No space left.*TEPIN_CACHE.*$"):
        cache.cached(
            "shelf", "a", lambda scratch: run_tool(["sh", "-c", script], scratch, os.environ), silent
        )


def test_a_slow_tool_gives_signs_of_life(tmp_path, monkeypatch):
    monkeypatch.setattr("tepin_verif.build.sources._REMINDER_SECONDS", 0.01)
    script = "echo error: early; until [ -e reminded ]; do sleep 0.01; done; exit 1"
    with pytest.raises(ToolError, match="error: early"):
        run_tool(["sh", "-c", script], tmp_path, os.environ, (tmp_path / "reminded").touch)


def test_a_real_build_out_of_room_keeps_nothing_and_the_next_succeeds(shelf):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 << 10, 64 << 10))

    command = [sys.executable, "-c", BUILDER]
    full = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert "File too large. Free some space" in full.stderr and full.stderr.count("\n") == 1
    assert not contents(shelf.with_name("builds"))
    assert os.path.getsize(subprocess.check_output(command).strip()) > 64 << 10


def test_each_folder_has_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("TEPIN_CACHE", str(tmp_path / "cache"))
    assert cache.sizes() == {}
    fetch("a", os.urandom(1 << 19).hex())
    os.link(tmp_path / "cache" / "shelf" / "a", tmp_path / "cache" / "shelf" / "link")
    assert cache.sizes() == {"shelf": pytest.approx(1 << 20, rel=0.6)}
