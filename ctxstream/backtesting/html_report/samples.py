"""A field's values before and after an onset.

Which field and rows matter is known only after detection, so batches are spooled to a temporary
file and scanned once at the end. Memory use does not depend on the length of the input.
"""

import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ctxstream.backtesting.grouped_prefix_scan import GroupedScan, ScanState
from ctxstream.backtesting.incident_periods import IncidentPeriod
from ctxstream.backtesting.scored_batch import ScoredBatch
from ctxstream.dictionary_encoding import Column, DictionaryArray, Float64Array, Mask, to_list
from ctxstream.settings import Settings
from ctxstream.types import Change

SAMPLE_SIZE = 5000
_STEPS_BEFORE_CHANGE, _MIN_STEPS_AFTER_CHANGE = 1000, 100


class SpooledBatch(NamedTuple):
    """One entry for each row. `columns` holds the features, the label and the monitored output."""

    keys: DictionaryArray
    steps: Float64Array  # the key's trials, or without labels its instances, before the row
    timestamps: Float64Array
    is_instance: Mask
    is_trial: Mask
    columns: dict[str, Column]


@dataclass
class FieldSamples:
    """The last values of `field_name` before an onset, and the first ones after it."""

    field_name: str
    kind: str | None  # of the change
    select_rows: Callable[[SpooledBatch], tuple[Mask, Mask]]
    before: deque[Any] = field(default_factory=lambda: deque(maxlen=SAMPLE_SIZE))
    after: list[Any] = field(default_factory=list)


class RowSpool:
    """The rows of a backtest in a temporary file, which `close` deletes."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._step_counts: ScanState = {}

    def add(self, batch: ScoredBatch) -> None:
        """Append the rows of `batch`."""
        rows, settings = batch.rows, self._settings
        columns = {**rows.get_fields(), settings.label_field: batch.labels}
        if settings.prediction_field:
            columns[settings.prediction_field] = DictionaryArray.of(rows.monitored_predictions)
        steps = GroupedScan(batch.keys).sum_earlier(batch.is_step.astype(float), self._step_counts)
        spooled = batch.keys, steps, rows.timestamps, rows.is_instance, rows.is_trial, columns
        pickle.dump(SpooledBatch(*spooled), self._file)

    def close(self) -> None:
        """Delete the file."""
        self._file.close()

    def request_change_samples(self, change: Change) -> FieldSamples:
        """Return empty samples of the first field that `change` names, or else of the label."""
        onset = change.onset - 1
        stop = max(change.trial, onset + _MIN_STEPS_AFTER_CHANGE)

        def select_rows(batch: SpooledBatch) -> tuple[Mask, Mask]:
            steps = np.where(_match_value(batch.keys, change.key), batch.steps, np.nan)
            is_before = (steps >= onset - _STEPS_BEFORE_CHANGE) & (steps < onset)
            return is_before, (steps >= onset) & (steps < stop)

        name, kind = next(((each.field, each.kind) for each in change.features), (None, None))
        if change.cause == "monitored_model":
            name = name or self._settings.prediction_field
        return FieldSamples(name or self._settings.label_field, kind, select_rows)

    def request_incident_samples(self, period: IncidentPeriod) -> FieldSamples | None:
        """Return empty samples of the incident's first signal, or None if that is a rate."""
        incident, end = period.opened, period.end_timestamp or np.inf
        if (name := incident.signals[0].field) is None:
            return None

        def select_rows(batch: SpooledBatch) -> tuple[Mask, Mask]:
            times = batch.timestamps
            if segment := incident.segment:
                column = batch.columns.get(segment.field, batch.keys)
                times = np.where(_match_value(column, segment.value), times, np.nan)
            onset = incident.onset_timestamp
            return times < onset, (times >= onset) & (times < end)

        return FieldSamples(name, incident.signals[0].kind, select_rows)

    def fill_samples(self, requests: Sequence[FieldSamples]) -> None:
        """Scan the spooled rows once, and fill in `before` and `after` of each request."""
        for batch in self._read_batches() if requests else ():
            for samples in requests:
                is_label = samples.field_name == self._settings.label_field
                is_relevant = batch.is_trial if is_label else batch.is_instance
                column = batch.columns.get(samples.field_name)
                if column is None:
                    column = np.full(len(is_relevant), np.nan)
                before, after = (
                    np.flatnonzero(m & is_relevant) for m in samples.select_rows(batch)
                )
                samples.before.extend(to_list(column[before[-SAMPLE_SIZE:]]))
                samples.after += to_list(column[after[: SAMPLE_SIZE - len(samples.after)]])

    def _read_batches(self) -> Iterator[SpooledBatch]:
        size = self._file.tell()
        self._file.seek(0)
        while self._file.tell() < size:
            yield pickle.load(self._file)


def _match_value(column: Column, text: str) -> Mask:
    if not isinstance(column, DictionaryArray):
        column = DictionaryArray.of(to_list(column))
    return np.array([str(value) == text for value in column.values], bool)[column.codes]
