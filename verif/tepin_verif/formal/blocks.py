"""Proofs about small blocks: queues, the arbiter and the element quantiser."""

from tepin_spec.isa import Format

from .designs import block
from .proof import Case, Proof

_PAYLOAD_BITS = 4
_QUEUE_CLAIM = "keeps order, neither loses nor duplicates a payload, and holds no more than its capacity"

# NUM-5's table.
_ELEMENTS = {
    Format.E4M3: {"bits": 8, "fraction_bits": 3, "bias": 7, "largest": 448},
    Format.E5M2: {"bits": 8, "fraction_bits": 2, "bias": 15, "largest": 57_344},
    Format.E2M1: {"bits": 4, "fraction_bits": 1, "bias": 1, "largest": 6},
}


def _queue(path: str, *args: int, capacity: int, latency: int, room: int | None = None) -> Case:
    return Case(
        f"{path.rpartition('.')[2]}({', '.join(map(str, args))})",
        block(path, *args),
        "queue.sv.j2",
        {"capacity": capacity, "room": room or capacity, "latency": latency},
        independent={"output_valid": "output_ready"},
    )


def _queue_proof(name: str, what: str, *cases: Case) -> Proof:
    return Proof(name, f"{what} {_QUEUE_CLAIM}", ("PORT-2",), cases)


def _quantiser(element: Format) -> Proof:
    """On the block as it is built for a chip with `e5m2`, and for one without."""
    builds = (tuple(_ELEMENTS), (Format.E4M3, Format.E2M1))
    cases = (
        Case(
            f"ElementQuantiser({', '.join(form.name for form in formats)})",
            block("vector.quantiser.ElementQuantiser", formats),
            "quantiser.sv.j2",
            {"format": element.value, **_ELEMENTS[element]},
            cover_depth=1,
        )
        for formats in builds
        if element in formats
    )
    claim = f"every value at every scale gives the nearest {element.name} code, ties to even, saturating"
    return Proof(f"quantiser-{element.name.lower()}", claim, ("NUM-5", "NUM-8"), tuple(cases))


PROOFS = (
    _queue_proof(
        "stage", "a pipeline stage", _queue("lib.queues.Stage", _PAYLOAD_BITS, capacity=1, latency=1)
    ),
    _queue_proof(
        "skid-buffer", "a skid buffer", _queue("lib.queues.SkidBuffer", _PAYLOAD_BITS, capacity=1, latency=0)
    ),
    _queue_proof(
        "fifo",
        "a FIFO in flip-flops",
        *(_queue("lib.queues.Fifo", _PAYLOAD_BITS, depth, capacity=depth, latency=1) for depth in (1, 3, 4)),
    ),
    _queue_proof(
        "ram-fifo",
        "a FIFO in a RAM",
        *(
            _queue("lib.queues.RamFifo", _PAYLOAD_BITS, depth, capacity=depth + 1, room=depth, latency=2)
            for depth in (3, 4)
        ),
    ),
    _queue_proof(
        "link-buffer", "a link's buffer", _queue("network.link.LinkBuffer", 1, capacity=2, latency=1)
    ),
    Proof(
        "arbiter",
        "the round-robin arbiter grants one requester, and none waits longer than a turn of the others",
        ("PORT-6",),
        tuple(
            Case(f"RoundRobin({count})", block("lib.select.RoundRobin", count), "arbiter.sv.j2")
            for count in (2, 5, 11)
        ),
    ),
    *map(_quantiser, _ELEMENTS),
)
