"""Stock RISC-V GCC: from PATH, or Debian's or Ubuntu's packages unpacked into the cache without root."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tepin import sdk
from tepin_spec.files import cache_dir
from tepin_verif.tools import locked

GCC = "riscv64-unknown-elf-gcc"
PACKAGE = "gcc-riscv64-unknown-elf"
# What the compiler needs and a machine with no compiler may lack.
COMPANIONS = re.compile(r"Depends: ((?:binutils|libisl|libmpc|libmpfr|libgmp)\S*)")


def run(folder, *command):
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True, text=True).stdout


def download(folder, *options):
    companions = COMPANIONS.findall(run(folder, "apt-cache", *options, "depends", PACKAGE))
    run(folder, "apt-get", *options, "download", PACKAGE, *companions)


def unpack(prefix):
    with tempfile.TemporaryDirectory(dir=prefix.parent) as name:
        folder = Path(name)
        try:
            download(folder)
        except subprocess.CalledProcessError:  # the machine's package lists are missing or old
            (folder / "lists" / "partial").mkdir(parents=True)
            private = ("-o", f"Dir::State::Lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}")
            run(folder, "apt-get", *private, "update")
            download(folder, *private)
        for package in folder.glob("*.deb"):
            run(folder, "dpkg", "-x", package, "root")
        (folder / "root").replace(prefix)


def gcc_environment():
    if shutil.which(GCC):
        return dict(os.environ)
    prefix = cache_dir() / "tools" / PACKAGE
    with locked(prefix, f"another process to fetch {PACKAGE}"):
        try:
            if not prefix.exists():
                unpack(prefix)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.fail(
                f"{GCC} is not on PATH, and apt could not fetch it: {getattr(error, 'stderr', error)}\n"
                f"Install the package {PACKAGE}, or put another {GCC} with an rv32im libgcc on PATH.",
                pytrace=False,
            )
    return os.environ | {
        "PATH": f"{prefix / 'usr' / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, prefix.glob("usr/lib/*-linux-gnu*"))),
    }


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles C text as `tepin sdk` says to, and gives the ELF file."""
    (gcc, *common), env = sdk(tmp_path_factory.mktemp("sdk")).command, gcc_environment()

    def compile_text(text, *options):
        folder = tmp_path_factory.mktemp("c")
        (folder / "program.c").write_text(text)
        strict = ("-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings")
        command = [gcc, *options, *common, *strict, "program.c", "-lgcc", "-o", "program.elf"]
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return folder / "program.elf"

    return compile_text
