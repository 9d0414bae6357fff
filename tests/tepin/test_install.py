"""Tepin works away from its checkout. The dependencies come from this environment, to save their download."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = [ROOT / "tepin", *ROOT.glob("*/tepin_*")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT], check=True
    )
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_seven_packages(wheel):
    files = {
        path.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert len(PACKAGES) == 7
    assert files - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_the_wheel_holds_the_examples_and_the_manual(wheel):
    shared = {name.partition("/data/share/tepin/")[2] for name in zipfile.ZipFile(wheel).namelist()}
    assert {"examples/random_model.py", "examples/own_ip/files.f"} <= shared
    assert {"README.md", "docs/install.md", "spec/configuration.md"} <= shared


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.regress)])
def test_verify_runs_from_an_installed_copy(wheel, small_llama, tmp_path, source):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    # A plain path in a .pth file adds the libraries, and not the editable install's own .pth file.
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    target = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    pip = [python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", target]
    options = {"check": True, "cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}
    subprocess.run(pip, **options)
    where = subprocess.check_output([python, "-c", "import tepin_hw; print(tepin_hw.__file__)"], cwd=tmp_path)
    assert Path(where.decode().strip()).is_relative_to(site)

    only = ("--only", "fsim-rtl,emulation") if source == "wheel" else ()
    subprocess.run([python.with_name("tepin"), "verify", small_llama, "--config", "tiny", *only], **options)
    assert json.loads((tmp_path / "out" / "verify" / "report.json").read_text())["passed"]
