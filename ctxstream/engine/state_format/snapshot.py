"""Format 3 of a key's state, which describes itself.

Its parts are:

- `key`: a `KeyRecord`.
- `schema`: a `Schema`.
- `model`: the model's values, compressed by `pack_struct`.
- `pending/N`: one segment of the join buffer.

With the running release's own schema, the values are unpacked straight into a model. Otherwise they
are unpacked into named arrays, migrated, and copied by name.
"""

import functools
import struct
from collections.abc import Iterable
from compression import zstd
from typing import Annotated, Any

import msgspec

from ctxstream.engine.key_state import KeyState
from ctxstream.engine.model_allocator import ModelAllocator
from ctxstream.engine.model_layout import (
    Member,
    ModelLayout,
    allocate_members,
    get_layout,
    list_members,
    parse_members,
)
from ctxstream.engine.model_pool import MODEL_POOL
from ctxstream.engine.state_format import format1, format2
from ctxstream.engine.state_format.container import Parts, split_snapshot
from ctxstream.engine.state_format.key_record import (
    decode_key_record,
    encode_key_parts,
    restore_key,
)
from ctxstream.engine.state_format.migrations import (
    NewerStateError,
    check_format_version,
    migrate_arrays,
)
from ctxstream.engine.state_format.named_arrays import build_model, read_arrays
from ctxstream.engine.state_format.schema import Schema, decode_schema, encode_schema
from ctxstream.engine.state_format.validation import validate_state
from ctxstream.errors import CtxstreamError
from ctxstream.jit.struct_codec import build_member_table, pack_struct, unpack_struct
from ctxstream.jit.struct_layout import IntArray

_decode_size_values = msgspec.msgpack.Decoder(list[Annotated[int, msgspec.Meta(ge=0)]]).decode


def dump_state(key: str, state: KeyState) -> Parts:
    """Return the snapshot of `state`. `key` is only for error messages."""
    schema, sizes, table = _describe_layout(state.layout)
    try:
        parts = encode_key_parts(state, sizes)
    except (OverflowError, TypeError, ValueError) as error:
        raise CtxstreamError(f"the state of key {key!r} cannot be stored: {error}") from error
    parts["schema"], parts["model"] = schema, pack_struct(state.model.buffer, table)
    return parts


def load_state(key: str, snapshot: bytes | Parts, allocator: ModelAllocator) -> KeyState:
    """Return the state in a snapshot of any released format, adapted to the allocator's settings.

    Raises:
        CtxstreamError: If the snapshot is invalid, or from a later release. It names `key`.
    """
    try:
        if not isinstance(snapshot, bytes):
            state = _load_parts(snapshot, allocator)
        elif snapshot[0] == 1:
            state = format1.load_state(snapshot, allocator)
        else:
            check_format_version(snapshot[0])
            state = _load_parts(split_snapshot(snapshot), allocator)
        validate_state(state)
        allocator.adapt(state)
    except NewerStateError as error:
        raise CtxstreamError(f"the state of key {key!r} is from a later release: {error}") from None
    except (ValueError, TypeError, LookupError, struct.error, zstd.ZstdError) as error:
        raise CtxstreamError(f"the state of key {key!r} is invalid: {error}") from error
    return state


def _load_parts(parts: Parts, allocator: ModelAllocator) -> KeyState:
    schema = decode_schema(parts["schema"])
    if schema.format_version == 2:
        return format2.load_state(parts, schema, allocator)
    record = decode_key_record(parts["key"])
    state, struct_type = restore_key(record, parts), allocator.model_type.struct_type
    if layout := _find_layout(
        parts["schema"], record.sizes, struct_type, allocator.settings.window
    ):
        MODEL_POOL.attach_model(state, layout, layout.header)
        unpack_struct(parts["model"], state.model.buffer, _get_member_table(struct_type))
    else:
        members = parse_members(schema.members)
        buffer = allocate_members(members, _decode_sizes(schema, record.sizes))
        unpack_struct(parts["model"], buffer, _build_member_table(members))
        arrays = read_arrays(members, buffer.data)
        migrate_arrays(arrays, schema.component_versions)
        build_model(state, arrays, allocator)
    return state


@functools.lru_cache(maxsize=1024)
def _describe_layout(layout: ModelLayout) -> tuple[bytes, bytes, IntArray]:
    """Return the encoded schema, the encoded sizes and the member table of `layout`."""
    return (
        encode_schema(layout.struct_type, tuple(layout.sizes)),
        msgspec.msgpack.encode(list(layout.sizes.values())),
        _get_member_table(layout.struct_type),
    )


@functools.lru_cache(maxsize=1024)
def _find_layout(schema: bytes, sizes: bytes, struct_type: Any, window: int) -> ModelLayout | None:
    """Invert `_describe_layout`, or return None if the model needs a migration."""
    named_sizes = _decode_sizes(decode_schema(schema), sizes)
    is_current = schema == encode_schema(struct_type, tuple(named_sizes))
    if is_current and named_sizes.get("window", window) == window:
        return get_layout(struct_type, named_sizes)
    return None


def _decode_sizes(schema: Schema, sizes: bytes) -> dict[str, int]:
    return dict(zip(schema.size_names, _decode_size_values(sizes), strict=True))


@functools.cache
def _get_member_table(struct_type: Any) -> IntArray:
    return _build_member_table(list_members(struct_type))


def _build_member_table(members: Iterable[Member]) -> IntArray:
    return build_member_table(
        (member.byte_offset, member.dtype, bool(member.dimensions)) for member in members
    )
