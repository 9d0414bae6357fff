"""The FP32 layout, its classes and its order (spec: NUM-1 to NUM-3). Values are plain 32-bit words."""

from amaranth import Cat, Mux, Value
from amaranth.lib import data

FP32 = data.StructLayout({"fraction": 23, "exponent": 8, "sign": 1})
BIAS = 127
MAX_EXPONENT = 254
INFINITY = 0x7F80_0000
NAN = 0x7FC0_0000


def absolute(word: Value) -> Value:
    """The 31 bits below the sign, which order magnitudes as integers."""
    return word[:31]


def is_zero(word: Value) -> Value:
    return absolute(word) == 0


def is_finite(word: Value) -> Value:
    return ~FP32(word).exponent.all()


def is_infinite(word: Value) -> Value:
    return absolute(word) == INFINITY


def is_nan(word: Value) -> Value:
    return absolute(word) > INFINITY


def significand(word: Value) -> Value:
    """A finite magnitude is `significand × 2^(effective_exponent − 150)`."""
    return Cat(FP32(word).fraction, FP32(word).exponent.any())


def effective_exponent(word: Value) -> Value:
    """The exponent field, or 1 for a subnormal."""
    return FP32(word).exponent | (FP32(word).exponent == 0)


def precedes(a: Value, b: Value) -> Value:
    """Whether `a` is below `b`, with −0 below +0. Neither is NaN."""
    return _rank(a) < _rank(b)


def maximum(a: Value, b: Value) -> Value:
    return Mux(is_nan(a) | is_nan(b), NAN, Mux(precedes(a, b), b, a))


def _rank(word: Value) -> Value:
    return Mux(word[31], word ^ 0x7FFF_FFFF, word).as_signed()
