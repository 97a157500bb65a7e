import gzip
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from ctxstream.errors import CtxstreamError
from ctxstream.settings import Settings
from ctxstream.state import changelog_format
from ctxstream.state.changelog_format import (
    CHECKPOINT,
    MANIFEST,
    Checkpoint,
    CorruptStateError,
    Manifest,
    PartitionPosition,
    encode_json_record,
    read_json_record,
)
from ctxstream.state.snapshot_format import read_snapshot
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.worker.stored_settings import restore_settings


@pytest.fixture
def released_store(tmp_path):
    """A SQLite file that commit 0458d2c wrote."""
    recorded = Path(__file__).with_name("stored") / "store-1.sqlite.gz"
    (path := tmp_path / "store.sqlite").write_bytes(gzip.decompress(recorded.read_bytes()))
    with closing(SqliteStore(path)) as store:
        store.open()
        yield store


def test_a_file_of_version_1_keeps_its_position_checkpoint_and_snapshots(released_store):
    assert released_store.position == 42
    assert read_json_record(released_store.get, CHECKPOINT, Checkpoint) == Checkpoint(
        PartitionPosition(9, 8, 7), PartitionPosition(3, 2, 1), 2, {"k": 4}
    )
    snapshots = {key: read_snapshot(released_store.get, key) for key in released_store.list_keys()}
    assert snapshots == {"small": b"model", "large": bytes(range(256))}
    assert released_store.list_idle_keys(before_time=8, limit=10) == ["small"]


def test_a_manifest_of_version_1_gives_its_settings_and_the_defaults_of_later_ones(released_store):
    manifest = read_json_record(released_store.get, MANIFEST, Manifest)
    assert msgspec.structs.astuple(manifest)[:5] == ("fraud", "fraud.instances", "topic-id", 3, 1)
    settings = restore_settings(
        manifest, Settings(time_field="time", max_waiting=9), released_store
    )
    assert (settings.max_waiting, settings.ignore_fields) == (5, ["note"])
    assert settings.time_field is None


@pytest.mark.parametrize("change", [{"algorithm_version": 999}, {"settings": {"later": 1}}])
def test_a_manifest_of_a_later_release_is_refused(released_store, change):
    manifest = read_json_record(released_store.get, MANIFEST, Manifest)
    with pytest.raises(CtxstreamError, match="later release"):
        restore_settings(msgspec.structs.replace(manifest, **change), Settings(), released_store)


def test_a_record_of_a_later_version_is_refused_and_not_reported_as_corrupt(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(changelog_format, "VERSION", changelog_format.VERSION + 1)
        topic = dict([encode_json_record(CHECKPOINT, Checkpoint())])
    with pytest.raises(CtxstreamError, match="later release") as raised:
        read_json_record(topic.get, CHECKPOINT, Checkpoint)
    assert not isinstance(raised.value, CorruptStateError)


def test_the_stored_field_names_are_those_of_versions_2_and_3():
    position = PartitionPosition(9, 8, 7, (6,))
    assert changelog_format.VERSION == 3, "a new version needs a migration and recorded values"
    assert msgspec.json.encode(Checkpoint(position, PartitionPosition(3), 2, {"k": 4})) == (
        b'{"committed_position":{"offset":9,"record_count":8,"stream_time":7,'
        b'"unconfirmed_timestamps":[6]},"snapshot_position":{"offset":3},'
        b'"key_count":2,"reset_offsets":{"k":4}}'
    )
    assert msgspec.json.encode(Manifest("g", "t", "i", 3, 2, {})) == (
        b'{"group":"g","input_topic":"t","input_topic_id":"i","partition_count":3,'
        b'"algorithm_version":2,"settings":{}}'
    )
