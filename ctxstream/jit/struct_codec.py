"""Lossless compression of the scalars and arrays in a struct's buffer.

The members are taken in order and cut into blocks of 64 values. If the last dimension of an array
is at least 64, each of its rows starts a new block. The stream alternates a number, which counts
omitted blocks of zeros, and a block (see `block_codec`), and it ends with a number. It holds no
shapes, types or padding, so it does not depend on how a buffer is laid out.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ctxstream.jit.bit_packing import count_words, read_number, write_number
from ctxstream.jit.block_codec import BLOCK_SIZE, INTEGER, Block, read_block, write_block
from ctxstream.jit.decorators import entry_point, kernel
from ctxstream.jit.struct_layout import ByteArray, IntArray
from ctxstream.jit.struct_lowering import build_pointer_cast

_MAX_BLOCK_HEADER_WORDS = 16

_block = Block.allocate()  # shared by all threads, since compiled code holds the GIL
_block_address = _block.address
_cast_block = build_pointer_cast(Block)


def build_member_table(members: Iterable[tuple[int, str, bool]]) -> IntArray:
    """Return the table of `members`: each a header offset, a dtype, and whether it is an array."""
    rows = []
    for byte_offset, dtype, is_array in members:
        size, is_float = np.dtype(dtype).itemsize, np.dtype(dtype).kind == "f"
        rows.append((byte_offset, size, size if is_float else INTEGER, is_array))
    return np.array(rows, np.int64).reshape(-1, 4)


def pack_struct(buffer: ByteArray, members: IntArray) -> bytes:
    """Return the compressed values of `members`, a table from `build_member_table`."""
    words = np.empty(len(buffer) + _MAX_BLOCK_HEADER_WORDS * (len(members) + 1), np.uint32)
    return words[: _pack_members(_block_address, buffer, members, words)].tobytes()


def unpack_struct(data: bytes, buffer: ByteArray, members: IntArray) -> None:
    """Invert `pack_struct`, into an empty `buffer` whose arrays have the original shapes.

    Raises:
        ValueError: If `data` does not end with the last member.
    """
    if not (
        data and _unpack_members(_block_address, buffer, members, np.frombuffer(data, np.uint32))
    ):
        raise ValueError(f"{len(data):,} compressed bytes do not match the shapes of its arrays")


@entry_point
def _pack_members(address: int, buffer: ByteArray, members: IntArray, words: IntArray) -> int:
    block, views = _cast_block(address), _create_views(buffer)
    position = omitted_count = 0
    words[0] = 0
    for member in range(len(members)):
        size, block.float_size = members[member, 1], members[member, 2]
        start, row_count, row_length = _find_rows(views[2], members, member)
        for row in range(row_count):
            for column in range(0, row_length, BLOCK_SIZE):
                offset = start + (row * row_length + column) * size
                count = min(row_length - column, BLOCK_SIZE)
                if _is_zero(views[3], offset, count * size):
                    omitted_count += 1
                    continue
                _load_block(block.values[:count], views, offset, size)
                position = write_number(words, position, omitted_count)
                position, omitted_count = write_block(words, position, block, count), 0
    return count_words(write_number(words, position, omitted_count))


@entry_point
def _unpack_members(address: int, buffer: ByteArray, members: IntArray, words: IntArray) -> bool:
    block, views = _cast_block(address), _create_views(buffer)
    position, omitted_count = read_number(words, 0)
    for member in range(len(members)):
        size, block.float_size = members[member, 1], members[member, 2]
        start, row_count, row_length = _find_rows(views[2], members, member)
        for row in range(row_count):
            for column in range(0, row_length, BLOCK_SIZE):
                if omitted_count:
                    omitted_count -= 1
                    continue
                offset = start + (row * row_length + column) * size
                count = min(row_length - column, BLOCK_SIZE)
                position = read_block(words, position, block, count)
                position, omitted_count = read_number(words, position)
                _store_block(block.values[:count], views, offset, size)
    return omitted_count == 0 and count_words(position) == len(words)


@kernel
def _create_views(buffer: ByteArray) -> Any:
    return buffer.view(np.int8), buffer.view(np.int16), buffer.view(np.int32), buffer.view(np.int64)


@kernel
def _find_rows(header: IntArray, members: IntArray, member: int) -> tuple[int, int, int]:
    """Return the byte offset of a member's values, and the number and the length of its rows."""
    offset = members[member, 0]
    if not members[member, 3]:
        return offset, 1, 1
    index = offset >> 2
    row_count, row_length = int(header[index + 1]) * int(header[index + 2]), int(header[index + 3])
    if row_length < BLOCK_SIZE:
        row_count, row_length = 1, row_count * row_length
    return offset + int(header[index]), row_count, row_length


@kernel
def _is_zero(values: IntArray, byte_offset: int, byte_count: int) -> bool:
    """Return whether all of the int64 `values` that overlap a range of bytes are 0."""
    overlapping, bits = values[byte_offset >> 3 : byte_offset + byte_count + 7 >> 3], 0
    for index in range(len(overlapping)):
        bits |= overlapping[index]
    return bits == 0


@kernel
def _load_block(values: IntArray, views: Any, offset: int, size: int) -> None:
    if size == 4:
        _copy_values(views[2][offset >> 2 :], values, len(values))
    elif size == 8:
        _copy_values(views[3][offset >> 3 :], values, len(values))
    elif size == 2:
        _copy_values(views[1][offset >> 1 :], values, len(values))
    else:
        _copy_values(views[0][offset:], values, len(values))


@kernel
def _store_block(values: IntArray, views: Any, offset: int, size: int) -> None:
    if size == 4:
        _copy_values(values, views[2][offset >> 2 :], len(values))
    elif size == 8:
        _copy_values(values, views[3][offset >> 3 :], len(values))
    elif size == 2:
        _copy_values(values, views[1][offset >> 1 :], len(values))
    else:
        _copy_values(values, views[0][offset:], len(values))


@kernel
def _copy_values(source: IntArray, target: IntArray, count: int) -> None:
    for index in range(count):
        target[index] = source[index]
