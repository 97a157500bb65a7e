"""Sequential rank tests for a shift in the location or the scale of one feature.

A row's rank among the reference rows of its class is uniform under the null hypothesis, for any
feature distribution and any order of classes. The first two Legendre polynomials of the rank score
location and scale, as in the Wilcoxon and Mood tests.
"""

import math

from ctxstream.drift.cusum import (
    ALTERNATIVE_COUNT,
    Cusum,
    estimate_correlations,
    record_scores,
    reset_cusum,
    save_correlations,
    update_cusum,
)
from ctxstream.drift.rank_counts import RankCounts, count_ranks
from ctxstream.drift.trial import Trial, check_cusum, request_covariate_check
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clip_simd, log_simd
from ctxstream.jit.simd import LANE_COUNT, load, store, where
from ctxstream.jit.struct_layout import Struct
from ctxstream.preprocessing.sliding_window import WINDOW_SIZE, Row, Window

_BETTING_FRACTIONS = (0.9, -0.9, 0.3, -0.3)  # an e-value is 1 + fraction * score
_MIN_SIGN_TEST_ROWS = 8  # with fewer reference rows, a slight trend ranks every row highest
_LOCATION_OFFSETS = (1.7, 1.5, -0.8, -0.8)
_SCALE_OFFSETS = (0.7, 0.7, -0.3, -0.3)


class State(Struct):
    """One channel for each column."""

    location: Cusum
    scale: Cusum


Scratch = RankCounts


@kernel
def update(state: State, scratch: Scratch, trial: Trial, window: Window, row: Row) -> None:
    """Rank each feature of `row`, update both CUSUMs, and set the trial's ranks."""
    save_correlations(state.location, window.row_count)
    save_correlations(state.scale, window.row_count)
    first = max(trial.reference_start, window.row_count - WINDOW_SIZE)
    count_ranks(scratch, window, row, trial.label, first)
    for start in range(0, window.width, LANE_COUNT):
        # With ties, the rank is uniform on [low, high], within ±1. Each score is a mean over that.
        total = load(scratch.total_counts, start)
        low = 2 * load(scratch.below_counts, start) / (total + 1) - 1
        high = 1 - 2 * load(scratch.above_counts, start) / (total + 1)
        location = (low + high) / 2  # of u
        scale = (low * low + low * high + high * high) / 2 - 0.5  # of (3u² - 1) / 2
        sign = clip_simd((low + high) / (high - low), 1.0)  # of sign(u): best for a large shift
        sign = where(total >= _MIN_SIGN_TEST_ROWS, sign, location / 2)
        is_ranked = total > 0
        record_scores(state.location, start, where(is_ranked, location, math.nan))
        record_scores(state.scale, start, where(is_ranked, scale, math.nan))
        store(trial.correlations, start, estimate_correlations(state.location, start))
        store(trial.ranks, start, location)
        for alternative in range(ALTERNATIVE_COUNT):
            fraction = where(is_ranked, _BETTING_FRACTIONS[alternative], 0.0)
            score = sign if alternative < 2 else location
            update_cusum(state.location, alternative, start, log_simd(1 + fraction * score))
            update_cusum(state.scale, alternative, start, log_simd(1 + fraction * scale))
    request_covariate_check(trial, state.location)
    request_covariate_check(trial, state.scale)


@kernel
def check(state: State, trial: Trial, window: Window) -> None:
    """Propose an alarm for each column."""
    check_cusum(trial, state.location, window.width, _LOCATION_OFFSETS)
    check_cusum(trial, state.scale, window.width, _SCALE_OFFSETS)


@kernel
def reset(state: State, onset: int, stop: int) -> None:
    """Zero the statistics."""
    reset_cusum(state.location)
    reset_cusum(state.scale)
