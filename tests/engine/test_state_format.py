"""State that a release stored opens, whole, in every later one.

The files in each formatN/ were written by the code that had that format, and recorded.json has
values that it read from them. Never rewrite these: when a layout changes, add a migration.
"""

import gzip
import json
import operator
import zlib
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxstream import Model
from ctxstream.engine import Engine
from ctxstream.engine.model_layout import format_members, list_members
from ctxstream.engine.state_format import (
    FORMAT_VERSION,
    migrations,
    schema,
    split_snapshot,
)
from ctxstream.engine.state_format.key_record import decode_key_record
from ctxstream.engine.state_format.validation import VALUE_RANGES
from ctxstream.errors import CtxstreamError
from ctxstream.experts.registry import EXPERTS
from ctxstream.jit.struct_codec import build_member_table, pack_struct
from ctxstream.models import unsupervised
from ctxstream.models.factory import get_model_type
from ctxstream.settings.model import ModelSettings
from ctxstream.state.changelog_format import CHECKPOINT, Checkpoint, read_json_record
from ctxstream.state.snapshot_format import read_snapshot
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.types import Category, Change, Instance
from tests.engine.released_state import (
    PENDING_COUNT,
    SETTINGS,
    STORED_TRIAL_COUNT,
    generate_trials,
)

FORMAT_1 = Path(__file__).with_name("format1")
FORMAT_2 = Path(__file__).with_name("format2")
FORMAT_3 = Path(__file__).with_name("format3")
RECORDED = json.loads((FORMAT_1 / "recorded.json").read_text())


def load_engine(model_name, data, **changed_settings):
    engine = Engine(ModelSettings(**SETTINGS[model_name], **changed_settings), load={"k": data}.get)
    engine.get_summary("k")
    return engine


def load_format_1(model_name, **changed_settings):
    data = gzip.decompress((FORMAT_1 / f"{model_name}.gz").read_bytes())
    return load_engine(model_name, data, **changed_settings)


def generate_next_instances(model_name):
    """Return the labels of the pending instances, and the 200 trials that follow."""
    trials = list(generate_trials(model_name, STORED_TRIAL_COUNT + PENDING_COUNT + 200))
    trials = trials[STORED_TRIAL_COUNT:]
    labels = [Instance(None, trials[id][1], id, "k") for id in range(PENDING_COUNT)]
    return labels, [Instance(*trial, key="k") for trial in trials[PENDING_COUNT:]]


def get_struct_type(model_name):
    return get_model_type(ModelSettings(**SETTINGS[model_name])).struct_type


@pytest.mark.parametrize("model_name", SETTINGS)
def test_a_format_1_key_has_the_recorded_values(model_name):
    experts = tuple(EXPERTS)  # as in that release; a disabled expert's arrays are released
    engine, recorded = load_format_1(model_name, experts=experts), RECORDED[model_name]
    for loaded in (engine, load_engine(model_name, engine.dump("k"), experts=experts)):
        summary = msgspec.to_builtins(loaded.get_summary("k"))
        assert {name: summary[name] for name in recorded["summary"]} == recorded["summary"]
        for path, expected in recorded["arrays"].items():
            values = operator.attrgetter(path)(loaded.keys["k"].model)
            stored = values[tuple(map(slice, expected["shape"]))]
            assert zlib.crc32(stored.tobytes()) == expected["crc32"], path


@pytest.mark.parametrize("model_name", SETTINGS)
def test_a_format_1_key_continues_with_its_knowledge_and_pending_records(model_name):
    engine, recorded = load_format_1(model_name), RECORDED[model_name]
    labels, trials = generate_next_instances(model_name)
    joined = engine.process(labels).predictions
    assert [[each.prediction, each.confidence] for each in joined] == recorded["published"]
    assert joined[0].trial == STORED_TRIAL_COUNT + 1
    result = engine.process(trials)
    assert result.errors + result.squared_error <= 2 * recorded["next_loss"] + 1
    assert len(result.events) == recorded["next_event_count"]
    assert engine.get_summary("k").features == recorded["summary"]["features"]
    last = engine.process(
        [Instance(trials[0].features, None, "early", "k"), Instance(None, 1, "joined", "k")]
    )
    assert (last.trials, [error.cause for _, error in last.rejected]) == (1, ["duplicate"])


@pytest.mark.parametrize("model_name", ["adaptive", "regression"])
def test_a_format_1_key_gains_the_field_tests_without_an_alarm(model_name):
    engine = load_format_1(model_name)
    assert engine.get_summary("k").warming_up
    features = [trial.features for trial in generate_next_instances(model_name)[1]]
    assert engine.process([Instance(each, key="k") for each in features]).events == []
    name = next(iter(features[0]))
    broken = [Instance(each | {name: None}, key="k") for each in features[:50]]
    (change,) = engine.process(broken).events
    assert (change.features[0].field, change.features[0].kind) == (name, "missing")


@pytest.fixture
def format_2_store(tmp_path):
    path = tmp_path / "store.sqlite"
    path.write_bytes(gzip.decompress((FORMAT_2 / "store.sqlite.gz").read_bytes()))
    with closing(SqliteStore(path)) as store:
        store.open()
        yield store


def assert_has_format_2_values(engine, model_name):
    recorded = json.loads((FORMAT_2 / "recorded.json").read_text())[model_name]
    summary = msgspec.to_builtins(engine.get_summary("k"))
    assert {name: summary[name] for name in recorded["summary"]} == recorded["summary"]
    arrays = dict(engine.keys["k"].model.iter_values())
    for path, (shape, checksum) in recorded["arrays"].items():
        assert zlib.crc32(arrays[path][(*map(slice, shape), ...)].tobytes()) == checksum, path


@pytest.mark.parametrize("model_name", SETTINGS)
def test_a_format_2_key_has_the_recorded_values(model_name, format_2_store):
    assert read_json_record(format_2_store.get, CHECKPOINT, Checkpoint).key_count == len(SETTINGS)
    engine = load_engine(model_name, read_snapshot(format_2_store.get, model_name))
    assert_has_format_2_values(engine, model_name)
    assert engine.process(generate_next_instances(model_name)[0]).trials == PENDING_COUNT


@pytest.mark.parametrize("model_name", SETTINGS)
def test_a_format_3_key_has_the_values_of_the_format_2_key_that_it_came_from(model_name):
    engine = load_engine(model_name, (FORMAT_3 / f"{model_name}.snapshot").read_bytes())
    assert_has_format_2_values(engine, model_name)


def test_a_format_2_key_with_a_wrong_shape_is_rejected(format_2_store):
    parts = read_snapshot(format_2_store.get, "adaptive")
    record = msgspec.msgpack.decode(parts["key"])
    record["sizes"]["rows"] += 1
    with pytest.raises(CtxstreamError, match="'k' is invalid: the shape of"):
        load_engine("adaptive", parts | {"key": msgspec.msgpack.encode(record)})


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2])
def test_a_model_file_with_keys_of_an_earlier_format_opens(directory):
    model = Model.load(directory / "paper.model")
    assert (model.summary().trials, model.summary().error) == (100, 0.03)
    assert model.summary().weights["x0, x2"] == pytest.approx(0.7051127558219547)


@pytest.mark.parametrize("model_name", SETTINGS)
def test_a_layout_change_has_a_migration(model_name):
    """layout.json has format 2 as released. Add new members to it; change none."""
    recorded = json.loads(Path(__file__).with_name("layout.json").read_text())[model_name]
    struct_type = get_struct_type(model_name)
    versions = migrations.get_component_versions(recorded["versions"])
    members = {each.path: [each.dtype, *each.dimensions] for each in list_members(struct_type)}
    for path, expected in recorded["members"].items():
        component = path.partition(".")[0]
        if versions[component] == recorded["versions"][component]:
            assert members.get(path) == expected, f"{path} changed: add to migrations.py"


def test_every_validated_path_exists():
    paths = {each.path for name in SETTINGS for each in list_members(get_struct_type(name))}
    paths |= {each.path for each in list_members(unsupervised.Model)}
    assert VALUE_RANGES.keys() <= paths


def replace_schema(data, **changes):
    parts = split_snapshot(data)
    edited = msgspec.structs.replace(schema.decode_schema(parts["schema"]), **changes)
    return parts | {"schema": schema.zstd.compress(msgspec.msgpack.encode(edited))}


def test_a_component_that_the_snapshot_lacks_starts_empty():
    original = load_format_1("adaptive")
    buffer = original.keys["k"].model.buffer
    members = list_members(get_struct_type("adaptive"))
    members = [member for member in members if not member.path.startswith("pool.")]
    table = build_member_table((m.byte_offset, m.dtype, bool(m.dimensions)) for m in members)
    data = replace_schema(original.dump("k"), members=format_members(members))
    data["model"] = pack_struct(buffer, table)
    model, expected = load_engine("adaptive", data).keys["k"].model, original.keys["k"].model
    assert (model.pool.context_count, expected.pool.context_count) == (0, 2)
    assert model.window.values.tobytes() == expected.window.values.tobytes()


def test_state_from_a_later_release_is_rejected():
    data = load_format_1("paper").dump("k")
    for later in (
        bytes([FORMAT_VERSION + 1]) + data[1:],
        replace_schema(data, format_version=FORMAT_VERSION + 1),
        replace_schema(data, component_versions={"rules": 99}),
    ):
        with pytest.raises(CtxstreamError, match="'k' is from a later release"):
            load_engine("paper", later)


@pytest.mark.parametrize("model_name", SETTINGS)
def test_an_index_out_of_range_is_rejected(model_name):
    engine = load_format_1(model_name)
    for path, values in engine.keys["k"].model.iter_values():
        if path in VALUE_RANGES and values.size:
            original = values.copy()
            values[...] = np.iinfo(values.dtype).max
            with pytest.raises(CtxstreamError, match=f"'k' is invalid: {path} is out of range"):
                load_engine(model_name, engine.dump("k"))
            values[...] = original


def test_a_wrong_shape_a_truncation_and_another_task_are_rejected():
    engine = load_format_1("adaptive")
    data, parts = engine.dump("k"), engine.dump_parts("k")
    record, cases = decode_key_record(parts["key"]), []
    for row_count in (-1, 128):
        sizes = engine.keys["k"].layout.sizes | {"rows": row_count}
        record.sizes = msgspec.msgpack.encode(list(sizes.values()))
        cases += [("adaptive", parts | {"key": msgspec.msgpack.encode(record)})]
    cases += [("adaptive", parts | {"model": parts["model"][:size]}) for size in (0, 3, -4)]
    cases += [("regression", data), ("paper", data)]
    for model_name, invalid in cases + [("adaptive", data[:size]) for size in (0, 3, 50, -1)]:
        with pytest.raises(CtxstreamError, match="'k' is invalid"):
            load_engine(model_name, invalid)


@pytest.mark.parametrize(
    ("model_name", "changed_settings"),
    [
        ("paper", {"window": 7}),
        ("paper", {"window": 300, "beta": 0.9}),
        ("adaptive", {"experts": ("knn", "bayes"), "on_change": "keep"}),
        ("adaptive", {"trials_between_false_alarms": 10**9, "key_expiry_seconds": 10**6}),
        ("regression", {"experts": ("linear",), "on_change": "restart"}),
    ],
)
def test_a_key_keeps_its_knowledge_under_other_settings(model_name, changed_settings):
    engine = load_engine(model_name, load_format_1(model_name).dump("k"), **changed_settings)
    result = engine.process(generate_next_instances(model_name)[1][:20])
    assert result.predictions[0].trial == STORED_TRIAL_COUNT + 1
    assert result.errors + result.squared_error <= 3
    assert not any(isinstance(event, Change) for event in result.events)


def test_a_larger_paper_window_keeps_the_predictions_of_its_rows():
    old, new = load_format_1("paper"), load_format_1("paper", window=50)
    for instance in generate_next_instances("paper")[1][:30]:
        assert new.predict("k", instance.features) == old.predict("k", instance.features)


def test_a_lower_max_waiting_expires_the_surplus_at_the_next_pending_record():
    engine = load_format_1("paper", max_waiting=2)
    assert engine.process([Instance([0.0], id="new", key="k")]).expired == PENDING_COUNT
    assert engine.pending_count == 2


def test_full_segments_of_pending_instances_keep_their_bytes():
    engine, parts = Engine(ModelSettings(preset="paper", max_waiting=2000)), []
    for ids in (range(3000), range(3000, 3050)):
        engine.process([Instance([float(id), 1.0], id=id) for id in ids])
        parts.append(engine.dump_parts(""))
    changed = [name for name, part in parts[1].items() if part != parts[0].get(name)]
    assert sum(name.startswith("pending/") for name in parts[1]) >= 8
    assert sum(name.startswith("pending/") for name in changed) == 2


TEXTS = st.text(st.characters(), max_size=3) | st.sampled_from(["x" * 300, "\ud800", "12", "1.5"])
INTEGERS = st.integers(-2, 2) | st.sampled_from([2**63, 2**64, -(2**63) - 1, 10**30, -(10**400)])
VALUES = st.none() | st.booleans() | INTEGERS | st.floats() | TEXTS
FEATURE_VALUES = VALUES | TEXTS.map(Category)
INSTANCES = st.builds(
    Instance,
    features=st.none() | st.dictionaries(TEXTS, FEATURE_VALUES, max_size=3),
    label=VALUES,
    id=st.none() | INTEGERS | TEXTS,
    timestamp=st.none() | INTEGERS,
    monitored_prediction=VALUES,
)


@pytest.mark.parametrize("model_name", SETTINGS)
@settings(max_examples=60)
@given(instances=st.lists(INSTANCES, max_size=12))
def test_all_that_the_engine_accepts_can_be_stored(model_name, instances):
    engine = Engine(ModelSettings(**SETTINGS[model_name]))
    engine.process([Instance([0.0], 0), *instances, *instances])
    data = engine.dump("")
    loaded = Engine(ModelSettings(**SETTINGS[model_name]), load={"": data}.get)
    assert loaded.get_summary("").features == engine.get_summary("").features
    assert loaded.dump("") == data
