"""The envelope of the state topic's records, and the records that hold JSON.

Each value is a checksum, a header and a body. Records outlive releases: a change to a layout or
to a field name needs a new `VERSION` and a migration.
"""

import struct
import zlib
from collections.abc import Buffer, Callable
from typing import Any, NamedTuple

import msgspec

from ctxstream.errors import CtxstreamError
from ctxstream.state.migrations import migrate_json_record

VERSION = 3
MANIFEST = b"manifest"
CHECKPOINT = b"checkpoint"

# Every version keeps these two layouts, so that an older release recognizes a newer record.
_CHECKSUM = struct.Struct("<I")  # CRC-32 of the record's name, header and body
_HEADER = struct.Struct("<BqI")  # version, the key's last event time, chunk count
ENVELOPE_BYTES = _CHECKSUM.size + _HEADER.size

Record = tuple[bytes, bytes | None]  # a name and a value; None is a tombstone
Lookup = Callable[[bytes], bytes | None]


class CorruptStateError(CtxstreamError):
    """Stored state differs from what was written."""


class Manifest(msgspec.Struct, frozen=True):
    """The input, algorithm and settings under which a partition's checkpoint is replayed.

    It is written in the same transaction as the first checkpoint that it applies to.
    """

    group: str
    input_topic: str
    input_topic_id: str
    partition_count: int
    algorithm_version: int
    settings: dict[str, Any]


class PartitionPosition(msgspec.Struct, frozen=True, omit_defaults=True):
    """An input offset, with the task state that is needed to resume there."""

    offset: int = 0  # the next to read
    record_count: int = 0  # offsets have gaps, so only this count reveals a lost record
    stream_time: int = 0
    unconfirmed_timestamps: tuple[int, ...] = ()


class Checkpoint(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A partition's progress, written as the last record of every transaction.

    Attributes:
        committed_position: The outputs of all earlier input are committed.
        snapshot_position: All earlier input is in snapshots, so replay starts here.
        key_count: The number of keys that have a snapshot.
        reset_offsets: For each deleted key, the offset below which replay skips its records.
    """

    committed_position: PartitionPosition = PartitionPosition()
    snapshot_position: PartitionPosition = PartitionPosition()
    key_count: int = 0
    reset_offsets: dict[str, int] = {}

    @property
    def has_state(self) -> bool:
        """Whether the partition has processed a record or received a key."""
        return bool(self.committed_position.record_count or self.key_count)


class Envelope(NamedTuple):
    """A record's verified content."""

    version: int
    chunk_count: int
    body: memoryview


def encode_record(
    name: bytes, body: Buffer, last_event_time: int = 0, chunk_count: int = 1
) -> Record:
    """Prefix `body` with its checksum and header."""
    header = _HEADER.pack(VERSION, last_event_time, chunk_count)
    checksum = zlib.crc32(body, zlib.crc32(name + header))
    return name, b"".join((_CHECKSUM.pack(checksum), header, body))


def decode_record(name: bytes, value: bytes) -> Envelope:
    """Verify a record. Raises `CorruptStateError`, or `CtxstreamError` for a later version."""
    content = memoryview(value)[_CHECKSUM.size :]
    if value[: _CHECKSUM.size] != _CHECKSUM.pack(zlib.crc32(content, zlib.crc32(name))):
        raise CorruptStateError(f"the record {name.decode()!r} fails its checksum")
    if content[0] > VERSION:
        raise CtxstreamError(
            f"the state has version {content[0]}, from a later release; this one reads {VERSION}"
        )
    version, _, chunk_count = _HEADER.unpack_from(content)
    return Envelope(version, chunk_count, content[_HEADER.size :])


def read_last_event_time(value: bytes) -> int | None:
    """Return the last event time in a record's header, unverified. None if it is truncated."""
    if len(value) < ENVELOPE_BYTES:
        return None
    return int(_HEADER.unpack_from(value, _CHECKSUM.size)[1])


def encode_json_record(name: bytes, content: object) -> Record:
    """Build the record `name` with `content` as JSON."""
    return encode_record(name, msgspec.json.encode(content))


def read_json_record[T](lookup: Lookup, name: bytes, content_type: type[T]) -> T | None:
    """Return the record `name`, migrated to the current version, or None if it is absent."""
    if (value := lookup(name)) is None:
        return None
    version, _, body = decode_record(name, value)
    if version > 1:
        return msgspec.json.decode(body, type=content_type)
    return msgspec.convert(migrate_json_record(name, msgspec.json.decode(body)), content_type)
