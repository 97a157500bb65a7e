"""An adaptive spatial sign CUSUM for a shift in the features of a rare class.

The window holds too few rows of a rare class for the rank tests, so this test keeps each class's
spatial median over a longer period, by an online Weiszfeld iteration. The unit vector from that
median to a row has mean 0 for any distribution. The score is its projection on the direction of
the class's recent unit vectors. The threshold counts only the rows of rare classes.
"""

import math

import numpy as np

from ctxstream.drift.autocorrelation import compute_autocorrelation_time, load_correlations
from ctxstream.drift.cusum import (
    MAX_RUN_LENGTH,
    Cusum,
    record_scores,
    reset_cusum,
    save_correlations,
)
from ctxstream.drift.trial import Trial, propose_alarm
from ctxstream.jit.array_ops import add_scaled, dot_simd, round_up_to_lanes
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clear, fill, log
from ctxstream.jit.simd import LANE_COUNT, load, make_iota, store, where
from ctxstream.jit.struct_layout import FloatArray, Struct, array
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.preprocessing.robust_scaler import Refit, is_large_refit, rescale_values
from ctxstream.preprocessing.sliding_window import Row, Window

_MAX_FREQUENCY = 1 / 14  # a more frequent class has over 70 rows in the window
_MIN_CLASS_ROWS, _MAX_CLASS_ROWS = 12, 400  # behind a class's median
_DIRECTION_RATE = 0.15
_BETTING_FRACTION = 0.95  # an e-value is 1 + fraction * score
_MIN_NORM = 0.1  # added to a deviation's norm, which is 0 for a row at the median
_THRESHOLD_OFFSET = 2.0
_MAX_TOTAL_COUNT = 1 << 16  # above this the class counts are halved


class State(Struct):
    """One channel for each class, and the classes' moments since the latest alarm."""

    cusum: Cusum  # with one alternative
    total_count: float
    class_counts: FloatArray = array(np.float32, "classes")
    sample_sizes: FloatArray = array(np.float32, "classes")  # behind each median
    medians: FloatArray = array(np.float32, "classes", "column_lanes")
    directions: FloatArray = array(np.float32, "classes", "column_lanes")
    mean_weights: FloatArray = array(np.float32, "classes")  # inverse distances to the median


class Scratch(Struct):
    """The current row's deviations from its class's median."""

    deviations: FloatArray = array(np.float32, MAX_COLUMNS)


@kernel
def update(state: State, scratch: Scratch, trial: Trial, window: Window, row: Row) -> None:
    """Update the median of the row's class and, if that class is rare, its statistics."""
    save_correlations(state.cusum, window.row_count)
    if row.first_feature:
        return
    label, count = trial.label, _count_row(state, trial.label)
    sample_size = state.sample_sizes[label] = min(state.sample_sizes[label] + 1, _MAX_CLASS_ROWS)
    deviations, medians = (
        scratch.deviations[: round_up_to_lanes(window.width)],
        state.medians[label],
    )
    for start in range(0, len(deviations), LANE_COUNT):
        is_tested = (make_iota(start) < window.width) & (load(trial.correlations, start) <= 0)
        deviation = load(row.inputs, start) - load(medians, start) + 1e-9
        store(deviations, start, where(is_tested, deviation, 0.0))
    weight, rate = (
        1 / (math.sqrt(dot_simd(deviations, deviations)) + _MIN_NORM),
        2 / (sample_size + 1),
    )
    state.mean_weights[label] += rate * (weight - state.mean_weights[label])
    add_scaled(medians[: len(deviations)], deviations, rate * weight / state.mean_weights[label])
    if count < 2 or count > _MAX_FREQUENCY * state.total_count:
        return
    direction = state.directions[label, : len(deviations)]
    score = (
        weight * dot_simd(deviations, direction) / math.sqrt(dot_simd(direction, direction) + 1e-12)
    )
    for start in range(0, len(deviations), LANE_COUNT):
        old, sign = load(direction, start), weight * load(deviations, start)
        store(direction, start, old + _DIRECTION_RATE * (sign + 1e-12 - old))
    if count >= _MIN_CLASS_ROWS:
        _update_statistics(state, trial, score)


@kernel
def _count_row(state: State, label: int) -> float:
    if state.total_count >= _MAX_TOTAL_COUNT:
        state.total_count /= 2
        for other in range(len(state.class_counts)):
            state.class_counts[other] = math.ceil(state.class_counts[other] / 2)
    state.total_count += 1
    state.class_counts[label] += 1
    return float(state.class_counts[label])


@kernel
def _update_statistics(state: State, trial: Trial, score: float) -> None:
    cusum, label, start = state.cusum, trial.label, trial.label & -LANE_COUNT
    is_label = make_iota(start) == label
    record_scores(cusum, start, where(is_label, score, math.nan))
    statistic = max(cusum.statistics[0, label] + log(1 + _BETTING_FRACTION * score), 0.0)
    run_length = min(cusum.run_lengths[0, label], MAX_RUN_LENGTH) + 1
    cusum.statistics[0, label] = statistic
    cusum.run_lengths[0, label] = run_length if statistic > 0 else 0
    trial.needs_check |= statistic > _compute_threshold(state, trial)


@kernel
def _compute_threshold(state: State, trial: Trial) -> float:
    """Give all rare classes together one test's share of the false alarms, in their own rows."""
    rare_count = 1.0
    for count in state.class_counts:
        rare_count += count * (count <= _MAX_FREQUENCY * state.total_count)
    return trial.log_arl + log(rare_count / (state.total_count + 1)) + _THRESHOLD_OFFSET


@kernel
def check(state: State, trial: Trial, window: Window) -> None:
    """Propose an alarm for the current row's class."""
    label, dependence = trial.label, trial.dependence
    frequency = state.class_counts[label] / max(state.total_count, 1.0)
    if not 0 < frequency <= _MAX_FREQUENCY:
        return
    load_correlations(dependence, state.cusum, label + 1)
    # A change correlates these scores too, so they count as no more dependent than the rows.
    correlation = min(dependence.correlations[label], dependence.max_correlation)
    inflation = compute_autocorrelation_time(correlation, dependence.max_correlation)
    statistic = state.cusum.statistics[0, label] / inflation
    run_length = int(state.cusum.run_lengths[0, label] / frequency)
    propose_alarm(trial, statistic - _compute_threshold(state, trial), statistic, run_length)


@kernel
def rescale_medians(state: State, column: int, refit: Refit) -> None:
    """Convert the medians of `column` after a refit. After a large one, they adapt faster."""
    rescale_values(state.medians[:, column], refit)
    for label in range(len(state.sample_sizes) if is_large_refit(refit) else 0):
        state.sample_sizes[label] *= 0.5 if state.sample_sizes[label] > _MIN_CLASS_ROWS else 1.0


@kernel
def reset(state: State, onset: int, stop: int) -> None:
    """Zero the statistics and restart the moments."""
    reset_cusum(state.cusum)
    state.total_count = 0
    fill(state.class_counts, 0.0)
    fill(state.sample_sizes, 0.0)
    clear(state.directions)
