import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tepin_spec.errors import InputError, ToolError
from tepin_verif import tools


def fake_program(folder, name, script):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with an empty cache and nothing on PATH but the folder `bin`."""
    monkeypatch.setenv("TEPIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return tmp_path


@pytest.fixture
def installs(monkeypatch):
    """Stands in for the download, and lists the folders that it was asked to fill."""
    prefixes = []

    async def fetch(packages, prefix, downloads):
        prefixes.append(prefix)
        fake_program(prefix / "bin", "yosys", "echo Yosys 0.69")

    monkeypatch.setattr(tools, "_fetch", fetch)
    return prefixes


def status(name):
    return next(each for each in tools.survey() if each.name == name)


@pytest.mark.parametrize(("name", "flag"), [("verilator", "--version"), ("yosys", "-V"), ("icarus", "-V")])
def test_each_real_tool_runs(name, flag):
    tool = tools.require(name)
    assert (
        tool.version in subprocess.run([tool.path, flag], env=tool.env, capture_output=True, text=True).stdout
    )
    assert status(name).path == tool.path


def test_a_recent_tool_on_path_is_used(bare, installs):
    fake_program(bare / "bin", "yosys", "echo Yosys 0.45+3")
    tool = tools.require("yosys")
    assert (tool.path, tool.version, installs) == (bare / "bin" / "yosys", "0.45", [])
    assert status("yosys").source == "PATH"


def test_an_old_tool_is_passed_over_with_a_notice(bare, installs, capsys):
    fake_program(bare / "bin", "yosys", "echo Yosys 0.9")
    tool = tools.require("yosys")
    assert tool.version == "0.69"
    assert tool.env["PATH"].split(os.pathsep)[0] == str(tool.path.parent)
    output = capsys.readouterr()
    assert "version 0.9, older than 0.40" in output.err and not output.out
    assert status("yosys").source == "cache"


def test_a_verilator_without_its_compiler_is_not_usable(bare):
    (bare / "include").mkdir()
    (bare / "include" / "verilated.mk").write_text("CXX = some-c++\n")
    fake_program(bare / "bin", "verilator", f'[ "$1" = --version ] && echo Verilator 5.040 || echo {bare}')
    assert "needs some-c++" in status("verilator").remedy


def test_the_survey_installs_nothing(bare, installs):
    assert [(each.found, "is not on PATH" in each.remedy) for each in tools.survey()] == [(False, True)] * 3
    assert not installs and not (bare / "cache").exists()


def test_callers_at_once_install_once(bare, installs):
    with ThreadPoolExecutor(4) as pool:
        assert len({tool.path for tool in pool.map(tools.require, ["yosys"] * 4)}) == 1
    assert len(installs) == 1


def test_an_interrupted_installation_is_made_again(bare, installs, monkeypatch):
    async def interrupted(packages, prefix, downloads):
        fake_program(prefix / "bin", "yosys", "echo Yosys 0.69")
        fake_program(prefix / "bin", "half-written", "")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tools, "_fetch", interrupted)
        tools.require("yosys")
    assert not status("yosys").found
    assert not tools.require("yosys").companion("half-written")


def test_an_unreachable_channel_gives_the_remedy(bare, monkeypatch):
    monkeypatch.setattr(tools, "_CHANNEL", (bare / "no-such-channel").as_uri())
    with pytest.raises(ToolError, match=r"cannot install yosys.*put yosys 0\.40 or later on PATH"):
        tools.require("yosys")


def test_a_damaged_installation_names_its_folder(bare, installs):
    tools.require("yosys").path.unlink()
    with pytest.raises(ToolError, match="is damaged"):
        tools.require("yosys")
    assert str(installs[0]) in status("yosys").remedy


def test_a_cache_that_cannot_be_written(bare, installs):
    (bare / "cache").touch()
    with pytest.raises(ToolError, match="Set TEPIN_CACHE"):
        tools.require("yosys")


def test_an_unknown_tool():
    with pytest.raises(InputError, match="verilator, yosys, icarus"):
        tools.require("vcs")
