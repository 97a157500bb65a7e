"""The `paper` preset: pair experts, weighted majority, and one of the paper's two change rules."""

import math

import numpy as np

from ctxstream.drift.events import Cause, Event, open_context
from ctxstream.experts.feature_pairs import count_pairs, select_pairs
from ctxstream.jit.array_ops import round_up_to_lanes
from ctxstream.jit.bit_packing import count_trailing_zeros
from ctxstream.jit.decorators import entry_point, kernel
from ctxstream.jit.deterministic_math import fill
from ctxstream.jit.simd import (
    LANE_COUNT,
    load,
    minimum,
    pack_mask,
    reduce_min,
)
from ctxstream.jit.struct_layout import FloatArray, IntArray, array
from ctxstream.models.batch import Batch
from ctxstream.models.paper import definitions
from ctxstream.models.paper.change_rules import Rules, RuleSettings, reset_rules, update_rules
from ctxstream.models.paper.weighted_majority import compute_weighted_vote
from ctxstream.models.prequential_loop import (
    NO_CLASS,
    PrequentialModel,
    PrequentialWorkspace,
    build_prequential_loop,
    compute_zero_one_loss,
    set_probabilities,
)
from ctxstream.preprocessing.limits import MAX_CLASSES, MAX_COLUMNS
from ctxstream.settings.model import ModelSettings

MAX_PAIRS = 496  # all the pairs of 32 features


class Model(PrequentialModel):
    """The state of one key: a window of unscaled rows, and each pair expert's loss."""

    rules: Rules
    width: int
    class_count: int
    values: FloatArray = array(np.float64, "columns", "window")  # oldest first
    labels: IntArray = array(np.int16, "window")
    pairs: IntArray = array(np.uint16, "pairs", 2)
    losses: IntArray = array(np.int64, "pairs")


class Workspace(PrequentialWorkspace):
    """The settings, and buffers that all keys share."""

    rules: RuleSettings
    powers: FloatArray = array(np.float64, "powers")
    squares: FloatArray = array(np.float64, MAX_COLUMNS, "window_lanes")
    votes: IntArray = array(np.int64, MAX_PAIRS)
    support: FloatArray = array(np.float64, MAX_CLASSES)


def create_workspace(settings: ModelSettings) -> Workspace:
    """Return a workspace configured from `settings`."""
    # Weights below 1e-20 vanish from a sum of floats; the vote compares those by their losses.
    powers = math.ceil(math.log(1e-20, settings.beta)) + 2
    work = Workspace.allocate(powers=powers, window_lanes=round_up_to_lanes(settings.window))
    work.powers[:] = np.cumprod([1.0] + [settings.beta] * (powers - 1))
    work.rules.by_epsilon = settings.detector == "epsilon"
    work.rules.q, work.rules.quorum = settings.q, settings.quorum
    work.rules.epsilon = settings.epsilon
    return work


def compute_sizes(
    settings: ModelSettings, column_count: int, class_count: int, model: Model | None
) -> dict[str, int]:
    """Return the array dimensions of a model with `column_count` columns."""
    columns = max(column_count, 1)
    return {"columns": columns, "window": settings.window, "pairs": count_pairs(columns, MAX_PAIRS)}


def get_weights(model: Model, settings: ModelSettings, names: list[str]) -> dict[str, float]:
    """Return each pair expert's normalised weight. `names` are the column names."""
    if not model.width:
        return {}
    count = count_pairs(model.width, MAX_PAIRS)
    weights = settings.beta ** (model.losses[:count] - model.losses[:count].min())
    experts = [f"{names[first]}, {names[second]}" for first, second in model.pairs[:count].tolist()]
    return dict(zip(experts, (weights / weights.sum()).tolist(), strict=True))


@kernel
def has_capacity(model: Model, width: int, label: float) -> bool:
    """Return whether `model` can take a row of `width` columns without being resized."""
    return width <= len(model.values)


@kernel
def observe(model: Model, work: Workspace, fields: FloatArray, event: Event) -> bool:
    """Return False: the published algorithm detects changes from labels alone."""
    return False


@kernel
def predict(model: Model, work: Workspace, values: FloatArray) -> None:
    """Write the weighted majority of the pair experts to the workspace."""
    stored_count = min(model.metrics.trials, len(model.labels))
    if stored_count == 0 or model.width == 0:
        work.answer.prediction, work.answer.confidence = NO_CLASS, 0.0
        return
    for column in range(model.width):
        value, stored, squares = values[column], model.values[column], work.squares[column]
        # A missing query value adds 0; a missing stored value excludes that row.
        if math.isfinite(value):
            for row in range(stored_count):
                square = (stored[row] - value) * (stored[row] - value)
                squares[row] = square if square < math.inf else math.inf
        else:
            fill(squares[:stored_count], 0.0)
        fill(squares[stored_count : round_up_to_lanes(stored_count)], math.inf)
    count = count_pairs(model.width, MAX_PAIRS)
    votes, support = work.votes[:count], work.support[: model.class_count]
    for expert in range(count):
        first, second = work.squares[model.pairs[expert, 0]], work.squares[model.pairs[expert, 1]]
        votes[expert] = model.labels[_find_nearest(first, second, stored_count)]
    winner = compute_weighted_vote(votes, model.losses[:count], work.powers, support)
    work.answer.prediction, work.answer.confidence = winner, support[winner]
    set_probabilities(work.answer, support)


@kernel
def _find_nearest(first: FloatArray, second: FloatArray, rows: int) -> int:
    """Return the oldest row that minimises the sum of two columns' squared differences."""
    minima = load(first, 0) + load(second, 0)
    for start in range(LANE_COUNT, rows, LANE_COUNT):
        minima = minimum(load(first, start) + load(second, start), minima)
    lowest, nearest = reduce_min(minima), 0
    for start in range((rows - 1) & -LANE_COUNT, -1, -LANE_COUNT):
        bits = pack_mask(load(first, start) + load(second, start) == lowest)
        index = start + count_trailing_zeros(bits)
        nearest = index if bits else nearest
    return nearest


@kernel
def learn(
    model: Model,
    work: Workspace,
    values: FloatArray,
    label: float,
    loss: float,
    offset: int,
    event: Event,
) -> bool:
    """Train on the row that `predict` last saw. Return True if `event` describes a change."""
    trial, voter_count = model.metrics.trials, count_pairs(model.width, MAX_PAIRS)
    if len(values) > model.width:
        _add_columns(model, len(values))
    errors = work.votes[: count_pairs(model.width, MAX_PAIRS)]
    for expert in range(len(errors)):
        voted = work.answer.prediction != NO_CLASS and expert < voter_count
        errors[expert] = definitions.compute_loss(errors[expert] if voted else NO_CLASS, int(label))
        model.losses[expert] += errors[expert]
    _append_row(model, values, int(label))
    if not update_rules(model.rules, work.rules, errors, int(loss), trial, offset, event):
        return False
    reset_rules(model.rules)
    open_context(model.counters, event, trial)
    event["cause"], event["moved"] = Cause.ERRORS.value, 0
    return True


@kernel
def _add_columns(model: Model, width: int) -> None:
    """Add columns, missing in all stored rows. Their experts start with the lowest loss."""
    old_count = count_pairs(model.width, MAX_PAIRS)
    min_loss = model.losses[0]
    for expert in range(old_count):
        min_loss = min(min_loss, model.losses[expert])
    for expert in range(old_count, count_pairs(width, MAX_PAIRS)):
        model.losses[expert] = min_loss
    for column in range(model.width, width):
        for row in range(len(model.labels)):
            model.values[column, row] = math.nan
    select_pairs(model.pairs, width, MAX_PAIRS)
    model.width = width


@kernel
def _append_row(model: Model, values: FloatArray, label: int) -> None:
    window = len(model.labels)
    if model.metrics.trials > window:
        for column in range(model.width):
            _drop_oldest(model.values[column])
        _drop_oldest(model.labels)
    newest = min(model.metrics.trials, window) - 1
    for column in range(model.width):
        model.values[column, newest] = values[column]
    model.labels[newest] = label
    model.class_count = max(model.class_count, label + 1)


@kernel
def _drop_oldest(values: FloatArray | IntArray) -> None:
    for index in range(len(values) - 1):
        values[index] = values[index + 1]


_run_loop = build_prequential_loop(
    Model, Workspace, has_capacity, observe, predict, learn, compute_zero_one_loss
)


@entry_point
def run_batch(work: int, batch: Batch, done: int, events: int) -> tuple[int, int]:
    """Run the prequential loop with the workspace at the address `work`."""
    return _run_loop(work, batch, done, events)
