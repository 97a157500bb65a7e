"""Frame of reference and Rice coding of a short sequence of unsigned integers below 2**32.

In the terms of `bit_packing`, an empty sequence is nothing, and one value is a number. Otherwise:

1. `is_delta` (1 bit). If it is set: the first value as a number, and the rest of this list
   describes the differences between successive values.
2. `is_rice` (1 bit), `width` (6 bits), `shift` (5 bits), and `base` as a number.
3. The low `width` bits of each residual, `(value - base) >> shift`.
4. If `is_rice` is set, the remaining bits of each residual in unary.
"""

from ctxstream.jit.bit_packing import (
    LENGTH_BITS,
    WORD_BITS,
    WORD_MASK,
    compute_bit_length,
    count_trailing_zeros,
    read_bits,
    read_fixed,
    read_number,
    read_unary,
    write_bits,
    write_fixed,
    write_number,
    write_unary,
)
from ctxstream.jit.decorators import kernel
from ctxstream.jit.struct_layout import IntArray

_SHIFT_BITS = 5
_HEADER_BITS = 1 + LENGTH_BITS + _SHIFT_BITS
_MIN_DELTA_COUNT = 8


@kernel
def write_sequence(words: IntArray, position: int, values: IntArray) -> int:
    """Append the int64 `values`, which this overwrites."""
    if len(values) < 2:
        return write_number(words, position, values[0]) if len(values) else position
    is_delta = len(values) >= _MIN_DELTA_COUNT and _is_ascending(values)
    position = write_bits(words, position, int(is_delta), 1)
    if is_delta:
        position = write_number(words, position, values[0])
        for index in range(len(values) - 1):
            values[index] = values[index + 1] - values[index]
        values = values[: len(values) - 1]
    count, base, differing_bits = len(values), values[0], 0
    for index in range(count):
        base = min(base, values[index])
        differing_bits |= values[index] ^ values[0]
    shift, total, used_bits = count_trailing_zeros(differing_bits), 0, 0
    for index in range(count):
        values[index] = values[index] - base >> shift
        total += values[index]
        used_bits |= values[index]
    width, rice_width = compute_bit_length(used_bits), compute_bit_length(total // count >> 1)
    # Unary takes about `(total >> rice_width) + count / 2` bits, and must save count / 4.
    is_rice = 4 * (total >> rice_width) + 3 * count < 4 * count * (width - rice_width)
    width = rice_width if is_rice else width
    header = int(is_rice) | width << 1 | shift << 1 + LENGTH_BITS
    position = write_number(words, write_bits(words, position, header, _HEADER_BITS), base)
    position = write_fixed(words, position, values, width)
    return write_unary(words, position, values, width) if is_rice else position


@kernel
def read_sequence(words: IntArray, position: int, values: IntArray) -> int:
    """Invert `write_sequence`."""
    if len(values) < 2:
        if len(values):
            position, values[0] = read_number(words, position)
        return position
    position, is_delta = read_bits(words, position, 1)
    if is_delta:
        position, values[0] = read_number(words, position)
    position, header = read_bits(words, position, _HEADER_BITS)
    width, shift = min(header >> 1 & (1 << LENGTH_BITS) - 1, WORD_BITS), header >> 1 + LENGTH_BITS
    position, base = read_number(words, position)
    residuals = values[is_delta:]
    position = read_fixed(words, position, residuals, width)
    if header & 1:
        position = read_unary(words, position, residuals, width)
    for index in range(len(residuals)):
        residuals[index] = (residuals[index] << shift) + base & WORD_MASK
    for index in range(1, len(values) * is_delta):
        values[index] = values[index] + values[index - 1] & WORD_MASK
    return position


@kernel
def _is_ascending(values: IntArray) -> bool:
    index = 1
    while index < len(values) and values[index - 1] <= values[index]:
        index += 1
    return index == len(values) and values[0] < values[index - 1]
