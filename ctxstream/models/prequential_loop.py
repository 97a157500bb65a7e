"""Prequential (test-then-train) evaluation of a batch of rows, in compiled code."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ctxstream.drift.events import ContextCounters, Event
from ctxstream.jit.decorators import kernel
from ctxstream.jit.struct_layout import FloatArray, Struct, array
from ctxstream.jit.struct_lowering import build_pointer_cast
from ctxstream.models.batch import HEADER_SIZE, NEW_INSTANCE, Batch, Counter, RowHeader, Score
from ctxstream.models.feature_encoder import (
    MIN_CATEGORY_HASH,
    EncoderScratch,
    FeatureEncoder,
    encode_row,
    update_encoder,
)
from ctxstream.models.monitored_loss import compute_monitored_loss
from ctxstream.models.prequential_metrics import (
    MonitoredMetrics,
    PrequentialMetrics,
    get_trial_timestamp,
    record_loss,
    record_timestamp,
)
from ctxstream.preprocessing.limits import MAX_CLASSES

NO_CLASS = -1  # the prediction of a classifier that has seen no label
NO_ESTIMATE = math.inf  # the prediction of a regressor that has seen no target
_CONFIDENCE_SCALE = 1e4  # more than four decimals would only lengthen the prediction event


class Answer(Struct):
    """A model's output for the current row."""

    prediction: float
    confidence: float
    class_count: int
    probabilities: FloatArray = array(np.float32, MAX_CLASSES)


class CurrentInstance(Struct):
    """What is known of the current row beside its features. NaN stands for none."""

    number: int  # counted per key from 1; for a late label, that of its instance
    timestamp: float
    offset: int  # -1: none
    label: float
    monitored_prediction: float
    monitored_is_class: int  # whether `monitored_prediction` is a category hash
    monitored_loss: float  # 0/1 loss or squared error
    monitored_score: float  # the same, but the Brier score for a probability
    encoded: EncoderScratch


class PrequentialModel(Struct):
    """The base of every model: the state of one key that the loop itself uses."""

    metrics: PrequentialMetrics
    monitored_metrics: MonitoredMetrics
    counters: ContextCounters
    encoder: FeatureEncoder


class PrequentialWorkspace(Struct):
    """The base of every workspace."""

    answer: Answer
    instance: CurrentInstance


@kernel
def _keep_answer(model: Any, work: Any, fields: FloatArray) -> None:
    pass


def build_prequential_loop(
    model_type: type[PrequentialModel],
    workspace_type: type[PrequentialWorkspace],
    has_capacity: Callable[..., bool],
    observe: Callable[..., bool],
    predict: Callable[..., None],
    learn: Callable[..., bool],
    compute_loss: Callable[[float, float], float],
    adjust_answer: Callable[..., None] = _keep_answer,
) -> Callable[[int, Batch, int, int], tuple[int, int]]:
    """Build the observe, predict, score and learn loop for one type of model.

    The loop takes and returns the counts of finished rows and of events. It stops before a row
    whose model must be resized, and continues from there when it is called again.

    Args:
        model_type: The struct at each row's address.
        workspace_type: The struct at the address that the loop takes first.
        has_capacity: `(model, column_count, label)`: whether the model's arrays fit the row.
        observe: `(model, work, fields, event)`, called once for each instance, when its features
            arrive. Returns whether it filled in `event`.
        predict: `(model, work, columns)`: fills in `work.answer`, and leaves the model unchanged.
        learn: `(model, work, columns, label, loss, offset, event)`, called after `predict` if the
            row has a label. Returns whether it filled in `event`.
        compute_loss: `(prediction, label)`.
        adjust_answer: `(model, work, fields)`, called after `predict`. May change `work.answer`.
    """
    is_regression = compute_loss is compute_squared_error
    cast_model, cast_workspace = build_pointer_cast(model_type), build_pointer_cast(workspace_type)

    @kernel
    def run_loop(address: int, batch: Batch, done_count: int, event_count: int) -> tuple[int, int]:
        if done_count == 0:
            _find_row_starts(batch)
        work = cast_workspace(address)
        instance = work.instance
        while done_count < len(batch.order):
            row = batch.order[done_count]
            model = cast_model(batch.addresses[row])
            header = batch.values[batch.counters[Counter.START.value, row] :]
            fields = header[HEADER_SIZE : HEADER_SIZE + int(header[RowHeader.FIELD_COUNT.value])]
            label, encoder = header[RowHeader.LABEL.value], model.encoder
            if len(fields) > encoder.field_count:
                batch.counters[Counter.COLUMN_COUNT.value, row] = encoder.column_count
                break
            encode_row(encoder, instance.encoded, fields, not math.isnan(label))
            columns = instance.encoded.columns[: instance.encoded.column_count]
            batch.counters[Counter.COLUMN_COUNT.value, row] = len(columns)
            if len(columns) > len(encoder.column_fields):
                break
            if not has_capacity(model, len(columns), label):
                break
            is_new = header[RowHeader.SOURCE.value] == NEW_INSTANCE
            encoder.instance_count += is_new
            _load_instance(instance, batch, header, encoder.instance_count)
            event = batch.events[event_count]
            _reset_event(event)
            if is_new and observe(model, work, fields, event):
                _finish_event(event, model, row)
                event_count += 1
            predict(model, work, columns)
            adjust_answer(model, work, fields)
            prediction = _store_answer(batch, row, header, work.answer)
            loss = math.nan
            if not math.isnan(label):
                update_encoder(encoder, instance.encoded, fields)
                loss = compute_loss(prediction, label)
                record_timestamp(model.metrics, instance.timestamp)
                record_loss(model.metrics, loss)
                if not math.isnan(instance.monitored_prediction):
                    _score_monitored_prediction(model, instance, header, is_regression)
                event = batch.events[event_count]
                _reset_event(event)
                if learn(model, work, columns, label, loss, instance.offset, event):
                    if math.isnan(event["onset_timestamp"]):
                        onset = event["onset"]
                        event["onset_timestamp"] = get_trial_timestamp(model.metrics, onset)
                    _finish_event(event, model, row)
                    event_count += 1
            batch.scores[Score.LOSS.value, row] = loss
            batch.scores[Score.MONITORED_LOSS.value, row] = instance.monitored_loss
            batch.counters[Counter.INSTANCE.value, row] = instance.number
            batch.counters[Counter.TRIAL.value, row] = model.metrics.trials
            batch.counters[Counter.CONTEXT.value, row] = model.counters.context + 1
            done_count += 1
        return done_count, event_count

    return run_loop


@kernel
def _find_row_starts(batch: Batch) -> None:
    starts, start = batch.counters[Counter.START.value], 0
    for row in range(len(starts)):
        starts[row] = start
        length = HEADER_SIZE + int(batch.values[start + RowHeader.FIELD_COUNT.value])
        start += max(batch.row_stride, length)


@kernel
def _load_instance(
    instance: CurrentInstance, batch: Batch, header: FloatArray, number: int
) -> None:
    if header[RowHeader.SOURCE.value] >= 0:
        number = batch.counters[Counter.INSTANCE.value, int(header[RowHeader.SOURCE.value])]
    elif not math.isnan(header[RowHeader.INSTANCE_NUMBER.value]):
        number = int(header[RowHeader.INSTANCE_NUMBER.value])
    instance.number, instance.label = number, header[RowHeader.LABEL.value]
    instance.timestamp = header[RowHeader.TIMESTAMP.value]
    instance.offset = int(header[RowHeader.OFFSET.value])
    instance.monitored_prediction = header[RowHeader.MONITORED_PREDICTION.value]
    instance.monitored_is_class = 1 <= instance.monitored_prediction / MIN_CATEGORY_HASH < 2
    instance.monitored_loss = instance.monitored_score = math.nan


@kernel
def _store_answer(batch: Batch, row: int, header: FloatArray, answer: Answer) -> float:
    """Return the prediction to score: for a late label, the one that was published."""
    predictions, prediction = batch.scores[Score.PREDICTION.value], answer.prediction
    if header[RowHeader.SOURCE.value] >= 0:
        prediction = predictions[int(header[RowHeader.SOURCE.value])]
    elif not math.isnan(header[RowHeader.PUBLISHED_PREDICTION.value]):
        prediction = header[RowHeader.PUBLISHED_PREDICTION.value]
    predictions[row] = prediction
    confidence = np.rint(answer.confidence * _CONFIDENCE_SCALE) / _CONFIDENCE_SCALE
    batch.scores[Score.CONFIDENCE.value, row] = confidence
    if answer.prediction != NO_CLASS:
        for index in range(min(batch.probabilities.shape[1], answer.class_count)):
            batch.probabilities[row, index] = answer.probabilities[index]
    return prediction


@kernel
def _score_monitored_prediction(
    model: PrequentialModel, instance: CurrentInstance, header: FloatArray, is_regression: bool
) -> None:
    prediction, metrics = instance.monitored_prediction, model.monitored_metrics
    if is_regression:
        loss = score = (prediction - instance.label) ** 2
    else:
        target = header[RowHeader.MONITORED_TARGET.value]
        loss, score = compute_monitored_loss(
            metrics.positive_class, prediction, target, instance.label
        )
    instance.monitored_loss, instance.monitored_score = loss, score
    if not math.isnan(loss):
        record_loss(metrics, loss)


@kernel
def _reset_event(event: Event) -> None:
    event["onset"], event["onset_timestamp"] = 0, math.nan


@kernel
def _finish_event(event: Event, model: PrequentialModel, row: int) -> None:
    event["row"], event["trial"] = row, model.metrics.trials
    event["instance"] = model.encoder.instance_count
    event["context"] = model.counters.context + 1


@kernel
def set_probabilities(answer: Answer, probabilities: FloatArray) -> None:
    """Copy the probability of each known class to `answer`."""
    answer.class_count = len(probabilities)
    for index in range(len(probabilities)):
        answer.probabilities[index] = probabilities[index]


@kernel
def compute_zero_one_loss(prediction: float, label: float) -> float:
    """Return 1 for a wrong class and 0 for the right one."""
    return 1.0 if prediction != label else 0.0


@kernel
def compute_squared_error(estimate: float, target: float) -> float:
    """Return the squared error, or 0 for `NO_ESTIMATE`: any other value would bias the mean."""
    return 0.0 if estimate == NO_ESTIMATE else (estimate - target) ** 2
