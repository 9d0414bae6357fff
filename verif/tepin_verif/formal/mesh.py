"""That the general network's routers and switch neither lose nor duplicate a packet."""

from dataclasses import replace

from tepin_spec.ports import packet_fields

from .designs import CHIP, block
from .handshakes import streams
from .proof import Case, Proof

_RULES = ("GEN-13", "GEN-14")
_SIDES = ("local", "north", "east", "west", "south")
_NINE_A_GROUP = replace(CHIP, groups=2, slices_per_group=9)
_THREE_GROUPS = replace(CHIP, groups=3, slices_per_group=3)


def _links(inputs: list[str], outputs: list[str]) -> dict[str, object]:
    """A link's `payload` has the packet's fields in the spec's order, from bit 0."""
    offsets, bits = {}, 0
    for name, width in packet_fields(CHIP):
        offsets[name] = bits
        bits += width
    packet = {"packet_bits": bits, "chip_at": offsets["chip"], "slice_at": offsets["slice"]}
    return {"inputs": inputs, "outputs": outputs, **packet}


def _router() -> Case:
    links = _links([f"{side}_in" for side in _SIDES], [f"{side}_out" for side in _SIDES])
    return Case("MeshRouter", block("mesh.router.MeshRouter", _NINE_A_GROUP), "mesh_router.sv.j2", links)


def _switch() -> Case:
    ports = range(_THREE_GROUPS.groups + 1)
    links = _links([f"inputs_{port}" for port in ports], [f"outputs_{port}" for port in ports])
    design = block("mesh.switch.MeshSwitch", _THREE_GROUPS)
    return Case("MeshSwitch", design, "mesh_switch.sv.j2", {"config": _THREE_GROUPS, **links})


PROOFS = (
    streams("mesh", widest=4),
    streams("remote", free_modules=("tepin_ram_*",)),
    Proof("mesh-router", "a router sends each packet on once, in order, on its route", _RULES, (_router(),)),
    Proof(
        "mesh-switch", "the switch sends each packet on once, in order, on its route", _RULES, (_switch(),)
    ),
)
