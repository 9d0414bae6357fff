import subprocess

import pytest
from amaranth.sim import Simulator

from tepin_verif.tools import require


@pytest.fixture(scope="session")
def simulate():
    """Runs a testbench on a component in Amaranth's simulator."""

    def run(component, testbench, *, clocked=True):
        simulator = Simulator(component)
        if clocked:
            simulator.add_clock(1e-6)
        simulator.add_testbench(testbench)
        simulator.run()

    return run


@pytest.fixture(scope="session")
def run_tool():
    """Runs Verilator, Yosys or Icarus in a folder. Gives its exit status and all that it printed."""

    def run(name, folder, *arguments, companion=None):
        tool = require(name)
        command = [tool.companion(companion) if companion else tool.path, *arguments]
        result = subprocess.run(
            command, cwd=folder, env=tool.env, capture_output=True, text=True, timeout=900
        )
        return result.returncode, result.stdout + result.stderr

    return run
