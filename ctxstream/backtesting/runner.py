"""Drives the engine from batches of rows. The command line and the Python API share it."""

from collections.abc import Callable, Sequence
from itertools import batched
from operator import attrgetter

import numpy as np

from ctxstream.backtesting.advice import generate_advice
from ctxstream.backtesting.baselines import Baselines
from ctxstream.backtesting.label_delay import LabelDelay, NumberedInstance
from ctxstream.backtesting.metrics import BacktestMetrics
from ctxstream.backtesting.scored_batch import ScoredBatch
from ctxstream.backtesting.segment_validation import validate_segment_fields
from ctxstream.backtesting.summary import Summary
from ctxstream.dictionary_encoding import DictionaryArray, find_missing
from ctxstream.engine import Engine, limits
from ctxstream.errors import UsageError
from ctxstream.readers.batches import ReadReport, Rows, TableRows
from ctxstream.settings import Settings
from ctxstream.types import Incident, InvalidRecordError

_VALUES_PER_BATCH = 20_000  # as Python objects, few enough to stay in the CPU cache


class Backtest:
    """Call `add` for each batch of rows, then `finish`. Memory does not grow with the input.

    Args:
        settings: Incidents are detected if `time_field` is set.
        label_delay: The number of rows by which each label arrives late.
        engine: The engine to continue; by default a new one.
    """

    def __init__(
        self, settings: Settings, label_delay: int = 0, engine: Engine | None = None
    ) -> None:
        if not 0 <= label_delay < settings.max_waiting:
            raise UsageError(
                f"the label delay must be from 0 to {settings.max_waiting - 1:,}: "
                "at max_waiting (--max-waiting) and above, labels would expire"
            )
        self.metrics = BacktestMetrics(settings.task)
        self.incidents: list[Incident] = []
        self.observers: list[Callable[[ScoredBatch], object]] = [self.metrics.add]
        self._settings, self._engine = settings, engine or Engine(settings)
        self._baselines = Baselines(settings.task == "regression", settings.max_waiting)
        self._label_delay = LabelDelay(label_delay) if label_delay else None
        self._monitor = None
        if settings.time_field and not engine:
            from ctxstream.incidents import IncidentMonitor

            self._monitor = IncidentMonitor(settings)

    def add(self, rows: Rows, report: ReadReport) -> None:
        """Process `rows`. Rows that the engine rejects go to `report.reject_row`."""
        if self._monitor and not self.metrics.keys:
            validate_segment_fields(self._settings, rows, report)
        rejected_lines = set() if self.try_columnar(rows) else self.add_row_by_row(rows, report)
        if rows.contexts is not None:
            self._add_true_contexts(rows, rows.contexts, rejected_lines)

    def try_columnar(self, rows: Rows) -> bool:
        """Process `rows` as columns, which is fastest. False: the engine is unchanged."""
        if not isinstance(rows, TableRows) or self._label_delay or _needs_ids(rows):
            return False
        try:
            result = self._engine.process_table(
                rows.keys,
                rows.features,
                rows.labels,
                timestamps=rows.timestamps,
                monitored_predictions=rows.monitored_predictions,
            )
        except InvalidRecordError:
            return False
        self._publish(
            ScoredBatch(
                result.rows,
                rows.keys,
                None,
                rows.labels,
                self._baselines.compute_losses(rows.keys, rows.labels),
                result.events,
                lambda: result.build_predictions(rows.ids),
            )
        )
        return True

    def add_row_by_row(self, rows: Rows, report: ReadReport) -> set[int]:
        """Process `rows` as instances, and return the line numbers of the rejected ones."""
        rejected_lines: set[int] = set()
        numbered = zip(rows.line_numbers.tolist(), rows.iter_instances(), strict=True)
        size = max(100, _VALUES_PER_BATCH // (len(report.features) + 1))
        for batch in batched(numbered, size, strict=False):
            delayed = self._label_delay.apply(batch) if self._label_delay else batch
            rejected_lines |= self._process_instances(delayed, report)
        return rejected_lines

    def finish(self, report: ReadReport) -> None:
        """Deliver the delayed labels, and close the last windows of incident detection."""
        if self._label_delay:
            self._process_instances(self._label_delay.flush(), report)
        if self._monitor:
            self.incidents += self._monitor.finish()

    def summarize(self, report: ReadReport) -> Summary:
        """Return the summary of all rows so far."""
        summary = self.metrics.summarize(self._engine)
        summary.skipped, summary.features = report.skipped_count, report.features
        summary.left_out = report.excluded_columns
        if self._monitor:
            summary.incidents = sum(event.status == "opened" for event in self.incidents)
            summary.late = self._monitor.late_event_count
        summary.advice = list(generate_advice(summary, self._settings))
        return summary

    def _process_instances(
        self, numbered: Sequence[NumberedInstance], report: ReadReport
    ) -> set[int]:
        result = self._engine.process([instance for _, instance in numbered])
        rejected_lines = set()
        line_numbers = {id(instance): line for line, instance in numbered if result.rejected}
        for instance, error in result.rejected:
            report.reject_row(line_numbers[id(instance)], error)
            rejected_lines.add(line_numbers[id(instance)])
        if rows := result.rows:
            keys, labels = DictionaryArray.of(rows.keys), DictionaryArray.of(rows.labels)
            ids = list(map(attrgetter("id"), result.predictions)) or None
            self._publish(
                ScoredBatch(
                    rows,
                    keys,
                    ids,
                    labels,
                    self._baselines.compute_losses(keys, labels, ids),
                    result.events,
                    lambda: result.predictions,
                )
            )
        return rejected_lines

    def _publish(self, batch: ScoredBatch) -> None:
        for observe in self.observers:
            observe(batch)
        if self._monitor:
            self.incidents += self._monitor.add(batch.rows, batch.events)

    def _add_true_contexts(
        self, rows: Rows, contexts: DictionaryArray, rejected_lines: set[int]
    ) -> None:
        if isinstance(rows, TableRows):
            keys, has_label = rows.keys, ~find_missing(rows.labels)
        else:
            keys = DictionaryArray.of(event.key for event in rows.events)
            has_label = np.array([event.label is not None for event in rows.events])
        if (is_accepted := ~np.isin(rows.line_numbers, list(rejected_lines))).any():
            self.metrics.add_true_contexts(
                keys[is_accepted], has_label[is_accepted], contexts[is_accepted]
            )


def _needs_ids(rows: TableRows) -> bool:
    """Return whether the engine must see the ids: to join late labels, or to reject one."""
    return rows.awaits_labels or max(map(len, map(str, rows.ids or [""]))) > limits.MAX_TEXT
