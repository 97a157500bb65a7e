"""Metrics of incidents, exported by the one worker that merges window summaries."""

from collections.abc import Iterable
from threading import Lock
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client import Metric
from prometheus_client.registry import Collector

from ctxstream.formatting import escape_text
from ctxstream.telemetry.collector_context import CollectorContext
from ctxstream.types import Incident

MAX_INCIDENTS = 100
MAX_SUMMARY_LENGTH = 500
MIN_EXPORT_SECONDS = 120  # an incident that resolves sooner, as in a backlog, is still scraped
REDACTED_SUMMARY = "an incident is open: see the incidents topic"


class _MergerProgress(NamedTuple):
    stream_time: int | None
    late_count: int
    skipped_count: int


class IncidentCollector(Collector):
    """Exports open incidents and the merger's progress, between `start` and `stop`."""

    def __init__(self, context: CollectorContext) -> None:
        self._definitions, self._group, self._is_redacted, self._clock = context
        self._lock = Lock()
        self._incidents: dict[str, tuple[Incident, float]] = {}  # with the time of first export
        self._progress: _MergerProgress | None = None
        for status in ("opened", "updated", "resolved"):
            self._definitions.incident_events.labels(self._group, status)

    def start(self, open_incidents: Iterable[Incident]) -> None:
        """Export the incidents that were open in the restored state."""
        with self._lock:
            self._incidents = {each.incident_id: (each, self._clock()) for each in open_incidents}

    def stop(self) -> None:
        """Remove the series, which the partition's next owner exports."""
        with self._lock:
            self._incidents, self._progress = {}, None

    def record_incidents(self, events: Iterable[Incident]) -> None:
        """Record committed incident events."""
        with self._lock:
            for event in events:
                self._definitions.incident_events.labels(self._group, event.status).inc()
                previous, since = self._incidents.get(event.incident_id, (event, self._clock()))
                if event.status == "resolved":  # a page needs the fault's summary, not its end
                    event = replace(previous, status="resolved")
                self._incidents[event.incident_id] = event, since
            self._remove_resolved()

    def update_progress(self, stream_time: int | None, late_count: int, skipped_count: int) -> None:
        """Set the merger's stream time, in milliseconds, and its cumulative counts."""
        self._progress = _MergerProgress(stream_time, late_count, skipped_count)

    def collect(self) -> list[Metric]:
        """Build the metric families for one scrape."""
        with self._lock:
            self._remove_resolved()
            incidents, progress = [each for each, _ in self._incidents.values()], self._progress
        definitions, group = self._definitions, (self._group,)
        latest, open_count = definitions.incident(), definitions.open_incidents()
        stream_time = definitions.incident_stream_time()
        late, skipped = definitions.late_events(), definitions.skipped_windows()
        for incident in incidents[-MAX_INCIDENTS:]:
            summary = escape_text(incident.summary[:MAX_SUMMARY_LENGTH])
            summary = REDACTED_SUMMARY if self._is_redacted else summary
            labels = (*group, incident.incident_id, summary)
            latest.add_metric(labels, incident.timestamp / 1000)
        if progress is not None:
            open_count.add_metric(group, sum(each.status != "resolved" for each in incidents))
            if progress.stream_time is not None:
                stream_time.add_metric(group, progress.stream_time / 1000)
            late.add_metric(group, progress.late_count)
            skipped.add_metric(group, progress.skipped_count)
        return [latest, open_count, stream_time, late, skipped]

    def _remove_resolved(self) -> None:
        self._incidents = {
            incident_id: (incident, since)
            for incident_id, (incident, since) in self._incidents.items()
            if incident.status != "resolved" or self._clock() < since + MIN_EXPORT_SECONDS
        }
