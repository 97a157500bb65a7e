"""Compiled indexing equals numpy's for indices that are not negative."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxstream.jit.decorators import build_dispatcher, kernel


def build_selector():
    @kernel
    def select_values(values, plane, start, stop):
        rows, tail = values[plane, start:stop], values[plane, 1, start:]
        for row in range(len(rows)):
            rows[row, 2] = rows[row][1] + len(tail)
        values[plane, 0, 0] = 0.5
        return len(rows), len(values[:stop]), tail[0] if len(tail) else -1

    return select_values, build_dispatcher(lambda *arguments: select_values(*arguments))


uncompiled, compiled = build_selector()


@given(st.integers(0, 2), st.integers(0, 7), st.integers(0, 7))
def test_indices_and_clipped_slices_select_what_numpy_selects(plane, start, stop):
    results = []
    for run in compiled, uncompiled:
        values = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
        results.append((run(values, plane, start, stop), values))
    np.testing.assert_equal(*results)


def test_the_bounds_check_rejects_negative_and_large_indices(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    _, checked = build_selector()
    values = np.zeros((3, 4, 5), np.float32)
    assert checked(values, 2, 0, 9) == (4, 3, 0)
    for arguments in [(-1, 0, 1), (3, 0, 1), (0, -1, 1), (0, 0, -1)]:
        with pytest.raises(IndexError, match=r"test_array_lowering\.py"):
            checked(values, *arguments)
