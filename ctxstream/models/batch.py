"""The arrays through which a batch of rows enters and leaves compiled code."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ctxstream.drift.events import EVENT
from ctxstream.jit.struct_layout import FloatArray, IntArray


class RowHeader(IntEnum):
    """The float64 values that precede a row's fields. NaN stands for none."""

    FIELD_COUNT = 0
    LABEL = 1  # a class index or a target
    OFFSET = 2  # -1: none
    TIMESTAMP = 3
    SOURCE = 4  # NEW_INSTANCE, QUERY, or the row of this batch whose late label this is
    PUBLISHED_PREDICTION = 5  # for the late label of an earlier batch's instance
    INSTANCE_NUMBER = 6  # likewise
    MONITORED_PREDICTION = 7
    MONITORED_TARGET = 8  # the label, encoded as the monitored prediction is


class Score(IntEnum):
    """The rows of `Batch.scores`."""

    PREDICTION = 0
    CONFIDENCE = 1
    LOSS = 2
    MONITORED_LOSS = 3


class Counter(IntEnum):
    """The rows of `Batch.counters`."""

    CONTEXT = 0
    TRIAL = 1
    INSTANCE = 2
    COLUMN_COUNT = 3  # set even for the row at which the loop stops
    START = 4  # the index of the row's header in `Batch.values`


HEADER_SIZE = len(RowHeader)
SCORE_COUNT, COUNTER_COUNT = len(Score), len(Counter)
NEW_INSTANCE = -1.0
QUERY = -2.0  # the features are no new instance: a late label, or `Engine.predict`
_MAX_EVENTS_PER_ROW = 2  # one from `observe` and one from `learn`
_NO_PROBABILITIES = np.empty((0, 0), np.float32)
_SINGLE_ROW_ORDER = np.zeros(1, np.int64)


class Batch(NamedTuple):
    """Rows of any mix of keys, and the arrays for their results, with one column a row."""

    addresses: IntArray  # of each row's model
    order: IntArray  # groups each key's rows, so that its model stays in the CPU cache
    values: FloatArray  # each row's header and fields
    row_stride: int  # 0: each row is as long as its header and fields
    scores: FloatArray
    counters: IntArray
    probabilities: FloatArray  # [row, class], NaN for unknown classes; empty unless requested
    events: Any  # EVENT records


class BatchFactory:
    """Allocates result arrays. Its batches share one event array, so they run one at a time."""

    def __init__(self) -> None:
        self._events = np.empty(0, EVENT)

    def create(
        self, addresses: IntArray, values: FloatArray, row_stride: int, class_count: int
    ) -> Batch:
        """Return a batch. A `class_count` above 0 requests class probabilities."""
        row_count, probabilities = len(addresses), _NO_PROBABILITIES
        if len(self._events) < _MAX_EVENTS_PER_ROW * row_count:
            self._events = np.empty(_MAX_EVENTS_PER_ROW * row_count, EVENT)
        if class_count:
            probabilities = np.full((row_count, class_count), np.nan, np.float32)
        return Batch(
            addresses,
            addresses.argsort(kind="stable") if row_count != 1 else _SINGLE_ROW_ORDER,
            values,
            row_stride,
            np.empty((SCORE_COUNT, row_count)),
            np.empty((COUNTER_COUNT, row_count), np.int64),
            probabilities,
            self._events,
        )
