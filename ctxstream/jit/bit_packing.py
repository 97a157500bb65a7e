"""A bit stream of unsigned integers below 2**32, stored in 32-bit words, lowest bit first.

A number is its bit length (6 bits), then its bits. Each function takes a bit position, and returns
the next one. A reader that passes the end of the stream gets arbitrary values from within it.
"""

from typing import Any

import numpy as np
from numba import types

from ctxstream.jit.decorators import kernel
from ctxstream.jit.simd_lowering import register_intrinsic
from ctxstream.jit.struct_layout import IntArray

WORD_BITS = 32
WORD_MASK = 2**WORD_BITS - 1
LENGTH_BITS = 6
_UNARY_READ_BITS = 63


def compute_bit_length(value: int) -> int:
    """Return `int.bit_length` of a `value` that is not negative."""
    return int(value).bit_length()


def count_trailing_zeros(value: int) -> int:
    """Return the number of zero bits below the lowest set bit, or 0 if no bit is set."""
    return max(compute_bit_length(value & -value) - 1, 0)


def _emit_bit_length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    leading_zero_count = builder.ctlz(arguments[0], context.get_constant(types.boolean, False))
    return builder.sub(arguments[0].type(64), leading_zero_count)


def _emit_trailing_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    count = builder.cttz(arguments[0], context.get_constant(types.boolean, False))
    return builder.and_(count, arguments[0].type(63))


register_intrinsic(compute_bit_length, lambda _: types.int64(types.int64), _emit_bit_length)
register_intrinsic(count_trailing_zeros, lambda _: types.int64(types.int64), _emit_trailing_zeros)


@kernel
def count_words(position: int) -> int:
    """Return the length of a stream that ends at `position`, its incomplete last word included."""
    return (position >> 5) + 1


@kernel
def write_bits(words: IntArray, position: int, value: int, width: int) -> int:
    """Append a `value` of `width` bits, at most 32. The first word must start as 0."""
    index = position >> 5
    pending: Any = np.int64(words[index]) | value << (position & 31)
    words[index], words[index + 1] = pending & WORD_MASK, pending >> WORD_BITS
    return position + width


@kernel
def read_bits(words: IntArray, position: int, width: int) -> tuple[int, int]:
    """Return the next position and a value."""
    index, last = position >> 5, len(words) - 1
    pair: Any = np.int64(words[min(index, last)]) | np.int64(words[min(index + 1, last)]) << 32
    return position + width, pair >> (position & 31) & (1 << width) - 1


@kernel
def write_number(words: IntArray, position: int, value: int) -> int:
    """Append `value` with its bit length."""
    width = compute_bit_length(value)
    return write_bits(words, write_bits(words, position, width, LENGTH_BITS), value, width)


@kernel
def read_number(words: IntArray, position: int) -> tuple[int, int]:
    """Invert `write_number`."""
    position, width = read_bits(words, position, LENGTH_BITS)
    return read_bits(words, position, min(width, WORD_BITS))


@kernel
def write_fixed(words: IntArray, position: int, values: IntArray, width: int) -> int:
    """Append the low `width` bits of each of `values`."""
    mask, pending = (1 << width) - 1, np.int64(words[position >> 5])
    pair_count = len(values) >> 1 if 2 * width <= WORD_BITS else 0
    for pair in range(pair_count if width else 0):
        bits = values[2 * pair] & mask | (values[2 * pair + 1] & mask) << width
        position, pending = _append_bits(words, position, pending, bits, 2 * width)
    for item in range(2 * pair_count, len(values)):
        position, pending = _append_bits(words, position, pending, values[item] & mask, width)
    words[position >> 5] = pending
    return position


@kernel
def read_fixed(words: IntArray, position: int, values: IntArray, width: int) -> int:
    """Invert `write_fixed`."""
    pair_count = len(values) >> 1 if 2 * width <= WORD_BITS else 0
    for pair in range(pair_count):
        position, bits = read_bits(words, position, 2 * width)
        values[2 * pair], values[2 * pair + 1] = bits & (1 << width) - 1, bits >> width
    for item in range(2 * pair_count, len(values)):
        position, values[item] = read_bits(words, position, width)
    return position


@kernel
def write_unary(words: IntArray, position: int, values: IntArray, shift: int) -> int:
    """Append `value >> shift` zeros and a one for each of `values`."""
    pending = np.int64(words[position >> 5])
    for item in range(len(values)):
        zero_count = values[item] >> shift
        while zero_count >= WORD_BITS:
            position, pending = _append_bits(words, position, pending, 0, WORD_BITS)
            zero_count -= WORD_BITS
        position, pending = _append_bits(words, position, pending, 1 << zero_count, zero_count + 1)
    words[position >> 5] = pending
    return position


@kernel
def read_unary(words: IntArray, position: int, values: IntArray, shift: int) -> int:
    """Invert `write_unary`, and add the results to `values`."""
    start, pending = position - _UNARY_READ_BITS, 0
    for item in range(len(values)):
        while pending == 0 and start >> 5 < len(words):
            start += _UNARY_READ_BITS
            _, low = read_bits(words, start, WORD_BITS)
            _, high = read_bits(words, start + WORD_BITS, _UNARY_READ_BITS - WORD_BITS)
            pending = low | high << WORD_BITS
        stop = start + count_trailing_zeros(pending)
        values[item] |= stop - position << shift & WORD_MASK
        position, pending = stop + 1, pending & pending - 1
    return position


@kernel
def _append_bits(
    words: IntArray, position: int, pending: Any, bits: int, width: int
) -> tuple[int, Any]:
    """Like `write_bits`, but the incomplete last word is `pending`, which stays in a register."""
    pending |= bits << (position & 31)
    words[position >> 5] = pending & WORD_MASK
    return position + width, pending >> ((position & 31) + width & WORD_BITS)
