"""Tells one Tepin from another."""

import hashlib
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("tepin_spec", "tepin_hw", "tepin_refmodel", "tepin_fsim", "tepin_compiler", "tepin_verif")
_LIBRARIES = ("amaranth", "cocotb", "pyuvm", "numpy")
# No job reads a plan or a report's template, so a new waiver costs no new simulation.
_UNREAD = ("tepin_verif/plans/", "tepin_verif/reports/")


def fingerprint() -> str:
    """A digest of Tepin's files as they are now, and of the versions of the libraries that shape a result."""
    digest = hashlib.sha256(" ".join(map(version, _LIBRARIES)).encode())
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root.parent).as_posix()
            if name.startswith(_UNREAD) or "/__pycache__" in name or "/." in name or not path.is_file():
                continue
            digest.update(f"\0{name}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:20]
