"""A script that installs conda packages: `fetch.py CHANNEL PREFIX DOWNLOADS SECONDS PACKAGE...`.

It is a process of its own because rattler's threads outlive a failed request, and crash Python as it exits.
The cause of a failure goes to standard output. The script stops as soon as its standard input closes, so
that it never writes on after the holder of the cache's lock was killed.
"""

import asyncio
import os
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn


async def _install(channel: str, packages: list[str], prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        [channel],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
    )


def _fail(cause: str) -> NoReturn:
    try:
        print(cause, flush=True)
    finally:
        os._exit(1)


def _stop_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    _fail("it was stopped")


def _stop_if_nothing_arrives(downloads: Path, seconds: float) -> None:
    """A firewall that drops packets would otherwise leave the first request waiting for minutes."""
    time.sleep(seconds)
    if not any(path.is_file() and path.stat().st_size for path in downloads.rglob("*")):
        _fail(f"nothing arrived in {seconds:g} s")


def _causes(error: BaseException) -> str:
    """rattler gives an error, and below it a line for each of its causes."""
    lines = (line.strip() for line in str(error).splitlines())
    return " ".join(filter(None, lines)) or type(error).__name__


if __name__ == "__main__":
    channel, prefix, downloads, seconds, *packages = sys.argv[1:]
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    threading.Thread(target=_stop_if_nothing_arrives, args=(Path(downloads), float(seconds))).start()
    try:
        asyncio.run(_install(channel, packages, Path(prefix), Path(downloads)))
    except BaseException as error:  # rattler's exceptions, and its panics, share no narrower base
        _fail(_causes(error))
    os._exit(0)
