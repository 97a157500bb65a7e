"""Compression of record bodies. The first byte of the result names the codec."""

import struct
from compression import zstd

import lz4.block
import numpy as np

_LZ4, _UNCOMPRESSED = b"\x00", b"\x02"
_MIN_COMPRESSED_BYTES = 2048
_LENGTH = struct.Struct("<Q")
_PLANE_COUNT = 4


def compress_body(data: bytes, incompressible_bytes: int = 0) -> bytes:
    """Compress `data` with lz4, unless it is little more than its `incompressible_bytes`."""
    if len(data) - incompressible_bytes < _MIN_COMPRESSED_BYTES:
        return _UNCOMPRESSED + data
    body: bytes = _LZ4 + lz4.block.compress(data)
    return body


def decompress_body(body: bytes | memoryview) -> bytes:
    """Invert `compress_body`, or the byte shuffle and zstd of a large body in version 2."""
    codec, content = body[:1], body[1:]
    if codec == _UNCOMPRESSED:
        return bytes(content)
    if codec == _LZ4:
        data: bytes = lz4.block.decompress(content)
        return data
    planes = np.frombuffer(zstd.decompress(content[_LENGTH.size :]), np.uint8)
    return planes.reshape(_PLANE_COUNT, -1).T.tobytes()[: _LENGTH.unpack_from(content)[0]]
