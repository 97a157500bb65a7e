from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxstream.jit.struct_codec import build_member_table, pack_struct, unpack_struct
from ctxstream.jit.struct_layout import Struct, array


class Sample(Struct):
    count: int
    mean: float
    flags: np.ndarray = array(np.uint8, "rows", "columns")
    labels: np.ndarray = array(np.int16, "rows", "columns")
    offsets: np.ndarray = array(np.uint32, "rows", "columns")
    counts: np.ndarray = array(np.int64, "rows", "columns")
    singles: np.ndarray = array(np.float32, "rows", "columns")
    doubles: np.ndarray = array(np.float64, 2, "rows", "columns")


MEMBERS = build_member_table(
    (field.byte_offset, field.dtype.name, hasattr(field, "dimensions"))
    for field in Sample.fields.values()
)
SPECIAL_FLOATS = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, 5e-324, 3.4e38, 1e15, 2**-63]


def generate_values(rng, dtype, count):
    """Return runs of the kinds of values that the codec tells apart, and of arbitrary bits."""
    runs = []
    while sum(map(len, runs)) <= count:
        size = rng.choice([1, 7, 64, 150])
        bits = np.frombuffer(rng.bytes(8 * size), dtype)[:size]
        normal = rng.normal(size=size) * 10.0 ** rng.integers(-3, 12)
        with np.errstate(all="ignore"):
            kinds = [
                bits,
                rng.choice(bits[:5], size),
                np.where(rng.random(size) < 0.8, 0, bits),
                np.zeros(size),
                normal,
                normal.round(rng.integers(11)),
                np.rint(rng.normal(size=size) * 2.0 ** rng.integers(22)) / 2.0 ** rng.integers(99),
                rng.integers(2**42) + rng.integers(2 ** rng.integers(1, 30), size=size).cumsum(),
                rng.pareto(0.5, size),
                rng.choice(SPECIAL_FLOATS, size),
            ]
            runs.append(kinds[rng.integers(len(kinds))].astype(dtype))
    return np.concatenate(runs)[:count]


def generate_sample(seed, **sizes):
    sample, rng = Sample.allocate(**sizes), np.random.default_rng(seed)
    for _, values in sample.iter_values():
        values[...] = generate_values(rng, values.dtype, values.size).reshape(values.shape)
    return sample


def copy_through_codec(sample, **sizes):
    copy = Sample.allocate(**sizes)
    unpack_struct(pack_struct(sample.buffer, MEMBERS), copy.buffer, MEMBERS)
    return copy


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.integers(0, 5), st.integers(0, 200))
def test_every_bit_is_restored_and_the_encoding_is_repeatable(seed, rows, columns):
    sample = generate_sample(seed, rows=rows, columns=columns)
    data = pack_struct(sample.buffer, MEMBERS)
    copy = copy_through_codec(sample, rows=rows, columns=columns)
    assert copy.buffer.tobytes() == sample.buffer.tobytes()
    assert pack_struct(copy.buffer, MEMBERS) == data


@given(st.integers(0, 2**32))
def test_corrupt_data_changes_nothing_but_values(seed):
    rng, sizes = np.random.default_rng(seed), {"rows": 2, "columns": 70}
    data = bytearray(pack_struct(generate_sample(seed, **sizes).buffer, MEMBERS))
    for index in rng.integers(len(data), size=5):
        data[index] = rng.integers(256)
    copy = Sample.allocate(**sizes)
    with suppress(ValueError):
        unpack_struct(bytes(data), copy.buffer, MEMBERS)
    for _, values in copy.iter_values():
        values[...] = 0
    assert copy.buffer.tobytes() == Sample.allocate(**sizes).buffer.tobytes()


@pytest.mark.parametrize(
    ("name", "generate", "max_bits"),
    [
        ("singles", lambda rng: 0, 0.01),
        ("singles", lambda rng: rng.normal(size=6400), 28),
        ("singles", lambda rng: np.rint(rng.normal(size=6400) * 512) / 512, 12.5),
        ("singles", lambda rng: rng.choice([0.1, 0.7, np.nan], 6400), 5.5),
        ("doubles", lambda rng: rng.normal(size=6400).round(3), 2 * 13.5),
        ("offsets", lambda rng: 10**9 + 250 * np.arange(6400), 1.5),
    ],
)
def test_typical_values_take_few_bits(name, generate, max_bits):
    sample = Sample.allocate(rows=1, columns=6400)
    getattr(sample, name)[...] = generate(np.random.default_rng(0))
    assert 8 * len(pack_struct(sample.buffer, MEMBERS)) <= max_bits * 6400 + 32
