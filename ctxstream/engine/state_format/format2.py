"""Reads format 2, whose `key` part is a map, and whose `model` part is the model's buffer."""

from typing import Any

import msgspec

from ctxstream.engine.field_schema import Field
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.model_allocator import ModelAllocator
from ctxstream.engine.model_layout import parse_members
from ctxstream.engine.state_format.container import Parts
from ctxstream.engine.state_format.key_record import KeyRecord, restore_key
from ctxstream.engine.state_format.migrations import migrate_arrays
from ctxstream.engine.state_format.named_arrays import build_model, read_arrays
from ctxstream.engine.state_format.schema import Schema
from ctxstream.types import Id, Label


class _KeyRecord(msgspec.Struct):
    offset: int
    last_event_time: int
    fields: tuple[Field, ...]
    labels: list[Label]
    sizes: dict[str, int]
    category_texts: dict[float, str] | None = None
    joined_ids: list[Id] = []


def load_state(parts: Parts, schema: Schema, allocator: ModelAllocator) -> KeyState:
    """Return the state in the `parts` of a format 2 snapshot."""
    stored = msgspec.msgpack.decode(parts["key"], type=_KeyRecord)
    encoded: dict[str, Any] = {"fields": msgspec.msgpack.encode(stored.fields), "sizes": b""}
    state = restore_key(KeyRecord(**msgspec.structs.asdict(stored) | encoded), parts)
    members = parse_members(schema.members)
    arrays = read_arrays(members, memoryview(parts["model"]))
    for path, _, _, dimensions in members:
        shape = tuple(stored.sizes[size] if isinstance(size, str) else size for size in dimensions)
        if arrays[path].shape != shape:
            raise ValueError(f"the shape of {path} does not match its sizes")
    migrate_arrays(arrays, schema.component_versions)
    build_model(state, arrays, allocator)
    return state
