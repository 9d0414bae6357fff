"""Wrong rules, each followed alike by `hw`, `refmodel` and `fsim`. No bit-exact comparison can see them."""

import numpy as np
from gfloat import RoundMode

from tepin_refmodel import vector
from tepin_spec.isa import MX_BLOCK, Format, Slot, VectorOp

from .fault import L0, Fault, Tamper
from .in_fsim import after_each_instruction, makes_e4m3, round_again

_COARSE = 0xFFFF_F000
_E4M3_EMAX = 8


def coarse_rsqrt(patch):
    """In place of NUM-12: an `f32` result keeps 12 bits. Torch mode takes the function from PyTorch."""
    execute = vector.execute

    def in_refmodel(memory, command):
        execute(memory, command)
        if command.op == VectorOp.VRSQRT and command.d.format == Format.F32 and command.m and command.n:
            command.d.write_fp32(memory, command.d.read_fp32(memory, command.m, command.n) & _COARSE)

    def in_fsim(done):
        if done.name == "vrsqrt" and done.format(Slot.D) == Format.F32:
            done.codes(Slot.D)[:] &= _COARSE

    patch.setattr(vector, "execute", in_refmodel)
    after_each_instruction(in_fsim, "rtl")(patch)


def ceil_is_floor(patch):
    """In place of NUM-8: E4M3 has the rule `floor` alone. Torch mode follows the spec here too."""
    quantize = vector.mx.quantize

    def in_refmodel(x, element, rule):
        return quantize(x, element, "floor" if element == "e4m3" else rule)

    def in_fsim(done):
        if makes_e4m3(done):
            values, scales = np.abs(done.floats(Slot.A)), done.scales()
            largest = np.maximum.reduceat(values, np.arange(0, values.shape[1], MX_BLOCK), axis=1)
            floor = np.maximum(np.frexp(largest)[1] - 1 - _E4M3_EMAX + 127, 0)
            scales[:] = np.where((largest == 0) | (scales == 255), scales, floor)
            round_again(done, RoundMode.TiesToEven)

    patch.setattr(vector.mx, "quantize", in_refmodel)
    after_each_instruction(in_fsim, "rtl", "torch")(patch)


FAULTS = (
    Fault(
        name="a reciprocal square root of 12 bits",
        op=f"{L0}.input_layernorm",
        patch=coarse_rsqrt,
        tamper=Tamper(
            "vector",
            {"write0_req_data": f"inner_write0_req_data & {{16{{isolated ? 32'd{_COARSE} : ~32'd0}}}}"},
            isolates=f"cmd_op == {VectorOp.VRSQRT} && cmd_d_format == {Format.F32}",
        ),
        touches=("fsim-rtl", "emulation"),
        bench=("vector", "SpecialFunctions"),
        top="Llama",
        culprit="spec",
        fails={"fsim-rtl"},
    ),
    # A compiler that asks for the wrong rule leaves the very same bits.
    Fault(
        name="a scale rule that saturates",
        op=f"{L0}.input_layernorm:quantize",
        patch=ceil_is_floor,
        tamper=Tamper(
            "vector",
            {"cmd_op": f"cmd_op - (cmd_op == {VectorOp.VQUANT_CEIL} && cmd_d_format == {Format.E4M3})"},
        ),
        touches=("fsim-torch", "fsim-rtl", "emulation"),
        bench=("vector", "Quantiser"),
        top="TilePrograms",
        culprit="spec",
        behind="compiler",
        fails={"fsim-torch", "fsim-rtl"},
    ),
)
