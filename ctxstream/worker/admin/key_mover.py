"""Moves keys between partitions, with their unread records processed in order."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched

from confluent_kafka import Message
from msgspec.structs import replace

from ctxstream.kafka.partition_reader import FetchResult, get_offset
from ctxstream.serialization import format_key
from ctxstream.state.changelog_format import Manifest, Record
from ctxstream.state.snapshot_format import build_key_name
from ctxstream.types import InvalidRecordError
from ctxstream.worker.admin.changelog_reader import StoredPartition
from ctxstream.worker.admin.key_routes import Routes
from ctxstream.worker.admin.state_editor import StateEditor
from ctxstream.worker.commit_size import INITIAL_BYTES
from ctxstream.worker.key_snapshots import encode_key
from ctxstream.worker.resume_validation import (
    OFFSET_METADATA,
    BrokerOffsets,
    find_resume_checkpoint,
)
from ctxstream.worker.stored_settings import encode_manifest
from ctxstream.worker.task import PartitionTask
from ctxstream.worker.topics import Topics

# Unread records are grouped by key within a window, so that a key is snapshotted once for many.
WINDOW_RECORDS = 100_000
RECORDS_PER_TRANSACTION = 5000
KEYS_PER_TRANSACTION = 50


class KeyMover:
    """Moves keys between `partitions`. The constructor leaves each with nothing to replay."""

    def __init__(
        self, editor: StateEditor, partitions: list[StoredPartition], template: Manifest
    ) -> None:
        self._editor, self._stored, self._partitions = editor, editor.stored, partitions
        self._topics = Topics.prepare(self._stored.cluster)
        owner = next(partition for partition in partitions if partition.manifest == template)
        self._open_task(owner)  # loads the template's prior
        self._end_offsets = [self._initialize(partition, template) for partition in partitions]
        self.processed_count = 0
        for partition in partitions:
            self._recover(partition)

    def find_routes(self) -> Routes:
        """Return each key's partitions: that of its state, then those of its unread records."""
        routes: dict[str, list[int]] = {}
        first_timestamps: dict[str, dict[int, int]] = defaultdict(dict)
        for index, partition in enumerate(self._partitions):
            for key in partition.store.list_keys():
                routes[key] = [
                    self._delete_duplicate(key, routes[key][0], index) if key in routes else index
                ]
            for key, message in self._read_unread(partition):
                first_timestamps[key].setdefault(index, message.timestamp()[1])
        for key, timestamps in first_timestamps.items():
            ordered = sorted(timestamps, key=timestamps.__getitem__)
            routes[key] = list(dict.fromkeys([*routes.get(key, ()), *ordered]))
        return routes

    def apply_routes(self, routes: Routes) -> None:
        """At each partition but a route's last, process the key's records and move it on."""
        for hop in range(max(map(len, routes.values()), default=0) - 1):
            for index, partition in enumerate(self._partitions):
                leaving = {k: r for k, r in routes.items() if hop + 1 < len(r) and r[hop] == index}
                self._process_unread(partition, {k for k, r in leaving.items() if r[-1] != index})
                for target in {route[hop + 1] for route in leaving.values()}:
                    keys = [key for key, route in leaving.items() if route[hop + 1] == target]
                    self._move_keys(keys, partition, self._partitions[target])

    def _initialize(self, partition: StoredPartition, template: Manifest) -> int:
        """Validate the offsets, give a new partition a manifest, and return the end offset."""
        offsets = BrokerOffsets.fetch(self._stored.cluster, partition.partition_id)
        last = partition.checkpoint if partition.manifest else None
        start = find_resume_checkpoint(partition.partition_id, last, offsets)
        if not (partition.manifest and offsets.by_worker):
            records = encode_manifest(template, partition.store, self._topics.record_bytes)
            with self._editor.open_transaction():
                self._editor.write_records(partition, [] if partition.manifest else records, start)
                offset = start.committed_position.offset
                self._editor.write_offset(partition, offset, OFFSET_METADATA)
        return offsets.end

    def _recover(self, partition: StoredPartition) -> None:
        task = self._open_task(partition)
        budget_bytes = self._stored.settings.memory_budget_mb * 2**20
        for fetched in self._stored.read_unsaved_input(partition):
            task.process_fetch(fetched)
            while (excess_bytes := task.engine.nbytes - budget_bytes) > 0:
                self._commit_task(task, excess_bytes, INITIAL_BYTES)
        task.process_fetch(FetchResult([], task.checkpoint.committed_position.offset))
        task.snapshots.start_cycle_if_due(task.position, urgent=True)
        while not task.is_fully_saved:
            self._commit_task(task, 0, INITIAL_BYTES)

    def _read_unread(self, partition: StoredPartition) -> Iterator[tuple[str, Message]]:
        index, task = partition.partition_id, self._open_task(partition)
        for message in self._stored.read_input(index, task.offset, self._end_offsets[index]):
            if get_offset(message) not in task.skipped.offsets:
                with suppress(InvalidRecordError):  # a worker dead-letters it
                    yield format_key(message.key()), message

    def _process_unread(self, partition: StoredPartition, keys: set[str]) -> None:
        if not keys:
            return
        task = self._open_task(partition)
        unread = (record for record in self._read_unread(partition) if record[0] in keys)
        for window in batched(unread, WINDOW_RECORDS, strict=False):
            ranks: dict[str, int] = {}
            groups = defaultdict(list)
            for key, message in window:
                groups[ranks.setdefault(key, len(ranks)) // KEYS_PER_TRANSACTION].append(message)
            for group in groups.values():
                for messages in batched(group, RECORDS_PER_TRANSACTION, strict=False):
                    task.process_ahead(list(messages))
                    self._commit_task(task, math.inf, math.inf)
            self.processed_count += len(window)

    def _move_keys(self, keys: list[str], source: StoredPartition, target: StoredPartition) -> None:
        engine = self._open_task(source).engine
        remaining = [key for key in keys if source.store.get(build_key_name(key))]
        while remaining:
            moved: list[str] = []
            records: list[Record] = []
            byte_count = 0
            while remaining and byte_count < INITIAL_BYTES:
                moved.append(key := remaining.pop())
                engine.get_summary(key, with_weights=False)  # loads the key
                engine.keys[key].offset = -1  # the target's offsets are unrelated to the source's
                encoded = encode_key(engine, target.store, self._topics.record_bytes, key)
                engine.evict(key)
                records += encoded
                byte_count += sum(len(value or name) for name, value in encoded)
            with self._editor.open_transaction():
                self._delete_keys(moved, source)
                self._write_keys(target, records, len(moved))

    def _delete_duplicate(self, key: str, *indices: int) -> int:
        """Of two copies of `key`, delete the one with fewer trials. Return the other's index."""

        def count_trials(index: int) -> int:
            summary = self._open_task(self._partitions[index]).engine.get_summary(key)
            return summary.trials if summary else 0

        deleted, kept = sorted(indices, key=count_trials)
        with self._editor.open_transaction():
            self._delete_keys([key], self._partitions[deleted])
        return kept

    def _delete_keys(self, keys: list[str], partition: StoredPartition) -> None:
        tombstones = [record for key in keys for record in partition.store.build_tombstones(key)]
        self._write_keys(partition, tombstones, -len(keys))

    def _write_keys(self, partition: StoredPartition, records: list[Record], added: int) -> None:
        last = partition.checkpoint
        checkpoint = replace(last, key_count=last.key_count + added)
        self._editor.write_records(partition, records, checkpoint)

    def _open_task(self, partition: StoredPartition) -> PartitionTask:
        return self._stored.open_task(partition, self._topics.record_bytes)

    def _commit_task(self, task: PartitionTask, spill_bytes: float, max_bytes: float) -> None:
        if prepared := task.prepare(task.snapshots.build_plan(math.inf, spill_bytes, max_bytes)):
            plan, checkpoint = prepared
            partition = self._partitions[task.partition_id]
            with self._editor.open_transaction():
                task.output_buffer.send(self._editor.producer, self._stored.settings, self._topics)
                self._editor.write_records(partition, plan.records[:-1], checkpoint)
            task.on_commit(plan, checkpoint)
