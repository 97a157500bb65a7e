"""Portable SIMD vectors of `LANE_COUNT` elements.

Most loops in a trial are too short for LLVM's auto-vectoriser, which also may not reorder a
floating-point sum. Kernels therefore use `Vector`, with Python's operators and the functions here.
Uncompiled, a vector is a numpy array; `simd_lowering` compiles it to registers. The lane count is
the same on every processor, so results are too. A scalar operand is broadcast to all lanes.

An array passed to `load` or `store` must be padded: see `array_ops.round_up_to_lanes`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LANE_COUNT = 16
Vector = Any  # of float32, float64, int32 or bool


class _ValueVector(np.ndarray[Any, Any]):
    """An uncompiled vector on which `+=` rebinds the name, as it does in compiled code."""

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self + other


def load(values: NDArray[Any], start: int) -> Vector:
    """Return `values[start : start + LANE_COUNT]`. Narrow integers are widened to int32."""
    dtype = values.dtype if values.dtype.kind == "f" else np.int32
    return values[start : start + LANE_COUNT].astype(dtype)


def gather(values: NDArray[Any], indices: NDArray[Any], start: int) -> Vector:
    """Return the floats `values[indices[start : start + LANE_COUNT]]`."""
    return values[indices[start : start + LANE_COUNT]]


def store(values: NDArray[Any], start: int, vector: Vector) -> None:
    """Write `vector` to `values[start : start + LANE_COUNT]`."""
    values[start : start + LANE_COUNT] = vector


def splat(value: float) -> Vector:
    """Return an int32 or float32 vector with `value` in every lane."""
    dtype = np.int32 if isinstance(value, int | np.integer) else np.float32
    return np.full(LANE_COUNT, value, dtype).view(_ValueVector)


def make_iota(start: int) -> Vector:
    """Return the vector `start, start + 1, ...`."""
    return np.arange(start, start + LANE_COUNT, dtype=np.int32)


def where(mask: Vector, if_true: Vector, if_false: Vector) -> Vector:
    """Select lane by lane."""
    return np.where(mask, if_true, if_false)


def minimum(first: Vector, second: Vector) -> Vector:
    """Return the lane-wise minimum; `second` where either is NaN."""
    return np.where(first < second, first, second)


def maximum(first: Vector, second: Vector) -> Vector:
    """Return the lane-wise maximum; `second` where either is NaN."""
    return np.where(first > second, first, second)


def reduce_add(vector: Vector) -> Any:
    """Return the sum of the lanes."""
    return np.asarray(vector).sum()


def reduce_min(vector: Vector) -> Any:
    """Return the minimum of the lanes."""
    return np.asarray(vector).min()


def reduce_max(vector: Vector) -> Any:
    """Return the maximum of the lanes."""
    return np.asarray(vector).max()


def count_true(mask: Vector) -> int:
    """Return the number of true lanes."""
    return int(mask.sum())


def pack_mask(mask: Vector) -> int:
    """Return an integer with a set bit for each true lane, the first lane lowest."""
    return int(np.packbits(mask, bitorder="little").view("<u2")[0])


def int_to_float(integers: Vector) -> Vector:
    """Convert int32 values to float32."""
    return np.asarray(integers, np.float32)


def bitcast_to_int(floats: Vector) -> Vector:
    """Reinterpret float32 bits as int32."""
    return np.asarray(floats, np.float32).view(np.int32)


def bitcast_to_float(bits: Vector) -> Vector:
    """Reinterpret int32 bits as float32."""
    return np.asarray(bits, np.int32).view(np.float32)
