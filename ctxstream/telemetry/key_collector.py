"""Metrics labelled by key, with bounded cardinality."""

import time
from collections import OrderedDict
from itertools import islice
from threading import Lock

from prometheus_client import Metric
from prometheus_client.registry import Collector

from ctxstream.engine import Engine
from ctxstream.formatting import describe_effect, describe_reason
from ctxstream.settings.telemetry import TelemetrySettings
from ctxstream.telemetry.collector_context import CollectorContext
from ctxstream.types import Change, KeySummary

WINDOWS = ("cumulative", "decayed", "recent")
PartitionKey = tuple[int, str]


class KeyMetricsCollector(Collector):
    """Exports the latest changes, and the accuracy of a sample that favours changed keys.

    The poll loop only records values. Series are built at each scrape.
    """

    def __init__(
        self, context: CollectorContext, settings: TelemetrySettings, is_regression: bool
    ) -> None:
        self._definitions, self._group = context.definitions, context.group
        self._settings, self._is_regression = settings, is_regression
        self._lock = Lock()
        # Both are ordered from oldest to newest.
        self._changes: OrderedDict[PartitionKey, tuple[Change, float]] = OrderedDict()
        self._sample: OrderedDict[PartitionKey, KeySummary | None] = OrderedDict()

    def record_changes(self, partition: int, changes: list[Change]) -> None:
        """Replace each key's previous change, and evict the oldest beyond `metrics_changes`."""
        now = time.time()
        with self._lock:
            for change in changes:
                partition_key = partition, change.key
                self._changes[partition_key] = change, now
                self._changes.move_to_end(partition_key)
                self._sample.setdefault(partition_key, None)
                self._sample.move_to_end(partition_key)
            while len(self._changes) > self._settings.metrics_changes:
                self._changes.popitem(last=False)
            while len(self._sample) > self._settings.metrics_keys:
                self._sample.popitem(last=False)

    def refresh(self, partition: int, engine: Engine) -> None:
        """Update the sampled keys of `partition`, and add its keys up to `metrics_keys`."""
        limit = self._settings.metrics_keys
        with self._lock:
            for key in islice(engine.keys, limit):
                if len(self._sample) >= limit:
                    break
                self._sample.setdefault((partition, key), None)
            for key in [key for owner, key in self._sample if owner == partition]:
                # A key that has left memory is idle, and is not worth loading.
                summary = (
                    engine.get_summary(key, with_weights=False) if key in engine.keys else None
                )
                if summary and summary.trials:
                    self._sample[partition, key] = summary
                else:
                    del self._sample[partition, key]

    def remove_partition(self, partition: int) -> None:
        """Remove the series of all keys in `partition`."""
        with self._lock:
            for table in (self._changes, self._sample):
                for partition_key in [each for each in table if each[0] == partition]:
                    del table[partition_key]

    def collect(self) -> list[Metric]:
        """Build the metric families for one scrape."""
        with self._lock:
            changes, sample = list(self._changes.items()), list(self._sample.items())
        definitions = self._definitions
        latest, trials = definitions.key_change(), definitions.key_trials()
        quality = definitions.key_mse() if self._is_regression else definitions.key_accuracy()
        for partition_key, (change, committed_at) in changes:
            position = change.change_id, str(change.trial), str(change.onset)
            explanation = change.cause, describe_reason(change), describe_effect(change)
            latest.add_metric(
                (*self._build_labels(partition_key), *position, *explanation), committed_at
            )
        for partition_key, summary in sample:
            if summary is None:
                continue
            trials.add_metric(self._build_labels(partition_key), summary.trials)
            errors = summary.error, summary.decayed_error, summary.recent_error
            for window, error in zip(WINDOWS, errors, strict=True):
                value = error if self._is_regression else 1 - error
                quality.add_metric((*self._build_labels(partition_key), window), value)
        return [latest, trials, quality]

    def _build_labels(self, partition_key: PartitionKey) -> tuple[str, str, str]:
        return self._group, str(partition_key[0]), partition_key[1]
