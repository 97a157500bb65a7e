"""Exact conversion of floats that have few significant digits to small integers, and back.

The floats are not negative, and are given and returned as their bits in an int64 array. A scale is
a code from 1 to 255. A float32 is `integer * 2 ** (scale - 150)`, which suits quantised rows. A
float64 is `integer / 10 ** (scale - 1)`, which suits input values and times (as in ALP: Afroozeh,
Kuffo and Boncz, 2023).
"""

import numpy as np

from ctxstream.jit.bit_packing import count_trailing_zeros
from ctxstream.jit.decorators import kernel
from ctxstream.jit.struct_layout import IntArray

NO_SCALE = 0
SCALE_BITS = 8

_MANTISSA_BITS, _SCALE_BIAS = 23, 150
_DROPPED_BITS = 4  # of the largest float32's 24; with more left, a dictionary may be shorter
_MIN_EXPONENT, _MAX_EXPONENT = 64, 230  # biased; excludes subnormal numbers, infinity and NaN
_MAX_DECIMAL_SCALE = 10
_MAX_DECIMAL_INTEGER = 1e15
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(_MAX_DECIMAL_SCALE)])


@kernel
def scale_binary(floats: IntArray, integers: IntArray) -> int:
    """Write float32 values to `integers`, and return their scale, or else `NO_SCALE`."""
    highest = set_bits = 0
    for index in range(len(floats)):
        highest, set_bits = max(highest, floats[index]), set_bits | floats[index]
    exponent = highest >> _MANTISSA_BITS
    if set_bits & (1 << _DROPPED_BITS) - 1 or not _MIN_EXPONENT <= exponent <= _MAX_EXPONENT:
        return NO_SCALE
    lost_bits = used_bits = 0
    for index in range(len(floats)):
        bits = floats[index]
        mantissa = bits & (1 << _MANTISSA_BITS) - 1 | int(bits != 0) << _MANTISSA_BITS
        shift = min(exponent + _DROPPED_BITS - (bits >> _MANTISSA_BITS), 32)
        integers[index] = mantissa >> shift
        lost_bits |= mantissa ^ mantissa >> shift << shift
        used_bits |= mantissa >> shift
    if lost_bits:
        return NO_SCALE
    shift = count_trailing_zeros(used_bits)
    for index in range(len(floats)):
        integers[index] >>= shift
    return exponent + _DROPPED_BITS + shift


@kernel
def unscale_binary(values: IntArray, scale: int) -> None:
    """Invert `scale_binary` in place."""
    exponent_change = scale - _SCALE_BIAS << _MANTISSA_BITS
    for index in range(len(values)):
        bits = np.int64(np.float32(np.int32(values[index])).view(np.int32))
        values[index] = bits + exponent_change if bits else 0


@kernel
def scale_decimal(floats: IntArray, integers: IntArray) -> int:
    """Write float64 values to `integers`, and return their scale, or else `NO_SCALE`."""
    scale, index = 1, 0
    while index < len(floats):
        value, factor = np.int64(floats[index]).view(np.float64), _POWERS_OF_TEN[scale - 1]
        if not value < _MAX_DECIMAL_INTEGER / factor:
            return NO_SCALE
        integer = np.rint(value * factor)
        if integer / factor == value:
            integers[index] = int(integer)
            index += 1
        elif scale == _MAX_DECIMAL_SCALE:
            return NO_SCALE
        else:
            scale, index = scale + 1, 0
    return scale


@kernel
def unscale_decimal(values: IntArray, scale: int) -> None:
    """Invert `scale_decimal` in place."""
    factor = _POWERS_OF_TEN[min(scale, _MAX_DECIMAL_SCALE) - 1]
    for index in range(len(values)):
        values[index] = np.float64(values[index] / factor).view(np.int64)
