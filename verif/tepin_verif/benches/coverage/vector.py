"""The vector unit's coverage (VU-1 to VU-6, NUM-1 to NUM-12)."""

import numpy as np

from tepin_refmodel import mx
from tepin_refmodel.command import Command, Operand
from tepin_spec.config import ChipConfig
from tepin_spec.isa import MX_BLOCK, Format, Unit, VectorOp

from ..stimulus.operations import fp8_formats
from ..stimulus.tiles import ELEMENT_WISE, QUANTISERS, REDUCTIONS, slots_of
from . import floats, unit
from .floats import Words
from .group import Cross, Model, Point

_SOURCES = ("f32", "bf16", "f32 broadcast", "bf16 broadcast", "imm", "d itself")
_COMPARISONS = (VectorOp.VMIN, VectorOp.VMAX, VectorOp.VLT, VectorOp.VLE, VectorOp.VEQ)
_SEGMENTS = 128
_PARTIAL_SUMS = 64
_BLOCKS = ("short", "all zero", "not finite", "least scale", "saturates", "tie", "subnormal code", "to zero")


def _has_source(op: str, slot: str, source: str) -> bool:
    return slot in slots_of(VectorOp[op]) and (source != "d itself" or VectorOp[op] in ELEMENT_WISE)


def _has_result(op: str, result: str) -> bool:
    if VectorOp[op] in QUANTISERS:
        return result not in ("F32", "BF16")
    return result == "F32" or (result == "BF16" and VectorOp[op] in ELEMENT_WISE)


def model(config: ChipConfig) -> Model:
    elements = (*fp8_formats(config), Format.E2M1)
    return (
        *unit.model(("d", "a", "b", "c", "d_scales")),
        Point("op", (op.name for op in VectorOp)),
        Point("result", (each.name for each in (Format.F32, Format.BF16, *elements))),
        Cross("op_x_result", ("op", "result"), _has_result),
        Point("slot", "abc"),
        Point("source", _SOURCES),
        Cross("op_x_source", ("op", "slot", "source"), _has_source),
        Point("stream", (0, 1)),
        Cross("slot_x_stream", ("slot", "stream")),
        Point("value", floats.KINDS),
        Cross("op_x_value", ("op", "slot", "value"), lambda op, slot, _: slot in slots_of(VectorOp[op])),
        Point("m", ("1", "several", "over 1024")),
        Point("n", unit.SIZES),
        Cross("op_x_n", ("op", "n"), lambda _, n: n != "over 1024"),
        Point("sum", floats.SUMS),
        Point("difference", floats.SUMS),
        Point("product", floats.ROUNDINGS),
        Point("integer", (*floats.ROUNDINGS[:7], "most negative")),
        Point("narrowing", floats.ROUNDINGS),
        Point("order", floats.ORDERS),
        Cross("op_x_order", ("op", "order"), lambda op, _: VectorOp[op] in _COMPARISONS),
        *(
            Point(f"{curve}_segment", range(_SEGMENTS))
            for curve in ("exp2", "rcp", "rsqrt_even", "rsqrt_odd")
        ),
        Point("exp2_range", ("under -160", "to zero", "subnormal", "whole number", "tiny", "overflow")),
        Point("row", ("over 64", "nan first", "nan later", "largest twice", "largest last", "all negative")),
        Cross("op_x_row", ("op", "row"), lambda op, _: VectorOp[op] in REDUCTIONS),
        Point("block", _BLOCKS),
        Cross("quantiser", ("op", "result", "block"), _has_block),
        *(Point(f"{each.name.lower()}_code", _codes(mx.ELEMENTS[each.name.lower()])) for each in elements),
    )


def _has_block(op: str, result: str, block: str) -> bool:
    saturates = block != "saturates" or VectorOp[op] == VectorOp.VQUANT_FLOOR
    return VectorOp[op] in QUANTISERS and _has_result(op, result) and saturates


def _codes(element: mx.Element) -> list[int]:
    return [sign + code for sign in (0, element.sign) for code in range(len(element.magnitudes))]


def _source_bin(source: Operand, d: Operand) -> str:
    if source.format == Format.IMM:
        return "imm"
    if source.address == d.address:
        return "d itself"
    return Format(source.format).name.lower() + " broadcast" * source.broadcast


class Collector(unit.Collector):
    unit = Unit.VECTOR

    def finished(self, command: Command) -> None:
        op, m, n, d = VectorOp(command.op), command.m, command.n, command.d
        rows = "1" if m == 1 else "several" if m <= 1024 else "over 1024"
        self.sample(
            op=op.name, result=Format(d.format).name, m=rows, n=unit.size_bin(n, self.config.vector_lanes)
        )
        self.sample_region("d", d.elements(m, 1 if op in REDUCTIONS else n))
        self.sample_region("d_scales", d.scales(m, n))
        sources = []
        for slot in slots_of(op)[1:]:
            operand: Operand = getattr(command, slot)
            sources.append(operand.read_fp32(self.read, m, n))
            self.sample_region(slot, operand.elements(m, n))
            stream = [operand.stream] * (operand.format != Format.IMM)
            self.sample(
                op=op.name,
                slot=slot,
                source=_source_bin(operand, d),
                stream=stream,
                value=floats.kinds(sources[-1]),
            )
        with np.errstate(all="ignore"):
            if op in QUANTISERS:
                self._quantised(command, *sources)
            elif op in REDUCTIONS:
                self._reduced(op, *sources)
            elif len(sources) == 2:
                self._combined(op, *sources)
            elif len(sources) == 1:
                self._mapped(op, d, *sources)

    def _combined(self, op: VectorOp, a: Words, b: Words) -> None:
        x, y = floats.reals(a), floats.reals(b)
        if op == VectorOp.VADD:
            self.sample(sum=floats.sums(x, y))
        elif op == VectorOp.VSUB:
            self.sample(difference=floats.sums(x, -y))
        elif op == VectorOp.VMUL:
            self.sample(product=floats.roundings(x * y))
        elif op in _COMPARISONS:
            self.sample(op=op.name, order=floats.orders(a, b))

    def _mapped(self, op: VectorOp, d: Operand, a: Words) -> None:
        x = floats.reals(a)
        if op == VectorOp.VMOV and d.format == Format.BF16:
            self.sample(narrowing=floats.roundings(x, 7))
        elif op == VectorOp.VITOF:
            rounded = floats.roundings(a.astype(np.int32).astype(np.float64))
            self.sample(integer=rounded | floats.present({"most negative": a == 1 << 31}))
        elif op == VectorOp.VEXP2:
            ranges = {
                "under -160": x < -160,
                "to zero": (x >= -160) & (x < -150),
                "subnormal": (x > -149) & (x < -126),
                "whole number": (abs(x) < 126) & (x % 1 == 0),
                "tiny": (x != 0) & (abs(x) < 2.0**-26),
                "overflow": x >= 128,
            }
            segments = np.floor(x[abs(x) < 126] * _SEGMENTS).astype(int) % _SEGMENTS
            self.sample(exp2_range=floats.present(ranges), exp2_segment=set(segments.tolist()))
        elif op in (VectorOp.VRCP, VectorOp.VRSQRT):
            halves, exponents = np.frexp(x[np.isfinite(x) & (x > 0)])
            segments, odd = ((2 * halves - 1) * _SEGMENTS).astype(int), exponents % 2 == 0
            if op == VectorOp.VRCP:
                self.sample(rcp_segment=set(segments.tolist()))
            else:
                self.sample(
                    rsqrt_even_segment=set(segments[~odd].tolist()),
                    rsqrt_odd_segment=set(segments[odd].tolist()),
                )

    def _reduced(self, op: VectorOp, a: Words) -> None:
        x = floats.reals(a)
        nans, largest = np.isnan(x), x == x.max(1, keepdims=True)
        rows = {
            "over 64": np.array(x.shape[1] > _PARTIAL_SUMS),
            "nan first": nans[:, 0],
            "nan later": nans.any(1) & ~nans[:, 0],
            "largest twice": largest.sum(1) > 1,
            "largest last": largest[:, -1] & ~largest[:, :-1].any(1) & (x.shape[1] > 1),
            "all negative": (x < 0).all(1),
        }
        self.sample(op=op.name, row=floats.present(rows))

    def _quantised(self, command: Command, a: Words) -> None:
        d, (m, n) = command.d, a.shape
        element, (scales, codes) = mx.ELEMENTS[d.element_name], d.read_mx(self.written, m, n)
        scale = scales[:, np.arange(n) // MX_BLOCK].astype(int)
        sizes = np.where(scale == mx.NAN_SCALE, np.nan, np.ldexp(abs(floats.reals(a)), mx.SCALE_BIAS - scale))
        steps, size_codes = element.magnitudes, codes % element.sign
        empty = np.add.reduceat(a & 0x7FFF_FFFF != 0, np.arange(0, n, MX_BLOCK), 1) == 0
        masks = (
            *(np.array(n % MX_BLOCK > 0), empty, scales == mx.NAN_SCALE, (scales == 0) & ~empty),
            *(sizes > element.largest, np.isin(sizes, (steps[1:] + steps[:-1]) / 2)),
            *((size_codes > 0) & (size_codes < 1 << element.p), (sizes > 0) & (size_codes == 0)),
        )
        self.sample(
            op=VectorOp(command.op).name,
            result=Format(d.format).name,
            block=floats.present(dict(zip(_BLOCKS, masks, strict=True))),
            **{f"{d.element_name}_code": set(codes.ravel().tolist()) & set(_codes(element))},
        )
