"""Records a worker's committed work as metrics, once for each batch."""

import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version

import prometheus_client

from ctxstream.engine import Engine
from ctxstream.settings.model import ModelSettings
from ctxstream.settings.telemetry import TelemetrySettings
from ctxstream.telemetry.class_collector import ClassMetricsCollector
from ctxstream.telemetry.collector_context import CollectorContext
from ctxstream.telemetry.health import Health
from ctxstream.telemetry.incident_collector import IncidentCollector
from ctxstream.telemetry.key_collector import KeyMetricsCollector
from ctxstream.telemetry.metric_definitions import MetricDefinitions
from ctxstream.types import BatchResult, Change, Identified

KEY_REFRESH_SECONDS = 1.0


class Metrics:
    """Updated by the poll loop only. Scrapes read `registry`, and never access the engine."""

    def __init__(
        self,
        group: str,
        settings: TelemetrySettings,
        model: ModelSettings,
        health: Health,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        # A `_created` series for each counter would double their number, and no query uses it.
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._group = group
        self._clock = clock
        self._definitions = definitions = MetricDefinitions()
        is_regression = model.task == "regression"
        is_redacted = not (settings.metrics_keys or settings.metrics_changes)
        context = CollectorContext(definitions, group, is_redacted, clock)
        self._keys = KeyMetricsCollector(context, settings, is_regression)
        self.incidents, self.classes = IncidentCollector(context), ClassMetricsCollector(context)
        self._loss, self._monitored_loss = (
            (definitions.squared_error, definitions.monitored_squared_error)
            if is_regression
            else (definitions.errors, definitions.monitored_errors)
        )
        self._unsaved_since: dict[int, float] = {}
        self._refreshed_at: dict[int, float] = {}

        self.registry = definitions.registry
        self.commit_seconds = definitions.commit.labels(group)
        self.snapshot_seconds = definitions.snapshot.labels(group)
        self.restore_seconds = definitions.restore.labels(group)
        definitions.poll_age.labels(group).set_function(health.get_poll_age)
        definitions.ready.labels(group).set_function(health.is_ready)
        definitions.build.labels(group, version("ctxstream"), model.preset, model.task).set(1)
        for collector in (self._keys, self.incidents, self.classes):
            self.registry.register(collector)
        prometheus_client.ProcessCollector(registry=self.registry)

    def add_partition(self, partition: int) -> None:
        """Start a partition's counters at zero, so that Prometheus sees their first increase."""
        self.record_commit(partition, 0, [], {})
        self._definitions.checkpoint_age.labels(self._group, partition).set_function(
            lambda: self._get_checkpoint_age(partition)
        )

    def record_commit(
        self,
        partition: int,
        record_count: int,
        results: Sequence[BatchResult],
        dead_letters: Mapping[str, int],
    ) -> None:
        """Count a committed transaction. Do not call it for an aborted one, or in recovery."""
        definitions, labels = self._definitions, (self._group, str(partition))
        events = [event for result in results for event in result.events]
        changes = [event for event in events if isinstance(event, Change)]
        recurrences = sum(event.recurring for event in events if isinstance(event, Identified))
        self._keys.record_changes(partition, changes)
        for counter, amount in (
            (definitions.instances, record_count),
            (
                definitions.predictions,
                sum(result.trials + result.unlabelled for result in results),
            ),
            (definitions.trials, sum(result.trials for result in results)),
            (self._loss, sum(result.errors + result.squared_error for result in results)),
            (definitions.expired, sum(result.expired for result in results)),
            (definitions.changes, len(changes)),
            (definitions.recurrences, recurrences),
        ):
            counter.labels(*labels).inc(amount)
        for cause, count in dead_letters.items():
            definitions.dead_letters.labels(*labels, cause).inc(count)
        if record_count:
            self._unsaved_since.setdefault(partition, self._clock())

    def record_monitored_loss(self, partition: int, trial_count: int, loss: float) -> None:
        """Count committed trials of the monitored model, and their summed loss."""
        self._definitions.monitored_trials.labels(self._group, partition).inc(trial_count)
        self._monitored_loss.labels(self._group, partition).inc(loss)

    def update_gauges(self, partition: int, engine: Engine, *, keys: int, lag: int) -> None:
        """Set a partition's gauges. Call it while `engine` holds committed work only."""
        labels = (self._group, str(partition))
        self._definitions.keys.labels(*labels).set(keys)
        self._definitions.waiting.labels(*labels).set(engine.pending_count)
        self._definitions.lag.labels(*labels).set(lag)
        now, last = self._clock(), self._refreshed_at.get(partition)
        if last is None or now - last >= KEY_REFRESH_SECONDS:
            self._refreshed_at[partition] = now
            self._keys.refresh(partition, engine)

    def record_checkpoint(self, partition: int) -> None:
        """Record that a checkpoint cycle of `partition` is complete."""
        self._unsaved_since.pop(partition, None)

    def remove_partition(self, partition: int) -> None:
        """Remove every series of a partition that was revoked or lost."""
        self._keys.remove_partition(partition)
        self._unsaved_since.pop(partition, None)
        self._refreshed_at.pop(partition, None)
        for family in self._definitions.by_partition:
            family.remove_by_labels({"partition": str(partition)})

    def _get_checkpoint_age(self, partition: int) -> float:
        since = self._unsaved_since.get(partition)
        return 0 if since is None else self._clock() - since
