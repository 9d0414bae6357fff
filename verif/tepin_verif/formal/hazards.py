"""TILE-8, in four lemmas. `docs/formal.md` shows how they fit together."""

from dataclasses import replace

from tepin_spec.ports import channels

from .designs import CHIP, SCALAR_ARITHMETIC, block, ip
from .proof import Case, Proof

# Where the design keeps each region in a footprint, and what it calls each place's registers.
_PLACES = {"d": 0, "a": 1, "b": 2, "c": 3, "a_scale": 3, "d_scale": 4, "b_scale": 4}
_REGISTERS = ("d", "a", "b", "c_or_a_scales", "d_or_b_scales")
_OUTLINE = {"starts": 32, "ends": 33, "strides": 32, "first_run_ends": 33, "second_run_starts": 33}

_FOOTPRINT = {
    "footprint__writes_scales": 1,
    **{
        f"footprint__{name}__{place}": width
        for name, width in _OUTLINE.items()
        for place in range(len(_REGISTERS))
    },
}
_OPERANDS = {
    **dict.fromkeys(("execute__word", "execute__rs1", "execute__rs2", "state__k"), 32),
    **{
        f"state__{slot}__{name}": width
        for slot in "dabc"
        for name, width in (("address", 32), ("stride", 32), ("format", 3), ("broadcast", 1))
    },
    **{f"state__{slot}__scale_{name}": 32 for slot in "dab" for name in ("address", "stride")},
}
_UNITS = [name.removesuffix("_cmd") for name in channels("core", CHIP) if name.endswith("_cmd")]
_FRONT_END = (*SCALAR_ARITHMETIC, "tepin_core_front", "tepin_core_walker*")
_VALUES = (
    "dut.pipeline.result",
    "dut.pipeline.target",
    "dut.dispatch.*_end",
    "dut.dispatch.execute__cause",
    "dut.dispatch.has_work",
    "dut.scalar.address",
)
_SIX_SLICES = replace(CHIP, groups=2, slices_per_group=3, e5m2=True)

PROOFS = (
    Proof(
        "hazard-footprint",
        "a tile instruction probes and enters the window with an outline of each of its regions",
        ("TILE-3", "TILE-4", "TILE-8"),
        (
            Case(
                "TileDispatch",
                block("core.dispatch.TileDispatch", _SIX_SLICES),
                "hazard_footprint.sv.j2",
                {"config": _SIX_SLICES, "places": _PLACES, "registers": _REGISTERS},
                free_wires=("last_run?",),
                inductive=True,
                cover_depth=5,
            ),
            Case(
                "tepin_core",
                ip("core"),
                "hazard_wiring.sv.j2",
                {"operands": _OPERANDS, "footprint": _FOOTPRINT},
                free_modules=(*_FRONT_END, "tepin_core_units"),
                free_wires=(*_VALUES, "dut.window.blocked", "dut.window.entry__ready"),
            ),
        ),
    ),
    Proof(
        "hazard-scalar",
        "a scalar load or store probes the window with an outline of its own bytes",
        ("TILE-8",),
        (
            Case(
                "tepin_core",
                ip("core"),
                "hazard_scalar.sv.j2",
                free_modules=(
                    "tepin_core_pipeline*",
                    "tepin_core_front",
                    "tepin_core_walker*",
                    "tepin_core_dispatch",
                    "tepin_core_units",
                ),
                free_wires=("dut.window.blocked", "dut.status_state"),
            ),
        ),
    ),
    Proof(
        "hazard-overlap",
        "the hazard table reports a conflict whenever two outlined regions share a byte that either writes",
        ("TILE-8",),
        (
            Case(
                "HazardTable(2)",
                block("core.hazards.HazardTable", 2),
                "hazard_overlap.sv.j2",
                inductive=True,
                cover_depth=2,
            ),
        ),
    ),
    Proof(
        "hazard-window",
        "no command, load or store leaves the core before an older one that it conflicts with is done",
        ("TILE-8", "MEM-2", "PORT-7"),
        (
            Case(
                "tepin_core",
                ip("core"),
                "hazard_window.sv.j2",
                {"config": CHIP, "units": _UNITS},
                free_modules=(*_FRONT_END, "tepin_core_pipeline_registers", "tepin_core_tiles"),
                free_wires=(
                    *_VALUES,
                    "dut.window.hazards.conflicts",
                    *(
                        f"dut.units.{unit}.{pin}"
                        for unit in _UNITS
                        for pin in ("free", "finished", "failed", "mismatched")
                    ),
                ),
                cover_depth=24,
            ),
            *(
                Case(
                    f"tepin_core's port to {unit}",
                    ip("core"),
                    "hazard_units.sv.j2",
                    {"config": CHIP, "unit": unit},
                    free_modules=(
                        *_FRONT_END,
                        "tepin_core_pipeline*",
                        "tepin_core_window*",
                        "tepin_core_dispatch",
                    ),
                    free_wires=(f"dut.units.{unit}.claim", f"dut.units.{unit}.enable"),
                )
                for unit in _UNITS
            ),
        ),
    ),
)
