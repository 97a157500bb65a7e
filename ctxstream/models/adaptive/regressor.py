"""The `adaptive` preset for regression.

The change tests monitor the joint distribution of target and features. The window therefore
stores the target in `TARGET_COLUMN`, and the class-stratified tests see a single stratum.
"""

import math

import numpy as np

from ctxstream.drift import context_pool
from ctxstream.drift.events import Event
from ctxstream.drift.trial import MODEL_ERROR, PAIR_ERROR
from ctxstream.experts import boosted_trees, regression_ensemble
from ctxstream.experts.boosting.window_encoding import LAG_COUNT
from ctxstream.experts.outlier_filter import should_repeat_target, update_filter, winsorize_target
from ctxstream.experts.regression_ensemble import (
    OUTPUT_EXPERTS,
    RegressionEnsemble,
    RegressionScratch,
    compute_neighbour_mean,
)
from ctxstream.jit.decorators import entry_point, kernel
from ctxstream.jit.deterministic_math import exp, log
from ctxstream.jit.struct_layout import FloatArray, array
from ctxstream.models.adaptive import field_changes, pipeline
from ctxstream.models.adaptive.pipeline import AdaptiveModel, AdaptiveWorkspace
from ctxstream.models.adaptive.tree_support import (
    compute_tree_sizes,
    describe_tree_columns,
    has_tree_capacity,
)
from ctxstream.models.batch import Batch
from ctxstream.models.prequential_loop import (
    NO_ESTIMATE,
    build_prequential_loop,
    compute_squared_error,
)
from ctxstream.models.prior import mixture
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.preprocessing.robust_scaler import transform_value
from ctxstream.preprocessing.sliding_window import TARGET_COLUMN, set_value
from ctxstream.preprocessing.window_search import add_target_distance
from ctxstream.settings.model import ModelSettings

_STRATUM = 0  # the label under which every row is stored
_ERROR_FORGETTING_RATE = 0.002
_MAX_MEAN_ERROR = 2.0  # in scales of the target, so that outliers leave no lasting trace
# Errors under this share of the target's scale follow the ensemble's own reweighting. They all tie
# at one score, which must not move with the scale.
_NEGLIGIBLE_ERROR, _NEGLIGIBLE_ERROR_SCORE = 0.05, -1000.0
_MIN_POSTERIOR = 0.5  # a small share of a poor estimate would spoil a precise one


class Model(AdaptiveModel):
    """The state of one key."""

    ensemble: RegressionEnsemble
    prior: mixture.PriorMixture
    mean_absolute_error: float  # exponentially weighted


class Workspace(AdaptiveWorkspace):
    """The settings and buffers that all keys share."""

    ensemble: RegressionScratch
    prior: mixture.PriorScratch
    live_estimate: float  # the ensemble's, without the context pool
    pool_estimates: FloatArray = array(np.float64, context_pool.MAX_POOL_SIZE)
    joint_values: FloatArray = array(np.float64, 1 + MAX_COLUMNS)  # the target, then the features


def create_workspace(settings: ModelSettings) -> Workspace:
    """Return a workspace configured from `settings`."""
    work = Workspace.allocate()
    pipeline.configure_workspace(work, settings)
    work.ensemble.enabled[:] = [expert in settings.experts for expert in OUTPUT_EXPERTS]
    work.ensemble.tree.layout.lag_count, work.ensemble.tree.trainer.is_regression = LAG_COUNT, True
    return work


def configure_model(model: Model, settings: ModelSettings) -> None:
    """Adapt a new model, or one that ran under other settings, to `settings`."""
    model.ensemble.tree.is_enabled = "tree" in settings.experts
    if not model.ensemble.tree.is_enabled:
        boosted_trees.reset(model.ensemble.tree)


def compute_sizes(
    settings: ModelSettings, column_count: int, class_count: int, model: Model | None
) -> dict[str, int]:
    """Return the array dimensions that `model`, or a new key, needs for its next trial."""
    sizes = pipeline.compute_sizes(model, column_count + 1, 1)
    sizes |= compute_tree_sizes(model, model.ensemble.tree if model else None, 1)
    return sizes | regression_ensemble.compute_sizes(sizes)


def get_weights(model: Model, settings: ModelSettings, names: list[str]) -> dict[str, float]:
    """Return the weight of each expert output."""
    return mixture.add_prior_weight(model.prior, regression_ensemble.get_weights(model.ensemble))


@kernel
def has_capacity(model: Model, width: int, target: float) -> bool:
    """Return whether `model` can take this row without being resized."""
    if not has_tree_capacity(model, model.ensemble.tree):
        return False
    return pipeline.has_capacity(model, width + 1, _STRATUM)


@kernel
def observe(model: Model, work: Workspace, fields: FloatArray, event: Event) -> bool:
    """Take an instance's fields. Return True if `event` has been filled in."""
    has_event = field_changes.observe_fields(model, work, fields, event)
    if has_event and pipeline.should_reset(work, event):
        regression_ensemble.reset(model.ensemble)
    return has_event


@kernel
def predict(model: Model, work: Workspace, values: FloatArray) -> None:
    """Write the estimate of the target to the workspace."""
    scaler, window, pool, row = model.scaler, model.window, model.pool, work.row
    work.answer.prediction, work.answer.confidence = NO_ESTIMATE, 0.0
    if window.row_count == 0:
        return
    set_value(row, TARGET_COLUMN, math.nan)
    pipeline.scale_features(model, row, values)
    describe_tree_columns(model, model.ensemble.tree, work.ensemble.tree)
    live = regression_ensemble.predict(model.ensemble, work.ensemble, scaler, window, row, values)
    work.answer.prediction = work.live_estimate = live
    context_pool.search_pool(pool, work.pool, window, row)
    for index in range(pool.context_count):
        slots, weights = work.pool.slots[index], work.pool.weights[index]
        estimate = compute_neighbour_mean(scaler, pool.values[index, TARGET_COLUMN], slots, weights)
        work.pool_estimates[index] = estimate
        if pool.posteriors[index] > _MIN_POSTERIOR:
            work.answer.prediction += pool.posteriors[index] * (estimate - live)
    if should_repeat_target(model.ensemble.outliers):
        work.answer.prediction = model.ensemble.outliers.last_target


@kernel
def consult_prior(model: Model, work: Workspace, fields: FloatArray) -> None:
    """Mix the prior's estimate, if there is a prior, into the answer."""
    if work.prior.model_address:
        mixture.mix_estimates(model.prior, work.prior, fields, work.answer)


@kernel
def learn(
    model: Model,
    work: Workspace,
    values: FloatArray,
    target: float,
    loss: float,
    offset: int,
    event: Event,
) -> bool:
    """Train on the row that `predict` last saw. Return True if `event` has been filled in."""
    window, row = model.window, work.row
    window.class_count = 1
    if work.prior.model_address:
        mixture.learn_target(model.prior, work.prior, target)
    set_value(row, TARGET_COLUMN, transform_value(model.scaler, TARGET_COLUMN, target))
    is_trainable = update_filter(model.ensemble.outliers, row, window.width, target)
    winsorized = winsorize_target(model.ensemble.outliers, model.scaler, row, target)
    if window.row_count:
        _score_estimates(model, work, winsorized)
        add_target_distance(window, row)
    if is_trainable:
        regression_ensemble.learn(
            model.ensemble, work.ensemble, model.scaler, window, row, winsorized
        )
    joint = work.joint_values[: len(values) + 1]
    for column in range(len(joint)):
        joint[column] = target if column == TARGET_COLUMN else values[column - 1]
    has_event = pipeline.record_labelled_row(model, work, joint, _STRATUM, loss, offset, event)
    if has_event and pipeline.should_reset(work, event):
        regression_ensemble.reset(model.ensemble)
    return has_event


@kernel
def _score_estimates(model: Model, work: Workspace, target: float) -> None:
    """Pass the live error to the detector, and Laplace likelihoods to the context pool."""
    pool, nonconformities = model.pool, work.detector.trial.nonconformities
    error, row_count = abs(work.live_estimate - target), model.window.row_count
    min_error = 1e-6 * model.scaler.scales[TARGET_COLUMN] + 1e-300  # below this it is rounding
    is_negligible = error <= _NEGLIGIBLE_ERROR * model.scaler.scales[TARGET_COLUMN] + min_error
    nonconformities[PAIR_ERROR] = math.nan
    nonconformities[MODEL_ERROR] = _NEGLIGIBLE_ERROR_SCORE if is_negligible else log(error)
    likelihoods, error_scale = work.pool.likelihoods, model.mean_absolute_error + min_error
    for index in range(pool.context_count):
        likelihoods[index] = exp(-abs(work.pool_estimates[index] - target) / error_scale)
    switch_rate = model.counters.changes / row_count
    context_pool.update_posteriors(pool, likelihoods, exp(-error / error_scale), switch_rate)
    rate = max(1 / row_count, _ERROR_FORGETTING_RATE)
    mean_error = model.mean_absolute_error + rate * (error - model.mean_absolute_error)
    model.mean_absolute_error = min(
        mean_error, _MAX_MEAN_ERROR * model.scaler.scales[TARGET_COLUMN]
    )


_run_loop = build_prequential_loop(
    Model, Workspace, has_capacity, observe, predict, learn, compute_squared_error, consult_prior
)


@entry_point
def run_batch(work: int, batch: Batch, done: int, events: int) -> tuple[int, int]:
    """Run the prequential loop with the workspace at the address `work`."""
    return _run_loop(work, batch, done, events)
