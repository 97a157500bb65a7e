"""A SQLite copy of one changelog partition. It is a cache, and can always be rebuilt."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctxstream.errors import CtxstreamError
from ctxstream.state import changelog_format, snapshot_format
from ctxstream.state.changelog_format import CorruptStateError, Record
from ctxstream.state.name_filter import NameFilter

# A commit writes every page that it changed, so writes are grouped. After a crash the file is
# behind by at most one group, which is read again from the state topic.
COMMIT_SECONDS = 5
COMMIT_BYTES = 8 << 20

_POSITION = b"position"  # on disk only
# The same in every changelog version. `seen` is the last event time of a key.
# The page cache takes up to 16 MB for one file, and 64 MB for all of a process's.
_SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA cache_size = -16000;
    PRAGMA soft_heap_limit = 64000000;
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_size_limit = 33554432;
    CREATE TABLE IF NOT EXISTS records (
        name BLOB NOT NULL UNIQUE, seen INTEGER, value BLOB NOT NULL
    );
"""
_SELECT = "SELECT CAST(value AS BLOB) FROM records WHERE name = ?"
_UPSERT = """
    INSERT INTO records VALUES (?, ?, ?)
    ON CONFLICT (name) DO UPDATE SET seen = excluded.seen, value = excluded.value
"""
# Errors that a new file would raise too. Any other error means that this file is corrupt.
_DISK_FAILURES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}


class SqliteStore:
    """A table of the latest value of each record name.

    Any method may raise `CorruptStateError`, or `CtxstreamError` if the disk fails.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._shared_values: dict[bytes, bytes] = {}  # read for every key, and immutable
        self._names = NameFilter(0)
        self._has_chunks = False  # most stores have none, which saves a query for each snapshot
        self._uncommitted_bytes, self._commit_due_at = 0, 0.0
        self.position = 0  # the offset in the state topic up to which this is a copy

    def open(self) -> None:
        """Open or create the file, and verify its integrity."""
        try:
            self._connection = sqlite3.connect(self._path)
            self._connection.executescript(_SCHEMA)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._translate_error(error) from None
        # Record checksums cannot detect a record that a corrupt index omits.
        if self._query("PRAGMA integrity_check(1)") != ["ok"]:
            raise CorruptStateError(f"{self._path} fails SQLite's integrity check")
        self._rebuild_filter()
        self.position = changelog_format.read_json_record(self.get, _POSITION, int) or 0
        self._detect_chunks()

    def close(self) -> None:
        """Commit any remaining writes, if the file permits it, and close it."""
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.commit()
            self._connection.close()

    def clear(self) -> None:
        """Replace the file with an empty one."""
        self.close()
        self._shared_values.clear()
        for suffix in ("-wal", ""):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self.open()

    def get(self, name: bytes) -> bytes | None:
        """Return the value of the record `name`, or None."""
        if shared := self._shared_values.get(name):
            return shared
        if not self._names.may_contain(name):
            return None
        assert self._connection
        try:
            row = self._connection.execute(_SELECT, (name,)).fetchone()
        except sqlite3.Error as error:
            raise self._translate_error(error) from None
        if row is None:
            return None
        value: bytes = row[0]
        if name.startswith(snapshot_format.SHARED_PREFIX):
            self._shared_values[name] = value
        return value

    def write(self, changes: Sequence[Record], position: int, is_restoring: bool = False) -> None:
        """Atomically apply the changelog records that precede offset `position`.

        If `is_restoring`, only time ends a group, since most records will soon be overwritten.
        """
        assert self._connection
        latest = dict([*changes, changelog_format.encode_json_record(_POSITION, position)]).items()
        rows = [(name, _read_key_time(name, value), value) for name, value in latest if value]
        deleted = [(name,) for name, value in latest if not value]
        if deleted:
            self._shared_values.clear()
        self._uncommitted_bytes += sum([len(value) for _, _, value in rows])
        try:
            self._connection.executemany("DELETE FROM records WHERE name = ?", deleted)
            self._connection.executemany(_UPSERT, rows)
            is_full = self._uncommitted_bytes >= COMMIT_BYTES and not is_restoring
            if is_full or time.monotonic() >= self._commit_due_at:
                self._connection.commit()
                self._uncommitted_bytes, self._commit_due_at = 0, time.monotonic() + COMMIT_SECONDS
        except sqlite3.Error as error:
            self._connection.close()  # rolls back, so earlier writes must not be relied on either
            raise self._translate_error(error) from None
        self.position = position
        self._names.add_names([row[0] for row in rows])
        if self._names.is_full:
            self._rebuild_filter()
        self._detect_chunks()

    def count_keys(self) -> int:
        """Return the number of keys that have a snapshot."""
        return int(self._query_by_prefix("count(*)", snapshot_format.KEY_PREFIX)[0])

    def list_names(self, prefix: bytes = b"") -> list[bytes]:
        """Return the changelog record names that start with `prefix`."""
        return [name for name in self._query_by_prefix("name", prefix) if name != _POSITION]

    def list_keys(self) -> list[str]:
        """Return the keys that have a snapshot."""
        return list(map(_decode_key_name, self.list_names(snapshot_format.KEY_PREFIX)))

    def list_chunks(self, key: str) -> list[bytes]:
        """Return the names of a snapshot's records other than its first."""
        if not self._has_chunks:
            return []
        return self._query_by_prefix("name", snapshot_format.build_chunk_prefix(key))

    def build_tombstones(self, key: str) -> list[Record]:
        """Return the records that delete the snapshot of `key`."""
        names = (snapshot_format.build_key_name(key), *self.list_chunks(key))
        return [(name, None) for name in names]

    def list_idle_keys(self, before_time: float, limit: int) -> list[str]:
        """Return up to `limit` keys whose last event time is below `before_time`."""
        # Created on first use, so that a group without expiry does not maintain it.
        self._query("CREATE INDEX IF NOT EXISTS by_seen ON records (seen)")
        names = self._query("SELECT name FROM records WHERE seen < ? LIMIT ?", before_time, limit)
        return list(map(_decode_key_name, names))

    def _rebuild_filter(self) -> None:
        names = self._query("SELECT CAST(name AS BLOB) FROM records")
        self._names = NameFilter(len(names))
        self._names.add_names(names)

    def _detect_chunks(self) -> None:
        self._has_chunks = bool(self._query_by_prefix("1", snapshot_format.CHUNK_PREFIX, limit=1))

    def _query_by_prefix(self, column: str, prefix: bytes, limit: int = -1) -> list[Any]:
        query = f"SELECT {column} FROM records WHERE name BETWEEN ? AND ? LIMIT ?"
        return self._query(query, prefix, prefix + b"\xff", limit)

    def _query(self, query: str, *parameters: object) -> list[Any]:
        assert self._connection
        try:
            return [row[0] for row in self._connection.execute(query, parameters)]
        except sqlite3.Error as error:
            raise self._translate_error(error) from None

    def _translate_error(self, error: Exception) -> CtxstreamError:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_FAILURES:
            return CtxstreamError(
                f"cannot use {self._path}: {error}. Free some space or move state_dir, "
                "and start again: all committed work is in Kafka"
            )
        return CorruptStateError(f"{self._path}: {error}")


def _read_key_time(name: bytes, value: bytes) -> int | None:
    is_key = name.startswith(snapshot_format.KEY_PREFIX)
    return changelog_format.read_last_event_time(value) if is_key else None


def _decode_key_name(name: bytes) -> str:
    return name.removeprefix(snapshot_format.KEY_PREFIX).decode()
