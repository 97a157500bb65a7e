"""Tests the error of a delayed model, which is trained only on rows at least `_DELAY` trials old.

On serially dependent rows an adaptive model follows a new labelling within a few trials, so its
error hardly moves. The delayed model's error stays high for `_DELAY` trials, which is long enough
to tell it from the bursts of errors in the key's own history.

The delayed model is a k-NN. In classification the loss is the lower of its loss and that of a
softmax regression, which remembers classes that have left the window.
"""

import math

import numpy as np

from ctxstream.drift.loss_monitor import (
    LossMonitor,
    MonitorSettings,
    bound_error,
    check_monitor,
    pause_monitor,
    update_monitor,
)
from ctxstream.drift.trial import Trial
from ctxstream.jit.array_ops import apply_softmax
from ctxstream.jit.decorators import kernel
from ctxstream.jit.dense_layer import apply_layer, train_layer
from ctxstream.jit.simd import LANE_COUNT, load, minimum, splat, where
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.distances import MAX_SORT_KEY, compute_neighbour_weights
from ctxstream.preprocessing.limits import MAX_CLASSES, MAX_COLUMNS
from ctxstream.preprocessing.robust_scaler import expand_tails
from ctxstream.preprocessing.sliding_window import (
    SLOT_MASK,
    TARGET_COLUMN,
    Row,
    Window,
    count_padded_classes,
    count_padded_rows,
    count_usable_rows,
    to_input,
)

_DELAY = 256
_MIN_TRAINING_ROWS = 64
_INITIAL_LEARNING_RATE, _MIN_LEARNING_RATE = 1.5, 0.01  # decays with the root of the row count
_NEGLIGIBLE_LOSS = 0.01  # of the k-NN; below this the softmax regression is not evaluated
_ERROR_FORGETTING_RATE = 1 / 2048
_MIN_ERROR = 0.02  # in scales of the target; a smaller one follows the spacing of the stored rows
_SETTINGS = MonitorSettings(
    scale_count=5,
    threshold_offset=1.0,
    min_increase=0.1,
    min_ratio=1.0,
    min_reference_blocks=20,
    max_reference_blocks=256,
    merges_alarms=True,
)


class State(Struct):
    """The history of the delayed model's loss, and the softmax regression."""

    monitor: LossMonitor
    training_count: int
    weights: FloatArray = array(np.float32, "columns", "class_lanes")
    biases: FloatArray = array(np.float32, "class_lanes")


class Scratch(Struct):
    """The delayed model's neighbours and their weights, and the softmax regression's buffers."""

    slots: IntArray = array(np.int32, LANE_COUNT)
    weights: FloatArray = array(np.float32, LANE_COUNT)
    inputs: FloatArray = array(np.float32, MAX_COLUMNS)
    probabilities: FloatArray = array(np.float32, MAX_CLASSES)


@kernel
def update(state: State, scratch: Scratch, trial: Trial, window: Window, row: Row) -> None:
    """Score the delayed model on `row`, whose `weighted_keys` are set."""
    loss = math.nan
    if count_usable_rows(window) >= _DELAY and not row.first_feature:
        _train_softmax(state, scratch, window)
    if count_usable_rows(window) >= _DELAY + _MIN_TRAINING_ROWS:
        _select_neighbours(scratch, window, row)
        if row.first_feature:
            error = _compute_error(scratch, window, row) * trial.target_scale
            loss = bound_error(state.monitor, error, _ERROR_FORGETTING_RATE)
        else:
            loss = 0.0
            for lane in range(LANE_COUNT):
                loss += scratch.weights[lane] * (window.labels[scratch.slots[lane]] != trial.label)
            if loss > _NEGLIGIBLE_LOSS:
                _predict_softmax(state, scratch, window, row.inputs)
                loss = min(loss, 1 - scratch.probabilities[trial.label])
    update_monitor(state.monitor, _SETTINGS, trial, loss)


@kernel
def _select_neighbours(scratch: Scratch, window: Window, row: Row) -> None:
    """Take the nearest old row of each lane: approximately the 16 nearest, in one pass."""
    nearest = splat(MAX_SORT_KEY)
    for start in range(0, count_padded_rows(window), LANE_COUNT):
        sort_keys = load(row.weighted_keys, start)
        nearest = where((sort_keys & SLOT_MASK) >= _DELAY, minimum(sort_keys, nearest), nearest)
    compute_neighbour_weights(nearest, window.row_count - 1, 1, scratch.slots, scratch.weights)


@kernel
def _predict_softmax(state: State, scratch: Scratch, window: Window, inputs: FloatArray) -> None:
    probabilities = scratch.probabilities[: count_padded_classes(window)]
    apply_layer(state.weights, state.biases, inputs[: window.width], probabilities)
    apply_softmax(probabilities, window.class_count)


@kernel
def _train_softmax(state: State, scratch: Scratch, window: Window) -> None:
    slot, inputs = (window.row_count - _DELAY) & SLOT_MASK, scratch.inputs[: window.width]
    for column in range(window.width):
        inputs[column] = to_input(window.values[column, slot])
    _predict_softmax(state, scratch, window, inputs)
    gradients = scratch.probabilities[: count_padded_classes(window)]
    gradients[window.labels[slot]] -= 1
    state.training_count += 1
    rate = max(_INITIAL_LEARNING_RATE / math.sqrt(state.training_count), _MIN_LEARNING_RATE)
    train_layer(state.weights, state.biases, inputs, gradients, rate)


@kernel
def _compute_error(scratch: Scratch, window: Window, row: Row) -> float:
    """Return the absolute error in scales of the target."""
    residual, targets = expand_tails(row.values[TARGET_COLUMN]), window.values[TARGET_COLUMN]
    for lane in range(LANE_COUNT):
        residual -= scratch.weights[lane] * expand_tails(targets[scratch.slots[lane]])
    return abs(residual) if abs(residual) > _MIN_ERROR else 0.0


@kernel
def check(state: State, trial: Trial, window: Window) -> None:
    """Propose an alarm if the loss has risen."""
    check_monitor(state.monitor, _SETTINGS, trial)
    trial.alarm.is_abrupt = state.monitor.statistic > 0 and state.monitor.run_length <= _DELAY / 2


@kernel
def reset(state: State, onset: int, stop: int) -> None:
    """Pause until the delayed model is accurate again."""
    pause_monitor(state.monitor)
    if state.monitor.statistic > 0:
        state.training_count = 0  # restores the high learning rate
