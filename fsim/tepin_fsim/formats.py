"""The MX element formats (NUM-5, NUM-6) as tables, indexed by `Format`."""

import numpy as np

from tepin_spec.isa import Format


def _by_format(e4m3: int, e5m2: int, e2m1: int) -> np.ndarray:
    table = np.zeros(len(Format), np.int64)
    table[[Format.E4M3, Format.E5M2, Format.E2M1]] = e4m3, e5m2, e2m1
    return table


FRACTION_BITS = _by_format(3, 2, 1)
BIAS = _by_format(7, 15, 1)
EMAX = _by_format(8, 15, 2)
LARGEST = _by_format(448, 57_344, 6)
LARGEST_CODE = _by_format(0x7E, 0x7B, 0x7)
SIGN_BIT = _by_format(0x80, 0x80, 0x8)

NAN_SCALE = 255
SCALE_BIAS = 127


def _element_values() -> np.ndarray:
    values = np.full((len(Format), 256), np.nan)
    for element in (Format.E4M3, Format.E5M2, Format.E2M1):
        codes = np.arange(LARGEST_CODE[element] + 1)
        steps = 1 << FRACTION_BITS[element]
        exponent, fraction = np.divmod(codes, steps)
        magnitudes = np.ldexp((exponent > 0) + fraction / steps, np.maximum(exponent, 1) - BIAS[element])
        values[element, codes] = magnitudes
        values[element, codes + SIGN_BIT[element]] = -magnitudes
    return values


# E5M2's infinities are NaN here, which is all that a product makes of them (TU-4).
ELEMENT_VALUES = _element_values()
SCALE_VALUES = np.append(np.ldexp(1.0, np.arange(NAN_SCALE) - SCALE_BIAS), np.nan)
