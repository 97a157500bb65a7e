"""Conformal p-values of a nonconformity score, as surprisals (-log p) with no random tie-break."""

import math

from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import log
from ctxstream.jit.simd import LANE_COUNT, count_true, load, reduce_add, splat, where
from ctxstream.jit.struct_layout import FloatArray
from ctxstream.preprocessing.sliding_window import (
    SLOT_MASK,
    WINDOW_SIZE,
    Window,
    make_aligned_range,
    make_range_mask,
)

HISTORY_SIZE = 512  # reference values of an error score; a power of two
# The latest rows may belong to an undetected change, so they are excluded from the reference.
MAX_LAG, _DISTANCE_LAG = 16, 6
_MIN_REFERENCE_SIZE = 10
_TIE_TOLERANCE = 1e-3


@kernel
def compute_surprisals(
    value: float, reference: FloatArray, window: Window, is_distance: bool
) -> tuple[float, float]:
    """Return the pooled and the in-context surprisal of `value`, or NaN with too few references.

    `reference` is a ring buffer indexed by row. A new context cannot give the small p-values that
    a large-shift alternative needs. So if `value` is extreme within its context, the pooled
    surprisal ranks it among the earlier contexts' values too.
    """
    now, capacity = window.row_count, WINDOW_SIZE if is_distance else HISTORY_SIZE
    stop, oldest = now - (_DISTANCE_LAG if is_distance else MAX_LAG), max(now - capacity + 1, 0)
    onset = max(min(window.onset, stop), oldest)
    if math.isnan(value):
        return math.nan, math.nan
    above, tied, total = _count_ranks(reference, is_distance, onset, stop, value)
    if total < _MIN_REFERENCE_SIZE:
        return math.nan, math.nan
    in_context = _compute_mean_surprisal(above / (total + 1), (tied + 1) / (total + 1))
    if above + tied / 2 > 1 or oldest >= onset:
        return in_context, in_context
    if is_distance:  # a context with few rows has longer distances
        ratio = _compute_mean(reference, oldest, onset) / _compute_mean(reference, onset, stop)
        value *= min(ratio, 1.0)
    old_above, old_tied, old_total = _count_ranks(reference, is_distance, oldest, onset, value)
    size = total + old_total + 1
    pooled = _compute_mean_surprisal((above + old_above) / size, (tied + old_tied + 1) / size)
    return pooled, in_context


@kernel
def _compute_mean(distances: FloatArray, first: int, stop: int) -> float:
    sums, count = splat(0.0), 0
    for start in make_aligned_range(first, stop):
        values = load(distances, start & SLOT_MASK)
        is_valid = make_range_mask(start, first, stop) & (values == values)
        sums, count = sums + where(is_valid, values, 0.0), count + count_true(is_valid)
    return float((reduce_add(sums) + _TIE_TOLERANCE) / (count + _TIE_TOLERANCE))


@kernel
def _compute_mean_surprisal(low: float, width: float) -> float:
    """Return the mean of -log p for p uniform on [low, low + width]. Its null expectation is 1."""
    high = low + width
    return 1 - (high * log(high) - (low * log(low) if low > 0 else 0.0)) / width


@kernel
def _count_ranks(
    reference: FloatArray, is_distance: bool, first: int, stop: int, value: float
) -> tuple[int, int, int]:
    """Count the values of rows `first` to `stop - 1` above `value`, tied with it, and in all."""
    # Sort keys truncate a distance, so its rounding error is relative.
    tolerance = _TIE_TOLERANCE * (1 + value) if is_distance else _TIE_TOLERANCE
    mask = SLOT_MASK if is_distance else HISTORY_SIZE - 1
    above = at_least = total = splat(0)
    for start in make_aligned_range(first, stop):
        others = load(reference, start & mask)
        if start < first or start + LANE_COUNT > stop:
            others = where(make_range_mask(start, first, stop), others, math.nan)
        above += where(others > value + tolerance, 1, 0)
        at_least += where(others >= value - tolerance, 1, 0)
        total += where(others == others, 1, 0)
    return reduce_add(above), reduce_add(at_least - above), reduce_add(total)
