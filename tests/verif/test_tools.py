import errno
import os
import socket
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from tepin_spec.errors import InputError, ToolError
from tepin_verif import tools
from tepin_verif.tools import installation, libpython, programs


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

    def fetch(packages, prefix, downloads):
        prefixes.append(prefix)
        fake_program(prefix / "bin", "yosys", "echo Yosys 0.69")

    monkeypatch.setattr(installation, "_fetch", fetch)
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
    fake_program(bare / "bin", "yosys", "echo Yosys 0.101+3")
    tool = tools.require("yosys")
    assert (tool.path, tool.version, installs) == (bare / "bin" / "yosys", "0.101", [])
    assert status("yosys").source == "PATH"


def test_an_old_tool_is_passed_over_with_a_notice(bare, installs, capsys):
    fake_program(bare / "bin", "yosys", "echo Yosys 0.52")
    tool = tools.require("yosys")
    assert tool.version == "0.69"
    assert tool.env["PATH"].split(os.pathsep)[0] == str(tool.path.parent)
    output = capsys.readouterr()
    assert "version 0.52, older than 0.69" in output.err and not output.out
    assert status("yosys").source == "cache"


def test_a_verilator_without_its_compiler_is_not_usable(bare):
    (bare / "include").mkdir()
    (bare / "include" / "verilated.mk").write_text("CXX = some-c++\n")
    fake_program(bare / "bin", "verilator", f'[ "$1" = --version ] && echo Verilator 5.040 || echo {bare}')
    assert "needs some-c++" in status("verilator").remedy


def test_the_survey_installs_nothing(bare, installs):
    found = tools.survey()[:3]
    assert [(each.found, "is not on PATH" in each.remedy) for each in found] == [(False, True)] * 3
    assert not installs and not (bare / "cache").exists()


def test_callers_at_once_install_once(bare, installs):
    with ThreadPoolExecutor(4) as pool:
        assert len({tool.path for tool in pool.map(tools.require, ["yosys"] * 4)}) == 1
    assert len(installs) == 1


def test_an_interrupted_installation_is_made_again(bare, installs, monkeypatch):
    def interrupted(packages, prefix, downloads):
        fake_program(prefix / "bin", "yosys", "echo Yosys 0.69")
        fake_program(prefix / "bin", "half-written", "")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(installation, "_fetch", interrupted)
        tools.require("yosys")
    assert not status("yosys").found
    assert not tools.require("yosys").companion("half-written")


@pytest.fixture
def channel(monkeypatch):
    """A socket that stands for the channel. Until it listens, it refuses connections."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(120)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(installation, "_CHANNEL", f"http://127.0.0.1:{server.getsockname()[1]}/channel")
        yield server


def contents(bare):
    return [path.name for path in (bare / "cache" / "tools").iterdir() if path.suffix != ".lock"]


def test_no_network_gives_the_remedy(bare, channel):
    with pytest.raises(ToolError, match=r"cannot install yosys.*request.*put yosys 0\.69 or later on PATH"):
        tools.require("yosys")
    assert not contents(bare)


def test_a_network_that_never_answers_is_given_up(bare, channel, monkeypatch):
    channel.listen()
    monkeypatch.setattr(installation, "_FIRST_BYTE_SECONDS", 2)
    with pytest.raises(ToolError, match="nothing arrived in 2 s"):
        tools.require("yosys")


def test_a_kill_stops_the_installer_and_the_next_run_clears_up(bare, channel, installs):
    channel.listen()
    code = f"from tepin_verif import tools; tools.installation._CHANNEL = {installation._CHANNEL!r}"
    code += "; tools.require('yosys')"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as process:
        with channel.accept()[0]:
            process.kill()
            process.communicate(timeout=20)  # the installer holds this pipe for as long as it lives
    prefix = programs._RECIPES["yosys"].installation.prefix
    fake_program(prefix.with_suffix(".downloads"), "half-fetched", "")
    assert not status("yosys").found
    assert tools.require("yosys").version == "0.69"
    assert contents(bare) == [prefix.name]


def test_a_full_disk_leaves_no_part_of_an_installation(bare, monkeypatch):
    def fills_the_disk(packages, prefix, downloads):
        for folder in (prefix, downloads):
            fake_program(folder, "half-written", "")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(installation, "_fetch", fills_the_disk)
    with pytest.raises(ToolError, match=r"No space left.*free space in"):
        tools.require("yosys")
    assert not contents(bare)


def test_a_moved_installation_names_its_first_folder(bare, installs, monkeypatch):
    tools.require("yosys")
    monkeypatch.setenv("TEPIN_CACHE", str((bare / "cache").rename(bare / "elsewhere")))
    with pytest.raises(ToolError, match=f"installed as {installs[0]}"):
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


@pytest.fixture
def static_python(bare, monkeypatch):
    monkeypatch.delenv("LIBPYTHON_LOC", raising=False)
    monkeypatch.setattr(libpython, "find_libpython", lambda: None)
    return sysconfig.get_python_version()


def test_a_python_with_no_library_gets_one_of_its_version_with_its_own_modules(static_python, monkeypatch):
    def fetch(packages, prefix, downloads):
        assert f"python {static_python}.*" in packages
        fake_program(prefix / "lib", f"libpython{static_python}.so.1.0", "")

    monkeypatch.setattr(installation, "_fetch", fetch)
    assert f"Debian: libpython{static_python})" in status("libpython").remedy
    python = tools.require_libpython()
    assert python.library.is_relative_to(python.env["PYTHONHOME"])
    paths = python.env["PYTHONPATH"].split(os.pathsep)
    assert sysconfig.get_path("purelib") in paths and sysconfig.get_path("stdlib") not in paths
    assert (status("libpython").source, status("libpython").path) == ("cache", python.library)


def test_a_library_that_is_named_is_not_fetched(static_python, bare, installs, monkeypatch):
    monkeypatch.setenv("LIBPYTHON_LOC", str(bare / "libpython.so"))
    python = tools.require_libpython()
    assert (python.library, "PYTHONHOME" in python.env, installs) == (bare / "libpython.so", False, [])


def test_no_library_and_no_network_names_the_package(static_python, channel):
    with pytest.raises(ToolError, match=f"cannot install libpython.*Debian: libpython{static_python}"):
        tools.require_libpython()


def test_an_unknown_tool():
    with pytest.raises(InputError, match="verilator, yosys, icarus"):
        tools.require("vcs")
