"""A model as a dictionary of arrays by path, the form that migrations work on."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctxstream.engine.key_state import KeyState
from ctxstream.engine.model_allocator import ModelAllocator
from ctxstream.engine.model_layout import DESCRIPTOR, Member, get_layout, list_members
from ctxstream.engine.model_pool import MODEL_POOL

NamedArrays = dict[str, NDArray[Any]]  # a scalar is an array of no dimensions


def read_arrays(members: Iterable[Member], buffer: memoryview) -> NamedArrays:
    """Return a view of each member in `buffer`. Raises `ValueError` if one lies outside it."""
    arrays = {}
    for path, byte_offset, dtype, dimensions in members:
        distance, shape = 0, []
        if dimensions:
            distance, *shape = DESCRIPTOR.unpack_from(buffer, byte_offset)
        shape = shape[len(shape) - len(dimensions) :]
        count = max(int(np.prod(shape)), 0)
        arrays[path] = np.frombuffer(buffer, dtype, count, byte_offset + distance).reshape(shape)
    return arrays


def build_model(state: KeyState, arrays: NamedArrays, allocator: ModelAllocator) -> None:
    """Give `state` a model with these arrays. Any other array, or part of one, is zero.

    Raises:
        ValueError: If an array has no member of the same path and type that is large enough.
    """
    struct_type, schema = allocator.model_type.struct_type, state.schema
    if allocator.settings.preset == "paper":
        _resize_paper_window(arrays, allocator.settings.window)
    members = {member.path: member for member in list_members(struct_type)}
    sizes = allocator.compute_sizes(
        schema.field_count,
        len(schema.category_indices),
        len(arrays["encoder.column_fields"]),
        len(state.labels),
    )
    for path, values in arrays.items():
        member = members.get(path)
        if not member or (member.dtype, len(member.dimensions)) != (values.dtype.name, values.ndim):
            raise ValueError(f"no migration handles its {values.dtype} array {path!r}")
        for dimension, size in zip(member.dimensions, values.shape, strict=True):
            if isinstance(dimension, str):
                sizes[dimension] = max(sizes[dimension], size)
    layout = get_layout(struct_type, sizes)
    MODEL_POOL.attach_model(state, layout, layout.header)
    for path, target in state.model.iter_values():
        if path in arrays:
            target[(*map(slice, arrays[path].shape), ...)] = arrays[path]
    # The sizes of a new component can depend on the stored ones, such as the row count.
    allocator.configure(state)


def _resize_paper_window(arrays: NamedArrays, window: int) -> None:
    """Keep the newest rows. A larger window repeats the oldest, which no 1-NN expert notices."""
    trial_count, old_window = int(arrays["metrics.trials"]), len(arrays["labels"])
    stop = min(trial_count, old_window)
    rows = np.arange(stop - min(trial_count, window), stop).clip(0)
    arrays["labels"], arrays["values"] = arrays["labels"][rows], arrays["values"][:, rows]
