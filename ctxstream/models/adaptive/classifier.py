"""The `adaptive` preset for classification."""

import math

from ctxstream.drift import context_pool
from ctxstream.drift.events import Event, Kind
from ctxstream.drift.trial import MODEL_ERROR, PAIR_ERROR
from ctxstream.experts import ensemble, knn
from ctxstream.experts.ensemble import CONTEXT_KNN_OUTPUT, PAIRS_OUTPUT, Ensemble, EnsembleScratch
from ctxstream.jit.array_ops import argmax_simd
from ctxstream.jit.decorators import entry_point, kernel
from ctxstream.jit.simd import LANE_COUNT, load, store
from ctxstream.jit.struct_layout import FloatArray
from ctxstream.models.adaptive import field_changes, pipeline
from ctxstream.models.adaptive.pipeline import AdaptiveModel, AdaptiveWorkspace
from ctxstream.models.adaptive.tree_support import (
    compute_tree_sizes,
    describe_tree_columns,
    has_tree_capacity,
)
from ctxstream.models.batch import Batch
from ctxstream.models.prequential_loop import (
    NO_CLASS,
    build_prequential_loop,
    compute_zero_one_loss,
    set_probabilities,
)
from ctxstream.models.prior import mixture
from ctxstream.preprocessing.distances import MAX_SORT_KEY, find_hit_and_miss
from ctxstream.preprocessing.sliding_window import Window, count_padded_classes, count_padded_rows
from ctxstream.settings.model import ModelSettings

# Nonconformity below this is ignored: it follows the number of rows that rare classes have.
_MIN_NONCONFORMITY = 0.45
_QUORUM = 0.5  # as in the paper, the pair experts fail once half of them are wrong


class Model(AdaptiveModel):
    """The state of one key."""

    ensemble: Ensemble
    prior: mixture.PriorMixture


class Workspace(AdaptiveWorkspace):
    """The settings and buffers that all keys share."""

    ensemble: EnsembleScratch
    prior: mixture.PriorScratch


def create_workspace(settings: ModelSettings) -> Workspace:
    """Return a workspace configured from `settings`."""
    work = Workspace.allocate()
    pipeline.configure_workspace(work, settings)
    ensemble.configure_scratch(work.ensemble, settings.experts)
    return work


def configure_model(model: Model, settings: ModelSettings) -> None:
    """Adapt a new model, or one that ran under other settings, to `settings`."""
    ensemble.clear_disabled_experts(model.ensemble, settings.experts)
    model.ensemble.experts.tree.is_enabled = "tree" in settings.experts


def compute_sizes(
    settings: ModelSettings, column_count: int, class_count: int, model: Model | None
) -> dict[str, int]:
    """Return the array dimensions that `model`, or a new key, needs for its next trial."""
    class_capacity = class_count + -class_count % 4 if class_count > 2 else 2
    sizes = pipeline.compute_sizes(model, column_count, class_capacity)
    trees = model.ensemble.experts.tree if model else None
    sizes |= compute_tree_sizes(model, trees, class_capacity)
    return sizes | ensemble.compute_sizes(sizes, settings.experts)


def get_weights(model: Model, settings: ModelSettings, names: list[str]) -> dict[str, float]:
    """Return the normalised weight of each enabled expert output."""
    weights = ensemble.get_weights(model.ensemble, model.window.row_count, settings.experts)
    return mixture.add_prior_weight(model.prior, weights)


@kernel
def has_capacity(model: Model, width: int, label: float) -> bool:
    """Return whether `model` can take this row without being resized."""
    if not has_tree_capacity(model, model.ensemble.experts.tree):
        return False
    return pipeline.has_capacity(model, width, 0 if math.isnan(label) else int(label))


@kernel
def observe(model: Model, work: Workspace, fields: FloatArray, event: Event) -> bool:
    """Take an instance's fields. Return True if `event` has been filled in."""
    has_event = field_changes.observe_fields(model, work, fields, event)
    if has_event and pipeline.should_reset(work, event):
        ensemble.reset_experts(model.ensemble)
    return has_event


@kernel
def predict(model: Model, work: Workspace, values: FloatArray) -> None:
    """Write the most probable class and its probability to the workspace."""
    window, row = model.window, work.row
    if window.row_count == 0:
        work.answer.prediction, work.answer.confidence = NO_CLASS, 0.0
        return
    pipeline.scale_features(model, row, values)
    describe_tree_columns(model, model.ensemble.experts.tree, work.ensemble.experts.tree)
    ensemble.predict(model.ensemble, work.ensemble, window, row)
    live = work.ensemble.votes.probabilities[: count_padded_classes(window)]
    context_pool.average_models(model.pool, work.pool, window, row, live)
    label = argmax_simd(work.pool.probabilities, window.class_count)
    _smooth_probabilities(work.pool.probabilities[: window.class_count], window.row_count)
    work.answer.prediction, work.answer.confidence = label, work.pool.probabilities[label]
    set_probabilities(work.answer, work.pool.probabilities[: window.class_count])


@kernel
def _smooth_probabilities(probabilities: FloatArray, trial_count: int) -> None:
    """Apply Laplace's rule of succession, with at least two classes: one trial gives 2/3."""
    share = 2 / (trial_count + 2)
    for index in range(len(probabilities)):
        probabilities[index] += share * (1 / max(len(probabilities), 2) - probabilities[index])


@kernel
def consult_prior(model: Model, work: Workspace, fields: FloatArray) -> None:
    """Mix the prior's prediction, if there is a prior, into the answer."""
    if work.prior.model_address:
        mixture.mix_probabilities(model.prior, work.prior, fields, work.answer)


@kernel
def learn(
    model: Model,
    work: Workspace,
    values: FloatArray,
    class_index: float,
    loss: float,
    offset: int,
    event: Event,
) -> bool:
    """Train on the row that `predict` last saw. Return True if `event` has been filled in."""
    window, pool, row, label = model.window, model.pool, work.row, int(class_index)
    if work.prior.model_address:
        mixture.learn_class(model.prior, work.prior, label)
    if label >= window.class_count:
        ensemble.add_classes(work.ensemble, window.class_count, label)
        window.class_count = label + 1
    _set_detector_inputs(work, window, label)
    if window.row_count:
        live = float(work.ensemble.votes.probabilities[label])
        context_pool.compute_class_likelihoods(pool, work.pool, window, row, label, live)
        switch_rate = model.counters.changes / window.row_count
        context_pool.update_posteriors(pool, work.pool.likelihoods, live, switch_rate)
        ensemble.learn(model.ensemble, work.ensemble, window, row, label)
    has_event = pipeline.record_labelled_row(model, work, values, label, loss, offset, event)
    if has_event and pipeline.should_reset(work, event):
        ensemble.reset_experts(model.ensemble)
    if has_event and event["kind"] == Kind.OLD_CONTEXT.value:
        index = context_pool.find_pool_index(pool, model.counters.context)
        sample = context_pool.get_context_sample(pool, index)
        ensemble.replay_sample(model.ensemble, work.ensemble, window, row, sample)
    return has_event


@kernel
def _set_detector_inputs(work: Workspace, window: Window, label: int) -> None:
    """Give the detector the errors of experts that adapt slowly; a fast one masks a change."""
    trial, outputs = work.detector.trial, work.ensemble.votes.outputs
    sort_keys = work.row.context_keys[: count_padded_rows(window)]
    hit, miss = find_hit_and_miss(sort_keys, window.labels, label)
    error = max(knn.compute_nonconformity(hit, miss) - _MIN_NONCONFORMITY, 0.0)
    has_both = hit != MAX_SORT_KEY and miss != MAX_SORT_KEY
    trial.nonconformities[MODEL_ERROR] = error if has_both else math.nan
    trial.nonconformities[PAIR_ERROR] = max(_QUORUM - outputs[PAIRS_OUTPUT, label], 0.0)
    for start in range(0, window.class_count, LANE_COUNT):
        store(trial.class_probabilities, start, load(outputs[CONTEXT_KNN_OUTPUT], start))


_run_loop = build_prequential_loop(
    Model, Workspace, has_capacity, observe, predict, learn, compute_zero_one_loss, consult_prior
)


@entry_point
def run_batch(work: int, batch: Batch, done: int, events: int) -> tuple[int, int]:
    """Run the prequential loop with the workspace at the address `work`."""
    return _run_loop(work, batch, done, events)
