"""MX quantisation: a block's scale, and an element's code (spec: NUM-5, NUM-8)."""

from collections.abc import Callable
from dataclasses import dataclass

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.hdl import ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Format

from ..arithmetic import fp32
from ..arithmetic.bits import leading_zeros, rounds_up, shift_right_sticky

_NAN_SCALE = 255
_MOST_FRACTION_BITS = 3
# The widest significand, the bit below it, and a bit that stands for all the rest.
_KEPT_BITS = _MOST_FRACTION_BITS + 3
# A shift by this much leaves only that last bit, which rounds to zero.
_VANISHING_SHIFT = _KEPT_BITS - 1


@dataclass(frozen=True)
class Element:
    """An element format. `largest` is the code of its largest value."""

    bits: int
    fraction_bits: int
    bias: int
    largest: int

    @property
    def emax(self) -> int:
        return (self.largest >> self.fraction_bits) - self.bias

    @property
    def largest_fraction(self) -> int:
        """The fraction field of its largest value in FP32."""
        return self.largest % (1 << self.fraction_bits) << 23 - self.fraction_bits


_ELEMENTS = {
    Format.E4M3: Element(bits=8, fraction_bits=3, bias=7, largest=0x7E),
    Format.E5M2: Element(bits=8, fraction_bits=2, bias=15, largest=0x7B),
    Format.E2M1: Element(bits=4, fraction_bits=1, bias=1, largest=0x7),
}


def mx_formats(config: ChipConfig) -> tuple[Format, ...]:
    """The formats that a chip quantises to (spec: VU-6)."""
    return tuple(form for form in _ELEMENTS if form != Format.E5M2 or config.e5m2)


def _by_format(form: Value, formats: tuple[Format, ...], choose: Callable[[Element], ValueLike]) -> Value:
    chosen = Value.cast(choose(_ELEMENTS[formats[0]]))
    for other in formats[1:]:
        chosen = Mux(form == other, choose(_ELEMENTS[other]), chosen)
    return chosen


def block_scale(magnitude: Value, form: Value, ceiling: Value, formats: tuple[Format, ...]) -> Value:
    """The scale byte of a block whose largest magnitude is `magnitude`, a 32-bit word."""
    fields = fp32.FP32(magnitude)
    saturates = fields.fraction > _by_format(form, formats, lambda element: element.largest_fraction)
    scale = fields.exponent + (ceiling & saturates) - _by_format(form, formats, lambda element: element.emax)
    return Mux(fp32.is_finite(magnitude), Mux(scale < 0, 0, scale[:8]), _NAN_SCALE)


class ElementQuantiser(wiring.Component):
    """`code` is `value` over its block's `scale`, rounded once to `format`, which is one of `formats`.

    It is combinational. `value` is finite unless `scale` is NaN, and an E2M1 code has its high half zero.
    """

    inline = True

    def __init__(self, formats: tuple[Format, ...]) -> None:
        self._formats = formats
        super().__init__({"value": In(32), "scale": In(8), "format": In(3), "code": Out(8)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        kept, field = self._normalise(m)
        subnormal = Signal()
        aligned = Signal(_KEPT_BITS)
        exponent = Signal(len(field) - 1)
        unused = self._choose(lambda element: _MOST_FRACTION_BITS - element.fraction_bits)
        deficit = Mux(field <= 1 - _VANISHING_SHIFT, _VANISHING_SHIFT, (1 - field[:3])[:3])
        m.d.comb += [
            subnormal.eq(field <= 0),
            aligned.eq(shift_right_sticky(m, kept, (unused + Mux(subnormal, deficit, 0))[:3])),
            exponent.eq(Mux(subnormal | fp32.is_zero(self.value), 0, field)),
        ]

        def encode(element: Element) -> Value:
            truncated = Cat(aligned[2:][: element.fraction_bits], exponent)
            rounded = truncated[: element.bits - 1] + rounds_up(aligned, 2)
            magnitude = Mux(truncated >= element.largest, element.largest, rounded)
            return Cat(magnitude[: element.bits - 1], fp32.FP32(self.value).sign)

        m.d.comb += self.code.eq(Mux(self.scale == _NAN_SCALE, 0, self._choose(encode)))
        return m

    def _choose(self, choose: Callable[[Element], ValueLike]) -> Value:
        return _by_format(self.format, self._formats, choose)

    def _normalise(self, m: Module) -> tuple[Signal, Signal]:
        """The top bits of the significand, and the exponent field that the scaled value would need."""
        significand = fp32.significand(self.value)
        zeros = leading_zeros(m, significand)
        normal = Signal(len(significand))
        kept = Signal(_KEPT_BITS)
        field = Signal(signed(10))
        bias = self._choose(lambda element: element.bias)
        m.d.comb += [
            normal.eq(significand << zeros),
            kept.eq(normal[-_KEPT_BITS:] | normal[:-_KEPT_BITS].any()),
            field.eq(fp32.effective_exponent(self.value) + bias - self.scale - zeros),
        ]
        return kept, field
