"""The errors that reach a user. Each message gives the cause and, where there is one, the remedy."""


class TepinError(Exception):
    """Base of every error that Tepin reports without a traceback."""

    exit_status = 3


class InputError(TepinError):
    """A configuration, checkpoint, program or option is wrong."""

    exit_status = 2


class ToolError(TepinError):
    """An outside tool is missing or failed."""


class ChipError(TepinError):
    """The chip trapped or hung, or a program did something that the spec leaves undefined."""
