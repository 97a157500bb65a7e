import numba
import numpy as np

from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.jit.struct_lowering import build_pointer_cast


class Inner(Struct):
    total: float
    cube: FloatArray = array(np.float32, 2, "rows", "columns")


class Outer(Struct):
    count: int
    inner: Inner
    vector: IntArray = array(np.int16, "columns")
    last: int


cast_outer = build_pointer_cast(Outer)


def test_compiled_code_and_python_see_the_same_fields():
    @numba.njit
    def write(address):
        outer = cast_outer(address)
        outer.count += 3
        outer.inner.total = outer.vector[4] / 2
        outer.inner.cube[1, 2, 3] = len(outer.vector)

    outer = Outer.allocate(rows=3, columns=5)
    outer.vector[4] = 7
    write(outer.address)
    assert (outer.count, outer.inner.total) == (3, 3.5)
    assert outer.inner.cube[1, 2, 3] == outer.inner.cube.sum() == 5


def test_resizing_keeps_every_value_at_its_index_and_pads_with_zeros():
    small = Outer.allocate(rows=2, columns=3)
    small.count, small.inner.total, small.last = 1, 2.5, -3
    small.inner.cube[:] = np.arange(1, 13).reshape(2, 2, 3)
    small.vector[:] = [4, 5, 6]
    large = small.resize(rows=4, columns=5)
    assert (large.count, large.inner.total, large.last) == (1, 2.5, -3)
    assert large.vector.tolist() == [4, 5, 6, 0, 0]
    assert np.array_equal(large.inner.cube, np.pad(small.inner.cube, [(0, 0), (0, 2), (0, 2)]))


def test_a_subclass_has_the_fields_of_its_base_first():
    class Extended(Inner):
        extra: int

    paths = [path for path, _ in Extended.allocate(rows=1, columns=1).iter_values()]
    assert paths == ["total", "cube", "extra"]
