"""Conversion of the window's scaled columns to the codes of input fields.

The one-hot columns of a categorical field become one code. Numbers are quantized on a scale of
their own, which follows the key's scaler only when the two are far apart: each move blurs the codes
that are already stored. In regression the first fields are the previous targets.
"""

import math

import numpy as np

from ctxstream.experts.boosting.quantization import (
    CATEGORY_CODE_COUNT,
    MISSING_CODE,
    OTHER_CATEGORY_CODE,
    quantize,
)
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clip, clip_simd, fill
from ctxstream.jit.simd import Vector, load, store, where
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.preprocessing.robust_scaler import RobustScaler, expand_tails
from ctxstream.preprocessing.sliding_window import (
    SLOT_MASK,
    TARGET_COLUMN,
    Row,
    Window,
    make_aligned_range,
)

LAG_COUNT = 2
MAX_TARGET_Z_SCORE = 20.0  # targets are winsorized here
MAX_FACTOR = 1e12  # keeps products within float32


class FieldScales(Struct):
    """The centre and scale on which each numeric field is quantized; scale 0 until it varies."""

    centres: FloatArray = array(np.float64, "tree_fields")
    scales: FloatArray = array(np.float64, "tree_fields")


class ColumnLayout(Struct):
    """The field of each window column of the current key, and the column's scaling."""

    lag_count: int  # `LAG_COUNT` in regression, else 0
    field_count: int  # with the lags
    column_fields: IntArray = array(np.int16, MAX_COLUMNS + 1)
    category_codes: IntArray = array(np.int8, MAX_COLUMNS + 1)  # `MISSING_CODE` for a number
    centres: FloatArray = array(np.float64, MAX_COLUMNS + 1)
    scales: FloatArray = array(np.float64, MAX_COLUMNS + 1)
    # By field: `MISSING_CODE` for a number; for a categorical field, the highest code in use.
    last_codes: IntArray = array(np.int8, MAX_COLUMNS + LAG_COUNT)


@kernel
def describe_columns(
    layout: ColumnLayout,
    scaler: RobustScaler,
    width: int,
    column_fields: IntArray,
    is_categorical: IntArray,
) -> None:
    """Fill in `layout` for a window of `width` columns.

    `column_fields` has the field of each feature column, and `is_categorical` one flag a field.
    """
    lag_count, first_feature = layout.lag_count, min(layout.lag_count, 1)
    layout.field_count = max(lag_count + len(is_categorical), 1)
    fill(layout.last_codes[: layout.field_count], MISSING_CODE)
    for field in range(len(is_categorical)):
        if is_categorical[field]:
            layout.last_codes[lag_count + field] = OTHER_CATEGORY_CODE
    for column in range(width):
        field = lag_count + column_fields[column - first_feature] if column >= first_feature else 0
        code = layout.last_codes[field]
        if code != MISSING_CODE:
            code = layout.last_codes[field] = min(code + 1, CATEGORY_CODE_COUNT - 1)
        layout.column_fields[column], layout.category_codes[column] = field, code
        layout.centres[column] = scaler.centres[column]
        layout.scales[column] = scaler.scales[column]


@kernel
def compute_z_scores(
    layout: ColumnLayout, scales: FieldScales, column: int, scaled_values: Vector
) -> Vector:
    """Convert scaled values of a numeric column to z-scores on its field's scale."""
    field = layout.column_fields[column]
    inverse_scale = 1 / scales.scales[field] if scales.scales[field] > 1e-300 else 0.0
    factor = min(layout.scales[column] * inverse_scale, MAX_FACTOR)
    shift = clip((layout.centres[column] - scales.centres[field]) * inverse_scale, MAX_FACTOR)
    return expand_tails(scaled_values) * factor + shift


@kernel
def _is_hot(layout: ColumnLayout, column: int, scaled_values: Vector) -> Vector:
    scale = layout.scales[column] if layout.scales[column] > 0 else 1.0
    return expand_tails(scaled_values) * scale + layout.centres[column] > 0.5


@kernel
def encode_row(
    layout: ColumnLayout, scales: FieldScales, window: Window, row: Row, codes: IntArray
) -> None:
    """Write the code of each field of `row` to `codes`."""
    for field in range(layout.field_count):
        codes[field] = min(layout.last_codes[field], OTHER_CATEGORY_CODE)
    for lag in range(min(layout.lag_count, window.row_count)):
        scaled = float(window.values[TARGET_COLUMN, (window.row_count - 1 - lag) & SLOT_MASK])
        z_score = compute_z_scores(layout, scales, TARGET_COLUMN, scaled)
        codes[lag] = quantize(clip(z_score, MAX_TARGET_Z_SCORE))
    for column in range(row.first_feature, window.width):
        field, scaled = layout.column_fields[column], float(row.values[column])
        if layout.category_codes[column] == MISSING_CODE:
            codes[field] = quantize(compute_z_scores(layout, scales, column, scaled))
        elif _is_hot(layout, column, scaled):
            codes[field] = layout.category_codes[column]


@kernel
def encode_window(
    layout: ColumnLayout,
    scales: FieldScales,
    window: Window,
    first_row: int,
    codes: IntArray,
    targets: FloatArray,
) -> None:
    """Encode the window's rows from `first_row`, a multiple of the lane count, oldest first."""
    row_count = window.row_count - first_row
    for field in range(layout.field_count):
        fill(codes[field, :row_count], min(layout.last_codes[field], OTHER_CATEGORY_CODE))
    for index in range(row_count):
        targets[index] = window.labels[(first_row + index) & SLOT_MASK]
    for column in range(window.width):
        field_codes, code = codes[layout.column_fields[column]], layout.category_codes[column]
        for start in make_aligned_range(first_row, window.row_count):
            scaled, index = load(window.values[column], start & SLOT_MASK), start - first_row
            if code != MISSING_CODE:
                is_hot = _is_hot(layout, column, scaled)
                store(field_codes, index, where(is_hot, code, load(field_codes, index)))
            elif layout.lag_count and column == TARGET_COLUMN:
                z_scores = compute_z_scores(layout, scales, column, scaled)
                store(targets, index, clip_simd(z_scores, MAX_TARGET_Z_SCORE))
            else:
                store(
                    field_codes, index, quantize(compute_z_scores(layout, scales, column, scaled))
                )
    for lag in range(layout.lag_count):
        for index in range(row_count):
            codes[lag, index] = quantize(
                float(targets[index - 1 - lag]) if index > lag else math.nan
            )
