"""The context pool (a concept repository): the last rows of each context that a key has left.

Each stored context acts as a k-NN model, mixed with the live model by Bayesian model averaging
with a fixed-share switching prior. A context that recurs therefore regains its weight within a
few trials, before the change is reported.

Reference:
    Herbster and Warmuth (1998), "Tracking the best expert".
"""

import numpy as np

from ctxstream.jit.array_ops import add_scaled, fill_zeros, round_up_to_lanes
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import fill
from ctxstream.jit.simd import LANE_COUNT
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.distance_scan import compute_weighted_distances
from ctxstream.preprocessing.distances import (
    NEIGHBOUR_COUNT,
    compute_neighbour_weights,
    fill_sort_keys,
    select_nearest,
)
from ctxstream.preprocessing.limits import MAX_CLASSES
from ctxstream.preprocessing.sliding_window import SLOT_MASK, Row, Sample, Window

MAX_POOL_SIZE = 4
_MAX_CONTEXT_ROWS = 224  # a full pool is about the size of the window
_MIN_CONTEXT_ROWS = 24
_DOMINANT_POSTERIOR = 0.95  # above this the pool is not searched
_LIKELIHOOD_FLOOR = 0.005  # so that one error does not eliminate a model
_NEIGHBOUR_SHARPNESS = 1


class ContextPool(Struct):
    """The stored contexts of one key. Arrays are indexed by pool index."""

    context_count: int
    contexts: IntArray = array(np.int64, "pool_size")  # context numbers
    end_trials: IntArray = array(np.int64, "pool_size")  # when each context last ended
    row_counts: IntArray = array(np.int64, "pool_size")
    posteriors: FloatArray = array(np.float64, "pool_size")  # the remainder is the live model's
    values: FloatArray = array(np.float32, "pool_size", "columns", _MAX_CONTEXT_ROWS)
    labels: IntArray = array(np.int16, "pool_size", _MAX_CONTEXT_ROWS)


class PoolScratch(Struct):
    """The current row's neighbours in each stored context."""

    is_searched: int
    distances: FloatArray = array(np.float32, _MAX_CONTEXT_ROWS)
    sort_keys: IntArray = array(np.int32, _MAX_CONTEXT_ROWS)
    slots: IntArray = array(np.int32, MAX_POOL_SIZE, LANE_COUNT)
    weights: FloatArray = array(np.float32, MAX_POOL_SIZE, LANE_COUNT)
    likelihoods: FloatArray = array(np.float64, MAX_POOL_SIZE)
    probabilities: FloatArray = array(np.float32, MAX_CLASSES)  # the result of `average_models`


@kernel
def get_context_sample(pool: ContextPool, index: int) -> Sample:
    """Return the rows stored at pool index `index`."""
    return Sample(
        pool.values[index], pool.labels[index], pool.row_counts[index], pool.row_counts[index]
    )


@kernel
def find_pool_index(pool: ContextPool, context: int) -> int:
    """Return the pool index of `context`, or `pool.context_count` if it is not stored."""
    for index in range(pool.context_count):
        if pool.contexts[index] == context:
            return index
    return pool.context_count


@kernel
def search_pool(pool: ContextPool, scratch: PoolScratch, window: Window, row: Row) -> None:
    """Find the neighbours of `row` in each stored context, in the weighted metric."""
    query = row.values[: window.width]
    for index in range(pool.context_count):
        row_count = pool.row_counts[index]
        sort_keys = scratch.sort_keys[: round_up_to_lanes(row_count)]
        distances = scratch.distances[: len(sort_keys)]
        compute_weighted_distances(pool.values[index], query, row.feature_weights, distances)
        fill_sort_keys(distances, row_count - 1, row_count, sort_keys)
        slots, weights = scratch.slots[index], scratch.weights[index]
        nearest = select_nearest(sort_keys)
        compute_neighbour_weights(nearest, row_count - 1, _NEIGHBOUR_SHARPNESS, slots, weights)


@kernel
def _compute_live_posterior(pool: ContextPool) -> float:
    posterior = 1.0
    for index in range(pool.context_count):
        posterior -= pool.posteriors[index]
    return posterior


@kernel
def average_models(
    pool: ContextPool, scratch: PoolScratch, window: Window, row: Row, live: FloatArray
) -> None:
    """Mix the `live` class probabilities with the stored contexts' into `scratch.probabilities`."""
    probabilities, live_posterior = (
        scratch.probabilities[: len(live)],
        _compute_live_posterior(pool),
    )
    scratch.is_searched = live_posterior < _DOMINANT_POSTERIOR
    fill_zeros(probabilities)
    add_scaled(probabilities, live, live_posterior if scratch.is_searched else 1.0)
    if scratch.is_searched:
        search_pool(pool, scratch, window, row)
        for index in range(pool.context_count):
            for rank in range(NEIGHBOUR_COUNT):
                label = pool.labels[index, scratch.slots[index, rank]]
                probabilities[label] += pool.posteriors[index] * scratch.weights[index, rank]


@kernel
def compute_class_likelihoods(
    pool: ContextPool, scratch: PoolScratch, window: Window, row: Row, label: int, live: float
) -> None:
    """Fill `scratch.likelihoods` with each context's probability of `label`.

    Call after `average_models`. `live` is the live model's probability of `label`. While that
    model is dominant and correct, no context can gain much, so the search is skipped.
    """
    fill(scratch.likelihoods, live / 2)
    if scratch.is_searched or live < _DOMINANT_POSTERIOR:
        if not scratch.is_searched:
            search_pool(pool, scratch, window, row)
        for index in range(pool.context_count):
            scratch.likelihoods[index] = 0
            for rank in range(NEIGHBOUR_COUNT):
                is_match = pool.labels[index, scratch.slots[index, rank]] == label
                scratch.likelihoods[index] += is_match * scratch.weights[index, rank]


@kernel
def update_posteriors(
    pool: ContextPool, likelihoods: FloatArray, live_likelihood: float, switch_rate: float
) -> None:
    """Apply Bayes' rule, then share the fraction `switch_rate` equally among all models."""
    marginal = _compute_live_posterior(pool) * (live_likelihood + _LIKELIHOOD_FLOOR)
    for index in range(pool.context_count):
        pool.posteriors[index] *= likelihoods[index] + _LIKELIHOOD_FLOOR
        marginal += pool.posteriors[index]
    uniform = 1 / (pool.context_count + 1)
    for index in range(pool.context_count):
        posterior = pool.posteriors[index] / marginal
        pool.posteriors[index] = posterior + switch_rate * (uniform - posterior)


@kernel
def store_context(pool: ContextPool, context: int, sample: Sample, width: int, trial: int) -> None:
    """Store the last rows of `sample`. A full pool evicts its least recently ended context."""
    if sample.size < _MIN_CONTEXT_ROWS:
        return
    index = find_pool_index(pool, context)
    if index == MAX_POOL_SIZE:
        index = 0
        for other in range(MAX_POOL_SIZE):
            index = other if pool.end_trials[other] < pool.end_trials[index] else index
    if index == pool.context_count or pool.contexts[index] != context:
        pool.row_counts[index] = 0
    pool.context_count = max(pool.context_count, index + 1)
    row_count = min(sample.size, _MAX_CONTEXT_ROWS)
    for row in range(row_count):
        slot = (sample.stop - row_count + row) & SLOT_MASK
        pool.labels[index, row] = sample.labels[slot]
        for column in range(width):
            pool.values[index, column, row] = sample.values[column, slot]
    pool.contexts[index], pool.end_trials[index] = context, trial
    pool.row_counts[index], pool.posteriors[index] = max(pool.row_counts[index], row_count), 0
