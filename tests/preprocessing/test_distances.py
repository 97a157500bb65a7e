import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxstream.jit.decorators import build_dispatcher
from ctxstream.jit.simd import LANE_COUNT
from ctxstream.preprocessing.distance_scan import compute_both_distances
from ctxstream.preprocessing.distances import (
    MAX_SORT_KEY,
    NEIGHBOUR_COUNT,
    select_nearest,
)


@given(
    st.lists(st.integers(0, 10**6), unique=True, max_size=40), st.sampled_from([1, 3, LANE_COUNT])
)
def test_the_nearest_are_selected_in_order_even_if_all_lie_in_one_lane(valid_keys, stride):
    sort_keys = np.full(40 * LANE_COUNT, MAX_SORT_KEY, np.int32)
    sort_keys[: len(valid_keys) * stride : stride] = valid_keys
    assert (
        select_nearest(sort_keys).tolist()
        == (sorted(valid_keys)[:NEIGHBOUR_COUNT] + [MAX_SORT_KEY] * LANE_COUNT)[:LANE_COUNT]
    )


scan_compiled = build_dispatcher(lambda *arrays: compute_both_distances(*arrays))


@pytest.mark.parametrize("scan", [compute_both_distances, scan_compiled])
@pytest.mark.parametrize("width", [0, 3, 40])
@pytest.mark.parametrize("slot_count", [16, 32, 112])
@pytest.mark.parametrize("missing_share", [0, 0.002, 0.2])
def test_a_distance_sums_differences_that_are_clipped_and_one_where_missing(
    scan, width, slot_count, missing_share
):
    rng, (plain, weighted) = np.random.default_rng(0), np.ones((2, slot_count), np.float32)
    stored = rng.choice([-3, 0, 0.5, 9], (width, slot_count)).astype(np.float32)
    weights, query = rng.random(width, np.float32), rng.normal(size=width).astype(np.float32)
    for values in stored, query:
        values[rng.random(values.shape) < missing_share] = np.nan
    scan(stored, query, weights, plain, weighted)
    differences = np.nan_to_num(np.minimum(abs(stored - query[:, None]), 4), nan=1)
    assert plain == pytest.approx(differences.sum(0), rel=1e-5)
    assert weighted == pytest.approx(weights @ differences, rel=1e-5)
