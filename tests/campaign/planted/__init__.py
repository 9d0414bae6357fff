"""Faults for the campaign. Each is planted from outside, so the product has no switch for any."""

from . import in_compiler, in_fsim, in_rtl, in_spec

FAULTS = {
    f"{part.__name__.rpartition('.in_')[2]}: {fault.name}": fault
    for part in (in_compiler, in_fsim, in_rtl, in_spec)
    for fault in part.FAULTS
}
