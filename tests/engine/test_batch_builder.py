import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxstream.engine import Engine, limits
from ctxstream.settings.model import ModelSettings
from ctxstream.types import Instance


@pytest.fixture(params=["adaptive", "paper"])
def engine(request):
    return Engine(ModelSettings(preset=request.param))


def compute_accuracy(result, last):
    return np.mean([each.correct for each in result.predictions[-last:]])


@pytest.mark.parametrize("values", [("card", "cash", "Card"), (True, False)])
def test_text_and_booleans_are_learned_as_categories(engine, values):
    picks = np.random.default_rng(0).integers(len(values), size=300).tolist()
    result = engine.process([Instance({"by": values[pick]}, pick) for pick in picks])
    assert compute_accuracy(result, 100) > 0.97


def test_absent_null_and_nan_all_mean_missing(engine):
    def get_predictions(key, gap):
        rows = [{"a": t % 2, "b": t % 3} if t % 4 < 3 else {"a": t % 2, **gap} for t in range(60)]
        result = engine.process([Instance(row, row["a"], key=key) for row in rows])
        return [(each.prediction, each.confidence) for each in result.predictions]

    assert (
        get_predictions("x", {})
        == get_predictions("y", {"b": None})
        == get_predictions("z", {"b": math.nan})
    )


def test_a_feature_and_a_label_that_come_late_are_learned(engine):
    engine.process([Instance({"noise": t % 7}, "old") for t in range(200)])
    picks = np.random.default_rng(1).integers(2, size=400).tolist()
    result = engine.process([Instance({"noise": 1, "new": p}, ["old", "new"][p]) for p in picks])
    assert compute_accuracy(result, 100) > 0.97


def test_an_id_like_field_takes_no_columns_and_no_growing_memory(engine):
    sizes = []
    for batch in range(2):
        engine.process([Instance({"x": 1, "order": f"{batch}-{t}"}, "a") for t in range(2000)])
        sizes.append(len(engine.dump("")))
    assert engine.get_summary("").features == ["x"]
    assert sizes[1] < sizes[0] + 100


def test_a_feature_with_many_values_takes_a_bounded_number_of_columns(engine):
    engine.process([Instance({"city": f"city {t // 2}"}, "a") for t in range(400)])
    assert len(engine.get_summary("").features) == limits.MAX_CATEGORIES


def test_labels_keep_their_json_type_and_case(engine):
    result = engine.process([Instance([0.0], label) for label in (1, 1.0, "1", True, "a", "A")])
    assert list(map(repr, engine.get_summary("").labels)) == ["1", "'1'", "True", "'a'", "'A'"]
    assert repr(result.predictions[1].label) == "1.0"
    assert [each.correct for each in result.predictions] == [False, True] + [False] * 4


@pytest.mark.parametrize(
    ("instance", "cause", "message_part"),
    [
        (Instance({"new": 1.0}, 0.25), "label", "task=regression"),
        (Instance({"new": 1.0}, "x" * 257), "limit", "the label has 257"),
        (Instance({"x" * 257: 1.0}, "new"), "limit", "name has 257"),
        (Instance([0.0] * 2049, "new"), "limit", "2,049 features"),
        (Instance([0.0, 10**400], "new"), "limit", "too large"),
        (Instance([0.0], id="x" * 257), "limit", "the id has 257"),
        (Instance(label="new"), "shape", "no features"),
        (Instance(id=1), "shape", "neither"),
    ],
)
def test_a_rejected_record_leaves_its_key_untouched_even_if_first(
    engine, instance, cause, message_part
):
    ((_, error),) = engine.process([instance]).rejected
    assert (error.cause, engine.keys) == (cause, {})
    assert message_part in str(error)
    engine.process([Instance([1.0, 2.0], "a")])
    before = engine.dump("")
    assert engine.process([instance]).predictions == []
    assert engine.dump("") == before


def test_labels_past_the_limit_are_rejected_with_a_hint(engine):
    result = engine.process([Instance([0.0], label) for label in range(limits.MAX_LABELS + 1)])
    ((instance, error),) = result.rejected
    assert instance.label == limits.MAX_LABELS
    assert "task=regression" in str(error)


@pytest.mark.parametrize("label", ["three", True, math.nan, 1e101])
def test_a_target_must_be_a_number_in_range(label):
    result = Engine(ModelSettings(task="regression")).process([Instance([0.0], label)])
    assert [error.cause for _, error in result.rejected] == ["label"]


FIRST_VALUES = st.sampled_from([0.5, 3, True, None, "web", "12", "1.5", 10**400])
FIRST_RECORDS = st.tuples(
    st.dictionaries(st.sampled_from(["f0", "f1", "x"]), FIRST_VALUES, min_size=2)
    | st.lists(FIRST_VALUES, min_size=2, max_size=3),
    st.sampled_from([None, 5, -5, -(10**30)]),
)


@settings(max_examples=200)
@given(st.lists(FIRST_RECORDS, min_size=2, max_size=8))
def test_a_keys_first_record_is_encoded_the_same_after_any_other_new_key(records):
    instances = [
        Instance(features, "a", key=str(index), timestamp=timestamp)
        for index, (features, timestamp) in enumerate(records)
    ]
    together, apart = Engine(ModelSettings(preset="paper")), Engine(ModelSettings(preset="paper"))
    together.process(instances)
    for instance in instances:
        apart.process([instance])
    assert {key: together.dump(key) for key in together.keys} == {
        key: apart.dump(key) for key in apart.keys
    }
