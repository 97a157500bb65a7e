"""A key's state as of its group's last commit. Read-only, so workers may be running."""

from collections.abc import Iterator

from ctxstream.settings import Settings
from ctxstream.types import KeySummary
from ctxstream.worker.admin.changelog_reader import StoredState
from ctxstream.worker.resume_validation import check_input_topic
from ctxstream.worker.topics import MIN_RECORD_BYTES


def iter_key_summaries(settings: Settings, key: str) -> Iterator[tuple[int, Settings, KeySummary]]:
    """Yield the id, stored settings and summary of `key` for each partition that holds it."""
    with StoredState.open(settings) as stored:
        for partition in stored.iter_partitions(key):
            manifest, checkpoint = partition.manifest, partition.checkpoint
            if not (manifest and checkpoint.has_state):
                continue
            check_input_topic(manifest, stored.input)
            task = stored.open_task(partition, MIN_RECORD_BYTES, only_key=key)
            for fetched in stored.read_unsaved_input(partition):
                task.process_fetch(fetched)
            task.snapshots.set_stream_time(checkpoint.committed_position)
            engine = task.engine
            summary = engine.get_summary(key)
            if summary and not engine.is_expired(engine.keys[key].last_event_time):
                yield partition.partition_id, task.snapshots.settings, summary
