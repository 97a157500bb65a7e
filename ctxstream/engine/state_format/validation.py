"""Checks on loaded state. Compiled code has no bounds checks, so it must be given valid indices."""

import functools
import math

import numpy as np

from ctxstream.drift.fields.indicators import BLOCK_SIZE
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.model_layout import DESCRIPTOR, ModelLayout, list_members
from ctxstream.jit.range_check import NO_BASE, find_out_of_range
from ctxstream.jit.simd import LANE_COUNT
from ctxstream.jit.struct_layout import IntArray
from ctxstream.models.feature_encoder import CANDIDATE_COUNT
from ctxstream.preprocessing.limits import MAX_CLASSES

_MAX_COUNT = 2**53
_FLOAT_BYTES = 8

_TREE_RANGES: dict[str, tuple[int, int | tuple[str, int]]] = {
    "first_row": (0, ("window.row_count", 0)),
    "archived_row_count": (0, _MAX_COUNT),
    "forest.grown_tree_count": (0, _MAX_COUNT),
    "forest.split_counts": (0, ("tree_splits", 0)),
    "forest.split_fields": (0, ("tree_fields", -1)),
    "forest.next_splits": (0, ("tree_splits", -1)),
}
# The lowest and highest value of each member that is an index or a loop bound. The highest is a
# number, or a name and a number to add to it. The name is that of a size, of a scalar, or of an
# array, which stands for its last dimension.
VALUE_RANGES: dict[str, tuple[int, int | tuple[str, int]]] = {
    "metrics.trials": (0, _MAX_COUNT),
    "monitored_metrics.trials": (0, _MAX_COUNT),
    "encoder.field_count": (0, ("fields", 0)),
    "encoder.field_order": (0, ("fields", -1)),
    "encoder.candidate_indices": (0, ("categorical_fields", -1)),
    "encoder.column_count": (0, ("encoded_columns", 0)),
    "encoder.column_fields": (0, ("fields", -1)),
    "encoder.next_candidate_slots": (0, CANDIDATE_COUNT),
    # adaptive
    "window.row_count": (0, ("metrics.trials", 0)),
    "window.first_usable_row": (0, ("window.row_count", 0)),
    "window.onset": (0, ("window.row_count", 0)),
    "window.width": (0, ("columns", 0)),
    "window.class_count": (0, ("classes", 0)),
    "window.labels": (0, ("classes", -1)),
    "scaler.counts": (0, _MAX_COUNT),
    "detector.reference_start": (0, ("window.row_count", 1)),
    "detector.tests.conformal.nearest.slots": (-2, ("rows", -1)),
    "tracker.pending_start": (0, ("window.row_count", 0)),
    "tracker.pending_stop": (0, ("window.row_count", 0)),
    "tracker.first_certain_row": (0, ("window.row_count", 0)),
    "pool.context_count": (0, ("pool_size", 0)),
    "pool.row_counts": (0, ("pool.labels", 0)),
    "pool.labels": (0, ("classes", -1)),
    "prior.field_indices": (-1, ("fields", -1)),
    "prior.class_indices": (-1, MAX_CLASSES - 1),
    **{
        f"{trees}.{name}": value_range
        for trees in ("ensemble.experts.tree", "ensemble.tree")
        for name, value_range in _TREE_RANGES.items()
    },
    # adaptive and unsupervised
    "field_detector.prediction_position": (0, ("monitored_fields", 0)),
    "field_detector.monitor.field_count": (0, ("monitored_fields", 0)),
    "field_detector.monitor.block.row_count": (0, BLOCK_SIZE - 1),
    "field_detector.monitor.numeric.value_counts": (0, _MAX_COUNT),
    "field_detector.monitor.top_lanes": (0, LANE_COUNT - 1),
    "field_window.row_count": (0, ("encoder.instance_count", 0)),
    "field_window.field_count": (0, ("fields", 0)),
    "neighbour_test.context_start": (0, ("field_window.row_count", 0)),
    # paper
    "width": (0, ("columns", 0)),
    "class_count": (0, MAX_CLASSES),
    "labels": (0, ("class_count", -1)),
    "pairs": (0, ("columns", -1)),
    "losses": (0, _MAX_COUNT),
}


def validate_state(state: KeyState) -> None:
    """Raise `ValueError` unless the model's indices lie within its arrays and the key's fields."""
    schema, (checks, paths) = state.schema, _build_checks(state.layout)
    if (index := find_out_of_range(state.model.buffer, checks)) >= 0:
        raise ValueError(f"{paths[index]} is out of range")
    if state.model.encoder.field_count > schema.field_count:
        raise ValueError(f"its model has more than the key's {schema.field_count} fields")
    for record in state.join_buffer.records.values() if state.join_buffer else ():
        field_count, remainder = divmod(len(record.fields or b""), _FLOAT_BYTES)
        if remainder or field_count > schema.field_count or record.row >= 0:
            raise ValueError(f"the pending record {record.id!r} does not match the key's fields")


@functools.lru_cache(maxsize=1024)
def _build_checks(layout: ModelLayout) -> tuple[IntArray, list[str]]:
    """Return the table for `find_out_of_range`, and its rows' paths."""
    buffer = layout.allocate().buffer
    members = {member.path: member for member in list_members(layout.struct_type)}
    paths, checks = [path for path in VALUE_RANGES if path in members], []
    for path in paths:
        lowest, highest = VALUE_RANGES[path]
        name, highest = ("", highest) if isinstance(highest, int) else highest
        base = NO_BASE
        if name in members and members[name].dimensions:
            highest += DESCRIPTOR.unpack_from(buffer, members[name].byte_offset)[-1]
        elif name in members:
            base = members[name].byte_offset
        elif name:
            highest += layout.sizes[name]
        _, start, dtype, dimensions = members[path]
        distance, *shape = DESCRIPTOR.unpack_from(buffer, start) if dimensions else (0,)
        item_size = np.dtype(dtype).itemsize
        checks.append((start + distance, item_size, math.prod(shape), lowest, highest, base))
    return np.array(checks, np.int64), paths
