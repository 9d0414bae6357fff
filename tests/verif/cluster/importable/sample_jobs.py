"""Jobs for the tests of the runner."""

import os
import signal
import subprocess
import time
from pathlib import Path

from tepin_spec.errors import InputError
from tepin_verif.progress import say


def square(number, folder):
    """Leaves a line for each time it runs."""
    with (Path(folder) / "ran").open("a") as file:
        print(number, file=file)
    if number < 0:
        raise InputError(f"{number} is negative") if number == -1 else ZeroDivisionError("planted")
    return number * number


def hold(name, folder):
    """Starts a stand-in for a simulator, says so, and waits for the file `go`."""
    with subprocess.Popen(["sleep", "3600"]) as simulator:
        (Path(folder) / f"{simulator.pid}.{os.getppid()}.started").touch()
        while not (Path(folder) / "go").exists():
            time.sleep(0.05)
        simulator.kill()
    return name


def chat(folder):
    """Tells of its work among other output, and waits for the file `go`."""
    say("halfway")
    print("a simulator's noise", flush=True)
    while not (Path(folder) / "go").exists():
        time.sleep(0.05)


def die(times, folder):
    if len(list(Path(folder).glob(f"*.death{times}"))) < times:
        (Path(folder) / f"{os.getpid()}.death{times}").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "lived"
