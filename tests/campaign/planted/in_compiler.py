"""Faults in the compiler. Every machine runs the wrong program faithfully, so only the golden shows them."""

from dataclasses import replace
from importlib import import_module

import numpy as np

from tepin_compiler import families, weights
from tepin_compiler import language as tl
from tepin_compiler.checkpoint import Tensors
from tepin_compiler.lowering.attention import AttentionLowering
from tepin_compiler.rope import Rotation
from tepin_spec.isa import INSTRUCTIONS
from tepin_spec.program import Program

from .fault import L0, L1, Fault


def around(owner, name, replacement):
    """Calls `replacement` in place of a function, with that function as its first argument."""

    def plant(patch):
        sound = getattr(owner, name)
        patch.setattr(owner, name, lambda *arguments, **options: replacement(sound, *arguments, **options))

    return plant


def substitute(operation, old, new):
    """In the code of each operation whose name ends so, one instruction stands for another."""
    old, new = INSTRUCTIONS[old], INSTRUCTIONS[new]

    def rewritten(program, index, segment):
        if segment.section != "code":
            return segment
        words = np.frombuffer(segment.data, "<u4").copy()
        for at in np.flatnonzero(words & old.mask == old.match).tolist():
            owner = program.operation_at(index, segment.address + 4 * at)
            if owner and owner.name.endswith(operation):
                words[at] ^= old.match ^ new.match
        return replace(segment, data=memoryview(words.tobytes()))

    def link(_, **fields):
        program = Program(**fields)
        slices = tuple(
            replace(image, segments=tuple(rewritten(program, index, each) for each in image.segments))
            for index, image in enumerate(program.slices)
        )
        assert slices != program.slices, f"{operation} has no {old.name}"
        return replace(program, slices=slices)

    return around(import_module("tepin_compiler.compile"), "Program", link)


def sees_one_more(less, hidden, query_positions, key_positions):
    tl.add(hidden, query_positions, 1.0)
    less(hidden, hidden, key_positions)


def reads_the_first_head(attend, self, softmax, queries, head, *rest):
    attend(self, softmax, queries, 0, *rest)


def repeats_layer_0(read, self, name, *box):
    return read(self, name.replace(f"{L1}.mlp.up_proj", f"{L0}.mlp.up_proj"), *box)


def compiler_fault(name, op, patch, **more):
    return Fault(
        name=name,
        op=op,
        patch=patch,
        culprit="compiler",
        touches=("fsim-torch", "fsim-rtl", "emulation"),
        **{"fails": {"fsim-torch", "fsim-rtl"}} | more,
    )


FAULTS = (
    # Attention sees only differences of positions, so this one leaves the KL as it was.
    compiler_fault(
        "RoPE off by one",
        "model.rotary_emb",
        around(Rotation, "table", lambda table, self, positions: table(self, positions + 1)[1:]),
    ),
    compiler_fault(
        "swapped nibbles",
        f"{L0}.mlp.gate_proj",
        around(weights, "pack_nibbles", lambda pack, codes: pack(codes) << 4 | pack(codes) >> 4),
        precision="mxfp4-ffn",
    ),
    compiler_fault(
        "a wrong KV head",
        f"{L0}.self_attn:attention",
        around(AttentionLowering, "_attend", reads_the_first_head),
    ),
    compiler_fault("a mask off by one", f"{L0}.self_attn:attention", around(tl, "less", sees_one_more)),
    compiler_fault(
        "a weight of the layer before", f"{L1}.mlp.up_proj", around(Tensors, "read", repeats_layer_0)
    ),
    compiler_fault(
        "weights under the wrong scale rule",
        f"{L0}.self_attn.q_proj",
        around(weights, "quantize", lambda quantize, values, element, _: quantize(values, element, "floor")),
    ),
    # The rules differ in about one block in five, so this is in the operation with the most blocks.
    compiler_fault(
        "activations under the wrong scale rule",
        f"{L0}.mlp.act_fn:quantize",
        substitute("act_fn:quantize", "vquant.ceil", "vquant.floor"),
    ),
    compiler_fault(
        "ten times the norms' epsilon",
        f"{L0}.input_layernorm",
        around(families, "RmsNorm", lambda norm, name, x, size, epsilon: norm(name, x, size, 10 * epsilon)),
    ),
    # The top bench compiles a model too. Its failure must not put the RTL under suspicion.
    compiler_fault(
        "a maximum in place of a sum",
        f"{L0}.mlp.down_proj",
        substitute("down_proj", "allreduce.sum", "allreduce.max"),
        top="Llama",
        fails={"top", "fsim-torch", "fsim-rtl"},
    ),
)
