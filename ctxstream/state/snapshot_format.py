"""A key's snapshot as changelog records.

A snapshot is a set of named parts. The record `key:<key>` holds the parts that change with
every trial. A part whose name contains a slash rarely changes: it is stored under its digest,
and written only if that digest is new. The part `schema` is the same for all keys of one release,
so it is stored once in each partition. Any value above the record size limit is chunked.
"""

import hashlib
from collections.abc import Collection, Mapping
from functools import lru_cache

import lz4.block
import msgspec

from ctxstream.state.changelog_format import Lookup, Record, decode_record, encode_record
from ctxstream.state.compression import compress_body, decompress_body

KEY_PREFIX = b"key:"
CHUNK_PREFIX = b"chunk:"
SHARED_PREFIX = b"shared:"
SHARED_PART = "schema"
COMPRESSED_PART = "model"
DIGEST_LENGTH = 24  # hexadecimal digits; only the parts of one key can collide

type Parts = Mapping[str, bytes]

_encode_head = msgspec.msgpack.Encoder().encode
_decode_head = msgspec.msgpack.Decoder(dict[str, bytes | list[str]]).decode
_shared_parts: dict[bytes, bytes] = {}  # by the value of their first record


def encode_snapshot(
    key: str,
    parts: Parts,
    last_event_time: int,
    chunk_bytes: int,
    stored: Collection[bytes] = (),
    lookup: Lookup = lambda _: None,
) -> list[Record]:
    """Return the records that replace the snapshot of `key`.

    Args:
        key: The key.
        parts: Its state, uncompressed.
        last_event_time: Stored in the header, so that expiry needs no decompression.
        chunk_bytes: The largest record body.
        stored: The key's existing chunk names. Those no longer used get a tombstone.
        lookup: Finds the partition's shared records.
    """
    head: dict[str, bytes | list[str]] = {**parts}
    records: list[Record] = []
    kept_prefixes: tuple[bytes, ...] = ()
    for name, data in parts.items():
        if name == SHARED_PART:
            head[name], prefix = _describe_shared_part(data)
            if not lookup(prefix + b"0"):
                records += encode_blob(prefix, data, chunk_bytes)
        elif "/" in name:
            head[name] = [digest := _compute_digest(data)]
            prefix = _build_part_prefix(build_chunk_prefix(key), digest)
            if prefix + b"0" in stored:
                kept_prefixes += (prefix,)
            else:
                records += encode_blob(prefix, data, chunk_bytes)
    body = compress_body(_encode_head(head), len(parts.get(COMPRESSED_PART, b"")))
    key_name = build_key_name(key)
    if len(body) <= chunk_bytes:
        records.append(encode_record(key_name, body, last_event_time))
    else:
        chunk_prefix = build_chunk_prefix(key)
        records += _split_chunks(key_name, chunk_prefix, body, chunk_bytes, last_event_time)
    if stored:
        unused = set(stored).difference(name for name, _ in records)
        records += [(name, None) for name in sorted(unused) if not name.startswith(kept_prefixes)]
    return records


def read_snapshot(lookup: Lookup, key: str) -> Parts | bytes | None:
    """Return the parts of the snapshot of `key`, the undivided dump of version 1, or None."""
    if (value := lookup(key_name := build_key_name(key))) is None:
        return None
    chunk_prefix = build_chunk_prefix(key)
    version, body = _join_chunks(lookup, key_name, chunk_prefix, value)
    if version == 1:
        return bytes(lz4.block.decompress(body))
    parts = {}
    for name, part in _decode_head(decompress_body(body)).items():
        if isinstance(part, bytes):
            parts[name] = part
        elif name == SHARED_PART:
            parts[name] = _read_shared_part(lookup, _build_part_prefix(SHARED_PREFIX, *part))
        else:
            parts[name] = read_blob(lookup, _build_part_prefix(chunk_prefix, *part))
    return parts


def encode_blob(prefix: bytes, data: bytes, chunk_bytes: int) -> list[Record]:
    """Compress `data` into records named `prefix` followed by a chunk index."""
    return _split_chunks(prefix + b"0", prefix, compress_body(data), chunk_bytes, 0)


def read_blob(lookup: Lookup, prefix: bytes) -> bytes:
    """Invert `encode_blob`. Raises `CorruptStateError` if a chunk is missing or corrupt."""
    _, body = _join_chunks(lookup, prefix + b"0", prefix, lookup(prefix + b"0") or b"")
    return decompress_body(body)


def build_key_name(key: str) -> bytes:
    """Return the name of a snapshot's first record, which for most keys is its only one."""
    return KEY_PREFIX + key.encode()


def build_chunk_prefix(key: str) -> bytes:
    """Return the prefix of the names of a snapshot's other records."""
    return b"%b%b\0" % (CHUNK_PREFIX, key.encode())  # no key contains a zero byte


def is_record_of_key(name: bytes, key: str) -> bool:
    """Return whether the record `name` is part of the snapshot of `key`."""
    return name == build_key_name(key) or name.startswith(build_chunk_prefix(key))


def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def _build_part_prefix(owner: bytes, digest: str) -> bytes:
    return b"%b%b." % (owner, digest.encode())


@lru_cache(maxsize=16)
def _describe_shared_part(data: bytes) -> tuple[list[str], bytes]:
    """Return the reference that a head holds in place of `data`, and the prefix of its records."""
    digest = _compute_digest(data)
    return [digest], _build_part_prefix(SHARED_PREFIX, digest)


def _read_shared_part(lookup: Lookup, prefix: bytes) -> bytes:
    first = lookup(prefix + b"0") or b""
    if first not in _shared_parts:
        _shared_parts[first] = read_blob(lookup, prefix)
    return _shared_parts[first]


def _split_chunks(
    first_name: bytes, prefix: bytes, body: bytes, chunk_bytes: int, last_event_time: int
) -> list[Record]:
    """Every chunk but the first is named `prefix` followed by its index."""
    starts = range(0, len(body), chunk_bytes)
    return [
        encode_record(
            b"%b%d" % (prefix, index) if index else first_name,
            body[start : start + chunk_bytes],
            last_event_time,
            len(starts),
        )
        for index, start in enumerate(starts)
    ]


def _join_chunks(
    lookup: Lookup, first_name: bytes, prefix: bytes, first_value: bytes
) -> tuple[int, bytes | memoryview]:
    version, chunk_count, body = decode_record(first_name, first_value)
    if chunk_count == 1:
        return version, body
    names = [b"%b%d" % (prefix, index) for index in range(1, chunk_count)]
    rest = [decode_record(name, lookup(name) or b"").body for name in names]
    return version, b"".join((body, *rest))
