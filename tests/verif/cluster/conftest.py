import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil
import pytest

IMPORTABLE = Path(__file__).with_name("importable")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
PATIENCE_SECONDS = 900


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, json.JSONDecodeError):
            if value := condition():
                return value
        time.sleep(0.1)
    raise TimeoutError


class Processes:
    """Starts Python processes that can import the sample jobs, and waits on what they do."""

    until = staticmethod(wait_for)

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def python(self, *arguments, first=(), **options):
        path = os.pathsep.join(map(str, (*first, IMPORTABLE, *filter(None, [os.environ.get("PYTHONPATH")]))))
        command = [sys.executable, *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": path, "TMPDIR": str(self.folder)}
        self.started.append(subprocess.Popen(command, env=env, cwd=self.folder, text=True, **options))
        return self.started[-1]

    def scheduler(self):
        file = self.folder / "scheduler.json"
        process = self.python("-m", "dask", "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file)
        return process, wait_for(lambda: json.loads(file.read_text())["address"])

    def worker(self, address, **options):
        return self.python(
            "-m", "dask", "worker", address, *LOOPBACK, "--no-nanny", "--nthreads", 1, **options
        )

    @staticmethod
    def until_gone(pids):
        def gone(pid):
            return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE

        assert pids
        wait_for(lambda: all(map(gone, pids)))


@pytest.fixture
def processes(tmp_path):
    group = Processes(tmp_path)
    yield group
    for process in group.started:
        process.kill()
        process.communicate()


@pytest.fixture
def samples(monkeypatch):
    monkeypatch.syspath_prepend(IMPORTABLE)
    return import_module("sample_jobs")
