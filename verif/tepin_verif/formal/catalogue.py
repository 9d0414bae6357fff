"""Every proof, by name."""

from . import blocks, collectives, handshakes, hazards, mesh

PROOFS = {
    proof.name: proof for part in (blocks, handshakes, hazards, collectives, mesh) for proof in part.PROOFS
}
