"""Counts, for each column, the reference rows of one class below and above the current row."""

import math

import numpy as np

from ctxstream.jit.array_ops import round_up_to_lanes
from ctxstream.jit.bit_packing import count_trailing_zeros
from ctxstream.jit.decorators import kernel
from ctxstream.jit.simd import (
    LANE_COUNT,
    count_true,
    gather,
    load,
    make_iota,
    pack_mask,
    reduce_add,
    splat,
    store,
    where,
)
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.preprocessing.sliding_window import (
    SLOT_MASK,
    WINDOW_SIZE,
    Row,
    Window,
    make_aligned_range,
    make_range_mask,
)

_TIE_TOLERANCE = 1e-4  # scaled values that are closer differ only by rounding
_MAX_FULL_RANK_WIDTH = 64
_MIN_SUBSAMPLE_ROWS = 64  # of the row's class
_GATHER_COST = 4  # of one row, in rows of a contiguous load
_WORD_BITS = 3 * LANE_COUNT  # rows whose mask is one positive integer
# A count is at most WINDOW_SIZE, so two share one int32 and one sum over the lanes.
_COUNT_BITS, _COUNT_MASK = 16, 0xFFFF


class RankCounts(Struct):
    """The counts by column, and the buffers that select the reference rows."""

    below_counts: FloatArray = array(np.float32, MAX_COLUMNS)
    above_counts: FloatArray = array(np.float32, MAX_COLUMNS)
    total_counts: FloatArray = array(np.float32, MAX_COLUMNS)
    # Added to the values that are read: 0 for a reference row, else NaN.
    masks: FloatArray = array(np.float32, WINDOW_SIZE + LANE_COUNT)
    slots: IntArray = array(np.int64, WINDOW_SIZE + LANE_COUNT)


@kernel
def count_ranks(counts: RankCounts, window: Window, row: Row, label: int, first: int) -> None:
    """Compare `row` with the rows of class `label` from `first` on. Missing values count 0."""
    base, stop, row_count = first & -LANE_COUNT, window.row_count, 0
    for start in make_aligned_range(first, stop):
        labels = load(window.labels, start & SLOT_MASK)
        if start < first or start + LANE_COUNT > stop:
            labels = where(make_range_mask(start, first, stop), labels, -1)
        is_reference = labels == label
        store(counts.masks, start - base, where(is_reference, 0.0, math.nan))
        row_count += count_true(is_reference)
    # A wide row is ranked within one part of the reference. The part rotates from row to row, so
    # that the sampling error of one subset does not add up in the CUSUM.
    length = round_up_to_lanes(stop - base)
    is_sparse, masks = _GATHER_COST * row_count < length, counts.masks[:length]
    if window.width > _MAX_FULL_RANK_WIDTH:
        part_count = max(row_count // _MIN_SUBSAMPLE_ROWS, 1)
        part = stop % part_count
        skipped_count = length * part // part_count & -LANE_COUNT
        masks = masks[skipped_count : length * (part + 1) // part_count & -LANE_COUNT]
        base += skipped_count
    if is_sparse:
        masks = masks[: _list_slots(masks, base, counts.slots)]
    for start in range(0, window.width, LANE_COUNT):
        store(counts.below_counts, start, splat(0.0))
        store(counts.above_counts, start, splat(0.0))
        store(counts.total_counts, start, splat(0.0))
    for column in range(window.width):
        value, stored, slots = row.values[column], window.values[column], counts.slots
        if math.isnan(value):
            continue
        low, high = splat(value - _TIE_TOLERANCE), splat(value + _TIE_TOLERANCE)
        below = above = total = splat(0)
        for start in range(0, len(masks), LANE_COUNT):
            if is_sparse:
                others = gather(stored, slots, start) + load(masks, start)
            else:
                others = load(stored, (base + start) & SLOT_MASK) + load(masks, start)
            below += where(others < low, 1, 0)
            above += where(others > high, 1, 0)
            total += where(others == others, 1, 0)
        both_counts = reduce_add(below + (above << _COUNT_BITS))
        counts.below_counts[column] = both_counts & _COUNT_MASK
        counts.above_counts[column] = both_counts >> _COUNT_BITS
        counts.total_counts[column] = reduce_add(total)


@kernel
def _list_slots(masks: FloatArray, first_row: int, slots: IntArray) -> int:
    """List the slots that `masks` selects, and make it their mask. Return its new length."""
    count = 0
    for word_start in range(0, len(masks), _WORD_BITS):
        bits = 0
        for start in range(word_start, min(word_start + _WORD_BITS, len(masks)), LANE_COUNT):
            bits |= pack_mask(load(masks, start) == 0.0) << (start - word_start)
        while bits:
            slots[count] = (first_row + word_start + count_trailing_zeros(bits)) & SLOT_MASK
            bits, count = bits & (bits - 1), count + 1
    for index in range(count, round_up_to_lanes(count)):
        slots[index] = 0
    for start in range(0, count, LANE_COUNT):
        store(masks, start, where(make_iota(start) < count, 0.0, math.nan))
    return round_up_to_lanes(count)
