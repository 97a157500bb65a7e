"""Clipped L1 distances between scaled rows, and selection of the k nearest.

A sort key is an int32 that holds a row's float32 distance in its high bits and the row's age in
its low bits, so one integer minimum finds the nearest row and breaks ties towards the newest.
"""

from ctxstream.jit.array_ops import insert_lane
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import to_int64
from ctxstream.jit.simd import (
    LANE_COUNT,
    Vector,
    bitcast_to_float,
    bitcast_to_int,
    load,
    make_iota,
    maximum,
    minimum,
    reduce_add,
    reduce_min,
    splat,
    store,
    where,
)
from ctxstream.jit.struct_layout import FloatArray, IntArray
from ctxstream.preprocessing.sliding_window import CLIP_LIMIT, SLOT_MASK

NEIGHBOUR_COUNT = 8
MAX_SORT_KEY = 0x7FFFFFFF  # marks an excluded row
DISTANCE_EPSILON = 1e-3  # added to a distance in a ratio, so that a duplicate row is finite
MISSING_DIFFERENCE = 1.0  # about the mean difference of two independent scaled values
_EMPTY_QUEUE = -1


@kernel
def compute_difference(first: Vector, second: Vector) -> Vector:
    """Return `abs(first - second)`, at most `CLIP_LIMIT`, and 1 where either is NaN."""
    difference = abs(first - second)
    return where(difference == difference, minimum(difference, CLIP_LIMIT), MISSING_DIFFERENCE)


@kernel
def truncate_distance(distances: Vector) -> Vector:
    """Return the sort keys of `distances` at age 0."""
    return bitcast_to_int(distances) & (MAX_SORT_KEY - SLOT_MASK)


@kernel
def pack_sort_key(distances: Vector, start: int, newest_row: int, max_age: int) -> Vector:
    """Return the sort keys of the slots from `start`, excluding rows of age `max_age` or more."""
    ages = ((newest_row & SLOT_MASK) - make_iota(start)) & SLOT_MASK
    return truncate_distance(distances) | where(ages < max_age, ages, MAX_SORT_KEY)


@kernel
def fill_sort_keys(
    distances: FloatArray, newest_row: int, max_age: int, sort_keys: IntArray
) -> None:
    """Fill `sort_keys` from `distances`, as `pack_sort_key` does."""
    for start in range(0, len(sort_keys), LANE_COUNT):
        store(sort_keys, start, pack_sort_key(load(distances, start), start, newest_row, max_age))


@kernel
def unpack_distance(sort_key: Vector) -> Vector:
    """Return the distance in `sort_key`, truncated to 13 mantissa bits."""
    return bitcast_to_float(sort_key & (MAX_SORT_KEY - SLOT_MASK))


@kernel
def unpack_slot(sort_key: Vector, newest_row: int) -> Vector:
    """Return the window slot of the row that `sort_key` refers to."""
    return ((newest_row & SLOT_MASK) - sort_key) & SLOT_MASK


@kernel
def find_hit_and_miss(sort_keys: IntArray, labels: IntArray, label: int) -> tuple[int, int]:
    """Return the sort keys of the nearest row with `label` and the nearest with another label."""
    hits = misses = splat(MAX_SORT_KEY)
    for start in range(0, len(sort_keys), LANE_COUNT):
        sort_key, is_same_class = load(sort_keys, start), load(labels, start) == label
        hits = minimum(where(is_same_class, sort_key, MAX_SORT_KEY), hits)
        misses = minimum(where(is_same_class, MAX_SORT_KEY, sort_key), misses)
    return to_int64(reduce_min(hits)), to_int64(reduce_min(misses))


@kernel
def select_nearest(sort_keys: IntArray) -> Vector:
    """Return the `NEIGHBOUR_COUNT` smallest sort keys in order, padded with `MAX_SORT_KEY`.

    One pass queues the four smallest of each lane. Another is needed only if a queue empties.
    """
    nearest, rank, last = splat(MAX_SORT_KEY), 0, _EMPTY_QUEUE
    while rank < NEIGHBOUR_COUNT:
        first = second = third = fourth = splat(MAX_SORT_KEY)
        for start in range(0, len(sort_keys), LANE_COUNT):
            key = load(sort_keys, start)
            if rank:
                key = where(key > last, key, MAX_SORT_KEY)
            first, key = minimum(first, key), maximum(first, key)
            second, key = minimum(second, key), maximum(second, key)
            third, fourth = minimum(third, key), minimum(fourth, maximum(third, key))
        while rank < NEIGHBOUR_COUNT and reduce_min(first) != _EMPTY_QUEUE:
            last = reduce_min(first)
            nearest, rank, popped = insert_lane(nearest, rank, last), rank + 1, first == last
            first, second = where(popped, second, first), where(popped, third, second)
            third, fourth = where(popped, fourth, third), where(popped, _EMPTY_QUEUE, fourth)
    return nearest


@kernel
def compute_neighbour_weights(
    nearest: Vector, newest_row: int, sharpness: int, slots: IntArray, weights: FloatArray
) -> None:
    """Fill in the slots and the normalised inverse-distance weights of the `nearest` sort keys.

    A weight is proportional to `distance ** (-4 * sharpness)`.
    """
    closest, is_valid = reduce_min(nearest), nearest < MAX_SORT_KEY
    ratio = (unpack_distance(closest) + DISTANCE_EPSILON) / (
        unpack_distance(nearest) + DISTANCE_EPSILON
    )
    decay, weight = (ratio * ratio) * (ratio * ratio), where(is_valid, 1.0, 0.0)
    for _ in range(sharpness):
        weight = where(weight * decay > 1e-9, weight * decay, 0.0)  # avoids subnormal floats
    store(slots, 0, unpack_slot(where(is_valid, nearest, closest), newest_row))
    store(weights, 0, weight / reduce_add(weight))
