"""The components that adaptive classification and regression share, and the order they run in."""

import math

from ctxstream.drift.change_attribution import record_trial
from ctxstream.drift.class_confusion_test import MAX_MONITORED_CLASSES
from ctxstream.drift.conformal_p_values import HISTORY_SIZE
from ctxstream.drift.context_pool import MAX_POOL_SIZE, ContextPool, PoolScratch
from ctxstream.drift.context_tracking import (
    KEEP,
    RECALL,
    RESTART,
    ContextTracker,
    TrackerScratch,
    handle_alarm,
    identify_context,
    store_pending_context,
)
from ctxstream.drift.detector import (
    Detector,
    DetectorScratch,
    begin_trial,
    detect_change,
    finish_trial,
    rescale_detector,
)
from ctxstream.drift.events import Event, Kind
from ctxstream.drift.fields import detector as field_detector
from ctxstream.drift.fields.detector import FieldDetector, FieldScratch
from ctxstream.drift.fields.instance_index import InstanceIndex
from ctxstream.drift.loss_monitor import MAX_BLOCK_COUNT
from ctxstream.drift.rank_correlation_test import MAX_CORRELATED_COLUMNS
from ctxstream.jit.array_ops import round_up_to_lanes
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import fill, log
from ctxstream.jit.simd import LANE_COUNT
from ctxstream.jit.struct_layout import FloatArray
from ctxstream.models.adaptive import field_changes
from ctxstream.models.prequential_loop import PrequentialModel, PrequentialWorkspace
from ctxstream.preprocessing.quantization import quantize_column, quantize_newest_block
from ctxstream.preprocessing.robust_scaler import (
    SAMPLE_SIZE,
    Refit,
    RobustScaler,
    rescale_values,
    transform_value,
    transform_values,
    update_scaler,
)
from ctxstream.preprocessing.sliding_window import (
    TARGET_COLUMN,
    WINDOW_SIZE,
    Row,
    Window,
    append_row,
    count_stored_rows,
    set_value,
    to_input,
)
from ctxstream.settings.model import ModelSettings

_POLICIES = {"keep": KEEP, "restart": RESTART, "recall": RECALL}
_WINDOW_CAPACITIES = (LANE_COUNT, 64, 256, 512)  # before `WINDOW_SIZE`; a new key stays small


class AdaptiveModel(PrequentialModel):
    """The state of one key, without its ensemble."""

    scaler: RobustScaler
    window: Window
    detector: Detector
    tracker: ContextTracker
    pool: ContextPool
    field_detector: FieldDetector
    instance_index: InstanceIndex
    field_change_instance: int  # at which the field tests last reported a change
    field_onset_instance: int  # of that change
    label_balance: float  # positive while most recent instances carry their label


class AdaptiveWorkspace(PrequentialWorkspace):
    """The settings and buffers that all keys share, without the ensemble's."""

    row: Row
    refit: Refit
    detector: DetectorScratch
    tracker: TrackerScratch
    pool: PoolScratch
    field_detector: FieldScratch


def configure_workspace(work: AdaptiveWorkspace, settings: ModelSettings) -> None:
    """Copy `settings` to the shared components of `work`."""
    work.tracker.on_change = _POLICIES[settings.on_change]
    work.row.first_feature = work.tracker.first_feature = settings.task == "regression"
    work.field_detector.log_arl = log(float(settings.trials_between_false_alarms))


def compute_sizes(
    model: AdaptiveModel | None, column_count: int, class_count: int
) -> dict[str, int]:
    """Return the array dimensions that `model`, or a new key, needs for its next trial."""
    row_count, column_count = model.window.row_count if model else 0, max(column_count, 1)
    capacity = next((size for size in _WINDOW_CAPACITIES if size > row_count), WINDOW_SIZE)
    field_sizes = field_detector.compute_sizes(
        model.field_detector if model else None, model.encoder.field_count if model else 0
    )
    return field_sizes | {
        "columns": column_count,
        "column_lanes": round_up_to_lanes(column_count),
        "classes": class_count,
        "class_lanes": round_up_to_lanes(class_count),
        "channels": round_up_to_lanes(max(column_count, class_count)),
        "monitored_classes": min(class_count, MAX_MONITORED_CLASSES),
        "monitored_class_lanes": min(round_up_to_lanes(class_count), MAX_MONITORED_CLASSES),
        "correlated_columns": min(column_count, MAX_CORRELATED_COLUMNS),
        "correlated_column_lanes": min(round_up_to_lanes(column_count), MAX_CORRELATED_COLUMNS),
        "rows": capacity,
        # Columns exactly 4 kB apart would all map to the same cache set.
        "stride": capacity + LANE_COUNT * (capacity == WINDOW_SIZE),
        "history": min(capacity, HISTORY_SIZE),
        "blocks": capacity * MAX_BLOCK_COUNT // WINDOW_SIZE,
        "sample": min(capacity, SAMPLE_SIZE),
        "pool_size": max(_compute_pool_size(model), len(model.pool.contexts)) if model else 0,
    }


@kernel
def _compute_pool_size(model: AdaptiveModel) -> int:
    return min(model.pool.context_count + (model.tracker.pending_stop > 0), MAX_POOL_SIZE)


@kernel
def has_capacity(model: AdaptiveModel, width: int, label: int) -> bool:
    """Return whether `model` can take a row of `width` columns and class `label` as it is."""
    window = model.window
    return (
        (window.row_count < len(window.labels) or len(window.labels) == WINDOW_SIZE)
        and width <= len(window.values)
        and label < len(model.tracker.gradual_drift.class_frequency_direction)
        and _compute_pool_size(model) <= len(model.pool.contexts)
        and field_detector.has_capacity(model.field_detector, model.encoder.field_count)
    )


@kernel
def scale_features(model: AdaptiveModel, row: Row, features: FloatArray) -> None:
    """Write the scaled `features` to `row`."""
    first, stop = row.first_feature, model.window.width
    scaled_values, inputs = row.values[first:stop], row.inputs[first:stop]
    transform_values(model.scaler, first, features, scaled_values)
    for index in range(len(inputs)):
        inputs[index] = to_input(scaled_values[index])


@kernel
def record_labelled_row(
    model: AdaptiveModel,
    work: AdaptiveWorkspace,
    values: FloatArray,
    label: int,
    loss: float,
    offset: int,
    event: Event,
) -> bool:
    """Update the scaler, the detector and the window with the current row.

    `values` holds every unscaled column. Return True if `event` describes a change or an
    identified context.
    """
    window, detector, tracker, row = model.window, model.detector, model.tracker, work.row
    if work.instance.number != model.field_change_instance:  # else the pool has not grown yet
        store_pending_context(tracker, model.pool, window)
    field_changes.set_trial_thresholds(model, work)
    begin_trial(detector, work.detector, window, row, label)
    is_rescaled = _update_scaling(model, work, values)
    work.detector.trial.monitored_score = work.instance.monitored_score
    work.detector.trial.target_scale = model.scaler.scales[TARGET_COLUMN]
    has_alarm = detect_change(detector, work.detector, window, row)
    record_trial(tracker.history, window.row_count, loss, offset)
    append_row(window, row, label)
    quantize_newest_block(window)
    finish_trial(detector, work.detector, window, is_rescaled)
    alarm = work.detector.trial.alarm
    if field_changes.is_reported(model, work):
        field_changes.skip_reported_trial(model, work)
    elif has_alarm:
        if handle_alarm(tracker, work.tracker, detector, alarm, window, offset, event):
            field_changes.describe_trial_change(model, work, event)
            field_changes.open_next_context(model, event)
            return True
        field_changes.merge_trial_alarm(model)
    return identify_context(tracker, work.tracker, model.pool, model.counters, window, event)


@kernel
def _update_scaling(model: AdaptiveModel, work: AdaptiveWorkspace, values: FloatArray) -> bool:
    """Add new columns and update the scaler. Return True if any stored value has changed."""
    scaler, window, pool = model.scaler, model.window, model.pool
    is_rescaled = len(values) > window.width
    for column in range(window.width, len(values)):
        fill(window.values[column], math.nan)
        for index in range(pool.context_count):
            fill(pool.values[index, column], math.nan)
    window.width = len(values)
    for column in range(len(values)):
        was_constant = scaler.scales[column] == 0
        is_refitted = update_scaler(scaler, column, values[column], work.refit)
        if is_refitted:
            is_rescaled = True
            stored = window.values[column, : count_stored_rows(window)]
            rescale_values(stored, work.refit)
            quantize_column(stored, window.width)
            rescale_detector(model.detector, column, work.refit)
            for index in range(pool.context_count):
                rescale_values(pool.values[index, column], work.refit)
                quantize_column(pool.values[index, column, : pool.row_counts[index]], window.width)
        if is_refitted or was_constant:
            set_value(work.row, column, transform_value(scaler, column, values[column]))
    return is_rescaled


@kernel
def should_reset(work: AdaptiveWorkspace, event: Event) -> bool:
    """Return whether the experts must be reset after `event`."""
    return bool(work.tracker.on_change == RESTART and event["kind"] == Kind.CHANGE.value)
