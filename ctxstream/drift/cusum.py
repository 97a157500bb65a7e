"""A multichannel CUSUM of log e-values.

Each channel monitors one statistic against `ALTERNATIVE_COUNT` alternative hypotheses. At every
trial an alternative contributes an e-value, whose expectation is at most 1 under the null
hypothesis, and its statistic is updated as `S = max(S + log(e), 0)`. On independent rows, the
average run length (ARL) until `S` exceeds `h` by chance is at least `exp(h)`.

References:
    Page (1954), "Continuous inspection schemes".
    Shin, Ramdas and Rinaldo (2023), "E-detectors: a nonparametric framework for sequential change
    detection".
"""

import numpy as np

from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clear
from ctxstream.jit.simd import (
    LANE_COUNT,
    Vector,
    int_to_float,
    load,
    maximum,
    minimum,
    reduce_max,
    splat,
    store,
    where,
)
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array

ALTERNATIVE_COUNT = 4  # ordered from large shifts to small ones
_MAX_SCORE_COUNT = 4096  # the effective window of the autocorrelation estimate
MAX_RUN_LENGTH = 1 << 30
_MATURE_SCORE_COUNT, _SAVE_INTERVAL = 512, 64
_MIN_Z_SCORE = 2.5  # a less significant autocorrelation is treated as 0


class Cusum(Struct):
    """The CUSUM statistics of a set of channels, and the lag-1 autocorrelation of their scores."""

    statistics: FloatArray = array(np.float32, ALTERNATIVE_COUNT, "channels")
    # Trials since each statistic was last 0.
    run_lengths: IntArray = array(np.int32, ALTERNATIVE_COUNT, "channels")
    # Moments of each channel's scores, whose mean is 0 under the null hypothesis.
    score_counts: IntArray = array(np.int32, "channels")
    last_scores: FloatArray = array(np.float32, "channels")
    mean_squares: FloatArray = array(np.float32, "channels")
    mean_squared_differences: FloatArray = array(np.float32, "channels")
    saved_correlations: FloatArray = array(np.float32, 2, "channels")  # the older, then the newer


@kernel
def update_cusum(cusum: Cusum, alternative: int, start: int, log_e_values: Vector) -> None:
    """Add `log_e_values` to the channels from `start`. A channel with no data passes 0."""
    statistics, run_lengths = cusum.statistics[alternative], cusum.run_lengths[alternative]
    updated = maximum(load(statistics, start) + log_e_values, 0.0)
    store(statistics, start, updated)
    incremented = minimum(load(run_lengths, start), MAX_RUN_LENGTH) + 1
    store(run_lengths, start, where(updated > 0, incremented, 0))


@kernel
def find_max_statistic(cusum: Cusum) -> float:
    """Return the largest statistic of any channel and alternative."""
    maxima = splat(0.0)
    for alternative in range(ALTERNATIVE_COUNT):
        statistics = cusum.statistics[alternative]
        for start in range(0, len(statistics), LANE_COUNT):
            maxima = maximum(load(statistics, start), maxima)
    return float(reduce_max(maxima))


@kernel
def record_scores(cusum: Cusum, start: int, scores: Vector) -> None:
    """Update the autocorrelation of the channels from `start`. NaN means no score."""
    has_score, last_scores = scores == scores, load(cusum.last_scores, start)
    count = minimum(load(cusum.score_counts, start) + where(has_score, 1, 0), _MAX_SCORE_COUNT)
    rate, difference = 1 / int_to_float(maximum(count, 1)), scores - last_scores
    store(cusum.score_counts, start, count)
    store(cusum.last_scores, start, where(has_score, scores, last_scores))
    _update_means(cusum.mean_squares, start, scores * scores + 1e-12, rate)
    _update_means(cusum.mean_squared_differences, start, difference * difference + 2e-12, rate)


@kernel
def _update_means(means: FloatArray, start: int, values: Vector, rate: Vector) -> None:
    old = load(means, start)
    store(means, start, where(values == values, old + rate * (values - old), old))


@kernel
def estimate_correlations(cusum: Cusum, start: int) -> Vector:
    """Return the lag-1 autocorrelation of the scores of the channels from `start`.

    A change also raises the autocorrelation, which would mask it. A mature channel's estimate is
    therefore capped by the one saved 64 to 128 trials earlier.
    """
    current, saved = _compute_von_neumann(cusum, start), load(cusum.saved_correlations[0], start)
    is_young = load(cusum.score_counts, start) < _MATURE_SCORE_COUNT
    return where(is_young, current, minimum(current, saved))


@kernel
def _compute_von_neumann(cusum: Cusum, start: int) -> Vector:
    """Return the autocorrelation implied by the von Neumann ratio, or 0 if not significant."""
    count = int_to_float(load(cusum.score_counts, start))
    mean_squares = maximum(load(cusum.mean_squares, start), 1e-30)
    estimate = maximum(1 - load(cusum.mean_squared_differences, start) / (2 * mean_squares), 0.0)
    return where(estimate * estimate * count > _MIN_Z_SCORE**2, minimum(estimate, 1 - 1e-6), 0.0)


@kernel
def save_correlations(cusum: Cusum, row_count: int) -> None:
    """Save the autocorrelations if `row_count` is a multiple of the save interval."""
    if row_count % _SAVE_INTERVAL == 0:
        older, newer = cusum.saved_correlations[0], cusum.saved_correlations[1]
        for start in range(0, len(older), LANE_COUNT):
            store(older, start, load(newer, start))
            store(newer, start, _compute_von_neumann(cusum, start))


@kernel
def reset_cusum(cusum: Cusum) -> None:
    """Zero the statistics. The autocorrelation estimates are kept."""
    clear(cusum.statistics)
    clear(cusum.run_lengths)
