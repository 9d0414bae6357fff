"""Stock RISC-V GCC: from PATH, or else from Debian's or Ubuntu's packages."""

import os
import shutil
import subprocess

import pytest

from tepin import sdk

GCC = "riscv64-unknown-elf-gcc"
# What the compiler needs and a machine with no compiler may lack.
COMPANIONS = ("binutils", "libisl", "libmpc", "libmpfr", "libgmp")


@pytest.fixture(scope="session")
def gcc_environment(debian_package):
    if shutil.which(GCC):
        return dict(os.environ)
    prefix = debian_package("gcc-riscv64-unknown-elf", COMPANIONS)
    return os.environ | {
        "PATH": f"{prefix / 'usr' / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, prefix.glob("usr/lib/*-linux-gnu*"))),
    }


@pytest.fixture(scope="session")
def build(tmp_path_factory, gcc_environment):
    """Compiles C text as `tepin sdk` says to, and gives the ELF file."""
    gcc, *common = sdk(tmp_path_factory.mktemp("sdk")).command

    def compile_text(text, *options):
        folder = tmp_path_factory.mktemp("c")
        (folder / "program.c").write_text(text)
        strict = ("-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings")
        command = [gcc, *options, *common, *strict, "program.c", "-lgcc", "-o", "program.elf"]
        result = subprocess.run(command, cwd=folder, env=gcc_environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return folder / "program.elf"

    return compile_text
