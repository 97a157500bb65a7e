"""The paper's experts, a 1-NN for each pair of scaled features, as a single majority vote."""

import numpy as np

from ctxstream.experts.feature_pairs import count_pairs, select_pairs
from ctxstream.jit.array_ops import normalize
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import to_int64
from ctxstream.jit.simd import (
    LANE_COUNT,
    int_to_float,
    load,
    make_iota,
    minimum,
    reduce_min,
    splat,
    store,
    where,
)
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.distances import (
    compute_difference,
    pack_sort_key,
    truncate_distance,
    unpack_slot,
)
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.preprocessing.sliding_window import (
    RECENT_ROW_COUNT,
    SLOT_MASK,
    Row,
    Window,
    count_padded_classes,
    count_usable_rows,
    make_aligned_range,
)

OUTPUT_NAMES = ("pairs",)
_MAX_PAIRS = 48
_SLOT_COUNT = 3 * LANE_COUNT  # two vectors hold the recent rows, at any alignment


class State(Struct):
    """Empty."""


class Scratch(Struct):
    """The feature pairs, and each column's squared differences from the recent rows."""

    width: int  # for which `pairs` was selected
    pairs: IntArray = array(np.uint16, _MAX_PAIRS, 2)
    squares: FloatArray = array(np.float32, MAX_COLUMNS, _SLOT_COUNT)
    votes: IntArray = array(np.int32, _MAX_PAIRS)


@kernel
def predict(state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray) -> None:
    """Output the fraction of pairs whose nearest recent row has each class."""
    if scratch.width != window.width:
        select_pairs(scratch.pairs, window.width, _MAX_PAIRS)
        scratch.width = window.width
    span, newest_row = min(count_usable_rows(window), RECENT_ROW_COUNT), window.row_count - 1
    first, squares = window.row_count - span, scratch.squares
    pairs = scratch.pairs[: count_pairs(window.width, _MAX_PAIRS) if window.width else 0]
    if window.width > 2 * len(pairs):
        for pair in range(len(pairs)):
            _compute_squares(squares, window, row, to_int64(pairs[pair, 0]), first)
            _compute_squares(squares, window, row, to_int64(pairs[pair, 1]), first)
    else:
        for column in range(window.width):
            _compute_squares(squares, window, row, column, first)
    probabilities = outputs[0, : count_padded_classes(window)]
    offset, labels = first & (LANE_COUNT - 1), window.labels
    older_ages = pack_sort_key(splat(0.0), first & SLOT_MASK, newest_row, span)
    newer_ages = pack_sort_key(splat(0.0), (first + LANE_COUNT) & SLOT_MASK, newest_row, span)
    for pair in range(len(pairs)):
        left, right = squares[pairs[pair, 0], offset:], squares[pairs[pair, 1], offset:]
        older = truncate_distance(load(left, 0) + load(right, 0)) | older_ages
        newer = truncate_distance(load(left, LANE_COUNT) + load(right, LANE_COUNT)) | newer_ages
        scratch.votes[pair] = labels[unpack_slot(reduce_min(minimum(older, newer)), newest_row)]
    for start in range(0, len(probabilities), LANE_COUNT):
        counts, classes = splat(0), make_iota(start)
        for pair in range(len(pairs)):
            counts += where(classes == scratch.votes[pair], 1, 0)
        store(probabilities, start, int_to_float(counts))
    normalize(probabilities, window.class_count)


@kernel
def _compute_squares(
    squares: FloatArray, window: Window, row: Row, column: int, first: int
) -> None:
    """Fill `squares[column]` for the aligned vectors that hold the rows from `first` on."""
    for start in make_aligned_range(first, window.row_count):
        stored = load(window.values[column], start & SLOT_MASK)
        difference = compute_difference(stored, row.values[column])
        store(squares[column], start - (first & -LANE_COUNT), difference * difference)


@kernel
def learn(
    state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray, label: int
) -> None:
    """Do nothing: the window stores the rows."""


@kernel
def reset(state: State) -> None:
    """Do nothing."""
