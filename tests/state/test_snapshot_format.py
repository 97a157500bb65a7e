import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxstream.state.changelog_format import CorruptStateError, read_last_event_time
from ctxstream.state.snapshot_format import build_chunk_prefix, encode_snapshot, read_snapshot

keys = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=8)
part_values = st.sampled_from([b"", b"a" * 300]) | st.binary(max_size=300)
parts = st.dictionaries(st.sampled_from(["model", "pending/0", "pending/1"]), part_values)


def write_snapshot(topic, key, snapshot, chunk_bytes):
    stored = [name for name in topic if name.startswith(build_chunk_prefix(key))]
    records = encode_snapshot(key, snapshot, 0, chunk_bytes, stored, topic.get)
    for name, value in records:
        topic.pop(name) if value is None else topic.update({name: value})
    return records


@given(st.lists(st.tuples(st.just("k") | keys, parts), max_size=8), st.integers(1, 400))
def test_any_sequence_of_snapshots_reads_back_and_leaves_no_unused_record(writes, chunk_bytes):
    topic, expected_topic = {}, {}
    for key, snapshot in writes:
        write_snapshot(topic, key, snapshot, chunk_bytes)
        assert read_snapshot(topic.get, key) == snapshot
    for key, snapshot in dict(writes).items():
        write_snapshot(expected_topic, key, snapshot, chunk_bytes)
    assert topic == expected_topic


def test_the_schema_is_stored_once_for_all_keys():
    topic, snapshot = {}, {"model": b"model", "schema": bytes(range(256))}
    write_snapshot(topic, "a", snapshot, 1000)
    ((name, value),) = write_snapshot(topic, "b", snapshot, 1000)
    assert (name, read_snapshot(topic.get, "b")) == (b"key:b", snapshot)
    assert len(value) < 100


def test_an_unchanged_part_is_not_written_again():
    topic, pending = {}, {"pending/0": bytes(range(256))}
    write_snapshot(topic, "k", {"model": b"old", **pending}, 1000)
    records = write_snapshot(topic, "k", {"model": b"new", **pending}, 1000)
    assert [name for name, _ in records] == [b"key:k"]


@given(parts, st.data())
def test_any_flipped_bit_or_truncation_is_detected(snapshot, data):
    topic = dict(encode_snapshot("k", snapshot, 0, 100))
    name = data.draw(st.sampled_from(sorted(topic)))
    value, index = bytearray(topic[name]), data.draw(st.integers(0, len(topic[name]) - 1))
    value[index] ^= 1 << data.draw(st.integers(0, 7))
    for corrupt in (bytes(value), topic[name][:index]):
        with pytest.raises(CorruptStateError):
            read_snapshot((topic | {name: corrupt}).get, "k")


def test_a_snapshot_under_another_keys_name_is_detected():
    ((_, value),) = encode_snapshot("a", {"model": b"model"}, 0, 100)
    with pytest.raises(CorruptStateError):
        read_snapshot(lambda _: value, "b")


def test_a_recorded_snapshot_of_version_1_opens():
    value = bytes.fromhex("28c8d7080107000000000000000100000005000000506d6f64656c")
    assert read_snapshot({b"key:k": value}.get, "k") == b"model"
    assert read_last_event_time(value) == 7
