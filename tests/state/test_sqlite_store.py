import math
import shutil
from contextlib import closing

import pytest

from ctxstream.state import snapshot_format, sqlite_store
from ctxstream.state.changelog_format import CorruptStateError
from ctxstream.state.sqlite_store import SqliteStore

DUMPS = {f"key-{number}": {"m": bytes([number]) * 50} for number in range(200)}


@pytest.fixture
def path(tmp_path):
    with closing(SqliteStore(tmp_path / "store.sqlite")) as store:
        store.open()
        for last_event_time, (key, dump) in enumerate(DUMPS.items()):
            store.write(
                snapshot_format.encode_snapshot(key, dump, last_event_time, 10),
                position=last_event_time + 1,
            )
    return tmp_path / "store.sqlite"


def test_a_store_keeps_the_last_value_of_each_name_and_its_position(path):
    with closing(SqliteStore(path)) as store:
        store.open()
        assert (store.position, store.count_keys()) == (200, 200)
        store.write([(b"a", b"1"), (b"b", None), (b"a", None), (b"b", b"2")], position=300)
        assert (store.get(b"a"), store.get(b"b")) == (None, b"2")
        assert store.list_chunks("key-1") == [b"chunk:key-1\0%d" % index for index in range(1, 6)]
        assert store.list_idle_keys(before_time=2, limit=10) == ["key-0", "key-1"]


def test_a_crash_leaves_the_records_of_the_position_that_the_file_has(path, monkeypatch):
    monkeypatch.setattr(sqlite_store, "COMMIT_SECONDS", math.inf)
    monkeypatch.setattr(sqlite_store, "COMMIT_BYTES", 1000)
    copy_path = path.with_name("copy.sqlite")
    with closing(SqliteStore(path)) as store:
        store.open()
        for position in range(1000, 1030):
            store.write([(b"a", b"%100d" % position)], position)
        for suffix in ("", "-wal"):
            shutil.copy(f"{path}{suffix}", f"{copy_path}{suffix}")
    with closing(SqliteStore(copy_path)) as store:
        store.open()
        assert 1020 <= store.position == int(store.get(b"a")) < 1029


def test_every_name_is_found_as_the_store_grows(tmp_path):
    names = [b"key:%d" % number for number in range(20_000)]
    with closing(SqliteStore(tmp_path / "store.sqlite")) as store:
        store.open()
        for start in range(0, len(names), 1000):
            store.write([(name, name) for name in names[start : start + 1000]], start)
        assert list(map(store.get, names)) == names
        assert store.get(b"key:absent") is None


def test_the_first_chunk_of_a_store_is_listed(tmp_path):
    with closing(SqliteStore(tmp_path / "store.sqlite")) as store:
        store.open()
        assert store.list_chunks("k") == []
        store.write([(b"chunk:k\x001", b"value")], position=1)
        assert store.list_chunks("k") == [b"chunk:k\x001"]


def test_damage_anywhere_in_the_file_is_noticed_or_harmless(path):
    whole, noticed = path.read_bytes(), 0
    indices = [*range(100), *range(100, len(whole), 211)]
    flips = [(whole[:i], bytes([whole[i] ^ 4]), whole[i + 1 :]) for i in indices]
    cuts = [(whole[:i],) for i in range(1000, len(whole), 5000)]
    for pieces in flips + cuts:
        path.write_bytes(b"".join(pieces))
        with closing(SqliteStore(path)) as store:
            try:
                store.open()
                assert {
                    key: snapshot_format.read_snapshot(store.get, key) for key in DUMPS
                } == DUMPS
            except CorruptStateError:
                noticed += 1
                store.clear()
                assert (store.position, store.count_keys()) == (0, 0)
    assert noticed > len(cuts)
