import json
import math
from contextlib import closing
from itertools import chain, count
from pathlib import Path

import pytest
from confluent_kafka import Message

from ctxstream.errors import CtxstreamError
from ctxstream.kafka.partition_reader import FetchResult
from ctxstream.serialization import Decoder, RegistryUnavailableError
from ctxstream.settings import Settings
from ctxstream.state.changelog_format import Checkpoint, PartitionPosition
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.worker.snapshot_scheduler import SnapshotScheduler
from ctxstream.worker.task import PartitionTask


@pytest.fixture
def task():
    """Three records below offset 10 are published, and none is in a snapshot."""
    settings, start = (
        Settings(preset="paper"),
        Checkpoint(committed_position=PartitionPosition(offset=10, record_count=3)),
    )
    with closing(SqliteStore(Path(":memory:"))) as store:
        store.open()
        snapshots = SnapshotScheduler(settings, 0, store, start, record_bytes=100_000)
        yield PartitionTask(0, store, snapshots, Decoder(settings), start)


def build_fetch(*offsets):
    value = b'{"features": [1, 2], "label": "a"}'
    messages = [Message(key=b"k", value=value, offset=offset) for offset in offsets]
    return FetchResult(messages, next_offset=offsets[-1] + 1)


def get_published(task):
    values = chain.from_iterable(task.output_buffer.iter_predictions())
    return [(event["trial"], event["offset"]) for event in (json.loads(v) for _, v in values)]


def test_replay_is_silent_and_skips_the_offsets_of_transaction_markers(task):
    task.process_fetch(build_fetch(0, 2))
    assert task.replaying
    task.process_fetch(build_fetch(7, 12))
    assert get_published(task) == [(4, 12)]


def prepare_commit(task):
    task.snapshots.start_cycle_if_due(task.position, urgent=True)
    return task.prepare(task.snapshots.build_plan(math.inf, 0))


def test_a_batch_that_overlaps_a_commit_is_published_and_saved_by_the_next(task):
    task.process_fetch(build_fetch(0, 2, 7, 12))
    plan, checkpoint = prepare_commit(task)
    task.seal_outputs()
    task.process_fetch(build_fetch(13))
    assert get_published(task) == [(4, 12)]

    task.on_commit(plan, checkpoint)
    assert get_published(task) == [(5, 13)]
    assert (task.checkpoint.committed_position.offset, task.is_fully_saved) == (13, False)
    assert prepare_commit(task)[0].saved_keys == {"k"}


def test_after_an_abort_the_next_commit_has_the_overlapping_batch_too(task):
    task.process_fetch(build_fetch(0, 2, 7, 12))
    prepare_commit(task)
    task.seal_outputs()
    task.process_fetch(FetchResult([*build_fetch(13).messages, Message(offset=14)], 15))
    task.unseal_outputs()
    task.process_fetch(build_fetch(15))
    assert get_published(task) == [(4, 12), (5, 13), (6, 15)]
    buffer = task.output_buffer
    assert (buffer.record_count, buffer.skipped_offsets, len(buffer.dead_letters)) == (4, {14}, 1)


def test_replay_notices_records_that_compaction_removed(task):
    with pytest.raises(CtxstreamError, match="1 records were compacted away"):
        task.process_fetch(build_fetch(0, 7, 12))


@pytest.mark.parametrize("failing_call", range(5))
def test_a_registry_outage_inside_a_batch_loses_and_repeats_nothing(
    task, monkeypatch, failing_call
):
    decode, calls, offsets = Decoder.decode, count(), (0, 2, 7, 12, 13)

    def decode_or_fail(*arguments):
        if next(calls) == failing_call:
            raise RegistryUnavailableError("no answer")
        return decode(*arguments)

    monkeypatch.setattr(Decoder, "decode", decode_or_fail)
    with pytest.raises(RegistryUnavailableError):
        task.process_fetch(build_fetch(*offsets))
    task.process_fetch(build_fetch(*(offset for offset in offsets if offset >= task.offset)))
    assert get_published(task) == [(4, 12), (5, 13)]
    assert task.position.record_count == 5


def test_a_batch_of_wide_new_keys_stops_at_the_memory_limit_and_resumes_exactly():
    settings, start = Settings(), Checkpoint()
    value = json.dumps({"features": list(range(1000)), "label": "a"}).encode()
    messages = [Message(key=b"%d" % offset, value=value, offset=offset) for offset in range(100)]
    with closing(SqliteStore(Path(":memory:"))) as store:
        store.open()
        snapshots = SnapshotScheduler(settings, 0, store, start, record_bytes=100_000)
        task = PartitionTask(0, store, snapshots, Decoder(settings), start)
        while messages:
            used_bytes = task.engine.nbytes
            messages = task.process_fetch(FetchResult(messages, 100), free_bytes=4 << 20)
            assert task.engine.nbytes - used_bytes < 8 << 20
        assert task.engine.nbytes > 16 << 20
        assert get_published(task) == [(1, offset) for offset in range(100)]


def test_only_replay_waits_for_a_missing_schema(task, monkeypatch):
    modes = []
    monkeypatch.setattr(Decoder, "wait_for_schemas", property(fset=lambda _, on: modes.append(on)))
    task.process_fetch(build_fetch(0, 2))
    assert modes == [True, False]
