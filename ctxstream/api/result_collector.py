"""Assembles a `Result` from the batches of a backtest."""

from collections import defaultdict
from itertools import compress
from typing import Any

import numpy as np

from ctxstream.api.results import Result
from ctxstream.backtesting.runner import Backtest
from ctxstream.backtesting.scored_batch import ScoredBatch
from ctxstream.backtesting.summary import Summary
from ctxstream.backtesting.timeline import TimelinePoints, extract_points
from ctxstream.dictionary_encoding import to_list
from ctxstream.settings import Settings
from ctxstream.types import Change, Id, Identified


class ResultCollector:
    """Observes `backtest`. A late label is entered in the row of its instance."""

    def __init__(self, backtest: Backtest, settings: Settings) -> None:
        self._backtest, self._settings = backtest, settings
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self._events: list[Change | Identified] = []
        self._points: list[TimelinePoints] = []
        self._pending_rows: dict[tuple[str, Id], int] = {}
        backtest.observers.append(self._add)

    def build_result(self, summary: Summary, library: str) -> Result:
        """Return all that was observed. `library` is the default of `Result.to_frame`."""
        columns, settings = self._columns, self._settings
        return Result(
            keys=columns["keys"],
            labels=columns["labels"],
            predictions=columns["predictions"],
            confidences=columns["confidences"],
            contexts=columns["contexts"],
            timestamps=columns["timestamps"] if settings.time_field else None,
            probabilities=columns["probabilities"] if settings.class_probabilities else None,
            events=self._events,
            incidents=self._backtest.incidents,
            summary=summary,
            _metrics=self._backtest.metrics,
            _points=self._points,
            _library=library,
        )

    def _add(self, batch: ScoredBatch) -> None:
        rows, settings = batch.rows, self._settings
        is_classification = settings.task == "classification"
        columns: dict[str, list[Any]] = {
            "keys": batch.keys.tolist(),
            "labels": to_list(batch.labels),
            "predictions": rows.predictions,
            "confidences": rows.confidences.tolist() if is_classification else [None] * len(rows),
            "contexts": rows.contexts.tolist(),
        }
        if settings.time_field:
            integers = np.nan_to_num(rows.timestamps).astype(np.int64).astype(object)
            integers[np.isnan(rows.timestamps)] = None
            columns["timestamps"] = integers.tolist()
        if settings.class_probabilities:
            columns["probabilities"] = rows.get_probabilities()
        if batch.ids is None:
            for name, values in columns.items():
                self._columns[name] += values
        else:
            self._add_with_late_labels(batch, columns)
        self._events += batch.events
        self._points.append(extract_points(batch))

    def _add_with_late_labels(self, batch: ScoredBatch, columns: dict[str, list[Any]]) -> None:
        is_kept, late_labels, row_count = [], {}, len(self._columns["keys"])
        for key, id, label in zip(columns["keys"], batch.ids or (), columns["labels"], strict=True):
            instance_row = None if id is None else self._pending_rows.pop((key, id), None)
            is_kept.append(instance_row is None or label is None)
            if instance_row is not None and label is not None:
                late_labels[instance_row] = label
                continue
            if id is not None and label is None:
                self._pending_rows[key, id] = row_count
            row_count += 1
        for name, values in columns.items():
            self._columns[name] += compress(values, is_kept)
        for row, label in late_labels.items():
            self._columns["labels"][row] = label
