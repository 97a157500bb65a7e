"""Reads a group's state from the state topic, without joining the group."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Message

from ctxstream.errors import CtxstreamError
from ctxstream.kafka import Clients, Cluster, Topic
from ctxstream.kafka.partition_reader import FetchResult, PartitionReader, get_offset
from ctxstream.serialization import Decoder
from ctxstream.settings import Settings
from ctxstream.state.changelog_format import (
    CHECKPOINT,
    ENVELOPE_BYTES,
    MANIFEST,
    Checkpoint,
    Manifest,
    Record,
    read_json_record,
)
from ctxstream.state.snapshot_format import CHUNK_PREFIX, KEY_PREFIX, is_record_of_key
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.worker.resume_validation import check_group
from ctxstream.worker.snapshot_scheduler import SnapshotScheduler
from ctxstream.worker.stored_settings import restore_settings
from ctxstream.worker.task import PartitionTask

BATCH_RECORDS = 1000


@dataclass(frozen=True)
class StoredPartition:
    """A temporary copy of one changelog partition."""

    partition_id: int
    store: SqliteStore

    @property
    def manifest(self) -> Manifest | None:
        """The manifest, or None if no worker has owned the partition."""
        return read_json_record(self.store.get, MANIFEST, Manifest)

    @property
    def checkpoint(self) -> Checkpoint:
        """The last checkpoint, or an empty one."""
        return read_json_record(self.store.get, CHECKPOINT, Checkpoint) or Checkpoint()


class StoredState:
    """A group's input and state topics. Create it with `open`."""

    def __init__(self, settings: Settings, cluster: Cluster, stack: ExitStack) -> None:
        self.settings, self.cluster, self._stack = settings, cluster, stack
        self.input = self._require_topic(settings.task_topic)
        self.state = self._require_topic(settings.state_topic)
        reader = PartitionReader(cluster.clients, (self.input.name, self.state.name))
        self._reader = stack.enter_context(closing(reader))
        self._directory = Path(stack.enter_context(TemporaryDirectory(prefix="ctxstream-")))

    @classmethod
    @contextmanager
    def open(cls, settings: Settings) -> Iterator[StoredState]:
        """Connect, and remove the temporary copies on exit."""
        clients = Clients(settings)
        with clients.translate_kafka_errors(), ExitStack() as stack:
            yield cls(settings, Cluster(clients), stack)

    def iter_partitions(
        self, key: str | None = None, all_keys: bool = False
    ) -> Iterator[StoredPartition]:
        """Copy each partition. Only `key`, or `all_keys`, keep the bodies of their snapshots."""
        for partition_id in range(self.state.partitions):
            store = SqliteStore(self._directory / f"{partition_id}.sqlite")
            self._stack.callback(store.close)
            store.open()
            for transactions in self._read_transactions(partition_id, key, all_keys):
                store.write(transactions, 0)
            partition = StoredPartition(partition_id, store)
            if manifest := partition.manifest:
                check_group(manifest, self.settings.group_id)
            yield partition

    def open_task(
        self, partition: StoredPartition, record_bytes: int, only_key: str | None = None
    ) -> PartitionTask:
        """Return a task under the partition's stored settings, ready to replay."""
        manifest, checkpoint, store = partition.manifest, partition.checkpoint, partition.store
        assert manifest
        settings = restore_settings(manifest, self.settings, store)
        partition_id = partition.partition_id
        snapshots = SnapshotScheduler(settings, partition_id, store, checkpoint, record_bytes)
        task = PartitionTask(
            partition_id, store, snapshots, Decoder(settings), checkpoint, only_key
        )
        task.has_skip_records = manifest.algorithm_version > 1
        return task

    def read_input(self, partition_id: int, start: int, end: int) -> Iterator[Message]:
        """Yield the input records from offset `start` up to `end` that the topic still holds."""
        if start < end:
            start = max(start, self.cluster.get_first_offset(self.input.name, partition_id))
            end = min(end, self.cluster.get_end_offset(self.input.name, partition_id))
            yield from self._reader.scan(self.input.name, partition_id, start, end)

    def read_unsaved_input(self, partition: StoredPartition) -> Iterator[FetchResult]:
        """Yield batches of the input between the snapshot position and the last commit."""
        checkpoint = partition.checkpoint
        start, end = checkpoint.snapshot_position.offset, checkpoint.committed_position.offset
        messages = self.read_input(partition.partition_id, start, end)
        for batch in batched(messages, BATCH_RECORDS, strict=False):
            yield FetchResult(list(batch), get_offset(batch[-1]) + 1)

    def _read_transactions(
        self, partition_id: int, key: str | None, all_keys: bool
    ) -> Iterator[list[Record]]:
        topic = self.state.name
        start = self.cluster.get_first_offset(topic, partition_id)
        end = self.cluster.get_end_offset(topic, partition_id)
        records: list[Record] = []
        for message in self._reader.scan(topic, partition_id, start, end):
            name, value = message.key() or b"", message.value()
            is_requested = all_keys or (key is not None and is_record_of_key(name, key))
            if value and not is_requested and name.startswith((KEY_PREFIX, CHUNK_PREFIX)):
                value = value[:ENVELOPE_BYTES]
            records.append((name, value))
            if name == CHECKPOINT:  # it ends each transaction, and `end` may fall inside one
                yield records
                records = []

    def _require_topic(self, name: str) -> Topic:
        if (topic := self.cluster.find_topic(name)) is None:
            group = self.settings.group_id
            raise CtxstreamError(f"there is no topic {name}: has the group {group} ever run here?")
        return topic
