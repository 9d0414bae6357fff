"""The process of one job. It leads a process group, and ends that group when its standard input closes.

The input closes when the worker is told to stop, and also when it is killed, so no simulator outlives it.
"""

import json
import os
import shutil
import signal
import sys
import threading
import traceback
from importlib import import_module
from pathlib import Path

from tepin_spec.errors import TepinError


def _end_with_the_worker(scratch: Path) -> None:
    while os.read(0, 1):
        pass
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _answer(request: str) -> str:
    job = json.loads(request)
    try:
        function = getattr(import_module(job["module"]), job["function"])
        return json.dumps({"value": function(**job["arguments"])}, allow_nan=False)
    except TepinError as error:
        return json.dumps({"error": str(error), "exit_status": error.exit_status})
    except Exception as error:
        traceback.print_exc()
        return json.dumps(
            {"error": f"{type(error).__name__}: {error}", "exit_status": TepinError.exit_status}
        )


def main(scratch: Path) -> None:
    # It has served its purpose, and would break a tool that runs another Python, as Verilator's make does.
    os.environ.pop("PYTHONPATH", None)
    threading.Thread(target=_end_with_the_worker, args=(scratch,), daemon=True).start()
    (scratch / "answer").write_text(_answer((scratch / "request").read_text()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
