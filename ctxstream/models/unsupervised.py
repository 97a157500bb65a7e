"""The unsupervised task: the field tests and a test of their joint distribution, no learner."""

import math

from ctxstream.drift.change_attribution import estimate_onset
from ctxstream.drift.events import Cause, Event, open_context
from ctxstream.drift.fields import detector, neighbour_search, neighbour_test
from ctxstream.drift.fields.detector import FieldDetector, FieldScratch
from ctxstream.drift.fields.instance_index import (
    LEVEL_COUNT,
    InstanceIndex,
    find_onset,
    record_instance,
)
from ctxstream.drift.fields.neighbour_attribution import describe_window_fields
from ctxstream.drift.fields.neighbour_search import WINDOW_SIZE, FieldWindow, Neighbours
from ctxstream.drift.fields.neighbour_test import NeighbourTest
from ctxstream.jit.decorators import entry_point, kernel
from ctxstream.jit.deterministic_math import log
from ctxstream.jit.simd import LANE_COUNT
from ctxstream.jit.struct_layout import FloatArray
from ctxstream.models.batch import Batch
from ctxstream.models.prequential_loop import (
    NO_CLASS,
    PrequentialModel,
    PrequentialWorkspace,
    build_prequential_loop,
    compute_zero_one_loss,
)
from ctxstream.settings.model import ModelSettings

_WINDOW_CAPACITIES = (LANE_COUNT, 64)  # before `WINDOW_SIZE`; a new key stays small
_MAX_KEPT_ROW_COUNT = 32  # of a field alarm's run, for the next context: its onset is uncertain


class Model(PrequentialModel):
    """The state of one key."""

    field_detector: FieldDetector
    instance_index: InstanceIndex
    field_window: FieldWindow
    neighbour_test: NeighbourTest


class Workspace(PrequentialWorkspace):
    """The settings and buffers that all keys share."""

    field_detector: FieldScratch
    neighbours: Neighbours


def create_workspace(settings: ModelSettings) -> Workspace:
    """Return a workspace configured from `settings`."""
    work = Workspace.allocate()
    work.field_detector.log_arl = log(float(settings.trials_between_false_alarms))
    return work


def compute_sizes(
    settings: ModelSettings, column_count: int, class_count: int, model: Model | None
) -> dict[str, int]:
    """Return the array dimensions that `model`, or a new key, needs for its next instance."""
    row_count = model.field_window.row_count if model else 0
    field_count = model.encoder.field_count if model else 0
    return detector.compute_sizes(model.field_detector if model else None, field_count) | {
        "window_rows": next((size for size in _WINDOW_CAPACITIES if size > row_count), WINDOW_SIZE),
        "index_levels": LEVEL_COUNT,
    }


def get_weights(model: Model, settings: ModelSettings, names: list[str]) -> dict[str, float]:
    """Return no weights, since there are no experts."""
    return {}


@kernel
def has_capacity(model: Model, column_count: int, label: float) -> bool:
    """Return whether `model` can take the next instance without being resized."""
    window = model.field_window
    has_slot = (
        window.row_count < len(window.nearest_keys) or len(window.nearest_keys) == WINDOW_SIZE
    )
    return has_slot and detector.has_capacity(model.field_detector, model.encoder.field_count)


@kernel
def observe(model: Model, work: Workspace, fields: FloatArray, event: Event) -> bool:
    """Test an instance. Return True if `event` describes a change."""
    instance, field_detector, scratch = work.instance, model.field_detector, work.field_detector
    number, window = instance.number, model.field_window
    # Without trials, the positions in an event count instances.
    record_instance(model.instance_index, number, number - 1, instance.offset, instance.timestamp)
    has_field_alarm = detector.observe_instance(
        field_detector,
        scratch,
        fields,
        model.encoder.is_categorical,
        instance.monitored_prediction,
        instance.monitored_is_class,
        instance.timestamp,
        1.0,
    )
    joint_run_length = _test_joint_distribution(model, work, fields)
    if not has_field_alarm and not joint_run_length:
        return False
    run_length = joint_run_length or field_detector.run_length
    event["cause"] = Cause.FEATURES.value
    detector.describe_change(field_detector, scratch, run_length, event)
    if joint_run_length:
        first, onset = model.neighbour_test.context_start, window.row_count - run_length
        is_categorical = model.encoder.is_categorical
        describe_window_fields(
            window, is_categorical, first, onset, event, scratch.sample, scratch.values
        )
    kept_row_count = joint_run_length or min(run_length, _MAX_KEPT_ROW_COUNT)
    neighbour_test.restart_neighbour_test(model.neighbour_test, window, kept_row_count)
    find_onset(model.instance_index, run_length, number, number, instance.offset, event)
    run_length = number - event["onset"] + 1
    statistic = scratch.log_arl if joint_run_length else max(field_detector.statistic, 1.0)
    estimate_onset(event, number, 2, run_length, run_length / statistic)
    event["error_before"] = event["error_after"] = math.nan
    open_context(model.counters, event, number)
    return True


@kernel
def _test_joint_distribution(model: Model, work: Workspace, fields: FloatArray) -> int:
    """Add the instance to the window. Return the run length of an alarm, or 0."""
    window, test, neighbours = model.field_window, model.neighbour_test, work.neighbours
    size = neighbour_test.count_context_rows(test, window)
    neighbour_search.start_search(window, neighbours, len(fields))
    for field in range(window.field_count):
        value = fields[field] if field < len(fields) else math.nan
        is_categorical = model.encoder.is_categorical[field] != 0
        is_compared = detector.is_plain_field(model.field_detector, field)
        neighbour_search.add_field(window, neighbours, field, value, is_categorical, is_compared)
    neighbour_search.finish_search(window, neighbours, size)
    return neighbour_test.update_neighbour_test(test, neighbours, size, work.field_detector.log_arl)


@kernel
def predict(model: Model, work: Workspace, values: FloatArray) -> None:
    """Write that there is no prediction."""
    work.answer.prediction, work.answer.confidence = NO_CLASS, 0.0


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
    """Ignore a label. The engine drops labels before they reach this model."""
    return False


_run_loop = build_prequential_loop(
    Model, Workspace, has_capacity, observe, predict, learn, compute_zero_one_loss
)


@entry_point
def run_batch(work: int, batch: Batch, done: int, events: int) -> tuple[int, int]:
    """Run the prequential loop with the workspace at the address `work`."""
    return _run_loop(work, batch, done, events)
