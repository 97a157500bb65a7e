"""Lossless encoding of a block of up to 64 integers or floats of one type.

In the terms of `bit_packing` and `integer_codec`, a block is:

1. The count of its trailing zeros, which are omitted, as an optional count: 1 bit and, if that is
   set, 6 bits.
2. The count of repeats, likewise. If there are any: a bit for each value, set if the value repeats
   an entry of the dictionary, then the sequence of those entries' indices. The dictionary starts as
   0 and NaN, and gains each value that is no repeat, which is called a literal.
3. The count of the literals in a first group, likewise. Then each group that is not empty:
   - For floats, a scale (8 bits): see `float_scaling`.
   - The sequence of the low 32 bits of each `2 * magnitude + sign`, then 1 bit and, if that is set,
     the sequence of the high bits. The magnitude of a negative integer is its complement. That of a
     float is its scaled integer or, with no scale, the complement of its bits but the sign.
"""

import numpy as np

from ctxstream.jit.bit_packing import WORD_BITS, WORD_MASK, read_bits, write_bits
from ctxstream.jit.decorators import kernel
from ctxstream.jit.float_scaling import (
    NO_SCALE,
    SCALE_BITS,
    scale_binary,
    scale_decimal,
    unscale_binary,
    unscale_decimal,
)
from ctxstream.jit.integer_codec import read_sequence, write_sequence
from ctxstream.jit.struct_layout import IntArray, Struct, array

BLOCK_SIZE = 64
INTEGER = 0  # a `float_size` beside 4 and 8

_COUNT_BITS = 6
_NAN32, _NAN64 = 0x7FC << 20, 0x7FF8 << 48
_MAGNITUDE32, _MAGNITUDE64 = 2**31 - 1, 2**63 - 1
_PRESET_COUNT = 2
_SLOT_COUNT = 2048
_MIN_DICTIONARY_COUNT = 4
_MIN_GROUP_SIZE = 6
_ROUNDED_MASK = 0xFF  # a float32 in which these bits are clear was probably rounded


class Block(Struct):
    """The values of one block, and the buffers for encoding them."""

    float_size: int
    values: IntArray = array(np.int64, BLOCK_SIZE)  # the bits, sign-extended
    dictionary: IntArray = array(np.int64, _PRESET_COUNT + BLOCK_SIZE + 1)
    slots: IntArray = array(np.uint8, _SLOT_COUNT)  # a hash table of dictionary indices
    repeat_masks: IntArray = array(np.int64, BLOCK_SIZE // WORD_BITS)
    repeat_indices: IntArray = array(np.int64, BLOCK_SIZE + 1)
    magnitudes: IntArray = array(np.int64, BLOCK_SIZE)
    low_bits: IntArray = array(np.int64, BLOCK_SIZE)
    high_bits: IntArray = array(np.int64, BLOCK_SIZE)


@kernel
def write_block(words: IntArray, position: int, block: Block, block_size: int) -> int:
    """Append the first `block_size` of `block.values`."""
    count, zero_count = block_size, 0
    while count > 1 and block.values[count - 1] == 0:
        count -= 1
    position = _write_count(words, position, block_size - count)
    literals = block.values[:count]
    for index in range(count):
        zero_count += literals[index] == 0
    is_sparse = 4 * zero_count > count
    scale = NO_SCALE if is_sparse else _scale_values(block, literals)
    is_unscaled = block.float_size != INTEGER and scale == NO_SCALE
    if is_sparse or (is_unscaled and count >= _MIN_DICTIONARY_COUNT):
        preset_count, close_count = _count_repeats(block, count)
        if preset_count or close_count:
            size = _remove_repeats(block, count, close_count > 0)
            literals = block.dictionary[_PRESET_COUNT:size]
    position = _write_count(words, position, count - len(literals))
    if len(literals) < count:
        for start in range(0, count, WORD_BITS):
            mask = block.repeat_masks[start >> 5]
            position = write_bits(words, position, mask, min(count - start, WORD_BITS))
        position = write_sequence(words, position, block.repeat_indices[: count - len(literals)])
    split = _find_split(literals) if block.float_size == 4 and scale == NO_SCALE else 0
    position = _write_count(words, position, split)
    for index in range(2):
        group = literals[split:] if index else literals[:split]
        if len(group):
            scale = _scale_values(block, group) if len(group) < count else scale
            position = _write_group(words, position, block, group, scale)
    return position


@kernel
def read_block(words: IntArray, position: int, block: Block, block_size: int) -> int:
    """Invert `write_block`, given `block.float_size`."""
    position, zero_count = _read_count(words, position, block_size)
    count = block_size - zero_count
    position, repeat_count = _read_count(words, position, count)
    if repeat_count:
        for start in range(0, count, WORD_BITS):
            position, mask = read_bits(words, position, min(count - start, WORD_BITS))
            block.repeat_masks[start >> 5] = mask
        position = read_sequence(words, position, block.repeat_indices[:repeat_count])
    literals = block.dictionary[_PRESET_COUNT:] if repeat_count else block.values
    position, split = _read_count(words, position, count - repeat_count)
    for index in range(2):
        group = literals[split : count - repeat_count] if index else literals[:split]
        if len(group):
            position = _read_group(words, position, block, group)
    if repeat_count:
        _restore_repeats(block, count)
    for index in range(count, block_size):
        block.values[index] = 0
    return position


@kernel
def _write_count(words: IntArray, position: int, count: int) -> int:
    value, width = (count - 1 << 1 | 1, 1 + _COUNT_BITS) if count else (0, 1)
    return write_bits(words, position, value, width)


@kernel
def _read_count(words: IntArray, position: int, limit: int) -> tuple[int, int]:
    stop, value = read_bits(words, position, 1 + _COUNT_BITS)
    return (stop, min((value >> 1) + 1, limit)) if value & 1 else (position + 1, 0)


@kernel
def _get_magnitude_mask(block: Block) -> int:
    """Return the bits of a value that do not depend on its sign."""
    if block.float_size == INTEGER:
        return 0
    return _MAGNITUDE32 if block.float_size == 4 else _MAGNITUDE64


@kernel
def _scale_values(block: Block, values: IntArray) -> int:
    """Return the scale of `values`. If they have one, their magnitudes are in `low_bits`."""
    if block.float_size == INTEGER:
        return NO_SCALE
    magnitudes, mask = block.magnitudes[: len(values)], _get_magnitude_mask(block)
    for index in range(len(values)):
        magnitudes[index] = values[index] & mask
    if block.float_size == 4:
        return scale_binary(magnitudes, block.low_bits)
    return scale_decimal(magnitudes, block.low_bits)


@kernel
def _find_split(values: IntArray) -> int:
    """Return the index that separates a run of rounded values at one end from the rest, or 0."""
    start, stop = 0, len(values)
    while start < stop and values[start] & _ROUNDED_MASK == 0:
        start += 1
    while start < stop and values[stop - 1] & _ROUNDED_MASK == 0:
        stop -= 1
    if start == stop or max(start, len(values) - stop) < _MIN_GROUP_SIZE:
        return 0
    return start if start > len(values) - stop else stop


@kernel
def _write_group(words: IntArray, position: int, block: Block, values: IntArray, scale: int) -> int:
    if block.float_size != INTEGER:
        position = write_bits(words, position, scale, SCALE_BITS)
    low_bits, high_bits = block.low_bits[: len(values)], block.high_bits[: len(values)]
    mask, used_high_bits = _get_magnitude_mask(block), 0
    for index in range(len(values)):
        sign = values[index] >> 63
        # The complement suits Rice coding, since a few floats are far smaller than the others.
        magnitude = values[index] ^ sign & ~mask ^ mask if scale == NO_SCALE else low_bits[index]
        low_bits[index] = (magnitude << 1 | sign & 1) & WORD_MASK
        high_bits[index] = magnitude >> 31
        used_high_bits |= magnitude >> 31
    position = write_sequence(words, position, low_bits)
    position = write_bits(words, position, int(used_high_bits != 0), 1)
    return write_sequence(words, position, high_bits) if used_high_bits else position


@kernel
def _read_group(words: IntArray, position: int, block: Block, values: IntArray) -> int:
    position, scale = read_bits(words, position, 0 if block.float_size == INTEGER else SCALE_BITS)
    low_bits, high_bits = block.low_bits[: len(values)], block.high_bits[: len(values)]
    position, has_high_bits = read_bits(words, read_sequence(words, position, low_bits), 1)
    if has_high_bits:
        position = read_sequence(words, position, high_bits)
    mask = _get_magnitude_mask(block)
    complement = mask if scale == NO_SCALE else 0
    for index in range(len(values)):
        magnitude = low_bits[index] >> 1 | (high_bits[index] & -has_high_bits) << 31
        values[index] = magnitude ^ complement
    if scale != NO_SCALE and block.float_size == 4:
        unscale_binary(values, scale)
    elif scale != NO_SCALE:
        unscale_decimal(values, scale)
    for index in range(len(values)):
        values[index] ^= -(low_bits[index] & 1) & ~mask
    return position


@kernel
def _reset_dictionary(block: Block) -> None:
    block.dictionary[0], block.dictionary[1] = 0, _NAN32 if block.float_size == 4 else _NAN64


@kernel
def _count_repeats(block: Block, count: int) -> tuple[int, int]:
    """Count the values that are 0 or NaN, and the others that equal one of the previous three."""
    _reset_dictionary(block)
    values, nan, preset_count, close_count = block.values, block.dictionary[1], 0, 0
    for index in range(count):
        preset_count += (values[index] == 0) | (values[index] == nan)
    for index in range(count - 3):
        value = values[index + 3]
        is_close = (value == values[index]) | (value == values[index + 1])
        close_count += (is_close | (value == values[index + 2])) & (value != 0) & (value != nan)
    return preset_count, close_count


@kernel
def _remove_repeats(block: Block, count: int, uses_hashing: bool) -> int:
    """Fill in `dictionary`, `repeat_masks` and `repeat_indices`. Return the dictionary's size.

    Without `uses_hashing`, only 0 and NaN repeat. A hash collision only turns a repeat into a
    literal, and a stale slot fails the comparison.
    """
    dictionary, size, nan = block.dictionary, _PRESET_COUNT, block.dictionary[1]
    for start in range(0, count, WORD_BITS):
        mask = 0
        for index in range(start, min(start + WORD_BITS, count)):
            value = block.values[index]
            entry, is_repeat = int(value != 0), int((value == 0) | (value == nan))
            dictionary[size] = value
            if uses_hashing and not is_repeat:
                digest = ((value ^ value >> 29 ^ value >> 47) & _MAGNITUDE32) * 0x9E3779B1
                slot = digest >> 21 & _SLOT_COUNT - 1
                entry = int(block.slots[slot])
                is_repeat = int(dictionary[entry] == value) & int(entry < size)
                block.slots[slot] = size + (entry - size) * is_repeat
            block.repeat_indices[index + _PRESET_COUNT - size] = entry
            mask |= is_repeat << index - start
            size += 1 - is_repeat
        block.repeat_masks[start >> 5] = mask
    return size


@kernel
def _restore_repeats(block: Block, count: int) -> None:
    _reset_dictionary(block)
    size = _PRESET_COUNT
    for index in range(count):
        is_repeat = block.repeat_masks[index >> 5] >> (index & 31) & 1
        entry = min(block.repeat_indices[index + _PRESET_COUNT - size], size)
        block.values[index] = block.dictionary[size + (entry - size) * is_repeat]
        size += 1 - is_repeat
