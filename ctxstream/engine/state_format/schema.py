"""The `schema` part of a snapshot, which is the same for all keys of one release and task."""

import functools
from compression import zstd
from typing import Any

import msgspec

from ctxstream.engine.model_layout import format_members, list_members
from ctxstream.engine.state_format.container import FORMAT_VERSION
from ctxstream.engine.state_format.migrations import check_format_version, get_component_versions


class Schema(msgspec.Struct):
    """All that is needed to decode a model without the code that wrote it."""

    component_versions: dict[str, int]
    members: str  # see `format_members`
    size_names: tuple[str, ...] = ()  # of the named dimensions, in the order of a key's sizes
    format_version: int = 2  # which did not store this field


@functools.cache
def encode_schema(struct_type: Any, size_names: tuple[str, ...]) -> bytes:
    """Return the `Schema` of `struct_type`, as MessagePack compressed with zstd."""
    versions = get_component_versions(struct_type.fields)
    schema = Schema(versions, format_members(list_members(struct_type)), size_names, FORMAT_VERSION)
    return zstd.compress(msgspec.msgpack.encode(schema), level=19)


@functools.lru_cache(maxsize=16)
def decode_schema(data: bytes) -> Schema:
    """Invert `encode_schema`. Raises `NewerStateError` for a later format."""
    schema = msgspec.msgpack.decode(zstd.decompress(data), type=Schema)
    check_format_version(schema.format_version)
    return schema
