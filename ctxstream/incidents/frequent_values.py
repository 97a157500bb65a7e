"""The most frequent values of a column."""

import numpy as np

from ctxstream.dictionary_encoding import Float64Array


def count_frequent_values(
    column: Float64Array, max_values: int, min_count: float = 1
) -> dict[float, int]:
    """Return the counts of the most frequent values other than NaN, in descending order.

    Of equally frequent values, the lower comes first.
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:max_values]
    order = order[counts[order] >= min_count]
    return dict(zip(values[order].tolist(), counts[order].tolist(), strict=True))


def find_mode(column: Float64Array) -> float | None:
    """Return the most frequent value, or None if there is none."""
    return next(iter(count_frequent_values(column, 1)), None)
