import re
import subprocess
from pathlib import Path

import pytest

from tepin_verif.ppa.blocks import blocks_of
from tepin_verif.ppa.synthesis import synthesise
from tepin_verif.progress import silent
from tepin_verif.tools import require

LIBERTY = "usr/share/qflow/tech/osu018/osu018_stdcells.lib"


@pytest.fixture(scope="session")
def osu018(debian_package):
    """The Liberty file of Debian's package."""
    installed = Path("/", LIBERTY)
    return installed if installed.exists() else debian_package("qflow-tech-osu018") / LIBERTY


@pytest.fixture(scope="session")
def module():
    """Verilog in the generator's layout, from declarations such as "input [7:0] a" and lines."""

    def text(name, ports, *lines):
        ports = ["input clk", *re.split(r", *", ports)]
        header = f"module {name}({', '.join(port.split()[-1] for port in ports)});\n"
        return header + "".join(f"  {line};\n" for line in (*ports, *lines)) + "endmodule\n"

    return text


@pytest.fixture(scope="session")
def netlists():
    """Synthesises modules. The last is the top."""

    def run(*texts, library=None, progress=silent):
        modules = {re.match(r"module (\w+)", text)[1]: text for text in texts}
        return synthesise(blocks_of(modules, list(modules)[-1]), library, progress)

    return run


@pytest.fixture
def yosys(tmp_path):
    """Runs a script in `tmp_path`, and gives what it printed."""

    def run(script):
        tool = require("yosys")
        done = subprocess.run(
            [tool.path, "-p", script], cwd=tmp_path, env=tool.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-1000:] + done.stderr
        return done.stdout

    return run
