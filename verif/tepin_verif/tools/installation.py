"""Packages of conda-forge in a folder of the cache, which counts only once it is complete."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.errors import ToolError
from tepin_spec.files import cache_dir

from ..locks import locked
from ..progress import say

_CHANNEL = "conda-forge"
_COMPLETE = ".tepin-complete"
_HOME = ".tepin-home"
_FIRST_BYTE_SECONDS = 30


class Unusable(Exception):
    """Why a tool cannot be used."""


@dataclass(frozen=True)
class Installation:
    """`by_hand` says what a user can do in its place."""

    name: str
    packages: tuple[str, ...]
    by_hand: str

    @property
    def prefix(self) -> Path:
        pins = hashlib.sha256(" ".join(self.packages).encode()).hexdigest()[:8]
        return cache_dir() / "tools" / f"{self.name}-{pins}"

    @property
    def is_complete(self) -> bool:
        return (self.prefix / _COMPLETE).exists()

    def remedy(self, reason: object) -> str:
        return f"{reason}. Tepin installs it from {_CHANNEL} on first use; or {self.by_hand}."

    def damage(self, reason: object) -> str:
        return f"{self.prefix} is damaged: {reason}. Delete that folder and try again."

    def check_not_moved(self) -> None:
        """An installation names its own folder in many of its files."""
        if (self.prefix / _HOME).exists():
            home = os.fsdecode((self.prefix / _HOME).read_bytes())
            if not os.path.isdir(home):
                raise Unusable(f"it was installed as {home}, and works only under that name")

    def complete(self, why: object) -> None:
        """Installs it, unless this or another process has."""
        if not self.is_complete:
            with locked(self.prefix, f"another process to install {self.name}"):
                if not self.is_complete:
                    package = self.packages[0].replace("==", "")
                    say(f"{why}. Installing {package} from {_CHANNEL} in {self.prefix}")
                    self._install()

    def _install(self) -> None:
        """In place, as conda packages embed their prefix. The marker, written last, makes it count."""
        prefix = self.prefix
        downloads = prefix.with_name(prefix.name + ".downloads")
        for abandoned in (prefix, downloads):
            shutil.rmtree(abandoned, ignore_errors=True)
        try:
            _fetch(self.packages, prefix, downloads)
            shutil.rmtree(downloads, ignore_errors=True)
            (prefix / _HOME).write_bytes(bytes(prefix))
            (prefix / _COMPLETE).touch()
        except (OSError, Unusable) as error:
            raise ToolError(
                f"cannot install {self.name} from {_CHANNEL}: {str(error).rstrip('.')}. "
                f"Check the network and the free space in {prefix.parent}, or {self.by_hand}."
            ) from error
        finally:
            if not self.is_complete:
                for unfinished in (prefix, downloads):
                    shutil.rmtree(unfinished, ignore_errors=True)


def _fetch(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    script = Path(__file__).with_name("fetch.py")
    arguments = (_CHANNEL, prefix, downloads, _FIRST_BYTE_SECONDS, *packages)
    with subprocess.Popen(
        [sys.executable, "-P", script, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as child:
        assert child.stdout
        cause = child.stdout.read().strip()
    if child.returncode:
        raise Unusable(cause or f"the installer ended with status {child.returncode}")
