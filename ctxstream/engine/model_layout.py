"""The position of each named array in a model's buffer."""

import functools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctxstream.jit.struct_layout import (
    ArrayField,
    ByteArray,
    StructField,
    allocate_buffer,
    plan_buffer,
)

DESCRIPTOR = struct.Struct("<4i")
_SCALAR_BYTES = 8


class Member(NamedTuple):
    """A scalar or an array of a model.

    A scalar has no `dimensions`, and lies at `byte_offset`. An array has a descriptor there: four
    int32 for the distance to its contents and for its shape, padded on the left with 1.
    """

    path: str
    byte_offset: int
    dtype: str
    dimensions: tuple[str | int, ...]  # each a fixed size or the name of one


class ModelLayout:
    """A type of model with given array sizes. Use `get_layout`."""

    def __init__(self, struct_type: Any, sizes: dict[str, int]) -> None:
        self.struct_type, self.sizes = struct_type, sizes
        buffer = struct_type.allocate(**sizes).buffer
        self.header, self.nbytes = buffer[: struct_type.header_size].tobytes(), len(buffer)

    def allocate(self) -> Any:
        """Return an empty model."""
        return self.struct_type(allocate_buffer(self.header, self.nbytes)[0])


def get_layout(struct_type: Any, sizes: dict[str, int]) -> ModelLayout:
    """Return the cached layout for these sizes."""
    return _get_layout(struct_type, *sizes, *sizes.values())


@functools.lru_cache(maxsize=1024)
def _get_layout(struct_type: Any, *names_and_values: Any) -> ModelLayout:
    count = len(names_and_values) // 2
    sizes = zip(names_and_values[:count], names_and_values[count:], strict=True)
    return ModelLayout(struct_type, dict(sizes))


@functools.cache
def list_members(struct_type: Any) -> tuple[Member, ...]:
    """Return every scalar and array of `struct_type`, with those of nested structs."""
    return tuple(_iter_members(struct_type, "", 0))


def format_members(members: Iterable[Member]) -> str:
    """Return a line for each member, with its path, its type and any dimensions."""
    return "\n".join(" ".join(map(str, (m.path, m.dtype, *m.dimensions))) for m in members)


@functools.lru_cache(maxsize=16)
def parse_members(table: str) -> tuple[Member, ...]:
    """Invert `format_members`. Members are contiguous from the start of the buffer."""
    members, byte_offset = [], 0
    for path, dtype, *dimensions in filter(None, map(str.split, table.splitlines())):
        shape = tuple(int(size) if size.isdigit() else size for size in dimensions)
        members.append(Member(path, byte_offset, dtype, shape))
        byte_offset += DESCRIPTOR.size if dimensions else _SCALAR_BYTES
    return tuple(members)


def allocate_members(members: Sequence[Member], sizes: dict[str, int]) -> ByteArray:
    """Return the buffer of an empty model of any release, whose `members` have these `sizes`."""
    arrays = [
        (member.byte_offset, ArrayField(np.dtype(member.dtype), member.dimensions))
        for member in members
        if member.dimensions
    ]
    header_size = members[-1].byte_offset + DESCRIPTOR.size
    return allocate_buffer(*plan_buffer(header_size, arrays, sizes))[0]


def _iter_members(struct_type: Any, prefix: str, base: int) -> Iterator[Member]:
    for name, field in struct_type.fields.items():
        byte_offset = base + field.byte_offset
        if isinstance(field, StructField):
            yield from _iter_members(field.struct_type, f"{prefix}{name}.", byte_offset)
        else:
            dimensions = field.dimensions if isinstance(field, ArrayField) else ()
            yield Member(prefix + name, byte_offset, field.dtype.name, dimensions)
