"""The field monitor as a model uses it: fed with instances, and reporting change events."""

import math

import numpy as np

from ctxstream.drift.events import MONITORED_PREDICTION_FIELD, Cause, Event
from ctxstream.drift.fields import cycles
from ctxstream.drift.fields.attribution import describe_fields
from ctxstream.drift.fields.block_test import WARM_UP_ROW_COUNT, run_tests
from ctxstream.drift.fields.indicators import FIRST_DISTRIBUTION_LANE, MISSING, ZERO
from ctxstream.drift.fields.instance_index import LEVEL_COUNT
from ctxstream.drift.fields.monitor import FieldMonitor, find_top_field, get_run_length, record_row
from ctxstream.drift.fields.rate_test import find_best_alternative
from ctxstream.drift.fields.restart import (
    GRADUAL_RUN_LENGTH,
    WEAK_CORRELATION,
    is_same_drift,
    record_drift,
    restart_monitor,
)
from ctxstream.drift.quartiles import QUARTILE_SAMPLE_SIZE
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import to_int64
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array, round_up_capacity
from ctxstream.preprocessing.limits import MAX_COLUMNS

# The monitor starts after this many instances, so that a short-lived key never allocates it.
_SKIPPED_INSTANCE_COUNT = 64
_STRONG_CORRELATION = 0.5


class FieldDetector(Struct):
    """One key's field tests. The monitored model's prediction is tested as one more field."""

    monitor: FieldMonitor
    instance_count: int  # since the tests were added to the key
    has_predictions: int
    has_cycle: int  # whether some field follows a daily or weekly cycle
    prediction_position: int  # the prediction's index among the monitor's fields, plus 1; or 0
    run_length: int  # of the latest alarm, in instances
    statistic: float  # of the latest alarm, in nats


class FieldScratch(Struct):
    """The settings and buffers that all keys share."""

    log_arl: float  # the log of the setting `trials_between_false_alarms`
    values: FloatArray = array(np.float64, MAX_COLUMNS + 1)
    sample: FloatArray = array(np.float32, QUARTILE_SAMPLE_SIZE)


def compute_sizes(detector: FieldDetector | None, field_count: int) -> dict[str, int]:
    """Return the array dimensions that `detector`, or a new key, needs for its next instance."""
    if detector is None or detector.instance_count < _SKIPPED_INSTANCE_COUNT:
        return {"monitored_fields": 0, "cycle_fields": 0, "index_levels": 0}
    count = round_up_capacity(max(field_count + detector.has_predictions, 1))
    return {
        "monitored_fields": count,
        "cycle_fields": count if cycles.is_active(detector.monitor.cycles) else 0,
        "index_levels": LEVEL_COUNT,
    }


def is_warming_up(detector: FieldDetector) -> bool:
    """Return whether the field tests have seen too few instances to raise an alarm."""
    return detector.monitor.row_count < WARM_UP_ROW_COUNT


@kernel
def has_capacity(detector: FieldDetector, field_count: int) -> bool:
    """Return whether `detector` can take an instance of `field_count` fields as it is."""
    if detector.instance_count < _SKIPPED_INSTANCE_COUNT:
        return True
    monitor, count = detector.monitor, field_count + detector.has_predictions
    return max(count, 1) <= len(monitor.scores) and (
        count <= len(monitor.cycles.gains) or not cycles.is_active(monitor.cycles)
    )


@kernel
def observe_instance(
    detector: FieldDetector,
    scratch: FieldScratch,
    fields: FloatArray,
    is_categorical: IntArray,
    prediction: float,
    is_class: int,
    timestamp: float,
    shift_factor: float,
) -> bool:
    """Test an instance. Return whether there is a new change, for `describe_change` to describe.

    Args:
        detector: The state to update.
        scratch: The shared settings and buffers.
        fields: Per field: a number, the hash of a category, or NaN if the value is missing.
        is_categorical: One flag per field.
        prediction: The monitored model's prediction, or NaN.
        is_class: Whether `prediction` is the hash of a class.
        timestamp: The event time in epoch milliseconds, or NaN.
        shift_factor: See `run_tests`.
    """
    monitor = detector.monitor
    detector.instance_count += 1
    if detector.instance_count > _SKIPPED_INSTANCE_COUNT:
        # The first prediction only requests capacity, which the next instance then has.
        if detector.has_predictions and not detector.prediction_position:
            detector.prediction_position = monitor.field_count + 1
        if detector.prediction_position and not math.isnan(prediction):
            monitor.is_categorical[detector.prediction_position - 1] = is_class
    detector.has_predictions |= not math.isnan(prediction)
    if detector.instance_count <= _SKIPPED_INSTANCE_COUNT:
        return False
    count = _build_row(detector, scratch, fields, is_categorical, prediction)
    if not record_row(monitor, scratch.values[:count], timestamp):
        return False
    detector.has_cycle = cycles.has_cyclic_field(monitor.cycles)
    if not run_tests(monitor, scratch.log_arl, shift_factor):
        return False
    if is_same_drift(monitor):
        restart_monitor(monitor)
        return False
    field = find_top_field(monitor)
    lane = to_int64(monitor.top_lanes[field])
    alternative = find_best_alternative(monitor.tests, field, lane)
    detector.run_length = get_run_length(monitor, field, lane)
    detector.statistic = monitor.tests.statistics[field, alternative, lane]
    return True


@kernel
def _build_row(
    detector: FieldDetector,
    scratch: FieldScratch,
    fields: FloatArray,
    is_categorical: IntArray,
    prediction: float,
) -> int:
    """Write the monitor's row to `scratch.values`, and return its length."""
    position = detector.prediction_position
    count = max(len(fields) + (position > 0), position)
    for index in range(count):
        field = get_input_field(detector, index)
        if field == MONITORED_PREDICTION_FIELD:
            scratch.values[index] = prediction
        elif field < len(fields):
            scratch.values[index] = fields[field]
            detector.monitor.is_categorical[index] = is_categorical[field]
        else:
            scratch.values[index] = math.nan
    return count


@kernel
def get_input_field(detector: FieldDetector, index: int) -> int:
    """Return the input field, or `MONITORED_PREDICTION_FIELD`, of the monitor's field `index`."""
    if index + 1 == detector.prediction_position:
        return MONITORED_PREDICTION_FIELD
    return index - (0 < detector.prediction_position <= index)


@kernel
def is_plain_field(detector: FieldDetector, field: int) -> bool:
    """Return whether an input field has neither a cycle nor a strong autocorrelation."""
    monitor, index = detector.monitor, field + (0 < detector.prediction_position <= field + 1)
    if index >= monitor.field_count:
        return True
    return monitor.dependence.correlations[index] < _STRONG_CORRELATION and not cycles.is_cyclic(
        monitor.cycles, index
    )


@kernel
def is_plain_shift(detector: FieldDetector) -> bool:
    """Return whether the strongest evidence is for a shift in an independent field's values."""
    monitor = detector.monitor
    if monitor.field_count == 0:
        return False
    field = find_top_field(monitor)
    lane = monitor.top_lanes[field]
    is_shift = lane >= FIRST_DISTRIBUTION_LANE or lane == ZERO
    if lane != MISSING and not monitor.is_categorical[field]:  # a slow shift reaches the outliers
        is_shift |= get_run_length(monitor, field, to_int64(lane)) >= GRADUAL_RUN_LENGTH
    return bool(is_shift and monitor.dependence.correlations[field] < WEAK_CORRELATION)


@kernel
def describe_change(
    detector: FieldDetector, scratch: FieldScratch, run_length: int, event: Event
) -> None:
    """List the fields that moved in `event`, and restart the tests.

    It follows the alarm of any detector, whose evidence took `run_length` instances.
    """
    monitor = detector.monitor
    run_tests(monitor, scratch.log_arl, math.inf)
    event["moved"] = 0
    describe_fields(monitor, event, scratch.sample)
    for index in range(event["moved"]):
        event["moved_fields"][index] = get_input_field(detector, event["moved_fields"][index])
    if event["moved"]:
        is_output = event["moved_fields"][0] == MONITORED_PREDICTION_FIELD and event["moved"] == 1
        event["cause"] = Cause.MONITORED_MODEL.value if is_output else Cause.FEATURES.value
    record_drift(monitor, run_length)
    restart_monitor(monitor)
