"""The brute-force search of the window for the current row, which experts and tests share."""

from ctxstream.jit.decorators import kernel
from ctxstream.jit.simd import LANE_COUNT, load, store
from ctxstream.preprocessing.distance_scan import compute_both_distances
from ctxstream.preprocessing.distances import compute_difference, fill_sort_keys, pack_sort_key
from ctxstream.preprocessing.sliding_window import (
    TARGET_COLUMN,
    Row,
    Window,
    count_context_rows,
    count_padded_rows,
    count_usable_rows,
)


@kernel
def search_window(window: Window, row: Row) -> None:
    """Fill in the distances and sort keys of `row`, given its values and `feature_weights`.

    The window is most of a key's memory, so one pass over it computes both metrics.
    """
    slot_count, first = count_padded_rows(window), row.first_feature
    plain, weighted = row.plain_distances[:slot_count], row.weighted_distances[:slot_count]
    query, weights = row.values[first : window.width], row.feature_weights[first:]
    compute_both_distances(window.values[first:], query, weights, plain, weighted)
    newest_row = window.row_count - 1
    usable_count, context_count = count_usable_rows(window), count_context_rows(window)
    plain_keys, weighted_keys, context_keys = row.plain_keys, row.weighted_keys, row.context_keys
    for start in range(0, slot_count, LANE_COUNT):
        store(plain_keys, start, pack_sort_key(load(plain, start), start, newest_row, usable_count))
        distances = load(weighted, start)
        store(weighted_keys, start, pack_sort_key(distances, start, newest_row, usable_count))
        store(context_keys, start, pack_sort_key(distances, start, newest_row, context_count))


@kernel
def add_target_distance(window: Window, row: Row) -> None:
    """Extend the plain distances and sort keys of `row` with a regression target's column."""
    distances = row.plain_distances[: count_padded_rows(window)]
    for start in range(0, len(distances), LANE_COUNT):
        difference = compute_difference(
            load(window.values[TARGET_COLUMN], start), row.values[TARGET_COLUMN]
        )
        store(distances, start, load(distances, start) + difference)
    sort_keys = row.plain_keys[: len(distances)]
    fill_sort_keys(distances, window.row_count - 1, count_usable_rows(window), sort_keys)
