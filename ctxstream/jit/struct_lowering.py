"""Numba typing and lowering for `Struct`, which compiled code represents as a bare pointer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from ctxstream.jit.array_lowering import emit_view, set_alias_class
from ctxstream.jit.simd_lowering import register_intrinsic

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
# Maps (struct name, field name) to (numba type, byte offset).
_FIELDS: dict[tuple[str, str], tuple[Any, int]] = {}


class _StructType(types.Type):  # type: ignore[misc]
    def __init__(self, struct_type: type) -> None:
        super().__init__(f"{struct_type.__module__}.{struct_type.__qualname__}")


register_model(_StructType)(models.OpaqueModel)


def register_scalar(owner: type, name: str, byte_offset: int, dtype: np.dtype[Any]) -> None:
    """Expose the scalar field `owner.name` to compiled code."""
    _FIELDS[_StructType(owner).name, name] = from_dtype(dtype), byte_offset


def register_array(
    owner: type, name: str, byte_offset: int, dtype: np.dtype[Any], ndim: int
) -> None:
    """Expose the array field `owner.name`, whose descriptor is at `byte_offset`."""
    _FIELDS[_StructType(owner).name, name] = types.Array(from_dtype(dtype), ndim, "C"), byte_offset


def register_struct(owner: type, name: str, byte_offset: int, struct_type: type) -> None:
    """Expose the nested struct `owner.name` to compiled code."""
    _FIELDS[_StructType(owner).name, name] = _StructType(struct_type), byte_offset


def build_pointer_cast(struct_type: Any) -> Callable[[int], Any]:
    """Return a kernel that converts an address to the `struct_type` allocated there."""

    def cast_pointer(address: int) -> Any:
        return struct_type.from_address(int(address))

    def emit_cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], _BYTE.as_pointer())

    register_intrinsic(cast_pointer, lambda _: _StructType(struct_type)(types.int64), emit_cast)
    return cast_pointer


def build_field_getter(name: str) -> Callable[[Any], Any]:
    """Return a kernel that reads the field `name` of any struct, like `operator.attrgetter`."""

    def get_field(struct: Any) -> Any:
        return getattr(struct, name)

    def emit_getter(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_getattr(context, builder, signature.args[0], arguments[0], name)

    register_intrinsic(get_field, lambda owner: _FIELDS[owner.name, name][0](owner), emit_getter)
    return get_field


@infer_getattr
class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = _StructType

    def generic_resolve(self, owner: _StructType, name: str) -> Any:
        return _FIELDS[owner.name, name][0]


def _emit_pointer(builder: Any, base: Any, byte_offset: Any, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(base, [byte_offset]), pointee.as_pointer())


def _emit_getattr(context: Any, builder: Any, owner: _StructType, base: Any, name: str) -> Any:
    field_type, byte_offset = _FIELDS[owner.name, name]
    if isinstance(field_type, _StructType):
        return _emit_pointer(builder, base, _INT64(byte_offset), _BYTE)
    if not isinstance(field_type, types.Array):
        scalar_type = context.get_data_type(field_type)
        pointer = _emit_pointer(builder, base, _INT64(byte_offset), scalar_type)
        return set_alias_class(builder.load(pointer), f"field {name}")

    def load_descriptor_word(index: int) -> Any:
        word = builder.load(_emit_pointer(builder, base, _INT64(byte_offset + 4 * index), _INT32))
        # A buffer is never resized while a kernel runs, so the load can be hoisted out of loops.
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return builder.zext(word, _INT64)

    item_type = context.get_data_type(field_type.dtype)
    shape = [load_descriptor_word(index) for index in range(4 - field_type.ndim, 4)]
    data_offset = builder.add(load_descriptor_word(0), _INT64(byte_offset))
    data = _emit_pointer(builder, base, data_offset, item_type)
    return emit_view(context, builder, field_type, data, shape)


def _emit_setattr(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    field_type, byte_offset = _FIELDS[signature.args[0].name, name]
    value = context.cast(builder, arguments[1], signature.args[1], field_type)
    pointer = _emit_pointer(builder, arguments[0], _INT64(byte_offset), value.type)
    set_alias_class(builder.store(value, pointer), f"field {name}")


lower_getattr_generic(_StructType)(_emit_getattr)
lower_setattr_generic(_StructType)(_emit_setattr)
