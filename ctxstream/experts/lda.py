"""Online linear discriminant analysis (LDA), which discounts noise that features share."""

import numpy as np

from ctxstream.experts.naive_bayes import update_priors
from ctxstream.experts.normal_equations import MAX_DENSE, update_moments
from ctxstream.experts.scheduling import Schedule
from ctxstream.jit.array_ops import apply_softmax, fill_zeros, round_up_to_lanes
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clear, fill, log_simd
from ctxstream.jit.simd import LANE_COUNT, load, store
from ctxstream.jit.struct_layout import FloatArray, Struct, array
from ctxstream.preprocessing.sliding_window import Row, Window, count_padded_classes

OUTPUT_NAMES = ("discriminant",)
REPLAYS_CONTEXTS = True
_MEAN_FORGETTING_RATE, _COVARIANCE_FORGETTING_RATE = 0.02, 0.002
_RIDGE_PENALTY = 0.01
_MIN_VARIANCE = 0.003


class State(Struct):
    """The class means, their pooled covariance, and the discriminant coefficients."""

    schedule: Schedule
    row_count: int
    class_counts: FloatArray = array(np.float32, "class_lanes")
    priors: FloatArray = array(np.float32, "class_lanes")
    means: FloatArray = array(np.float32, "dense", "class_lanes")
    coefficients: FloatArray = array(np.float32, "dense", "class_lanes")
    covariance: FloatArray = array(np.float32, "dense", "dense_lanes")  # within classes


class Scratch(Struct):
    """The current row's deviations from its class mean."""

    deviations: FloatArray = array(np.float32, MAX_DENSE)


def compute_sizes(sizes: dict[str, int]) -> dict[str, int]:
    """Return the dimensions of the covariance matrix."""
    dense = min(sizes["columns"], MAX_DENSE)
    return {"dense": dense, "dense_lanes": round_up_to_lanes(dense)}


@kernel
def predict(state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray) -> None:
    """Output the posterior class probabilities, from the first `MAX_DENSE` columns."""
    logits = outputs[0, : count_padded_classes(window)]
    for start in range(0, len(logits), LANE_COUNT):
        logit = log_simd(load(state.priors, start) + 0.01)
        for column in range(min(window.width, MAX_DENSE)):
            centred = row.inputs[column] - load(state.means[column], start) / 2
            logit += load(state.coefficients[column], start) * centred
        store(logits, start, logit)
    apply_softmax(logits, window.class_count)


@kernel
def learn(
    state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray, label: int
) -> None:
    """Update the moments, and refine the coefficients by Gauss-Seidel sweeps."""
    width, means = min(window.width, MAX_DENSE), state.means
    state.row_count += 1
    state.class_counts[label] += 1
    rate = max(1 / state.row_count, _COVARIANCE_FORGETTING_RATE)
    update_priors(state.priors[: count_padded_classes(window)], label, rate)
    deviations = scratch.deviations[: round_up_to_lanes(width)]
    fill_zeros(deviations)
    for column in range(width):
        deviations[column] = row.inputs[column] - means[column, label] + 1e-9
        means[column, label] += deviations[column] * max(
            1 / state.class_counts[label], _MEAN_FORGETTING_RATE
        )
    update_moments(state.covariance[:width], deviations, rate)
    for column in range(width):
        state.covariance[column, column] += rate * _MIN_VARIANCE
    # Every class depends on the covariance, so the other vectors of classes are swept round-robin.
    label_start, rotating_start = (
        label & -LANE_COUNT,
        state.row_count * LANE_COUNT % count_padded_classes(window),
    )
    _sweep_coefficients(state, width, label_start)
    if rotating_start != label_start:
        _sweep_coefficients(state, width, rotating_start)


@kernel
def _sweep_coefficients(state: State, width: int, start: int) -> None:
    """Run one Gauss-Seidel sweep on `covariance @ coefficients = means`, from class `start`."""
    coefficients, ridge_factor = state.coefficients, 1 + _RIDGE_PENALTY + width / state.row_count
    # Each residual is one chain of dependent subtractions, so two are computed side by side.
    for column in range(0, width, 2):
        next_column = min(column + 1, width - 1)
        covariances, next_covariances = state.covariance[column], state.covariance[next_column]
        residual = load(state.means[column], start)
        next_residual = load(state.means[next_column], start)
        if next_column > column:
            residual -= covariances[next_column] * load(coefficients[next_column], start)
        # The most recently stored coefficient is read last, which shortens the dependency chain.
        for first, stop in ((next_column + 1, width), (0, column)):
            for other in range(first, stop):
                residual -= covariances[other] * load(coefficients[other], start)
                next_residual -= next_covariances[other] * load(coefficients[other], start)
        store(coefficients[column], start, residual * (1 / (covariances[column] * ridge_factor)))
        if next_column > column:
            next_residual -= next_covariances[column] * load(coefficients[column], start)
            scale = 1 / (next_covariances[next_column] * ridge_factor)
            store(coefficients[next_column], start, next_residual * scale)


@kernel
def reset(state: State) -> None:
    """Discard what was learned."""
    state.row_count = 0
    fill(state.class_counts, 0.0)
    fill(state.priors, 0.0)
    clear(state.covariance)
    clear(state.means)
    clear(state.coefficients)
