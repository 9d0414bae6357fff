"""`doctor`: the outside tools."""

from tepin_verif.tools import ToolStatus, survey


def doctor() -> tuple[ToolStatus, ...]:
    """The outside tools that Tepin would use. Installs nothing."""
    return tuple(survey())
