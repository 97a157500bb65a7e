"""The variants of `ctxstream reset`. Each yields one output line for each partition it edits."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from ctxstream.errors import CtxstreamError
from ctxstream.serialization import parse_key
from ctxstream.settings import Settings
from ctxstream.state.changelog_format import (
    CHECKPOINT,
    MANIFEST,
    Checkpoint,
    PartitionPosition,
    Record,
    encode_json_record,
)
from ctxstream.state.snapshot_format import build_key_name
from ctxstream.worker.admin.state_editor import StateEditor
from ctxstream.worker.resume_validation import OFFSET_METADATA, BrokerOffsets, check_input_topic
from ctxstream.worker.stages.base import SINGLETON_PARTITION
from ctxstream.worker.stages.state import build_accept_input_records, build_reset_records
from ctxstream.worker.stored_settings import PRIOR_PREFIX


def delete_key(settings: Settings, key: str) -> Iterator[str]:
    """Delete the snapshot of `key`, and exclude its committed records from replay."""
    found, key_bytes = False, parse_key(key)
    with StateEditor.open(settings) as editor:
        for partition in editor.stored.iter_partitions():
            has_snapshot = partition.store.get(build_key_name(key)) is not None
            batches = editor.stored.read_unsaved_input(partition)
            unsaved_keys = (message.key() for batch in batches for message in batch.messages)
            if has_snapshot or key_bytes in unsaved_keys:
                last = partition.checkpoint
                checkpoint = replace(
                    last,
                    key_count=last.key_count - has_snapshot,
                    reset_offsets=last.reset_offsets | {key: last.committed_position.offset},
                )
                with editor.open_transaction():
                    tombstones = partition.store.build_tombstones(key)
                    editor.write_records(partition, tombstones, checkpoint)
                found = True
                yield f"partition {partition.partition_id}: deleted {key}"
    if not found:
        raise CtxstreamError(f"the group {settings.group_id} has no key {key!r}")


def delete_all_keys(settings: Settings) -> Iterator[str]:
    """Delete all state, and keep the group's offsets."""
    with StateEditor.open(settings) as editor:
        cluster = editor.stored.cluster
        for partition in editor.stored.iter_partitions():
            names = set(partition.store.list_names()) - {MANIFEST, CHECKPOINT}
            names -= set(partition.store.list_names(PRIOR_PREFIX))  # the manifest refers to it
            records: list[Record] = [(name, None) for name in names]
            if partition.partition_id == SINGLETON_PARTITION:
                records += build_reset_records(cluster)
            if manifest := partition.manifest:
                manifest = replace(manifest, partition_count=editor.stored.input.partitions)
                records.append(encode_json_record(MANIFEST, manifest))
            line = f"partition {partition.partition_id}: deleted all keys"
            start = None
            if partition.partition_id < editor.stored.input.partitions:
                start = BrokerOffsets.fetch(cluster, partition.partition_id).initial_offset
                line += f"; the input resumes at offset {start}"
            with editor.open_transaction():
                editor.write_records(partition, records, Checkpoint())
                if start is not None:  # without the workers' metadata, as for a new group
                    editor.write_offset(partition, start, metadata="")
            yield line


def accept_input(settings: Settings) -> Iterator[str]:
    """Make the state consistent with the current input, without publishing anything twice."""
    with StateEditor.open(settings) as editor:
        stored = editor.stored
        for partition in stored.iter_partitions():
            manifest, checkpoint = partition.manifest, partition.checkpoint
            if manifest is None or partition.partition_id >= stored.input.partitions:
                continue
            check_input_topic(manifest, stored.input)
            offsets = BrokerOffsets.fetch(stored.cluster, partition.partition_id)
            committed, snapshot = checkpoint.committed_position, checkpoint.snapshot_position
            start = max(committed.offset, min(offsets.committed or 0, offsets.end), offsets.first)
            unsaved_count = committed.record_count - snapshot.record_count
            retained_count = sum(
                len(batch.messages) for batch in stored.read_unsaved_input(partition)
            )
            line = f"partition {partition.partition_id}: the input resumes at offset {start}"
            is_input_lost = retained_count < unsaved_count or snapshot.offset < offsets.first
            if start > committed.offset or is_input_lost:
                committed = snapshot = replace(committed, offset=start)
                line += f"; {start - checkpoint.committed_position.offset} offsets are skipped"
                line += f"; the models lose up to {unsaved_count} records that had no snapshot"
            checkpoint = replace(
                checkpoint,
                committed_position=_clamp_stream_time(committed),
                snapshot_position=_clamp_stream_time(snapshot),
            )
            manifest = replace(manifest, partition_count=stored.input.partitions)
            records = [encode_json_record(MANIFEST, manifest)]
            records += build_accept_input_records(partition.store.get)
            with editor.open_transaction():
                editor.write_records(partition, records, checkpoint)
                editor.write_offset(partition, start, OFFSET_METADATA)
            yield line


def _clamp_stream_time(position: PartitionPosition) -> PartitionPosition:
    """A stream time in the future would suspend expiry until that time."""
    return replace(position, stream_time=min(position.stream_time, int(time.time() * 1000)))
