"""The regression ensemble: k-NN, linear, persistence and tree estimates, combined by stacking.

The weights are fitted by online non-negative least squares. Estimates are in the target's own
units, in double precision.

Reference:
    Breiman (1996), "Stacked regressions".
"""

import math

import numpy as np

from ctxstream.experts import boosted_trees, knn, linear_regression
from ctxstream.experts.linear_regression import MODEL_COUNT, LinearModels
from ctxstream.experts.normal_equations import MAX_DENSE, run_gauss_seidel, update_moments
from ctxstream.experts.outlier_filter import (
    MAX_Z_SCORE,
    WINSORIZING_LIMIT,
    OutlierFilter,
    filter_feature,
    is_contaminated,
)
from ctxstream.experts.scheduling import is_suspended
from ctxstream.jit.array_ops import round_up_to_lanes
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clear, clip, dot, fill
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.distances import NEIGHBOUR_COUNT
from ctxstream.preprocessing.robust_scaler import RobustScaler, expand_tails
from ctxstream.preprocessing.sliding_window import TARGET_COLUMN, WINDOW_SIZE, Row, Window
from ctxstream.preprocessing.window_search import search_window

_OUTPUTS_BY_EXPERT = {
    "knn": knn.OUTPUT_NAMES,
    "linear": linear_regression.OUTPUT_NAMES,
    "last": ("last target", "mean target"),
    "tree": boosted_trees.OUTPUT_NAMES,
}
OUTPUT_NAMES = [output for outputs in _OUTPUTS_BY_EXPERT.values() for output in outputs]
OUTPUT_EXPERTS = [name for name, outputs in _OUTPUTS_BY_EXPERT.items() for _ in outputs]
_LINEAR, _LAST, _MEAN = map(OUTPUT_NAMES.index, ("linear slow", "last target", "mean target"))
# While there are no trees their output repeats this one, so that the other weights stay valid.
_TREE, _TREE_SUBSTITUTE = OUTPUT_NAMES.index("tree"), OUTPUT_NAMES.index("knn context")
_OUTPUT_COUNT = len(OUTPUT_NAMES)
_LAG_COUNT = 2  # earlier targets among the linear models' inputs
_MEAN_FORGETTING_RATE, _BLEND_FORGETTING_RATE = 0.1, 0.003
# Restarted trees inherit their substitute's weight, so they vote only after this many trials.
_TREE_WARM_UP = 96
_MAX_TOTAL_WEIGHT = 1.1  # more would amplify an estimate that has so far stayed near the mean


class RegressionEnsemble(Struct):
    """The state of every regression expert, and of their combiner, for one key."""

    knn: knn.State
    linear: LinearModels  # over the target, its lags, then the features
    tree: boosted_trees.State
    row_count: int
    outliers: OutlierFilter
    mean_target: float  # exponentially weighted
    last_targets: FloatArray = array(np.float64, _LAG_COUNT)
    # Of the target (index 0) and each estimate, as deviations from `mean_target`.
    blend_moments: FloatArray = array(
        np.float64, 1 + _OUTPUT_COUNT, round_up_to_lanes(1 + _OUTPUT_COUNT)
    )
    weights: FloatArray = array(np.float64, 1 + _OUTPUT_COUNT)


class RegressionScratch(Struct):
    """The estimates of the current trial, and which of them vote."""

    knn: knn.Scratch
    tree: boosted_trees.Scratch
    blend: float  # the combined estimate
    tree_scores: FloatArray = array(np.float32, 1)
    enabled: IntArray = array(np.uint8, _OUTPUT_COUNT)
    estimates: FloatArray = array(np.float64, _OUTPUT_COUNT)
    variables: FloatArray = array(np.float64, MAX_DENSE)  # of the linear models; NaN if missing
    deviations: FloatArray = array(np.float64, MAX_DENSE)


def compute_sizes(sizes: dict[str, int]) -> dict[str, int]:
    """Return the ensemble's array dimensions, given the shared `sizes`."""
    dense = min(sizes["columns"] + _LAG_COUNT, MAX_DENSE)
    return {"dense": dense, "dense_lanes": round_up_to_lanes(dense)}


def get_weights(ensemble: RegressionEnsemble) -> dict[str, float]:
    """Return the weight of each output."""
    weights = ensemble.weights[1:].tolist()
    if not boosted_trees.is_fitted(ensemble.tree):
        weights[_TREE_SUBSTITUTE] += weights[_TREE] * (weights[_TREE_SUBSTITUTE] > 0)
        weights[_TREE] = 0.0
    return dict(zip(OUTPUT_NAMES, weights, strict=True))


@kernel
def compute_neighbour_mean(
    scaler: RobustScaler, scaled_targets: FloatArray, slots: IntArray, weights: FloatArray
) -> float:
    """Return the weighted mean of the winsorized targets at `slots`, in the target's units."""
    z_score = 0.0
    for rank in range(NEIGHBOUR_COUNT):
        scaled = clip(scaled_targets[slots[rank]], WINSORIZING_LIMIT)
        z_score += weights[rank] * expand_tails(scaled)
    return float(scaler.centres[TARGET_COLUMN] + scaler.scales[TARGET_COLUMN] * z_score)


@kernel
def predict(
    ensemble: RegressionEnsemble,
    scratch: RegressionScratch,
    scaler: RobustScaler,
    window: Window,
    row: Row,
    features: FloatArray,
) -> float:
    """Search `window` for `row`, whose unscaled values are `features`, and return the estimate."""
    estimates, mean, last = scratch.estimates, ensemble.mean_target, ensemble.last_targets[0]
    knn.set_feature_weights(ensemble.knn, window, row)
    search_window(window, row)
    knn.select_neighbours(scratch.knn, window, row)
    for index in range(_LINEAR):
        slots, weights = scratch.knn.slots[index], scratch.knn.weights[index]
        estimates[index] = compute_neighbour_mean(
            scaler, window.values[TARGET_COLUMN], slots, weights
        )
    variables = scratch.variables[: _count_variables(window)]
    for lag in range(_LAG_COUNT):
        variables[1 + lag] = ensemble.last_targets[lag]
    for column in range(1, len(variables) - _LAG_COUNT):
        value = filter_feature(ensemble.outliers, scaler, row, column, features[column - 1])
        variables[column + _LAG_COUNT] = value
    limit = MAX_Z_SCORE * scaler.scales[TARGET_COLUMN] + 2 * abs(last - mean)
    for model in range(MODEL_COUNT):
        estimate = linear_regression.predict(ensemble.linear, model, variables)
        estimates[_LINEAR + model] = mean + (
            0.0 if math.isnan(estimate) else clip(estimate - mean, limit)
        )
    estimates[_LAST], estimates[_MEAN] = last, mean
    estimates[_TREE] = estimates[_TREE_SUBSTITUTE] if scratch.enabled[_TREE_SUBSTITUTE] else mean
    if boosted_trees.is_fitted(ensemble.tree):
        boosted_trees.predict_scores(ensemble.tree, scratch.tree, window, row, scratch.tree_scores)
        scales = ensemble.tree.scales
        estimate = scales.centres[0] + scales.scales[0] * scratch.tree_scores[0]
        if ensemble.tree.learned_row_count >= _TREE_WARM_UP or window.row_count < WINDOW_SIZE:
            estimates[_TREE] = mean + clip(estimate - mean, limit)
    scratch.blend = _blend_estimates(ensemble, estimates)
    return scratch.blend


@kernel
def _blend_estimates(ensemble: RegressionEnsemble, estimates: FloatArray) -> float:
    mean, deviation, total_weight = ensemble.mean_target, 0.0, 0.0
    for index in range(_OUTPUT_COUNT):
        deviation += ensemble.weights[1 + index] * (estimates[index] - mean)
        total_weight += ensemble.weights[1 + index]
    deviation *= min(_MAX_TOTAL_WEIGHT / (total_weight + 1e-9), 1.0)
    return mean + deviation if math.isfinite(deviation) else mean


@kernel
def _train_trees(
    ensemble: RegressionEnsemble,
    scratch: RegressionScratch,
    window: Window,
    row: Row,
    target: float,
) -> None:
    """The trees' contribution is the rise in squared error with their substitute instead."""
    tree, estimates = ensemble.tree, scratch.estimates
    if boosted_trees.is_fitted(tree) and scratch.enabled[_TREE_SUBSTITUTE]:
        tree_estimate, estimates[_TREE] = estimates[_TREE], estimates[_TREE_SUBSTITUTE]
        scale = tree.scales.scales[0] + 1e-300
        loss = clip((scratch.blend - target) / scale, MAX_Z_SCORE) ** 2
        other_loss = (
            clip((_blend_estimates(ensemble, estimates) - target) / scale, MAX_Z_SCORE) ** 2
        )
        estimates[_TREE] = tree_estimate
        boosted_trees.review_schedule(tree, window.row_count, other_loss - loss, loss)
    if not is_suspended(tree.schedule, window.row_count):
        boosted_trees.learn_target(tree, scratch.tree, window, row, float(scratch.tree_scores[0]))
    boosted_trees.follow_changes(tree, window)


@kernel
def _count_variables(window: Window) -> int:
    return min(window.width + _LAG_COUNT, MAX_DENSE)


@kernel
def learn(
    ensemble: RegressionEnsemble,
    scratch: RegressionScratch,
    scaler: RobustScaler,
    window: Window,
    row: Row,
    target: float,
) -> None:
    """Train on the winsorized `target`. Call after `predict`, except on a key's first trial."""
    if window.row_count:
        knn.learn_target(ensemble.knn, scratch.knn, window, row)
        _train_trees(ensemble, scratch, window, row, target)
    if ensemble.outliers.target_run_length == 0:
        _discard_contaminated_moments(ensemble, scaler, _count_variables(window))
    row_count = ensemble.row_count = ensemble.row_count + 1
    if row_count == 1:
        ensemble.mean_target = target
        fill(ensemble.linear.means[:, 0], target)
        fill(ensemble.last_targets, target)
        return
    mean, deviations = ensemble.mean_target, scratch.deviations[: ensemble.blend_moments.shape[1]]
    fill(deviations, 0.0)
    deviations[0] = target - mean
    for index in range(_OUTPUT_COUNT):
        deviations[1 + index] = scratch.enabled[index] * (scratch.estimates[index] - mean)
    # Early rows are forgotten faster than by a running mean, as the experts were still untrained.
    rate = max(min(3 / row_count, 1.0), _BLEND_FORGETTING_RATE)
    update_moments(ensemble.blend_moments, deviations, rate)
    run_gauss_seidel(ensemble.blend_moments, ensemble.weights, 0.01 + 2 / row_count, 0.0)
    variables = scratch.variables[: _count_variables(window)]
    variables[0], deviations = target, scratch.deviations[: round_up_to_lanes(len(variables))]
    for model in range(MODEL_COUNT):
        linear_regression.learn(ensemble.linear, model, variables, row_count, deviations)
    ensemble.mean_target += max(1 / row_count, _MEAN_FORGETTING_RATE) * (target - mean)
    ensemble.last_targets[1], ensemble.last_targets[0] = ensemble.last_targets[0], target


@kernel
def _discard_contaminated_moments(
    ensemble: RegressionEnsemble, scaler: RobustScaler, variable_count: int
) -> None:
    """Reset the moments that hold outliers or have overflowed; forgetting would take too long."""
    linear, is_valid = ensemble.linear, math.isfinite(dot(ensemble.weights, ensemble.weights))
    for model in range(MODEL_COUNT if ensemble.row_count else 0):
        for index in range(variable_count):
            column, mean = max(index - _LAG_COUNT, TARGET_COLUMN), linear.means[model, index]
            variance = linear.moments[model, index, index]
            is_valid &= math.isfinite(linear.coefficients[model, index])
            # A variable with mean and variance 0 has had no value yet.
            if (mean or variance) and is_contaminated(
                scaler, column, mean, variance, ensemble.row_count
            ):
                linear_regression.reset_variable(linear, model, index)
                is_valid &= column != TARGET_COLUMN
    if not is_valid:
        _reset_moments(ensemble)


@kernel
def _reset_moments(ensemble: RegressionEnsemble) -> None:
    ensemble.row_count = 0
    fill(ensemble.weights, 0.0)
    clear(ensemble.blend_moments)
    linear_regression.reset(ensemble.linear)


@kernel
def reset(ensemble: RegressionEnsemble) -> None:
    """Discard what the experts and the combiner have learned."""
    knn.reset(ensemble.knn)
    boosted_trees.reset(ensemble.tree)
    _reset_moments(ensemble)
