"""Faults in the Verilog, at the pins that the spec fixes. `wrappers` has the signals that they use."""

from tepin_spec.isa import Collective, Format, TensorOp, VectorOp

from .fault import L0, L1, Fault, Tamper

_QUANTISES = f"(cmd_op == {VectorOp.VQUANT_FLOOR} || cmd_op == {VectorOp.VQUANT_CEIL})"


def first_weights(name):
    """The first eight bytes of a matrix on slice 0."""

    def find(program):
        at = next(each.address for each in program.tensors if (each.name, each.slice) == (name, 0))
        segment = next(each for each in program.slices[0].segments if each.address <= at < each.end)
        return int.from_bytes(segment.data[at - segment.address :][:8], "little")

    return find


def in_an_ip(name, op, tamper, test, **more):
    return Fault(
        name=name,
        op=op,
        tamper=tamper,
        touches=("emulation",),
        bench=(tamper.at, test),
        **{"culprit": "ip", "fails": {"ip", "emulation"}} | more,
    )


def in_the_links(name, op, pins):
    return Fault(
        name=name,
        op=op,
        tamper=Tamper("links", pins),
        touches=("emulation",),
        bench=("network", "Collectives"),
        top="Collectives",
        culprit="integration",
        fails={"top", "emulation"},
    )


FAULTS = (
    # A set last bit moves a tie away from zero, and no other value across one.
    in_an_ip(
        "ties away from zero",
        f"{L0}.self_attn:quantize",
        Tamper(
            "vector",
            {"read0_resp_data": "isolated ? made_odd(read0_resp_data) : read0_resp_data"},
            isolates=f"{_QUANTISES} && cmd_a_format == {Format.F32}",
        ),
        "Quantiser",
    ),
    in_an_ip(
        "a sum without its last element",
        f"{L0}.input_layernorm",
        Tamper("vector", {"cmd_n": f"cmd_n - (cmd_op == {VectorOp.VREDSUM} && cmd_n > 1)"}),
        "Reductions",
    ),
    in_an_ip(
        "a product without its last row of B",
        f"{L0}.self_attn:attention",
        Tamper("tensor", {"cmd_k": f"cmd_k - (cmd_op >= {TensorOp.MM_NN} && cmd_k > 0)"}),
        "Forms",
    ),
    in_an_ip(
        "the first scale for every E2M1 block",
        f"{L0}.mlp.gate_proj",
        Tamper("tensor", {"cmd_b_scale_stride": f"cmd_b_format == {Format.E2M1} ? 0 : cmd_b_scale_stride"}),
        "Forms",
        precision="mxfp4-ffn",
    ),
    # The line that holds the request is stale, so the decode step looks up the prefill's tokens again.
    in_an_ip(
        "a stale cache line",
        "model.embed_tokens",
        Tamper("l1", {"hbm0_rdata": "is_kept ? kept_data : hbm0_rdata"}),
        "HostWrites",
        step=1,
    ),
    # The prompt's embeddings are all on slice 0, so slice 1 has nothing to add to those.
    in_an_ip(
        "a slice dropped from an all-reduce",
        f"{L0}.self_attn.o_proj",
        Tamper(
            "network", {"up1_data": f"in_payload && operation == {Collective.ALLREDUCE_SUM} ? 0 : up1_data"}
        ),
        "Collectives",
    ),
    # No bench's stimulus holds these 64 bits, so only the model finds it.
    in_an_ip(
        "a wrong sign on one pattern of operands",
        f"{L1}.mlp.up_proj",
        Tamper(
            "tensor",
            {"read_resp_data": "read_resp_data ^ {read_resp_data[63:0] == pattern, 7'b0}"},
            pattern=first_weights(f"{L1}.mlp.up_proj.weight"),
        ),
        "Forms",
        top="TilePrograms",
        culprit="rtl",
        fails={"emulation"},
    ),
    # Sums are the same in either order, so only an all-gather shows it.
    in_the_links(
        "two slices' links crossed",
        "lm_head:argmax",
        {
            pin.format(ours): side + pin.format(1 - ours)
            for ours in (0, 1)
            for side, pins in (
                ("", ("up{}_valid", "up{}_data", "down{}_ready")),
                ("inner_", ("up{}_ready", "down{}_valid", "down{}_data")),
            )
            for pin in pins
        },
    ),
    # The embeddings are BF16, so their low bits are 0 anyway.
    in_the_links(
        "one wire of a link stuck at 0",
        f"{L0}.self_attn.o_proj",
        {"down1_data": "(inner_down1_data | 1 << 12) ^ 1 << 12"},
    ),
)
