import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture
def prove_faulty(tmp_path):
    """Runs `tepin prove NAME` on a copy of the generator in which one piece of one file is replaced."""

    def prove(name, file, right, wrong):
        copy = tmp_path / "faulty" / "tepin_hw"
        shutil.copytree(Path(find_spec("tepin_hw").origin).parent, copy)
        source = (copy / file).read_text()
        assert source.count(right) == 1, f"{file} must hold {right!r} once"
        (copy / file).write_text(source.replace(right, wrong))
        path = os.pathsep.join(filter(None, [str(copy.parent), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "tepin", "prove", name, "--json", "--out", str(tmp_path / "out")]
        done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
        assert done.returncode == 1, done.stderr
        report = json.loads(done.stdout)
        (result,) = report["proofs"]
        assert not report["passed"]
        assert result["status"] == "failed", result["detail"]
        if result["trace"]:
            assert "$enddefinitions" in (tmp_path / "out" / result["trace"]).read_text()
        return result

    return prove
