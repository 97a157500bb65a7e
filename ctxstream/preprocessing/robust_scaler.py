"""An online robust scaler, which makes models invariant to units, offsets and outliers.

Each column is centred on the median of a running sample, divided by the sample's interdecile
range, and passed through a signed square-root transform that compresses the tails.
"""

import math

import numpy as np

from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clip, fill
from ctxstream.jit.simd import LANE_COUNT, load, splat, store, where
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array

SAMPLE_SIZE = 64
_SAMPLE_STRIDE = 13  # the sample spans about one window; a prime avoids aliasing with cycles
_NORMAL_INTERDECILE_RANGE = 2.56  # in standard deviations
_MAX_Z_SCORE = 1e12
# A refit is applied only if it exceeds the sampling noise of the median and the range.
_SHIFT_TOLERANCE, _SCALE_TOLERANCE = 0.7, 1.5


class RobustScaler(Struct):
    """The centre, scale and running sample of each column."""

    centres: FloatArray = array(np.float64, "columns")
    scales: FloatArray = array(np.float64, "columns")  # 0 until a column has varied
    counts: IntArray = array(np.int64, "columns")
    samples: FloatArray = array(np.float64, "columns", "sample")


class Refit(Struct):
    """The affine map from old to new z-scores of the latest refit, and buffers for sorting."""

    factor: float
    shift: float
    sorted_sample: FloatArray = array(np.float64, SAMPLE_SIZE)
    ranks: IntArray = array(np.int32, SAMPLE_SIZE)


@kernel
def transform_value(scaler: RobustScaler, column: int, value: float) -> float:
    """Return the scaled `value`, or NaN if it is not finite or `column` has no data."""
    return _transform(value, scaler.centres[column], scaler.scales[column], scaler.counts[column])


@kernel
def transform_values(
    scaler: RobustScaler, first: int, values: FloatArray, scaled_values: FloatArray
) -> None:
    """Apply `transform_value` to `values`, whose columns start at `first`."""
    centres, scales, counts = scaler.centres[first:], scaler.scales[first:], scaler.counts[first:]
    for index in range(len(scaled_values)):
        scaled_values[index] = _transform(
            values[index], centres[index], scales[index], counts[index]
        )


@kernel
def _transform(value: float, centre: float, scale: float, count: int) -> float:
    """This has no early return, so that a loop over the columns is vectorised."""
    deviation = value - centre
    sign = 1.0 if deviation > 0 else -1.0 if deviation < 0 else 0.0
    scaled_value = _compress_tails(deviation / scale if scale > 0 else sign)
    return scaled_value if (abs(value) < math.inf) & (count > 0) else math.nan


@kernel
def _compress_tails(z_score: float) -> float:
    z_score = clip(z_score, _MAX_Z_SCORE)
    return 2 * z_score / (1 + math.sqrt(1 + abs(z_score)))


@kernel
def expand_tails(scaled_value: float) -> float:
    """Return the z-score of `scaled_value`."""
    return scaled_value * (1 + abs(scaled_value) / 4)


@kernel
def restore_value(scaler: RobustScaler, column: int, scaled_value: float) -> float:
    """Return `scaled_value` in the column's own units: the inverse of `transform_value`."""
    return float(scaler.centres[column] + scaler.scales[column] * expand_tails(scaled_value))


@kernel
def rescale_values(scaled_values: FloatArray, refit: Refit) -> None:
    """Convert, in place, values that were scaled before `refit`."""
    for index in range(len(scaled_values)):
        z_score = expand_tails(scaled_values[index]) * refit.factor + refit.shift
        # A value at the new centre, often the column's mode, must become 0 despite rounding.
        rescaled = _compress_tails(z_score) if abs(z_score) > 1e-6 * abs(refit.shift) else 0.0
        scaled_values[index] = math.nan if math.isnan(scaled_values[index]) else rescaled


@kernel
def is_large_refit(refit: Refit) -> bool:
    """Return whether `refit` follows a change of the column, rather than sampling noise."""
    return abs(refit.shift) > 1 or not 0.5 < refit.factor < 2


@kernel
def update_scaler(scaler: RobustScaler, column: int, value: float, refit: Refit) -> bool:
    """Add `value` to the column's sample. Return True if stored values need `rescale_values`."""
    if not math.isfinite(value):
        return False
    value, count = clip(value, 1e300), scaler.counts[column]
    scaler.counts[column] = count + 1
    if count == 0:
        scaler.centres[column] = value
    if scaler.scales[column] == 0:  # every scaled value so far is 0, at any scale
        scaler.scales[column] = abs(value - scaler.centres[column])
    if count < SAMPLE_SIZE:
        scaler.samples[column, count] = value
        is_due = count < 8 or count % 8 == 7
    else:
        sampled_count, remainder = divmod(count, _SAMPLE_STRIDE)
        if remainder == 0:
            scaler.samples[column, sampled_count % SAMPLE_SIZE] = value
        is_due = count % (8 * _SAMPLE_STRIDE) == 0
    return is_due and _fit_column(scaler, column, refit)


@kernel
def _sort_sample(sample: FloatArray, size: int, refit: Refit) -> None:
    """Write `sample[:size]` to `refit.sorted_sample` by a rank sort, which hardly branches."""
    ordered, ranks = refit.sorted_sample[:size], refit.ranks
    for start in range(0, size, LANE_COUNT):
        values, smaller_counts = load(sample, start), splat(0)
        for index in range(size):
            smaller_counts += where(values > sample[index], 1, 0)
        store(ranks, start, smaller_counts)
    fill(ordered, -math.inf)
    for index in range(size):
        ordered[ranks[index]] = sample[index]
    previous = ordered[0]
    for index in range(size):  # equal values have one rank, and leave the next ones unset
        previous = ordered[index] = max(ordered[index], previous)


@kernel
def _fit_column(scaler: RobustScaler, column: int, refit: Refit) -> bool:
    size, ordered = min(scaler.counts[column], SAMPLE_SIZE), refit.sorted_sample
    _sort_sample(scaler.samples[column], size, refit)
    tail = (size + 6) // 10
    while tail > 0 and ordered[tail] == ordered[size - 1 - tail]:  # a mostly constant column
        tail -= 1
    old_centre, old_scale = scaler.centres[column], scaler.scales[column]
    centre = ordered[size // 2]
    scale = (ordered[size - 1 - tail] - ordered[tail]) / _NORMAL_INTERDECILE_RANGE
    scale = scale if scale > 0 else old_scale
    if scale == 0:
        return False
    factor, shift = min(old_scale / scale, 1e100), clip((old_centre - centre) / scale, 1e100)
    is_small = abs(shift) < _SHIFT_TOLERANCE and 1 / _SCALE_TOLERANCE < factor < _SCALE_TOLERANCE
    if is_small and scaler.counts[column] > SAMPLE_SIZE:
        return False
    scaler.centres[column], scaler.scales[column] = centre, scale
    refit.factor, refit.shift = factor, shift
    return True
