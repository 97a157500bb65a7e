"""The parts of a snapshot that hold a key's Python objects: `key` and each `pending/N`."""

import functools

import msgspec

from ctxstream.engine.field_schema import Field, FieldSchema, get_schema
from ctxstream.engine.join_buffer import JoinBuffer, PendingRecord
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.state_format.container import Parts
from ctxstream.types import Id, Label

_SEGMENT_PREFIX = "pending/"


class KeyRecord(msgspec.Struct, array_like=True):
    """The `key` part. What many keys have in common is nested MessagePack, which is cached."""

    offset: int
    last_event_time: int
    fields: bytes
    labels: list[Label]
    sizes: bytes  # the value of each of `Schema.size_names`
    category_texts: dict[float, str] | None
    joined_ids: list[Id]


_encode = msgspec.msgpack.Encoder().encode
_decode_segment = msgspec.msgpack.Decoder(list[PendingRecord]).decode
decode_key_record = msgspec.msgpack.Decoder(KeyRecord).decode


def encode_key_parts(state: KeyState, sizes: bytes) -> dict[str, bytes]:
    """Return the `key` part, and a part for each segment of the join buffer."""
    buffer = state.join_buffer
    record = KeyRecord(
        state.offset,
        state.last_event_time,
        _encode_fields(state.schema),
        state.labels,
        sizes,
        state.category_texts,
        list(buffer.joined_ids) if buffer else [],
    )
    parts = {"key": _encode(record)}
    for index, segment in buffer.segments.items() if buffer else ():
        parts[f"{_SEGMENT_PREFIX}{index}"] = _encode(list(segment.values()))
    return parts


def restore_key(record: KeyRecord, parts: Parts) -> KeyState:
    """Return a key without its model."""
    state = KeyState()
    state.offset, state.last_event_time = record.offset, record.last_event_time
    state.schema, state.category_texts = _decode_fields(record.fields), record.category_texts
    for label in record.labels:
        state.add_class(label)
    segments = [_decode_segment(parts[name]) for name in parts if _SEGMENT_PREFIX in name]
    if segments or record.joined_ids:
        segments.sort(key=lambda segment: segment[0].segment)
        pending = [each for segment in segments for each in segment]
        state.join_buffer = JoinBuffer(pending, record.joined_ids)
    return state


@functools.lru_cache(maxsize=16)
def _encode_fields(schema: FieldSchema) -> bytes:
    return _encode(schema.fields)


@functools.lru_cache(maxsize=16)
def _decode_fields(data: bytes) -> FieldSchema:
    return get_schema(msgspec.msgpack.decode(data, type=tuple[Field, ...]))
