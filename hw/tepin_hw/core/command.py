"""A window entry's command: every field that any unit takes (PORT-7)."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.isa import Unit
from tepin_spec.ports import COMMAND_FIELDS

from ..interfaces import layout

COMMAND = layout(tuple({name: width for fields in COMMAND_FIELDS.values() for name, width in fields}.items()))

ENTRY = wiring.Signature(
    {
        "valid": Out(1),
        "ready": In(1),
        "unit": Out(Unit),
        "command": Out(COMMAND),
        "releases": Out(1),
        "acquires": Out(1),
    }
)
"""An instruction on its way into the window. One that `acquires` also `releases` (GEN-5)."""
