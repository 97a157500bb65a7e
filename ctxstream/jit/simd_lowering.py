"""Numba typing and lowering of `simd`'s functions and operators to LLVM vector instructions."""

import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from ctxstream.jit import simd
from ctxstream.jit.array_lowering import DATA_MEMBER, set_alias_class
from ctxstream.jit.simd import LANE_COUNT

_INT32, _INT64, _FLOAT32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
# Each operator's instruction for floats, and for integers and masks.
_ARITHMETIC = {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", "sdiv"),
    "and": ("", "and_"),
    "or": ("", "or_"),
    "lshift": ("", "shl"),
    "rshift": ("", "ashr"),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector of {dtype}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, value_type: _VectorType) -> None:
        element = manager.lookup(value_type.dtype).get_value_type()
        super().__init__(manager, value_type, ir.VectorType(element, LANE_COUNT))


register_model(_VectorType)(_VectorModel)


class _VolatileStore(ir.StoreInstr):  # type: ignore[misc]
    """A store that LLVM cannot turn into a masked one, which is ten times slower on AMD's AVX2."""

    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("store", "store volatile", 1)


def _find_common_type(*arg_types: Any) -> Any:
    """Return the first vector type in `arg_types` or, if all are scalars, their lane type."""
    lane_type = (
        types.float32
        if any(isinstance(value_type, types.Float) for value_type in arg_types)
        else types.int32
    )
    return next(
        (value_type for value_type in arg_types if isinstance(value_type, _VectorType)), lane_type
    )


def _broadcast_type(like: Any, value_type: Any) -> Any:
    return (
        _VectorType(value_type)
        if isinstance(like, _VectorType) and not isinstance(value_type, _VectorType)
        else value_type
    )


def _get_vector_type(array: Any) -> _VectorType:
    return _VectorType(array.dtype if isinstance(array.dtype, types.Float) else types.int32)


def _is_float(value: Any) -> bool:
    return not isinstance(getattr(value.type, "element", value.type), ir.IntType)


def _match_shape(value: Any, element: Any) -> Any:
    return ir.VectorType(element, LANE_COUNT) if isinstance(value.type, ir.VectorType) else element


def _emit_splat(builder: Any, value: Any) -> Any:
    undefined = ir.VectorType(value.type, LANE_COUNT)(None)
    return _emit_shuffle(
        builder, builder.insert_element(undefined, value, _INT32(0)), [0] * LANE_COUNT
    )


def _emit_shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(order))(order))


def _emit_pointer(builder: Any, array: Any, start: Any) -> Any:
    data = builder.extract_value(array, DATA_MEMBER)
    return builder.bitcast(
        builder.gep(data, [start]), ir.VectorType(data.type.pointee, LANE_COUNT).as_pointer()
    )


def _emit_load(builder: Any, array: Any, start: Any) -> Any:
    vector = builder.load(_emit_pointer(builder, array, start), align=1)
    set_alias_class(vector, str(vector.type.element))
    return vector if _is_float(vector) else builder.sext(vector, _match_shape(vector, _INT32))


def _emit_gather(builder: Any, array: Any, indices: Any, start: Any) -> Any:
    """Emit scalar loads, which outrun the gather instruction of many processors."""

    def load_item(source: Any, index: Any) -> Any:
        item = builder.load(builder.gep(builder.extract_value(source, DATA_MEMBER), [index]))
        return set_alias_class(item, str(item.type))

    vector = ir.VectorType(builder.extract_value(array, DATA_MEMBER).type.pointee, LANE_COUNT)(None)
    for lane in range(LANE_COUNT):
        item = load_item(array, load_item(indices, builder.add(start, _INT64(lane))))
        vector = builder.insert_element(vector, item, _INT32(lane))
    return vector


def _emit_store(builder: Any, array: Any, start: Any, vector: Any) -> None:
    pointer = _emit_pointer(builder, array, start)
    vector = vector if _is_float(vector) else builder.trunc(vector, pointer.type.pointee)
    store = builder.store(vector, pointer, align=1)
    store.__class__ = _VolatileStore
    set_alias_class(store, str(vector.type.element))


def _emit_iota(builder: Any, start: Any) -> Any:
    return builder.add(start, start.type(list(range(LANE_COUNT))))


def _emit_arithmetic(name: str, builder: Any, first: Any, second: Any) -> Any:
    return getattr(builder, _ARITHMETIC[name][not _is_float(first)])(first, second)


def _emit_comparison(predicate: str, builder: Any, first: Any, second: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(first) else builder.icmp_signed)(
        predicate, first, second
    )


def _emit_extremum(predicate: str, builder: Any, first: Any, second: Any) -> Any:
    return builder.select(_emit_comparison(predicate, builder, first, second), first, second)


def _emit_reduction(combine: Callable[..., Any], builder: Any, vector: Any) -> Any:
    """Emit a pairwise tree reduction, whose order is the same on every processor."""
    while (half := vector.type.count // 2) > 0:
        low, high = (
            _emit_shuffle(builder, vector, [*range(first, first + half)]) for first in (0, half)
        )
        vector = combine(builder, low, high)
    return builder.extract_element(vector, _INT32(0))


def _emit_abs(builder: Any, vector: Any) -> Any:
    name = f"llvm.fabs.v{LANE_COUNT}{vector.type.element.intrinsic_name}"
    function_type = ir.FunctionType(vector.type, [vector.type])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), [vector]
    )


def _emit_conversion(instruction: str, element: Any, builder: Any, value: Any) -> Any:
    return getattr(builder, instruction)(value, _match_shape(value, element))


def _emit_mask_bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANE_COUNT)), _INT64)


def _infer_elementwise(*arg_types: Any) -> Any:
    return _find_common_type(*arg_types)(*[_find_common_type(*arg_types)] * len(arg_types))


def _infer_comparison(*arg_types: Any) -> Any:
    return _VectorType(types.boolean)(*_infer_elementwise(*arg_types).args)


def _infer_select(mask: Any, *arg_types: Any) -> Any:
    value_type = _broadcast_type(mask, _find_common_type(*arg_types))
    return value_type(mask, value_type, value_type)


def _build_conversion_rule(source: Any, target: Any) -> Callable[[Any], Any]:
    return lambda value_type: _broadcast_type(value_type, target)(
        _broadcast_type(value_type, source)
    )


def register_intrinsic(
    function: Any, infer_signature: Callable[..., Any], lower: Callable[..., Any]
) -> None:
    """Make `function` callable from compiled code.

    `infer_signature` maps argument types to a signature, and `lower` emits the call's IR.
    """
    is_operator = not isinstance(function, FunctionType)  # operators are shared with other types

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = staticmethod(function)

        def generic(self, arg_types: Any, keywords: Any) -> Any:
            if is_operator and not isinstance(_find_common_type(*arg_types), _VectorType):
                return None
            return infer_signature(*map(types.unliteral, arg_types))

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(_VectorType if is_operator else types.Any))(lower)


def _register_operation(
    function: Any, infer_signature: Callable[..., Any], emit: Callable[..., Any]
) -> None:
    """Register `emit`, which takes an IR builder and the arguments cast to the signature."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if result is None else result

    register_intrinsic(function, infer_signature, lower)


def _emit_broadcast(
    context: Any, builder: Any, source: Any, target: _VectorType, value: Any
) -> Any:
    return _emit_splat(builder, context.cast(builder, value, source, target.dtype))


lower_cast(types.Number, _VectorType)(_emit_broadcast)
for _name in _ARITHMETIC:
    for _method_name in f"__{_name}__", f"__i{_name}__":
        _register_operation(
            getattr(operator, _method_name), _infer_elementwise, partial(_emit_arithmetic, _name)
        )
for _name, _predicate in _COMPARISONS.items():
    _register_operation(
        getattr(operator, _name), _infer_comparison, partial(_emit_comparison, _predicate)
    )
_register_operation(abs, _infer_elementwise, _emit_abs)
_register_operation(
    simd.load, lambda array, _: _get_vector_type(array)(array, types.int64), _emit_load
)
_register_operation(
    simd.store,
    lambda array, *_: types.none(array, types.int64, _get_vector_type(array)),
    _emit_store,
)
_register_operation(
    simd.splat,
    lambda value_type: _VectorType(_find_common_type(value_type))(_find_common_type(value_type)),
    _emit_splat,
)
_register_operation(
    simd.make_iota, lambda _: _infer_elementwise(_VectorType(types.int32)), _emit_iota
)
_register_operation(simd.where, _infer_select, lambda builder, *values: builder.select(*values))
_register_operation(simd.minimum, _infer_elementwise, partial(_emit_extremum, "<"))
_register_operation(simd.maximum, _infer_elementwise, partial(_emit_extremum, ">"))
_register_operation(
    simd.reduce_add,
    lambda value_type: value_type.dtype(value_type),
    partial(_emit_reduction, partial(_emit_arithmetic, "add")),
)
_register_operation(
    simd.reduce_min,
    lambda value_type: value_type.dtype(value_type),
    partial(_emit_reduction, partial(_emit_extremum, "<")),
)
_register_operation(
    simd.reduce_max,
    lambda value_type: value_type.dtype(value_type),
    partial(_emit_reduction, partial(_emit_extremum, ">")),
)
_register_operation(
    simd.gather,
    lambda array, indices, _: _get_vector_type(array)(array, indices, types.int64),
    _emit_gather,
)
_register_operation(simd.pack_mask, lambda mask: types.int64(mask), _emit_mask_bits)
_register_operation(
    simd.count_true,
    lambda mask: types.int64(mask),
    lambda builder, mask: builder.ctpop(_emit_mask_bits(builder, mask)),
)
_register_operation(
    simd.int_to_float,
    _build_conversion_rule(types.int32, types.float32),
    partial(_emit_conversion, "sitofp", _FLOAT32),
)
_register_operation(
    simd.bitcast_to_int,
    _build_conversion_rule(types.float32, types.int32),
    partial(_emit_conversion, "bitcast", _INT32),
)
_register_operation(
    simd.bitcast_to_float,
    _build_conversion_rule(types.int32, types.float32),
    partial(_emit_conversion, "bitcast", _FLOAT32),
)
