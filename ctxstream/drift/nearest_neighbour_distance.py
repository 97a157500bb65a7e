"""Maintains each stored row's distance to its nearest neighbour of the same class.

Every row is measured against all other rows, older and newer. The distances are therefore
exchangeable under the null hypothesis, even while the window is filling.
"""

import math

import numpy as np

from ctxstream.jit.array_ops import round_up_to_lanes
from ctxstream.jit.bit_packing import count_trailing_zeros
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import fill, to_int64
from ctxstream.jit.simd import (
    LANE_COUNT,
    load,
    minimum,
    pack_mask,
    reduce_min,
    splat,
    store,
    where,
)
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.distance_scan import compute_plain_distances
from ctxstream.preprocessing.distances import (
    MAX_SORT_KEY,
    compute_difference,
    fill_sort_keys,
    find_hit_and_miss,
    unpack_distance,
    unpack_slot,
)
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.preprocessing.sliding_window import (
    SLOT_MASK,
    WINDOW_SIZE,
    Row,
    Sample,
    Window,
    count_padded_rows,
    count_stored_rows,
    get_sample,
)

_NO_NEIGHBOUR, _EVICTED = -1, -2


class NearestNeighbours(Struct):
    """The same-class nearest neighbour of each window slot."""

    distances: FloatArray = array(np.float32, "rows")  # NaN if there is none
    slots: IntArray = array(np.int16, "rows")


class SearchScratch(Struct):
    """Buffers for `search_sample`."""

    query: FloatArray = array(np.float32, MAX_COLUMNS)
    distances: FloatArray = array(np.float32, WINDOW_SIZE)
    sort_keys: IntArray = array(np.int32, WINDOW_SIZE)
    sums: FloatArray = array(np.float64, WINDOW_SIZE)


@kernel
def insert_row(nearest: NearestNeighbours, window: Window, row: Row, label: int) -> float:
    """Update every stored row's neighbour from `row.plain_keys`. Return the distance of `row`.

    Call before `append_row`.
    """
    new_slot, distances, slots = window.row_count & SLOT_MASK, nearest.distances, nearest.slots
    hits = splat(MAX_SORT_KEY)
    for start in range(0, count_padded_rows(window), LANE_COUNT):
        is_same_class = load(window.labels, start) == label
        sort_key = where(is_same_class, load(row.plain_keys, start), MAX_SORT_KEY)
        distance, old_distance = unpack_distance(sort_key), load(distances, start)
        is_nearer = minimum(old_distance, distance) == distance  # that of MAX_SORT_KEY is NaN
        hits, old_slot = minimum(sort_key, hits), load(slots, start)
        store(distances, start, where(is_nearer, distance, old_distance))
        kept_slot = where(old_slot == new_slot, _EVICTED, old_slot)
        store(slots, start, where(is_nearer, new_slot, kept_slot))
    _set_neighbour(nearest, new_slot, reduce_min(hits), window.row_count - 1)
    if slots[new_slot] == new_slot:
        slots[new_slot] = _EVICTED
    return float(distances[new_slot])


@kernel
def _set_neighbour(nearest: NearestNeighbours, slot: int, sort_key: int, newest_row: int) -> None:
    is_missing = sort_key == MAX_SORT_KEY
    nearest.distances[slot] = math.nan if is_missing else unpack_distance(sort_key)
    nearest.slots[slot] = _NO_NEIGHBOUR if is_missing else unpack_slot(sort_key, newest_row)


@kernel
def refresh_neighbours(
    nearest: NearestNeighbours, scratch: SearchScratch, window: Window, is_rescaled: bool
) -> None:
    """Replace evicted neighbours, and recompute all distances if `is_rescaled`.

    Call after `append_row`.
    """
    slots, stored_count, newest_row = nearest.slots, count_stored_rows(window), window.row_count - 1
    for start in range(0, stored_count, LANE_COUNT):
        evicted_bits = pack_mask(load(slots, start) == _EVICTED)
        while evicted_bits:
            slot = start + count_trailing_zeros(evicted_bits)
            evicted_bits &= evicted_bits - 1
            if (newest_row - slot) & SLOT_MASK >= window.row_count - window.onset:
                slots[slot] = _NO_NEIGHBOUR  # a row of an earlier context keeps its distance
                continue
            all_rows = get_sample(window, 0, window.row_count)
            key_count = search_sample(scratch, window.values, slot, window.width, all_rows)
            sort_keys = scratch.sort_keys[:key_count]
            sort_keys[slot] = MAX_SORT_KEY
            hit, _ = find_hit_and_miss(sort_keys, window.labels, to_int64(window.labels[slot]))
            _set_neighbour(nearest, slot, hit, newest_row)
    if is_rescaled:
        _recompute_distances(nearest, scratch.sums[:stored_count], window)


@kernel
def _recompute_distances(nearest: NearestNeighbours, sums: FloatArray, window: Window) -> None:
    """Go column by column: the values of one row lie a memory page apart."""
    slots = nearest.slots
    fill(sums, 0.0)
    for column in range(window.width):
        values = window.values[column]
        for slot in range(len(sums)):
            sums[slot] += compute_difference(values[slot], values[max(slots[slot], 0)])
    for slot in range(len(sums)):
        if slots[slot] >= 0:
            nearest.distances[slot] = sums[slot]


@kernel
def search_sample(
    scratch: SearchScratch, source: FloatArray, slot: int, width: int, sample: Sample
) -> int:
    """Fill `scratch.sort_keys` from `source[:width, slot]` to `sample`; return the key count."""
    for column in range(width):
        scratch.query[column] = source[column, slot]
    slot_count = round_up_to_lanes(min(sample.stop, WINDOW_SIZE))
    distances, sort_keys = scratch.distances[:slot_count], scratch.sort_keys[:slot_count]
    compute_plain_distances(sample.values, scratch.query[:width], distances)
    fill_sort_keys(distances, sample.stop - 1, sample.size, sort_keys)
    return slot_count
