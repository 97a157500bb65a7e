import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ctxstream.drift.rank_counts import RankCounts, count_ranks
from ctxstream.jit.decorators import build_dispatcher, kernel
from ctxstream.jit.struct_lowering import build_pointer_cast
from ctxstream.preprocessing.sliding_window import WINDOW_SIZE, Row, Window

WIDTH = 3
cast_counts, cast_window, cast_row = map(build_pointer_cast, (RankCounts, Window, Row))


@kernel
def count_at_addresses(counts, window, row, first):
    count_ranks(cast_counts(counts), cast_window(window), cast_row(row), 0, first)


count_compiled = build_dispatcher(lambda *arguments: count_at_addresses(*arguments))


@given(st.integers(1, 3000), st.integers(0, WINDOW_SIZE), st.sampled_from([1, 2, 5, 40]))
def test_common_and_rare_classes_are_counted_exactly(row_count, reference_size, class_count):
    rng, counts, row = np.random.default_rng(row_count), RankCounts.allocate(), Row.allocate()
    window = Window.allocate(columns=WIDTH, stride=WINDOW_SIZE, rows=WINDOW_SIZE)
    window.row_count, window.width = row_count, WIDTH
    window.values[:] = rng.choice([np.nan, -1, 0, 0.5, 2], window.values.shape)
    window.labels[:] = rng.integers(class_count, size=WINDOW_SIZE)
    row.values[:WIDTH] = 0, 1, np.nan
    first = max(row_count - reference_size, 0)
    count_compiled(counts.address, window.address, row.address, first)
    slots = np.arange(first, row_count) % WINDOW_SIZE
    differences = window.values[:, slots[window.labels[slots] == 0]] - row.values[:WIDTH, None]
    assert counts.below_counts[:WIDTH].tolist() == (differences < 0).sum(1).tolist()
    assert counts.above_counts[:WIDTH].tolist() == (differences > 0).sum(1).tolist()
    assert counts.total_counts[:WIDTH].tolist() == (~np.isnan(differences)).sum(1).tolist()
