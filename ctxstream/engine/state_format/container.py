"""A snapshot as named parts.

The bytes are the format version, the length of the index (uint32, little-endian), the index
(a MessagePack map from each part's name to its length), and the parts in the index's order.
"""

import struct
from collections.abc import Mapping

import msgspec

FORMAT_VERSION = 3

type Parts = Mapping[str, bytes]

_PREFIX = struct.Struct("<BI")
_encode_index = msgspec.msgpack.Encoder().encode
_decode_index = msgspec.msgpack.Decoder(dict[str, int]).decode


def join_snapshot(parts: Parts) -> bytes:
    """Return the snapshot that consists of `parts`."""
    index = _encode_index({name: len(part) for name, part in parts.items()})
    return b"".join((_PREFIX.pack(FORMAT_VERSION, len(index)), index, *parts.values()))


def split_snapshot(data: bytes) -> dict[str, bytes]:
    """Return the parts of a snapshot. A part whose content is unchanged has the same bytes.

    Raises:
        ValueError: If the index does not match the length of `data`.
    """
    parts = {}
    start = _PREFIX.size + _PREFIX.unpack_from(data)[1]
    for name, length in _decode_index(data[_PREFIX.size : start]).items():
        parts[name] = data[start : start + length]
        start += length
    if start != len(data):
        raise ValueError(f"its index describes {start:,} bytes, but it has {len(data):,}")
    return parts
