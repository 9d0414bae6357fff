"""Faults in fsim. Each rewrites an instruction's result once it is made, so no kernel is compiled again."""

import numpy as np
from gfloat import RoundMode, encode_ndarray, round_ndarray
from gfloat.formats import format_info_ocp_e4m3 as E4M3

from tepin_fsim import Simulator
from tepin_spec.isa import MX_BLOCK, Format, Slot
from tepin_spec.program import Program

from .fault import L0, L1, Fault

_CODES = {Format.F32: "<u4", Format.BF16: "<u2", Format.E4M3: "u1"}


class Finished:
    """An instruction that has just run, with its operands as writable views of fsim's memory."""

    def __init__(self, simulator, event):
        self._simulator, self._event = simulator, event
        self.name = event.name

    @property
    def layer(self):
        """The layer that the slice is in, if it runs a model."""
        model = getattr(self._simulator, "model", None)
        return model and int(self._view(model.layer_address, "<u4", (1, 1), (0, 0))[0, 0])

    def format(self, slot):
        return self._event.slots[slot].format

    def codes(self, slot):
        operand = self._event.slots[slot]
        if operand.format == Format.IMM:
            return np.full((operand.rows, operand.columns), operand.address, "<u4")
        dtype = np.dtype(_CODES[operand.format])
        strides = operand.stride, 0 if operand.broadcast else dtype.itemsize
        return self._view(operand.address, dtype, (operand.rows, operand.columns), strides)

    def floats(self, slot):
        """A BF16 operand gives a widened copy."""
        codes = self.codes(slot)
        return (codes.astype("<u4") << 16 if self.format(slot) == Format.BF16 else codes).view("<f4")

    def scales(self):
        d = self._event.slots[Slot.D]
        return self._view(d.scale_address, "u1", (d.rows, -(-d.columns // MX_BLOCK)), (1, d.scale_stride))

    def _view(self, address, dtype, shape, strides):
        hbm = self._simulator._bytes(self._event.slice, 0, self._simulator.config.hbm_bytes)
        return np.ndarray(shape, dtype, hbm, address, strides)


def after_each_instruction(spoil, *modes):
    """Every simulator in one of `modes` calls `spoil` before its observer, if it has one, sees the result."""

    def plant(patch):
        observe, load_into = Simulator.observe, Program.load_into

        def observe_spoiled(self, observer, *, pcs=None):
            if self.mode not in modes:
                return observe(self, observer, pcs=pcs)
            watched = None if pcs is None else set(pcs)

            def each(event):
                if event.writes:
                    with np.errstate(all="ignore"):
                        spoil(Finished(self, event))
                if observer and (watched is None or event.pc in watched):
                    observer(event)

            return observe(self, each)

        def load_and_tell(self, machine):
            machine.model = self.model
            load_into(self, machine)

        patch.setattr(Simulator, "observe", observe_spoiled)
        patch.setattr(Program, "load_into", load_and_tell)

    return plant


def makes_e4m3(done):
    return done.name.startswith("vquant") and done.format(Slot.D) == Format.E4M3


def round_again(done, rounding):
    """Step 4 of NUM-8, under the scales that are in memory."""
    values = done.floats(Slot.A)
    scales = done.scales().repeat(MX_BLOCK, axis=1)[:, : values.shape[1]]
    scaled = np.where(scales == 255, 0, values / 2.0 ** (scales - 127.0))
    done.codes(Slot.D)[:] = encode_ndarray(E4M3, round_ndarray(E4M3, scaled, rounding, sat=True))


def truncates_in_layer_1(done):
    if makes_e4m3(done) and done.layer == 1:
        round_again(done, RoundMode.TowardZero)


def ties_away(done):
    if makes_e4m3(done):
        round_again(done, RoundMode.TiesToAway)


def truncates_to_bf16(done):
    if done.name == "vmov" and (done.format(Slot.A), done.format(Slot.D)) == (Format.F32, Format.BF16):
        done.codes(Slot.D)[:] = done.codes(Slot.A) >> 16


def doubles_e2m1(done):
    if done.name.startswith("mm") and done.format(Slot.B) == Format.E2M1:
        done.floats(Slot.D)[:] *= 2


def last_bit_of_a_product(done):
    if done.name.startswith("mm"):
        done.codes(Slot.D)[:] &= 0xFFFF_FFFE


def tf32_products(done):
    if done.name.startswith("mm"):
        done.codes(Slot.D)[:] &= 0xFFFF_E000


def natural_exponential(done):
    if done.name == "vexp2" and done.format(Slot.D) == Format.F32:
        done.floats(Slot.D)[:] **= np.float32(np.log2(np.e))


def averages(done):
    if done.name == "allreduce.sum":
        done.floats(Slot.D)[:] /= 2


def in_rtl_mode(name, op, spoil, **more):
    return Fault(
        name=f"{name} (rtl mode)",
        op=op,
        patch=after_each_instruction(spoil, "rtl"),
        culprit="rtl-mode",
        touches=("fsim-rtl", "emulation"),
        **{"fails": {"fsim-rtl", "emulation"}} | more,
    )


def in_torch_mode(name, op, spoil):
    return Fault(
        name=f"{name} (torch mode)",
        op=op,
        patch=after_each_instruction(spoil, "torch"),
        culprit="torch-mode",
        touches=("fsim-torch",),
        fails={"fsim-torch"},
    )


FAULTS = (
    in_rtl_mode(
        "a truncating quantiser in one layer", f"{L1}.input_layernorm:quantize", truncates_in_layer_1
    ),
    in_rtl_mode("truncation to BF16", f"{L0}.self_attn:kv_cache", truncates_to_bf16),
    in_rtl_mode("E2M1's bias off by one", f"{L0}.mlp.gate_proj", doubles_e2m1, precision="mxfp4-ffn"),
    # This one is within every bound, so nothing says that the RTL is the one that is right.
    in_rtl_mode(
        "a product's last bit",
        f"{L0}.self_attn.q_proj",
        last_bit_of_a_product,
        top="TilePrograms",
        fails={"top", "emulation"},
        behind="integration",
    ),
    # At position 0, attention gives BF16 values, among which ties are common.
    in_torch_mode("ties away from zero", f"{L0}.self_attn:quantize", ties_away),
    in_torch_mode("products with TF32's precision", f"{L0}.self_attn.q_proj", tf32_products),
    in_torch_mode("exp in place of exp2", f"{L0}.mlp.act_fn", natural_exponential),
    Fault(
        name="an all-reduce that averages (both modes)",
        op="model.embed_tokens",
        patch=after_each_instruction(averages, "rtl", "torch"),
        culprit="fsim",
        touches=("fsim-torch", "fsim-rtl", "emulation"),
        top="Collectives",
        fails={"top", "fsim-torch", "fsim-rtl", "emulation"},
    ),
)
