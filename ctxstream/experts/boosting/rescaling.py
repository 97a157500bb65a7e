"""Keeps the quantization scale of each numeric field near that of the key's scaler."""

from ctxstream.experts.boosting.forest import Forest, get_tree_count
from ctxstream.experts.boosting.quantization import MISSING_CODE, dequantize, quantize
from ctxstream.experts.boosting.window_encoding import (
    MAX_FACTOR,
    MAX_TARGET_Z_SCORE,
    ColumnLayout,
    FieldScales,
)
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clip
from ctxstream.jit.struct_layout import FloatArray, IntArray
from ctxstream.preprocessing.sliding_window import TARGET_COLUMN

_MAX_SHIFT, _MAX_SCALE_RATIO = 1.0, 2.5  # within these the codes keep enough resolution


@kernel
def update_scales(
    layout: ColumnLayout,
    scales: FieldScales,
    width: int,
    forest: Forest,
    codes: IntArray,
    targets: FloatArray,
) -> None:
    """Move each scale that is far from its column's. Convert `forest` and the stored rows to it."""
    for column in range(width):
        field, scale = layout.column_fields[column], layout.scales[column]
        if layout.category_codes[column] != MISSING_CODE or scale == 0:
            continue
        factor = min(scales.scales[field] / scale, MAX_FACTOR)
        shift = clip((scales.centres[field] - layout.centres[column]) / scale, MAX_FACTOR)
        if abs(shift) < _MAX_SHIFT and 1 / _MAX_SCALE_RATIO < factor < _MAX_SCALE_RATIO:
            continue
        shift = shift if factor else 0.0  # the field was constant, and had the centre's code
        scales.centres[field], scales.scales[field] = layout.centres[column], scale
        is_target = layout.lag_count > 0 and column == TARGET_COLUMN
        for moved_field in range(field, field + (layout.lag_count if is_target else 1)):
            _rescale_field(forest, moved_field, codes[moved_field, : len(targets)], factor, shift)
        if is_target:
            _rescale_target(forest, targets, factor, shift)


@kernel
def _rescale_code(code: int, offset: float, factor: float, shift: float) -> int:
    if code == MISSING_CODE:
        return code
    return int(quantize(dequantize(code + offset) * factor + shift))


@kernel
def _rescale_field(
    forest: Forest, field: int, codes: IntArray, factor: float, shift: float
) -> None:
    for row in range(len(codes)):
        codes[row] = _rescale_code(codes[row], 0.0, factor, shift)
    for tree in range(get_tree_count(forest)):
        for split in range(forest.split_counts[tree]):
            if forest.split_fields[tree, split] == field:
                threshold = forest.conditions[tree, split]
                forest.conditions[tree, split] = _rescale_code(threshold, 0.25, factor, shift)


@kernel
def _rescale_target(forest: Forest, targets: FloatArray, factor: float, shift: float) -> None:
    for row in range(len(targets)):
        targets[row] = clip(targets[row] * factor + shift, MAX_TARGET_Z_SCORE)
    for tree in range(get_tree_count(forest)):
        values = forest.leaf_values[0, tree]
        for leaf in range(len(values)):
            values[leaf] = clip(values[leaf] * factor, MAX_TARGET_Z_SCORE)
