"""The clipped L1 distances from one row to every row of a column-major matrix."""

import math
from collections.abc import Callable

from ctxstream.jit.decorators import kernel
from ctxstream.jit.simd import (
    LANE_COUNT,
    Vector,
    count_true,
    load,
    minimum,
    splat,
    store,
)
from ctxstream.jit.struct_layout import FloatArray
from ctxstream.preprocessing.distances import MISSING_DIFFERENCE, compute_difference
from ctxstream.preprocessing.sliding_window import CLIP_LIMIT

_BLOCK_WIDTH = 12  # columns read in one pass; the processor prefetches about this many streams


@kernel
def _compute_present_difference(stored: Vector, value: float) -> Vector:
    """Return `compute_difference` in two thirds of the time, but NaN where either is NaN."""
    return minimum(CLIP_LIMIT, abs(stored - value))


def _build_scan(has_plain: bool, has_weighted: bool) -> Callable[..., None]:
    """Return a kernel that fills in the chosen metrics, and ignores the other one's array.

    Its arguments are `values[column, slot]`, the query, the weights of the columns, and the plain
    and the weighted distances, both of one length in whole vectors.
    """

    @kernel
    def add_complete_columns(
        values: FloatArray,
        query: FloatArray,
        weights: FloatArray,
        plain: FloatArray,
        weighted: FloatArray,
    ) -> int:
        """Sum in registers until a value is missing. Return the number of slots finished."""
        for start in range(0, len(plain) - LANE_COUNT, 2 * LANE_COUNT):
            middle = start + LANE_COUNT
            low_plain, high_plain = load(plain, start), load(plain, middle)
            low_weighted, high_weighted = load(weighted, start), load(weighted, middle)
            for column in range(len(query)):
                low = _compute_present_difference(load(values[column], start), query[column])
                high = _compute_present_difference(load(values[column], middle), query[column])
                low_plain, high_plain = low_plain + low, high_plain + high
                low_weighted += weights[column] * low
                high_weighted += weights[column] * high
            sums = low_plain + high_plain if has_plain else low_weighted + high_weighted
            if count_true(sums == sums) < LANE_COUNT:
                return start
            if has_plain:
                store(plain, start, low_plain)
                store(plain, middle, high_plain)
            if has_weighted:
                store(weighted, start, low_weighted)
                store(weighted, middle, high_weighted)
        return len(plain) & -(2 * LANE_COUNT)

    @kernel
    def scan(
        values: FloatArray,
        query: FloatArray,
        weights: FloatArray,
        plain: FloatArray,
        weighted: FloatArray,
    ) -> None:
        # A column that the query lacks adds the same to every distance, so it is not read.
        missing_count, missing_weight = 0, 0.0
        for column in range(len(query)):
            if math.isnan(query[column]):
                missing_count += 1
                missing_weight += weights[column]
        for start in range(0, len(plain), LANE_COUNT):
            if has_plain:
                store(plain, start, splat(missing_count * MISSING_DIFFERENCE))
            if has_weighted:
                store(weighted, start, splat(missing_weight * MISSING_DIFFERENCE))
        for first in range(0, len(query), _BLOCK_WIDTH):
            stop = min(first + _BLOCK_WIDTH, len(query))
            done_count = add_complete_columns(
                values[first:], query[first:stop], weights[first:], plain, weighted
            )
            for column in range(first, stop if done_count < len(plain) else first):
                if math.isnan(query[column]):
                    continue
                stored, value, weight = values[column], query[column], weights[column]
                for start in range(done_count, len(plain), LANE_COUNT):
                    difference = compute_difference(load(stored, start), value)
                    if has_plain:
                        store(plain, start, load(plain, start) + difference)
                    if has_weighted:
                        store(weighted, start, load(weighted, start) + weight * difference)

    return scan


_scan_plain, _scan_weighted = _build_scan(True, False), _build_scan(False, True)
compute_both_distances = _build_scan(True, True)


@kernel
def compute_plain_distances(values: FloatArray, query: FloatArray, distances: FloatArray) -> None:
    """Fill `distances` with the distance from `query` to each `values[:, slot]`."""
    _scan_plain(values, query, query, distances, distances)


@kernel
def compute_weighted_distances(
    values: FloatArray, query: FloatArray, weights: FloatArray, distances: FloatArray
) -> None:
    """The same, with each column's difference multiplied by its weight."""
    _scan_weighted(values, query, weights, distances, distances)
