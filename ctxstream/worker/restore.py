"""Restores a partition's store from the state topic, incrementally."""

import logging
import time
from concurrent.futures import Future

from confluent_kafka import KafkaException

from ctxstream.errors import CtxstreamError
from ctxstream.kafka.partition_reader import FetchResult
from ctxstream.serialization import Decoder
from ctxstream.state.changelog_format import (
    CHECKPOINT,
    MANIFEST,
    Checkpoint,
    CorruptStateError,
    Manifest,
    read_json_record,
)
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.worker import resume_validation, stored_settings
from ctxstream.worker.context import WorkerContext
from ctxstream.worker.resume_validation import BrokerOffsets
from ctxstream.worker.snapshot_scheduler import SnapshotScheduler
from ctxstream.worker.task import PartitionTask

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.1


class StateRestorer:
    """A non-blocking restore, which may be abandoned between any two calls."""

    def __init__(self, partition_id: int, store: SqliteStore, context: WorkerContext) -> None:
        self.partition_id, self.store = partition_id, store
        self._context = context
        self._offsets: BrokerOffsets | None = None
        self._request = self._submit_request(0)
        self._records_read = 0
        self._rejected_at: int | None = None

    def process_fetch(self, fetched: FetchResult) -> None:
        """Write fetched changelog records to the store."""
        changes = [(message.key() or b"", message.value()) for message in fetched.messages]
        self.store.write(changes, max(self.store.position, fetched.next_offset), is_restoring=True)
        self._records_read += len(changes)

    def advance(self) -> PartitionTask | None:
        """Return the task, ready to replay its input, once the store is complete."""
        reader = self._context.reader
        if (offsets := self._offsets or self._poll_response()) is None:
            return None
        start = max(self.store.position, offsets.state_first)
        if start >= offsets.state_end:
            reader.unassign(self.partition_id)
            return self._open_task_or_retry(offsets)
        if not reader.is_assigned(self.partition_id):
            reader.assign(self._context.topics.state.name, self.partition_id, start)
        return None

    def _submit_request(self, delay: float) -> Future[BrokerOffsets]:
        def fetch() -> BrokerOffsets:
            time.sleep(delay)
            self._context.topics.check_unchanged(self._context.cluster)
            return BrokerOffsets.fetch(self._context.cluster, self.partition_id)

        return self._context.background.submit(fetch)

    def _poll_response(self) -> BrokerOffsets | None:
        if not self._request.done():
            return None
        try:
            self._offsets = self._request.result()
        except KafkaException as error:
            clients = self._context.cluster.clients
            clients.raise_if_fatal(error.args[0])
            self._context.failure_timeout.record_failure(
                describe_read(self.partition_id), clients.format_error(error)
            )
            self._request = self._submit_request(RETRY_SECONDS)
            return None
        position, offsets = self.store.position, self._offsets
        if position and not offsets.state_first <= position <= offsets.state_end:
            raise CorruptStateError(
                "the copy on disk ends at an offset that the state topic does not have"
            )
        return self._offsets

    def _open_task_or_retry(self, offsets: BrokerOffsets) -> PartitionTask | None:
        """Raise a validation error only if the state topic's end offset is unchanged on a retry.

        A worker that was paused here may compare stale offsets with its successor's state.
        """
        try:
            task = self._open_task(offsets)
        except CtxstreamError:
            if self._rejected_at == offsets.state_end:
                raise
            self._rejected_at, self._offsets = offsets.state_end, None
            self._request = self._submit_request(0)
            return None
        log.info(
            "state restored", extra={"partition": self.partition_id, "records": self._records_read}
        )
        return task

    def _open_task(self, offsets: BrokerOffsets) -> PartitionTask:
        context, store, partition_id = self._context, self.store, self.partition_id
        settings, topics, decoder = context.settings, context.topics, context.decoder
        stored = read_json_record(store.get, MANIFEST, Manifest)
        checkpoint = read_json_record(store.get, CHECKPOINT, Checkpoint)
        manifest = stored_settings.build_manifest(settings, topics.input)
        self._validate(stored, checkpoint or Checkpoint(), manifest, offsets)
        start = resume_validation.find_resume_checkpoint(partition_id, checkpoint, offsets)

        is_migrating = start.has_state and stored != manifest
        if stored and is_migrating:
            settings = stored_settings.restore_settings(stored, settings, store)
            decoder = Decoder(settings)
            changed = stored_settings.list_changed_settings(stored, manifest)
            log.info(
                "switching settings at the committed offset",
                extra={
                    "partition": partition_id,
                    "offset": start.committed_position.offset,
                    "settings": ",".join(changed),
                    "algorithm_version": manifest.algorithm_version,
                    "stored_algorithm_version": stored.algorithm_version,
                },
            )
        snapshots = SnapshotScheduler(
            settings, partition_id, store, start, topics.record_bytes, topics.retention_seconds
        )
        task = PartitionTask(partition_id, store, snapshots, decoder, start)
        task.is_migrating, task.end_offset = is_migrating, offsets.end
        task.has_skip_records = stored is None or stored.algorithm_version > 1
        if manifest != stored or not offsets.by_worker:
            task.manifest_records = stored_settings.encode_manifest(
                manifest, store, topics.record_bytes
            )
        return task

    def _validate(
        self,
        stored: Manifest | None,
        checkpoint: Checkpoint,
        current: Manifest,
        offsets: BrokerOffsets,
    ) -> None:
        source = self._context.topics.input
        if (found := self.store.count_keys()) != checkpoint.key_count:
            expected = checkpoint.key_count
            raise CorruptStateError(f"{found} keys have a snapshot; the checkpoint has {expected}")
        if stored is None:
            if checkpoint.has_state:
                raise CorruptStateError("the manifest is missing")
            return
        resume_validation.check_group(stored, current.group)
        if checkpoint.has_state:
            resume_validation.check_input_topic(stored, source)
            stored_settings.check_fixed_settings(stored, current)
        if checkpoint.has_state or (offsets.by_worker and stored.input_topic_id == source.id):
            resume_validation.check_partition_count(stored, source)


def check_new_partitions(context: WorkerContext) -> None:
    """Raise if partitions were added without `ctxstream rescale`. Blocks.

    A new partition has no manifest that would show this, so partition 0's is read.
    """
    cluster, topics = context.cluster, context.topics
    state_topic, value = topics.state.name, None
    if cluster.get_end_offset(state_topic, topics.input.partitions - 1) == 0:
        start, end = (
            cluster.get_first_offset(state_topic, 0),
            cluster.get_end_offset(state_topic, 0),
        )
        for message in context.reader.scan(state_topic, 0, start, end):
            if message.key() == MANIFEST:
                value = message.value()
    stored = read_json_record(lambda _: value, MANIFEST, Manifest)
    if stored and stored.input_topic_id == topics.input.id:
        resume_validation.check_partition_count(stored, topics.input)


def describe_read(partition: int) -> str:
    """Return the `FailureTimeout` operation name for reading `partition`."""
    return f"read partition {partition}"
