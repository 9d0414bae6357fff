"""Every proof, by name."""

from . import blocks, collectives, handshakes, hazards

PROOFS = {proof.name: proof for part in (blocks, handshakes, hazards, collectives) for proof in part.PROOFS}
