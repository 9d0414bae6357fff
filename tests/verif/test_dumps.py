"""A folder never holds slices of two dumps."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tepin_spec.errors import ToolError
from tepin_verif.dumps import write_dump


def dump(folder, slices, content, *, full_at=None):
    def read(index, start, size):
        if index == full_at:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return content

    program = SimpleNamespace(slices=[SimpleNamespace(extent=len(content))] * slices)
    write_dump(SimpleNamespace(read=read), program, folder)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_dump_replaces_a_larger_one_and_what_a_kill_left_and_nothing_else(tmp_path):
    dump(tmp_path, 12, b"old")
    (tmp_path / "notes").write_bytes(b"mine")
    (tmp_path / ".slices.part").mkdir()
    (tmp_path / ".slices.part" / "slice5.bin").write_bytes(b"killed")
    dump(tmp_path, 2, b"new")
    assert contents(tmp_path) == {"slice0.bin": b"new", "slice1.bin": b"new", "notes": b"mine"}


def test_a_full_disk_leaves_the_earlier_dump_whole(tmp_path):
    dump(tmp_path, 3, b"old")
    before = contents(tmp_path)
    with pytest.raises(ToolError, match="Free some space"):
        dump(tmp_path, 3, b"new", full_at=2)
    assert contents(tmp_path) == before


def test_a_kill_at_any_moment_would_leave_one_dump_or_none_that_looks_whole(tmp_path, monkeypatch):
    dump(tmp_path, 3, b"old")
    seen = []

    def watched(change):
        def call(*arguments, **options):
            seen.append({path.name: path.read_bytes() for path in tmp_path.glob("slice*.bin")})
            return change(*arguments, **options)

        return call

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    dump(tmp_path, 3, b"new")
    assert {len(state) for state in seen} == {0, 1, 2, 3}
    for state in seen:
        assert len(set(state.values())) <= 1 and ("slice0.bin" in state) == (len(state) == 3)
