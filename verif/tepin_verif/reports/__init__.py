"""Writes a result as `report.json` and one self-contained `report.html`."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tepin_spec.files import write_atomically

REPORT_VERSION = 1


def write_report(kind: str, content: dict[str, Any], out_dir: Path) -> dict[str, Any]:
    """Renders the template `kind` from exactly what the JSON holds, and returns that."""
    report = {"format": f"tepin-{kind}", "version": REPORT_VERSION, **content}
    templates = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template(f"{kind}.html.j2").render(report=report)
    write_atomically(out_dir / "report.json", json.dumps(report, indent=2, allow_nan=False) + "\n")
    write_atomically(out_dir / "report.html", page)
    return report
