import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import datasets, evaluate, metrics, preprocessing

import ctxstream
from ctxstream import Model, UsageError
from ctxstream.datasets.vowel import load_vowel
from ctxstream.river import Classifier, Regressor
from tests.support.tables import generate_sales

X, Y, _ = load_vowel()


@pytest.fixture(scope="module")
def vowel_result():
    return ctxstream.backtest(X, Y)


def test_a_categorical_column_holds_categories_whatever_its_values():
    model = Model()
    frame = pd.DataFrame({"code": pd.Categorical([7, 7, None]), "wait": pd.to_timedelta([1, 3, 2])})
    model.learn_many(frame, [1, 2, 1])
    assert {"code=7", "wait"} <= set(model.summary().features)


def test_a_key_that_is_no_string_is_converted_to_one(tmp_path):
    model = Model()
    model.learn([1.0], "a", key=np.int64(7))
    model.save(tmp_path / "model")
    assert Model.load(tmp_path / "model").summary("7").trials == 1


@pytest.mark.parametrize("convert", [lambda keys: keys, list, np.array])
def test_a_sequence_of_keys_trains_one_model_for_each(convert):
    frame, model = generate_sales(300), Model()
    result = model.learn_many(frame[["amount", "label"]], "label", key=convert(frame.store))
    assert {key: model.summary(key).trials for key in model.keys} == dict(
        frame.store.value_counts()
    )
    assert result.keys == frame.store.tolist()
    predictions = model.predict_many(frame[["amount"]], key=convert(frame.store))
    assert [prediction.key for prediction in predictions] == result.keys
    with pytest.raises(UsageError, match="one string or number"):
        model.learn([1.0], "a", key=convert(frame.store))


def test_field_settings_apply_to_single_rows_and_to_tables():
    frame, roles = generate_sales(300), {"key_field": "store", "time_field": "time"}
    by_table, by_row = (Model(prediction_field="predicted", **roles) for _ in range(2))
    by_table.learn_many(frame)
    for row in frame.to_dict("records"):
        by_row.learn(row, row.pop("label"))
    assert by_table.summary("s0") == by_row.summary("s0")
    assert by_row.summary("s0").monitored_trials == (frame.store == "s0").sum()
    assert by_table.predict_many(frame[-1:]) == [by_row.predict(row)]


def test_single_calls_match_a_backtest_and_predicting_changes_nothing(vowel_result):
    model, predictions, trials = Model(), [], []
    for row, label in zip(X, Y, strict=True):
        predictions.append(model.predict(row).prediction)
        trials.append(model.learn(row, label))
    assert predictions == [trial.prediction for trial in trials] == vowel_result.predictions
    assert [trial.change for trial in trials if trial.change] == vowel_result.changes
    assert model.predict_many(X[:3]) == [model.predict(row) for row in X[:3]]


def test_a_late_label_is_scored_against_the_earlier_prediction():
    model = Model()
    model.learn_many(X[:100], Y[:100])
    earlier = model.learn(X[100], id=7, monitored_prediction="wrong")
    model.learn_many(X[101:200], Y[101:200])
    late = model.learn(None, Y[100], id=7)
    assert (earlier.trial, late.trial, late.prediction) == (None, 200, earlier.prediction)
    assert (model.summary().monitored_trials, model.summary().monitored_error) == (1, 1)


@settings(max_examples=8)
@given(split=st.integers(0, 990))
def test_a_loaded_or_unpickled_model_continues_as_the_original(
    split, vowel_result, tmp_path_factory
):
    path, model = tmp_path_factory.mktemp("saved") / "model", Model()
    first = model.learn_many(X[:split], Y[:split], key="a")
    model.save(path)
    pickle.loads(pickle.dumps(Model.load(path))).save(path)
    rest = Model.load(path).learn_many(X[split:], Y[split:], key="a")
    assert first.predictions + rest.predictions == vowel_result.predictions


def test_a_corrupt_file_is_rejected(tmp_path):
    path, model = tmp_path / "model", Model(preset="paper", window=7)
    model.learn_many(X, Y)
    model.save(path)
    assert Model.load(path).settings.model_dump() == model.settings.model_dump()
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(UsageError, match=r"damaged|corrupt"):
        Model.load(path)


@pytest.mark.parametrize("rows", [X[:3], X[:3].tolist()])
def test_a_batch_with_a_bad_row_changes_no_key(rows):
    model = Model()
    model.learn_many(X[:50], Y[:50], key="old")
    before = model.summary("old")
    with pytest.raises(UsageError, match=r"row 2: .*task=regression"):
        model.learn_many(rows, ["a", "b", 0.5], key=["old", "new", "old"])
    assert (model.keys, model.summary("old")) == (["old"], before)


def test_river_evaluates_the_classifier_as_a_backtest_does(vowel_result):
    stream = [({f"f{i}": v for i, v in enumerate(row)}, y) for row, y in zip(X, Y, strict=True)]
    classifier = Classifier()
    accuracy = evaluate.progressive_val_score(stream, classifier, metrics.Accuracy())
    assert accuracy.get() == pytest.approx(
        vowel_result.summary.correct / 989
    )  # no first prediction
    assert classifier.changes == vowel_result.changes
    clone = Classifier(preset="paper").clone()
    assert (clone.model.settings.preset, clone.model.keys) == ("paper", [])


def test_the_regressor_works_in_a_river_pipeline():
    pipeline = preprocessing.StandardScaler() | Regressor()
    score = evaluate.progressive_val_score(datasets.TrumpApproval(), pipeline, metrics.MAE())
    assert score.get() < 0.5


@pytest.mark.parametrize("fields", [{}, {"store": None}, {"store": np.nan}, {"store": [1]}])
def test_a_dict_without_a_valid_key_field_is_rejected(fields):
    model = Model(key_field="store")
    with pytest.raises(UsageError, match="the key is"):
        model.learn({"x": 1.0, **fields}, "a")
    with pytest.raises(UsageError, match="the key is"):
        model.learn_many([{"x": 1.0, **fields}], ["a"])
    assert model.keys == []


def test_the_key_of_a_dict_is_a_nested_key_field_or_else_the_argument():
    model = Model(key_field="origin.store")
    model.learn({"x": 1.0, "origin": {"store": 7}}, "a")
    model.learn({"x": 1.0}, "a", key="single")
    model.learn_many([{"x": 1.0}], ["a"], key=["many"])
    assert model.keys == ["7", "many", "single"]


@pytest.mark.parametrize(
    "time",
    ["02/01/2025", datetime(2025, 1, 2), pd.Timestamp("2025-01-02"), np.datetime64("2025-01-02")],
)
def test_time_format_applies_to_text_and_not_to_datetimes(time):
    model = Model(time_field="time", time_format="%d/%m/%Y")
    assert model.learn_many([{"x": 1.0, "time": time}], ["a"]).timestamps == [1_735_776_000_000]
    assert model.learn({"x": 1.0}, "a", timestamp=time).trial == 2
    assert model.learn({"x": 1.0}, "a", timestamp=pd.NaT).trial == 3


def test_predict_many_accepts_an_iterator_and_rejects_a_scalar():
    model = Model()
    model.learn_many(X[:20], Y[:20])
    assert model.predict_many(iter(X[20:23])) == model.predict_many(X[20:23])
    with pytest.raises(UsageError, match="a list of rows"):
        model.predict_many(None)
