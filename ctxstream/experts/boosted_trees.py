"""Online gradient-boosted trees: the expert with a long memory, for classes and for numbers.

At growing intervals the oldest trees are replaced by new ones, fitted to the residuals on the
window. Between fits every trial takes a gradient step on the leaf values. On a key where the trees
lower the ensemble's loss, an archive of up to 8,192 rows of one byte a field replaces the window.
On a key where they do not, they are suspended and their memory is released.

The owner of the window calls `window_encoding.describe_columns` on `Scratch.layout` before each
trial. Outputs are class probabilities or, in regression, one z-score.
"""

import math

import numpy as np

from ctxstream.experts.boosting.forest import (
    MAX_LEAVES,
    Forest,
    clear_forest,
    compute_forest_sizes,
    predict_row,
    update_leaves,
)
from ctxstream.experts.boosting.quantization import MISSING_CODE
from ctxstream.experts.boosting.rescaling import update_scales
from ctxstream.experts.boosting.training import Trainer, add_trees, get_leaf_limit
from ctxstream.experts.boosting.tree_growth import MAX_TRAINING_ROWS
from ctxstream.experts.boosting.window_encoding import (
    LAG_COUNT,
    MAX_TARGET_Z_SCORE,
    ColumnLayout,
    FieldScales,
    compute_z_scores,
    encode_row,
    encode_window,
)
from ctxstream.experts.scheduling import (
    REVIEW_INTERVAL,
    Schedule,
    get_averaging_rate,
    is_suspended,
    record_contribution,
    suspend_unless_contributing,
)
from ctxstream.jit.array_ops import apply_softmax, fill_zeros, round_up_to_lanes
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import clip, log
from ctxstream.jit.simd import LANE_COUNT
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.preprocessing.sliding_window import (
    TARGET_COLUMN,
    WINDOW_SIZE,
    Row,
    Window,
    count_padded_classes,
)

OUTPUT_NAMES = ("tree",)
IS_CALIBRATED = True
_TREE_COUNT, _TREES_PER_FIT = 32, 4
_MIN_FIT_INTERVAL, _MAX_FIT_INTERVAL = LANE_COUNT, 2048
_LEAF_STEP = 0.003
_MIN_GRADIENT = 0.01  # a smaller one is not worth a pass over the trees
_ARCHIVE_START_ROW = 2 * WINDOW_SIZE  # until then a key stays small
_LOSS_HORIZON, _RECENT_LOSS_RATE = 2048, 1 / 32
_OBSOLETE_LOSS_RATIO = 1.5
_MIN_CONTRIBUTION_SHARE = 0.03  # higher than for other experts, as the trees cost more
_MIN_REVIEW_TRIALS = 2 * REVIEW_INTERVAL
# Trees that are about as good as the ensemble get a full archive before they must contribute.
_COMPETITIVE_MARGIN, _MIN_IMPROVABLE_LOSS = 0.12, 0.05
_LONG_CONTEXT_TRIALS, _CHECK_TRIALS = 2048, 256
_SUSPENSION_FACTOR = 8  # trials of suspension for each trial run


class State(Struct):
    """The trees, and the rows that they are fitted to."""

    is_enabled: int  # by the settings
    schedule: Schedule
    forest: Forest
    scales: FieldScales
    first_row: int  # earlier rows belong to a context that has ended
    learned_row_count: int  # since the last reset
    onset: int  # of the latest change
    last_check_row: int  # until which a rise in the loss is attributed to that change
    next_fit_row: int
    mean_loss: float
    recent_loss: float
    recent_treeless_loss: float  # of the ensemble without the trees
    archived_row_count: int  # rows ever archived; the archive is a ring buffer
    archive_codes: IntArray = array(np.int8, "tree_fields", "archive_rows")
    archive_targets: FloatArray = array(np.float32, "archive_rows")


class Scratch(Struct):
    """The current row's codes and leaves, and space for fitting."""

    layout: ColumnLayout
    trainer: Trainer
    row_codes: IntArray = array(np.int8, MAX_COLUMNS + LAG_COUNT)
    row_leaves: IntArray = array(np.uint8, _TREE_COUNT)
    window_codes: IntArray = array(np.int8, MAX_COLUMNS + LAG_COUNT, WINDOW_SIZE + LANE_COUNT)
    window_targets: FloatArray = array(np.float32, WINDOW_SIZE)


@kernel
def _plan_capacity(state: State, row_count: int) -> tuple[int, int, int]:
    """Return the trees, leaves a tree and archive rows that the next trial needs."""
    if not state.is_enabled or row_count < LANE_COUNT or is_suspended(state.schedule, row_count):
        return 0, 1, 0
    if row_count < 4 * LANE_COUNT:
        return 3 * _TREES_PER_FIT, get_leaf_limit(0), 0
    if row_count < _ARCHIVE_START_ROW or state.learned_row_count < WINDOW_SIZE:
        is_small = row_count < WINDOW_SIZE // 2
        return _TREE_COUNT, get_leaf_limit(WINDOW_SIZE // 2 if is_small else WINDOW_SIZE), 0
    is_small = state.archived_row_count < MAX_TRAINING_ROWS // 2
    return _TREE_COUNT, MAX_LEAVES, MAX_TRAINING_ROWS // 2 if is_small else MAX_TRAINING_ROWS


def compute_tree_sizes(
    state: State | None, row_count: int, field_count: int, output_count: int
) -> dict[str, int]:
    """Return the array dimensions for the next trial. `field_count` excludes the lags."""
    trees, leaves, rows = _plan_capacity(state, row_count) if state else (0, 1, 0)
    field_count, output_count = (field_count + LAG_COUNT, output_count) if trees else (0, 0)
    return compute_forest_sizes(field_count, output_count, trees, leaves) | {"archive_rows": rows}


@kernel
def has_capacity(state: State, row_count: int, field_count: int) -> bool:
    """Return whether the arrays have the dimensions that `compute_tree_sizes` would return."""
    forest, (trees, leaves, rows) = state.forest, _plan_capacity(state, row_count)
    return (
        len(forest.split_counts) == trees
        and len(state.archive_targets) == rows
        and (trees == 0 or forest.leaf_values.shape[2] == leaves)
        and (trees == 0 or len(forest.is_categorical) >= field_count + LAG_COUNT)
    )


@kernel
def is_fitted(state: State) -> bool:
    """Return whether there are any trees."""
    return state.forest.grown_tree_count > 0 and len(state.forest.split_counts) > 0


@kernel
def predict_scores(
    state: State, scratch: Scratch, window: Window, row: Row, scores: FloatArray
) -> None:
    """Write the forest's score for each output to `scores`. Requires `is_fitted`."""
    encode_row(scratch.layout, state.scales, window, row, scratch.row_codes)
    predict_row(state.forest, scratch.row_codes, scratch.row_leaves, scores)


@kernel
def predict(state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray) -> None:
    """Output the softmax of the scores; it is uniform before the first fit."""
    probabilities = outputs[0, : count_padded_classes(window)]
    fill_zeros(probabilities)
    if is_fitted(state):
        predict_scores(state, scratch, window, row, probabilities[: window.class_count])
    apply_softmax(probabilities, window.class_count)


@kernel
def learn(
    state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray, label: int
) -> None:
    """Take a gradient step on the leaves of the row, and fit new trees if they are due."""
    for output in range(window.class_count if is_fitted(state) else 0):
        gradient = (output == label) - outputs[0, output]
        if abs(gradient) > _MIN_GRADIENT:
            update_leaves(state.forest, scratch.row_leaves, output, _LEAF_STEP * gradient)
    _finish_trial(state, scratch, window, float(label), -log(outputs[0, label] + 1e-4))


@kernel
def learn_target(state: State, scratch: Scratch, window: Window, row: Row, score: float) -> None:
    """The same for regression. `row` has the scaled target, and `score` was predicted for it."""
    target = residual = 0.0
    if is_fitted(state):
        scaled = float(row.values[TARGET_COLUMN])
        z_score = compute_z_scores(scratch.layout, state.scales, TARGET_COLUMN, scaled)
        target = clip(z_score, MAX_TARGET_Z_SCORE)
        residual = target - score
        update_leaves(state.forest, scratch.row_leaves, 0, _LEAF_STEP * residual)
    _finish_trial(state, scratch, window, target, residual * residual)


@kernel
def _finish_trial(
    state: State, scratch: Scratch, window: Window, target: float, loss: float
) -> None:
    layout, forest = scratch.layout, state.forest
    if len(forest.split_counts) == 0:
        return
    state.learned_row_count += 1
    state.mean_loss += get_averaging_rate(state.learned_row_count, _LOSS_HORIZON) * (
        loss - state.mean_loss
    )
    state.recent_loss += _RECENT_LOSS_RATE * (loss - state.recent_loss)
    capacity = len(state.archive_targets)
    if capacity and state.archived_row_count:
        slot = state.archived_row_count % capacity
        for field in range(layout.field_count):
            state.archive_codes[field, slot] = scratch.row_codes[field]
        state.archive_targets[slot] = target
        state.archived_row_count += 1
    is_archive_due = capacity > 0 and state.archived_row_count == 0
    if window.row_count >= state.next_fit_row or is_archive_due:
        _fit_trees(state, scratch, window)


@kernel
def _fit_trees(state: State, scratch: Scratch, window: Window) -> None:
    layout, forest, capacity = scratch.layout, state.forest, len(state.archive_targets)
    codes = state.archive_codes if capacity else scratch.window_codes
    targets = state.archive_targets if capacity else scratch.window_targets
    row_count = min(state.archived_row_count, capacity)
    update_scales(layout, state.scales, window.width, forest, codes, targets[:row_count])
    if row_count == 0:
        oldest_row = max(window.row_count - WINDOW_SIZE, window.first_usable_row)
        first_row = round_up_to_lanes(max(oldest_row, state.first_row))
        row_count = window.row_count - first_row
        if row_count < LANE_COUNT:
            return
        encode_window(layout, state.scales, window, first_row, codes, targets)
        state.archived_row_count = min(row_count, capacity)
    for field in range(layout.field_count):
        forest.is_categorical[field] = layout.last_codes[field] != MISSING_CODE
    codes, trainer = codes[: layout.field_count], scratch.trainer
    add_trees(trainer, forest, codes, targets, row_count, window.class_count, _TREES_PER_FIT)
    interval = min(state.learned_row_count, row_count) // 3
    state.next_fit_row = window.row_count + min(max(interval, _MIN_FIT_INTERVAL), _MAX_FIT_INTERVAL)


@kernel
def review_schedule(state: State, row_count: int, contribution: float, loss: float) -> bool:
    """Record one trial's `contribution` and the ensemble's `loss`.

    Return True if the trees have been suspended, and so discarded.
    """
    schedule = state.schedule
    record_contribution(schedule, contribution, loss, _LOSS_HORIZON)
    treeless_loss = loss + contribution
    state.recent_treeless_loss += _RECENT_LOSS_RATE * (treeless_loss - state.recent_treeless_loss)
    trial_count, loss = schedule.trial_count, schedule.mean_ensemble_loss
    if trial_count < _MIN_REVIEW_TRIALS or trial_count % REVIEW_INTERVAL:
        return False
    margin = _COMPETITIVE_MARGIN * math.sqrt(_MIN_REVIEW_TRIALS / trial_count)
    is_competitive = state.mean_loss < (1 + margin) * loss
    if is_competitive and loss > _MIN_IMPROVABLE_LOSS and trial_count < MAX_TRAINING_ROWS:
        return False
    # Jitter, from the low digits of the loss: keys of one age must not all refit at once.
    jitter = loss * 1e6 - int(loss * 1e6)
    suspension_trials = int(_SUSPENSION_FACTOR * trial_count * (0.75 + jitter / 2))
    if suspend_unless_contributing(schedule, row_count, _MIN_CONTRIBUTION_SHARE, suspension_trials):
        reset(state)
    return is_suspended(schedule, row_count)


@kernel
def follow_changes(state: State, window: Window) -> bool:
    """Restart from the onset of a change, and return True, if it has made the trees obsolete.

    They are if their loss is well above both its earlier level and the other experts' loss. After
    a long context they get a new trial period, even if suspended. Call at the end of every trial.
    """
    if state.onset != window.onset:
        if window.onset - state.onset >= _LONG_CONTEXT_TRIALS:
            state.schedule.resume_row = 0
            state.schedule.trial_count = min(state.schedule.trial_count, 1)
        state.onset, state.last_check_row = window.onset, window.row_count + _CHECK_TRIALS
    is_obsolete = (
        window.row_count <= state.last_check_row
        and state.recent_loss > _OBSOLETE_LOSS_RATIO * state.mean_loss + _MIN_IMPROVABLE_LOSS
        and state.recent_loss > _OBSOLETE_LOSS_RATIO * state.recent_treeless_loss
    )
    if is_obsolete:
        reset(state)
        state.first_row, state.last_check_row = window.onset, 0
    return is_obsolete


@kernel
def reset(state: State) -> None:
    """Discard the trees and the archive."""
    clear_forest(state.forest)
    state.archived_row_count = state.next_fit_row = state.learned_row_count = 0
    state.mean_loss = state.recent_loss = 0.0
