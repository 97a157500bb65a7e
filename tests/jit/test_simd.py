"""Compiled vector operations equal their numpy definitions."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ctxstream.jit import simd
from ctxstream.jit.decorators import build_dispatcher, kernel
from ctxstream.jit.simd import LANE_COUNT

DESCENDING_INDICES = np.arange(2 * LANE_COUNT)[::-1].copy()


@kernel
def apply_every_operation(floats, narrow, out):
    a, b, widened = simd.load(floats, 0), simd.load(floats, LANE_COUNT), simd.load(narrow, 1)
    simd.store(out[0], 0, (a + b) * 2 - 1 / (abs(b) + 1))
    simd.store(out[1], 0, simd.minimum(a, b))
    simd.store(out[2], 0, simd.maximum(a, 0.5))
    simd.store(out[3], 0, simd.where((a <= b) & (widened > 0) | (a == a), simd.splat(3.0), b))
    simd.store(out[4], 0, simd.int_to_float((widened << 3 >> 1) - simd.make_iota(5)))
    simd.store(out[5], 0, simd.bitcast_to_float(simd.bitcast_to_int(a) & 0x7FFF0000))
    simd.store(narrow, 0, simd.where(a >= b, widened, -1))
    simd.store(out[6], 0, simd.gather(floats, DESCENDING_INDICES, 3))
    finite = simd.where(a == a, a, 0.0)
    return (
        simd.reduce_add(finite),
        simd.reduce_min(finite),
        simd.reduce_max(widened),
        simd.count_true(a < b),
        simd.pack_mask(a < b),
    )


compiled = build_dispatcher(lambda *arrays: apply_every_operation(*arrays))


def build_list_strategy(values, size):
    return st.lists(values, min_size=size, max_size=size)


@given(
    build_list_strategy(st.sampled_from([0.0, 1.0, -1.5, 2.25, 1000.0, np.nan]), 2 * LANE_COUNT),
    build_list_strategy(st.integers(-(2**15), 2**15 - 1), LANE_COUNT + 1),
)
def test_every_operation_agrees_with_numpy(floats, integers):
    results = []
    for run in compiled, apply_every_operation:
        narrow, out = np.array(integers, np.int16), np.zeros((7, LANE_COUNT), np.float32)
        results.append((run(np.array(floats, np.float32), narrow, out), narrow, out))
    np.testing.assert_equal(*results)
