"""Structs: state in one flat buffer, with fields that Python and compiled code access by name.

A `Struct` declares scalars, arrays and nested structs, and inherits the fields of its base:

    class Window(Struct):
        row_count: int
        values: FloatArray = array(np.float32, "columns", "rows")

The buffer starts with a header of scalars and array descriptors; the array contents follow.
Every value starts as zero. Dimensions are named, so a struct can be copied into a larger one.
"""

import ctypes
import functools
import math
import struct
from annotationlib import get_annotations
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from ctxstream.jit import struct_lowering
from ctxstream.jit.decorators import entry_point

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
ByteArray = NDArray[np.uint8]

# The offset of the contents from the descriptor, then three dimensions (leading unused ones are 1).
_DESCRIPTOR = struct.Struct("4i")
_CACHE_LINE_BYTES = 64
_CAPACITY_STEP = 64


class ScalarField:
    """An int64 or float64 in a struct's header."""

    size = 8

    def __init__(self, scalar_type: type, byte_offset: int) -> None:
        self.dtype, self.byte_offset = np.dtype(scalar_type), byte_offset
        self._convert = scalar_type
        self._format = struct.Struct("q" if scalar_type is int else "d")

    def __get__(self, instance: Struct, owner: type) -> Any:
        offset = instance.byte_offset + self.byte_offset
        return self._format.unpack_from(instance.buffer.data, offset)[0]

    def __set__(self, instance: Struct, value: float) -> None:
        offset = instance.byte_offset + self.byte_offset
        self._format.pack_into(instance.buffer.data, offset, self._convert(value))


@dataclass
class ArrayField:
    """An array whose descriptor is in a struct's header. A dimension is a size or a size's name."""

    dtype: np.dtype[Any]
    dimensions: tuple[str | int, ...]
    byte_offset: int = 0
    size = _DESCRIPTOR.size

    def __get__(self, instance: Struct, owner: type) -> NDArray[Any]:
        offset = instance.byte_offset + self.byte_offset
        data_offset, *shape = _DESCRIPTOR.unpack_from(instance.buffer.data, offset)
        shape = shape[3 - len(self.dimensions) :]
        return np.ndarray(shape, self.dtype, instance.buffer, offset + data_offset)


class StructField:
    """A nested struct, whose header is embedded in its owner's."""

    def __init__(self, struct_type: type[Struct], byte_offset: int) -> None:
        self.struct_type, self.byte_offset = struct_type, byte_offset
        self.size = struct_type.header_size

    def __get__(self, instance: Struct, owner: type) -> Struct:
        return self.struct_type(instance.buffer, instance.byte_offset + self.byte_offset)


def array(dtype: type, *dimensions: str | int) -> Any:
    """Declare an array field of up to three `dimensions`, each a fixed size or a size's name."""
    return ArrayField(np.dtype(dtype), dimensions)


def round_up_capacity(count: int) -> int:
    """Return a dimension for `count` items. A large one grows in steps, so resizing is rare."""
    return count + -count % _CAPACITY_STEP if count > _CAPACITY_STEP else count


class Struct:
    """A view of named fields at `byte_offset` in `buffer`."""

    __slots__ = ("buffer", "byte_offset")
    fields: ClassVar[dict[str, ScalarField | ArrayField | StructField]] = {}
    header_size: ClassVar[int] = 0

    def __init__(self, buffer: ByteArray, byte_offset: int = 0) -> None:
        self.buffer, self.byte_offset = buffer, byte_offset

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        for name, annotation in get_annotations(cls).items():
            field = vars(cls).get(name)
            if isinstance(field, ArrayField):
                field = replace(field, byte_offset=cls.header_size)
            elif annotation in (int, float):
                field = ScalarField(annotation, cls.header_size)
            else:
                field = StructField(annotation, cls.header_size)
            setattr(cls, name, field)
            cls.fields[name] = field
            cls.header_size += field.size
        for name, field in cls.fields.items():
            if isinstance(field, ArrayField):
                ndim = len(field.dimensions)
                struct_lowering.register_array(cls, name, field.byte_offset, field.dtype, ndim)
            elif isinstance(field, ScalarField):
                struct_lowering.register_scalar(cls, name, field.byte_offset, field.dtype)
            else:
                struct_lowering.register_struct(cls, name, field.byte_offset, field.struct_type)

    @classmethod
    def allocate(cls, **sizes: int) -> Self:
        """Return a zeroed struct. `sizes` gives the value of each named dimension."""
        return cls(allocate_buffer(*_plan_layout(cast(Any, cls), **sizes))[0])

    @classmethod
    def from_address(cls, address: int) -> Self:
        """Return a view of the struct at `address`, whose owner must keep it alive."""
        header, size = _view_memory(address, cls.header_size), cls.header_size
        for offset, field in cls.iter_arrays():
            data_offset, *shape = _DESCRIPTOR.unpack_from(header.data, offset)
            size = max(size, offset + data_offset + math.prod(shape) * field.dtype.itemsize)
        return cls(_view_memory(address, size))

    def resize(self, **sizes: int) -> Self:
        """Return a copy with the given `sizes`. Arrays are truncated or padded with zeros."""
        resized = self.allocate(**sizes)
        arrays = _build_array_table(cast(Any, type(self)))
        _copy_fields(self.buffer, resized.buffer, self.header_size, arrays)
        return resized

    @property
    def address(self) -> int:
        """The pointer that represents this struct in compiled code."""
        return _get_address(self.buffer.data) + self.byte_offset

    @classmethod
    def iter_arrays(cls, byte_offset: int = 0) -> Iterator[tuple[int, ArrayField]]:
        """Yield the descriptor offset and the field of every array, nested ones included."""
        for field in cls.fields.values():
            if isinstance(field, ArrayField):
                yield byte_offset + field.byte_offset, field
            elif isinstance(field, StructField):
                yield from field.struct_type.iter_arrays(byte_offset + field.byte_offset)

    def iter_values(self, prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
        """Yield the dotted path and a writable view of every array and scalar (as a 0-d array)."""
        for name, field in self.fields.items():
            if isinstance(field, StructField):
                yield from getattr(self, name).iter_values(f"{prefix}{name}.")
            elif isinstance(field, ArrayField):
                yield prefix + name, getattr(self, name)
            else:
                offset = self.byte_offset + field.byte_offset
                yield prefix + name, np.ndarray((), field.dtype, self.buffer, offset)


def define_struct(name: str, module: str, members: Mapping[str, type[Struct]]) -> type[Struct]:
    """Return a struct type `module.name` with one nested struct for each of `members`."""
    return type(name, (Struct,), {"__module__": module, "__annotations__": dict(members)})


def plan_buffer(
    header_size: int, arrays: Iterable[tuple[int, ArrayField]], sizes: Mapping[str, int]
) -> tuple[bytes, int]:
    """Return the header of a zeroed struct, and the size of its whole buffer, a multiple of 8.

    `arrays` has the descriptor offset and the field of each array.
    """
    header, end = bytearray(header_size), header_size
    for offset, field in arrays:
        shape = [sizes[size] if isinstance(size, str) else size for size in field.dimensions]
        byte_count = math.prod(shape) * field.dtype.itemsize
        end += -end % (_CACHE_LINE_BYTES if byte_count >= 4 * _CACHE_LINE_BYTES else 8)
        _DESCRIPTOR.pack_into(header, offset, end - offset, *[1] * (3 - len(shape)), *shape)
        end += byte_count
    return bytes(header), end + -end % 8


def allocate_buffer(prefix: bytes, byte_count: int) -> tuple[ByteArray, int]:
    """Return a buffer of `byte_count` that holds `prefix` and then zeros, and its address.

    It is aligned to a cache line, since a vector load that spans two lines costs twice as much.
    """
    unaligned = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    view = unaligned.data
    address = _get_address(view)
    start = -address % _CACHE_LINE_BYTES
    view[start : start + len(prefix)] = prefix
    return unaligned[start : start + byte_count], address + start


def _get_address(buffer: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def _view_memory(address: int, size: int) -> ByteArray:
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


@functools.lru_cache(maxsize=1024)
def _plan_layout(struct_type: type[Struct], **sizes: int) -> tuple[bytes, int]:
    return plan_buffer(struct_type.header_size, _list_arrays(cast(Any, struct_type)), sizes)


@functools.cache
def _list_arrays(struct_type: type[Struct]) -> list[tuple[int, ArrayField]]:
    return list(struct_type.iter_arrays())


@functools.cache
def _build_array_table(struct_type: type[Struct]) -> IntArray:
    rows = [(offset, field.dtype.itemsize) for offset, field in struct_type.iter_arrays()]
    return np.array(rows, np.int64)


@entry_point
def _copy_fields(old: ByteArray, new: ByteArray, header_size: int, arrays: IntArray) -> None:
    """Copy the scalars, and copy each array to the lowest indices of its resized counterpart."""
    copied = 0
    for index in range(len(arrays)):
        offset, item_size = arrays[index, 0], arrays[index, 1]
        for byte in range(copied, offset):
            new[byte] = old[byte]
        copied = offset + 16
        source, target = old[offset:copied].view(np.int32), new[offset:copied].view(np.int32)
        for plane in range(min(source[1], target[1])):
            for row in range(min(source[2], target[2])):
                read = old[offset + source[0] + (plane * source[2] + row) * source[3] * item_size :]
                write = new[
                    offset + target[0] + (plane * target[2] + row) * target[3] * item_size :
                ]
                for byte in range(min(source[3], target[3]) * item_size):
                    write[byte] = read[byte]
    for byte in range(copied, header_size):
        new[byte] = old[byte]
