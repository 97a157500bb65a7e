"""Converts the engine's dump of a key to changelog records."""

from ctxstream.engine import Engine
from ctxstream.state.changelog_format import Record
from ctxstream.state.snapshot_format import encode_snapshot
from ctxstream.state.sqlite_store import SqliteStore

NAME_BYTES = 4096  # more than a record's name and envelope take


def encode_key(
    engine: Engine, store: SqliteStore, record_bytes: int, key: str, is_new: bool = False
) -> list[Record]:
    """Return the records, of at most `record_bytes` each, that bring `store` up to date."""
    stored = () if is_new else store.list_chunks(key)
    parts = engine.dump_parts(key)
    last_event_time = engine.keys[key].last_event_time
    return encode_snapshot(
        key, parts, last_event_time, record_bytes - NAME_BYTES, stored, store.get
    )
