"""Merges the window summaries of all partitions, and publishes incidents."""

import logging
import time

from confluent_kafka import KafkaException, Message

from ctxstream.incidents import IncidentMerger
from ctxstream.incidents.watermarks import FINAL_IDLE_MARKER_COUNT
from ctxstream.kafka.partition_reader import get_offset
from ctxstream.kafka.transactional_producer import TransactionalProducer
from ctxstream.serialization import encode
from ctxstream.state import changelog_format
from ctxstream.state.changelog_format import Lookup, Record
from ctxstream.telemetry.incident_collector import IncidentCollector
from ctxstream.types import Incident
from ctxstream.worker.context import WorkerContext
from ctxstream.worker.stages.base import Stage
from ctxstream.worker.stages.state import (
    INCIDENT_CHECKPOINT,
    IncidentCheckpoint,
    build_incident_chunk_name,
)
from ctxstream.worker.stages.summaries import IDLE_MARKER, SummaryKey
from ctxstream.worker.stages.summary_reader import SummaryReader

log = logging.getLogger(__name__)

RECORD_OVERHEAD_BYTES = 256  # a chunk's name and header
MAX_POLL_SECONDS = 0.05  # of merging, before the worker's tasks run again
MAX_RECOVERY_SECONDS = 3  # of merging since the last snapshot, which a crash would repeat
MAX_SNAPSHOT_AGE_SECONDS = 3600  # far below the summaries topic's retention
SNAPSHOT_BYTES_PER_SECOND = 4 << 20  # the most that consecutive snapshots may write
MAX_START_DELAY_MS = 300_000  # between the first summaries of two partitions
# Shares of the merger's capacity for open windows.
RESUME_FILL_RATIO, DEFER_FILL_RATIO, CRITICAL_FILL_RATIO = 0.25, 0.5, 0.75


class IncidentStage(Stage):
    """Runs the `IncidentMerger`, for which the summaries topic is the write-ahead log.

    Incidents are committed only together with a snapshot of the merger. Recovery reads on from
    the snapshot, so it cannot repeat an incident, even if the settings have changed.
    """

    def __init__(self, context: WorkerContext, lookup: Lookup, metrics: IncidentCollector) -> None:
        self._context, self._metrics = context, metrics
        self._topic = context.topics.summaries
        stored = changelog_format.read_json_record(lookup, INCIDENT_CHECKPOINT, IncidentCheckpoint)
        self._checkpoint = self._prepared = stored or IncidentCheckpoint()
        self._merger = self._load_merger(lookup)
        is_same_topic = self._checkpoint.topic_id == self._topic.id
        self._reader = SummaryReader(context, self._checkpoint.offsets if is_same_topic else [])
        self._start_times = dict(self._checkpoint.start_times)
        self._incidents: list[Incident] = []
        self._merge_seconds = 0.0  # since the last snapshot
        self._snapshot_time = self._next_snapshot_time = time.monotonic()
        self._has_snapshot_prepared = False
        self._drain_markers: list[bytes] | None = None  # their keys, until they are committed
        self._drain_offset: int | None = None
        self._has_deferred = False  # since the drain markers were created
        metrics.start(self._merger.open_incidents)

    @property
    def has_output(self) -> bool:
        return bool(self._drain_markers)

    @property
    def is_fully_saved(self) -> bool:
        return not self._merge_seconds

    def poll(self) -> bool:
        started, elapsed = time.monotonic(), 0.0
        while elapsed < MAX_POLL_SECONDS and (summary := self._reader.read()):
            self._merge(*summary)
            self._apply_backpressure()
            elapsed = max(time.monotonic() - started, 1e-6)
        self._merge_seconds += elapsed
        merger = self._merger
        self._metrics.update_progress(
            merger.stream_time, merger.late_event_count, merger.skipped_window_count
        )
        return elapsed >= MAX_POLL_SECONDS

    def prepare(self, at_eof: bool, revoking: bool) -> list[Record]:
        self._has_snapshot_prepared = not self.is_fully_saved and (revoking or self._is_due())
        return self._encode_snapshot() if self._has_snapshot_prepared else []

    def send(self, producer: TransactionalProducer) -> None:
        for key in self._drain_markers or []:
            producer.send(self._topic.name, key, IDLE_MARKER, partition=0)
        if self._has_snapshot_prepared:
            records = ((event.incident_id, encode(event)) for event in self._incidents)
            producer.send_all(self._context.settings.incidents_topic, records)

    def on_commit(self) -> None:
        if self._drain_markers:
            self._drain_markers = []
        if self._has_snapshot_prepared:
            for incident in self._incidents:
                fields = {"incident_id": incident.incident_id, "summary": incident.summary}
                log.info("incident %s", incident.status, extra=fields)
            self._metrics.record_incidents(self._incidents)
            self._checkpoint, self._incidents = self._prepared, []
            self._merge_seconds, self._snapshot_time = 0.0, time.monotonic()

    def drain(self) -> bool:
        """Send the idle markers of all partitions at once, since all input is committed."""
        if self._drain_markers is None:
            count = self._context.topics.input.partitions
            keys = [SummaryKey(partition_id, count).encode() for partition_id in range(count)]
            self._drain_markers = keys * FINAL_IDLE_MARKER_COUNT
            self._has_deferred = bool(self._reader.deferred)
        if self._drain_markers:
            return False
        if self._drain_offset is None:
            try:
                self._drain_offset = self._context.cluster.get_end_offset(self._topic.name, 0)
            except KafkaException:
                return False
        if self._reader.position < self._drain_offset:
            return False
        if self._has_deferred:  # so some summaries were, or will be, merged after the markers
            self._drain_markers = self._drain_offset = None
        return not self._has_deferred

    def close(self) -> None:
        self._reader.close()
        self._metrics.stop()

    def _apply_backpressure(self) -> None:
        """Defer the partitions that are ahead, before the merger must drop open windows."""
        fill_ratio, reader = self._merger.fill_ratio, self._reader
        if not reader.deferred and fill_ratio < DEFER_FILL_RATIO:
            return
        watermarks = self._merger.watermarks
        oldest, newest = min(watermarks), max(watermarks)
        if fill_ratio < RESUME_FILL_RATIO or any(watermarks[p] == oldest for p in reader.deferred):
            reader.resume()
        if fill_ratio >= DEFER_FILL_RATIO:
            # Each resume costs a seek, so partitions that are only slightly ahead stay active.
            limit = (oldest + newest) // 2 if fill_ratio < CRITICAL_FILL_RATIO else oldest
            if ahead := {p for p, each in enumerate(watermarks) if each > limit} - reader.deferred:
                reader.defer_partitions(ahead)
                self._has_deferred = True

    def _merge(self, key: SummaryKey, message: Message) -> None:
        partition_id, partition_count = key
        if partition_id not in self._start_times:
            self._record_start(partition_id, message)
        self._merger.set_partition_count(partition_count)
        if delta := message.value():
            self._incidents += self._merger.add(partition_id, delta)
        else:
            self._incidents += self._merger.mark_idle(partition_id)

    def _record_start(self, partition_id: int, message: Message) -> None:
        """Discard the summaries so far if they lack this partition's events.

        In a rolling upgrade, a worker of a release without incidents processes events and sends
        no summaries. The rise in volume when it is replaced must not count as a change.
        """
        start_time = self._start_times[partition_id] = message.timestamp()[1]
        delay_ms = start_time - min(self._start_times.values())
        if self._merger.stream_time is None and delay_ms > MAX_START_DELAY_MS:
            self._merger = self._create_merger()
            self._reader = SummaryReader(self._context, [get_offset(message) + 1])

    def _is_due(self) -> bool:
        now = time.monotonic()
        return now >= self._next_snapshot_time and (
            bool(self._incidents)
            or self._merge_seconds > MAX_RECOVERY_SECONDS
            or now > self._snapshot_time + MAX_SNAPSHOT_AGE_SECONDS
        )

    def _load_merger(self, lookup: Lookup) -> IncidentMerger:
        names = map(build_incident_chunk_name, range(self._checkpoint.chunk_count))
        data = b"".join(changelog_format.decode_record(n, lookup(n) or b"").body for n in names)
        return IncidentMerger.load(data, self._context.settings) if data else self._create_merger()

    def _create_merger(self) -> IncidentMerger:
        return IncidentMerger(self._context.settings, self._context.topics.input.partitions)

    def _encode_snapshot(self) -> list[Record]:
        data = self._merger.dump()
        self._next_snapshot_time = time.monotonic() + len(data) / SNAPSHOT_BYTES_PER_SECOND
        size = self._context.topics.record_bytes - RECORD_OVERHEAD_BYTES
        records = [
            changelog_format.encode_record(build_incident_chunk_name(index), data[i : i + size])
            for index, i in enumerate(range(0, len(data), size))
        ]
        self._prepared = IncidentCheckpoint(
            self._topic.id, self._reader.list_offsets(), len(records), dict(self._start_times)
        )
        surplus = range(len(records), self._checkpoint.chunk_count)
        records += [(build_incident_chunk_name(index), None) for index in surplus]
        return [*records, changelog_format.encode_json_record(INCIDENT_CHECKPOINT, self._prepared)]
