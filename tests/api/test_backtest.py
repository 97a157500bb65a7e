import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest

import ctxstream
from ctxstream import UsageError
from ctxstream.datasets.vowel import PATH, load_vowel
from tests.support import vowel
from tests.support.cli import get_summary, read_lines
from tests.support.tables import FAULT_TIME, generate_sales

X, Y, _ = load_vowel()
NAMES = [f"f{index}" for index in range(10)]
SALES = generate_sales()
ROLES = {"key_field": "store", "time_field": "time", "prediction_field": "predicted"}


@pytest.fixture(scope="module")
def vowel_result():
    return ctxstream.backtest(X, Y)


@pytest.fixture(scope="module")
def sales_result():
    return ctxstream.backtest(SALES, "label", **ROLES)


def test_a_backtest_ignores_the_environment(monkeypatch):
    monkeypatch.setenv("CTXSTREAM_WINDOW", "3")
    result = ctxstream.backtest(X, Y, preset="paper")
    assert result.accuracy == pytest.approx(vowel.CORRECT / 990)
    assert [change.trial for change in result.changes] == vowel.ALARMS


@pytest.mark.parametrize(
    ("features", "labels"),
    [
        (X.tolist(), np.array(Y)),
        ([dict(zip(NAMES[::-1], row[::-1], strict=True)) for row in X], list(np.array(Y))),
        (pd.DataFrame(X, columns=NAMES).assign(vowel=Y).to_dict("records"), "vowel"),
        (pd.DataFrame(X), pd.Series(Y, dtype="category")),
        (pd.DataFrame(X, columns=NAMES).assign(vowel=Y), "vowel"),
        (pd.DataFrame(X).assign(vowel=Y), pd.Series(Y, name="vowel")),
        (pl.DataFrame(X, schema=NAMES).with_columns(vowel=pl.Series(Y)), "vowel"),
        (X, np.array(Y)[:, None]),
        (X, [label + " " * (index % 2) for index, label in enumerate(Y)]),
    ],
)
def test_every_kind_of_table_gives_the_same_result(features, labels, vowel_result):
    assert ctxstream.backtest(features, labels) == vowel_result


def test_a_file_is_read_as_the_command_reads_it(vowel_result):
    result = ctxstream.backtest(PATH, context_field="speaker")
    assert result.predictions == vowel_result.predictions
    assert result.summary.detection.caught == 14


def test_a_dataframe_may_hold_categories_missing_values_and_index_columns():
    rows = [{"x": [2.0, None, 1.0][n % 3], "c": ["a", "b", None, "a"][n % 4]} for n in range(60)]
    labels = [n % 2 for n in range(60)]
    frame = pd.DataFrame(rows).convert_dtypes()
    frame = frame.assign(when=pd.date_range("2025", periods=60), n=range(60), label=labels)
    with pytest.warns(UserWarning, match="left out the column '(when|n|id)'") as warnings:
        assert ctxstream.backtest(frame.assign(id=range(60))) == ctxstream.backtest(rows, labels)
    assert len(warnings) == 3


def test_python_and_the_command_agree_on_keys_time_and_incidents(sales_result, tmp_path):
    SALES.to_parquet(table := tmp_path / "sales.parquet")
    changes, incidents = tmp_path / "changes", tmp_path / "incidents"
    roles = "--key", "store", "--time", "time", "--prediction", "predicted"
    summary = get_summary(table, *roles, "--changes", changes, "--incidents", incidents)
    assert summary == msgspec.to_builtins(sales_result.summary)
    assert read_lines(changes) == msgspec.to_builtins(sales_result.events)
    assert read_lines(incidents) == msgspec.to_builtins(sales_result.incidents)
    opened = [event for event in sales_result.incidents if event.status == "opened"]
    assert [(each.signals[0].field, each.segment.value) for each in opened] == [("amount", "north")]


def test_polars_gives_what_pandas_gives_and_gets_polars_back(sales_result):
    result = ctxstream.backtest(pl.from_pandas(SALES), "label", **ROLES)
    assert result == sales_result
    for table in "predictions", "changes", "incidents":
        frame, expected = result.to_frame(table), sales_result.to_frame(table)
        assert (type(frame), type(expected)) == (pl.DataFrame, pd.DataFrame)
        assert frame.columns == list(expected.columns)
        assert frame["timestamp"].to_list() == expected.timestamp.tolist()
    assert sales_result.to_frame().timestamp.tolist() == SALES.time.tolist()
    assert sales_result.to_frame("incidents").timestamp[0] > FAULT_TIME


def test_the_plot_has_event_time_and_a_panel_for_all_keys(sales_result, tmp_path):
    figure = sales_result.plot(tmp_path / "sales.png")
    assert figure.axes[0].get_title("left") == "all 30 keys"
    assert figure.axes[0].get_xlabel() == "event time (UTC)"
    assert (tmp_path / "sales.png").read_bytes().startswith(b"\x89PNG")


def test_the_monitored_model_is_scored_beside_the_learner(sales_result):
    monitored = sales_result.summary.monitored
    assert monitored.overall.monitored == pytest.approx((SALES.predicted == SALES.label).mean())
    assert monitored.overall.learner == pytest.approx(sales_result.accuracy)
    recalls = {each.label: each.recall for each in monitored.classes}
    assert recalls[True] == pytest.approx(SALES.predicted[SALES.label].mean())
    assert any("Retraining would pay" in advice for advice in sales_result.summary.advice)


def test_a_monitored_probability_gets_an_auc():
    rng = np.random.default_rng(0)
    scores = rng.random(2000).round(3)
    labels = rng.random(2000) < scores
    frame = pd.DataFrame({"x": rng.normal(size=2000), "score": scores, "label": labels})
    expected = np.mean(np.sign(scores[labels, None] - scores[~labels])) / 2 + 0.5
    summary = ctxstream.backtest(frame, prediction_field="score").summary
    assert summary.monitored.auc == pytest.approx(expected, abs=0.002)


def test_rows_may_lack_labels():
    labels = [label if index % 3 == 0 else None for index, label in enumerate(Y)]
    result = ctxstream.backtest(X, labels)
    assert (result.labels, len(result.predictions)) == (labels, 990)
    assert (result.summary.trials, result.summary.unlabelled) == (330, 660)


def test_delayed_labels_are_entered_in_the_rows_of_their_instances(vowel_result):
    result = ctxstream.backtest(X, Y, label_delay=30)
    assert result.labels == Y
    assert result.accuracy == pytest.approx(np.mean(np.array(result.predictions) == np.array(Y)))
    assert result.accuracy < vowel_result.accuracy


def test_class_probabilities_sum_to_one_and_peak_at_the_prediction():
    result = ctxstream.backtest(X, Y, class_probabilities=True)
    last = result.probabilities[-1]
    assert (set(last), sum(last.values())) == (set(Y), pytest.approx(1, abs=0.001))
    assert last[result.predictions[-1]] == result.confidences[-1] == max(last.values())


def test_an_unsupervised_backtest_needs_no_labels():
    features = np.random.default_rng(0).normal(size=(3000, 3))
    features[2000:, 1] += 5
    result = ctxstream.backtest(features, task="unsupervised")
    assert [change.features[0].field for change in result.changes] == ["f1"]
    assert (result.accuracy, set(result.predictions)) == (None, {None})
    assert result.plot().axes[0].get_xlabel() == "instance"


@pytest.mark.parametrize(
    ("features", "labels", "options", "message"),
    [
        (X, Y, {"presett": "paper"}, "did you mean preset"),
        (X, Y, {"bootstrap_servers": "kafka"}, "unknown setting"),
        (X, Y[1:], {}, "990 rows of features, but 989 labels"),
        (X.tolist(), Y[1:], {}, "990 rows of features, but 989 labels"),
        (X, None, {}, "unsupervised"),
        (X[:, 0], Y, {}, "2 dimensions"),
        (X[:1], [{"a": 1}], {}, "text, a number or a boolean"),
        (None, Y, {}, "a 2-D array"),
        ([{"a": [1]}], [1], {}, "flat"),
        (pd.DataFrame({"a": [1]}), "y", {}, "The columns are: a"),
        (pd.DataFrame({"a": ["$1.5", "$2.5", "$7"]}), [1, 2, 3], {}, "the field 'a'"),
        (pd.DataFrame({"a": [1], "t": ["soon"]}), [1], {"time_field": "t"}, "soon"),
    ],
)
def test_bad_input_is_explained(features, labels, options, message):
    with pytest.raises(UsageError, match=message):
        ctxstream.backtest(features, labels, **options)


def test_an_unsupervised_backtest_of_a_file_excludes_its_label_field(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("x,outcome\n0.7,a\n0.2,b\n0.4,a\n")
    result = ctxstream.backtest(path, task="unsupervised", label_field="outcome")
    assert result.summary.features == ["x"]


def test_context_field_is_rejected_for_rows_without_field_names():
    with pytest.raises(UsageError, match="context_field"):
        ctxstream.backtest([[0.7], [0.2]], ["a", "b"], context_field="speaker")


def test_a_table_without_columns_is_rejected():
    with pytest.raises(UsageError, match="no columns"):
        ctxstream.backtest(np.zeros((3, 0)), task="unsupervised")
