"""Lowering of array indexing for kernels, in which an index is never negative.

Numba lets every signed index count from the end, which costs three instructions an access and
prevents auto-vectorisation. It also lets any store alias any load. Here an index counts from the
start, and each access has a type-based alias analysis (TBAA) tag.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core.lowering import Lower
from numba.np.arrayobj import populate_array

_INT64 = ir.IntType(64)
# The indices of members in numba's array and slice structures.
DATA_MEMBER, _SHAPE = 4, 5
_START, _STOP = 0, 1
_NO_LIMIT = _INT64(-(2**63))  # as an unsigned size, it excludes only negative numbers


def set_alias_class(access: Any, name: str) -> Any:
    """Tag the load or store `access`: it aliases no access that has another `name`. Return it."""
    module = access.module
    node = module.add_metadata([name, module.add_metadata(["kernel memory"]), _INT64(0)])
    access.set_metadata("tbaa", module.add_metadata([node, node, _INT64(0)]))
    return access


def emit_view(context: Any, builder: Any, view_type: Any, data: Any, shape: list[Any]) -> Any:
    """Return the C-contiguous array with this `shape` whose first element is at `data`."""
    strides = [_INT64(context.get_abi_sizeof(data.type.pointee))]
    for size in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], size))
    view = context.make_array(view_type)(context, builder)
    populate_array(view, data, shape, strides, strides[-1], meminfo=None)
    return view._getvalue()


class KernelLower(Lower):  # type: ignore[misc]
    """Lowers integer indices, with an optional slice after them, on C-contiguous arrays."""

    def lower_getitem(self, result_type: Any, expr: Any, value: Any, index: Any, sig: Any) -> Any:
        if not self._is_basic_index(value, index):
            return super().lower_getitem(result_type, expr, value, index, sig)
        pointer, shape = self._emit_address(value, index)
        if shape:
            item = emit_view(self.context, self.builder, sig.return_type, pointer, shape)
        else:
            item = set_alias_class(self.builder.load(pointer), str(pointer.type.pointee))
        return self.context.cast(self.builder, item, sig.return_type, result_type)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> Any:
        if self._is_basic_index(target, index):
            pointer, shape = self._emit_address(target, index)
            if not shape:
                item = self._cast_var(value, signature.args[2])
                dtype = self.typeof(target.name).dtype
                item = self.context.cast(self.builder, item, signature.args[2], dtype)
                return set_alias_class(self.builder.store(item, pointer), str(item.type))
        return super().lower_setitem(target, index, value, signature)

    def _list_index_types(self, index: Any) -> list[Any]:
        index_type = self.typeof(index.name)
        return list(index_type) if isinstance(index_type, types.BaseTuple) else [index_type]

    def _is_basic_index(self, array: Any, index: Any) -> bool:
        array_type, (*leading, last) = self.typeof(array.name), self._list_index_types(index)
        return (
            isinstance(array_type, types.Array)
            and array_type.layout == "C"
            and isinstance(array_type.dtype, types.Number)
            and all(isinstance(each, types.Integer) for each in leading)
            and (isinstance(last, types.Integer) or types.unliteral(last) == types.slice2_type)
        )

    def _emit_address(self, array: Any, index: Any) -> tuple[Any, list[Any]]:
        """Return the pointer to the first selected element, and the shape of the selection."""
        builder, structure, value = self.builder, self.loadvar(array.name), self.loadvar(index.name)
        is_tuple = isinstance(self.typeof(index.name), types.BaseTuple)
        index_types, offset, shape = self._list_index_types(index), _INT64(0), []
        for axis in range(self.typeof(array.name).ndim):
            size = builder.extract_value(structure, [_SHAPE, axis])
            offset = builder.mul(offset, size, flags=["nsw"])
            if axis >= len(index_types):
                shape.append(size)
                continue
            start = builder.extract_value(value, axis) if is_tuple else value
            if isinstance(index_types[axis], types.Integer):
                start = self.context.cast(builder, start, index_types[axis], types.int64)
                self._emit_check(start, size)
            else:
                for member in (_START, _STOP):
                    self._emit_check(builder.extract_value(start, member), _NO_LIMIT)
                start, length = _emit_slice_bounds(builder, start, size)
                shape.append(length)
            offset = builder.add(offset, start, flags=["nsw"])
        data = builder.extract_value(structure, DATA_MEMBER)
        return builder.gep(data, [offset], inbounds=True), shape

    def _emit_check(self, index: Any, size: Any) -> None:
        """With NUMBA_BOUNDSCHECK=1, raise `IndexError` unless `index` is from 0 to `size - 1`."""
        if config.BOUNDSCHECK:
            with self.builder.if_then(self.builder.icmp_unsigned(">=", index, size), likely=False):
                message = f"an index is out of range at {self.loc.short()}"
                self.call_conv.return_user_exc(self.builder, IndexError, (message,))


def _emit_slice_bounds(builder: Any, selection: Any, size: Any) -> tuple[Any, Any]:
    """Return the start and the length of the slice `selection`, clipped to `size`."""
    start, stop = (builder.extract_value(selection, member) for member in (_START, _STOP))
    stop = builder.select(builder.icmp_signed("<", stop, size), stop, size)
    is_empty = builder.icmp_signed("<", stop, start)
    return start, builder.select(is_empty, _INT64(0), builder.sub(stop, start))
