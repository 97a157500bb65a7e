import json
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import ctxstream
from ctxstream.datasets.vowel import PATH, load_vowel
from ctxstream.errors import UsageError
from tests.support import vowel
from tests.support.cli import get_summary, read_lines, run_cli


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def test_the_paper_preset_gives_the_papers_result_on_vowel(tmp_path):
    summary = get_summary("--preset", "paper", "--changes", "changes.jsonl")
    assert (summary["trials"], summary["correct"], summary["changes"]) == (990, vowel.CORRECT, 26)
    assert [change["trial"] for change in read_lines(tmp_path / "changes.jsonl")] == vowel.ALARMS
    assert (summary["detection"]["caught"], summary["detection"]["false_alarms"]) == (14, 12)
    assert summary["baselines"]["repeat_last"] == 0


def test_the_command_and_the_python_call_agree(tmp_path):
    data = load_vowel()
    result = ctxstream.backtest(data.features, data.labels)
    summary = get_summary(PATH, "--context", "speaker", "--predictions", "out.jsonl")
    saved = read_lines(tmp_path / "out.jsonl")
    assert [event["prediction"] for event in saved] == result.predictions
    assert [event["context"] for event in saved] == result.contexts
    assert summary["changes"] == len(result.changes)
    assert summary == get_summary(), "saving predictions must not change the summary"


def test_keys_are_learned_and_scored_apart(tmp_path):
    header, *lines = PATH.read_text().splitlines()
    rows = [(key, line) for line in lines for key in "ab"]
    file = write(tmp_path / "two.csv", f"site,{header}", rows)
    summary = get_summary(file, "--key", "site", "--context", "speaker", "--preset", "paper")
    assert (summary["keys"], summary["correct"]) == (2, 2 * vowel.CORRECT)
    assert summary["detection"]["caught"] == 28


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("ids", [False, True])
def test_a_table_gives_what_its_rows_give_as_events(tmp_path, task, ids):
    rng, rows = np.random.default_rng(0), []
    for row in range(6000):
        label, era = int(rng.integers(3)), row // 1500
        cells = {"site": f"s{rng.integers(4)}", "era": era, "x": rng.normal(label + era % 2 * 5)}
        cells |= {"kind": rng.choice([f"k{label}", f"e{era}", None]), "label": label + 0.0}
        rows.append(cells | ({"id": f"e{row}"} if ids else {"label": None} if row % 9 == 0 else {}))
    cells = [["" if cell is None else cell for cell in row.values()] for row in rows]
    write(tmp_path / "in.csv", ",".join(rows[0]), cells)
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = "--key", "site", "--context", "era", "--task", task
    outputs = "--predictions", "predictions", "--changes", "changes"
    found = []
    for file in "in.csv", "in.jsonl":
        summary = get_summary(file, *options, *outputs)
        found.append([summary, *((tmp_path / name).read_text() for name in outputs[1::2])])
    assert found[0][0].pop("baselines") == pytest.approx(found[1][0].pop("baselines"))
    assert found[0] == found[1]
    assert summary["detection"]["true_changes"] == 12
    assert summary["changes"] > 0


def test_late_labels_cost_the_model_and_the_baselines_alike(tmp_path):
    file = write(
        tmp_path / "runs.csv", "x,label", [(row // 10 % 2, row // 10) for row in range(100)]
    )
    prompt, late = get_summary(file), get_summary(file, "--label-delay", 4)
    assert (late["trials"], late["unlabelled"]) == (100, 0)
    assert late["accuracy"] < prompt["accuracy"]
    assert prompt["baselines"]["repeat_last"] == pytest.approx(0.9)
    assert late["baselines"]["repeat_last"] == pytest.approx(0.5)


def test_regression_is_summarised_beside_its_baselines(tmp_path):
    x = np.random.default_rng(0).normal(size=500)
    file = write(tmp_path / "line.csv", "x,label", zip(x, 3 * x, strict=True))
    assert "line 2" in (error := run_cli("backtest", file, status=2).err)
    assert "task=regression" in error
    summary = get_summary(file, "--task", "regression", "--predictions", "out.jsonl")
    scored = read_lines(tmp_path / "out.jsonl")[1:]
    errors = sum((event["prediction"] - event["label"]) ** 2 for event in scored)
    assert summary["mse"] == pytest.approx(errors / 500)
    assert summary["baselines"]["repeat_last"] == pytest.approx(sum(np.diff(3 * x) ** 2) / 500)
    assert max(summary["mse"], summary["decayed_mse"]) < summary["baselines"]["mean"] / 3
    assert "\nMSE " in run_cli("backtest", file, "--task", "regression").out


def test_a_row_that_the_engine_refuses_is_named_or_skipped(tmp_path):
    file = write(tmp_path / "long.csv", "x,label", [(2, "a"), (3, "b" * 999), (1, "a")])
    assert "long.csv, line 3: " in run_cli("backtest", file, status=2).err
    summary = get_summary(file, "--skip-bad-rows")
    assert (summary["trials"], summary["skipped"]) == (2, 1)


def test_a_timestamp_that_the_worker_would_learn_from_is_kept_with_a_note(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"features": {"sent_at": 1.7e9}, "label": 1}')
    shown = run_cli("backtest", "in.jsonl")
    assert "1: sent_at" in shown.out
    assert "'features.sent_at' holds timestamps" in shown.err


def test_users_text_stays_text_in_the_report_and_the_plot(tmp_path):
    rows = [("\x1b[2J$\\frac$", row % 2, row) for row in range(9)]
    file = write(tmp_path / "odd.csv", "site,[red]\x07,label", rows)
    shown = run_cli("backtest", file, "--key", "site", "--preset", "paper", "--plot", "odd.png").out
    assert "\\x1b[2J$\\frac$: change" in shown
    assert "[red]\\x07" in shown
    assert imread(tmp_path / "odd.png").std() > 0


@pytest.mark.parametrize("option", ["--predictions", "--changes", "--plot"])
def test_no_output_replaces_the_input_under_any_name(tmp_path, option):
    file = write(tmp_path / "data.csv", "x,label", [(1, "a")])
    (tmp_path / "link.png").hardlink_to(file)
    assert "overwrite the input" in run_cli("backtest", file, option, "link.png", status=2).err
    assert file.read_text() == "x,label\n1,a"


def test_a_wrong_input_leaves_an_earlier_output_intact(tmp_path):
    (tmp_path / "out.jsonl").write_text("earlier")
    assert "No such file" in run_cli("backtest", "none", "--changes", "out.jsonl", status=2).err
    assert (tmp_path / "out.jsonl").read_text() == "earlier"


def test_the_command_line_starts_without_its_heavy_libraries():
    code = "import sys, ctxstream.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numba", "numpy", "pyarrow", "matplotlib", "confluent_kafka"}.isdisjoint(loaded)


def write_store_events(path):
    rows = [
        (1_700_000_000 + row, f"s{row % 3}", "ab"[row % 2], row * 7 % 5, row % 2)
        for row in range(60)
    ]
    return write(path, "time,store,channel,size,label", rows)


@pytest.mark.parametrize(
    ("name", "message"),
    [("chanel", "'chanel' is neither the key nor a feature"), ("size", "'size' holds numbers")],
)
def test_a_segment_field_that_can_have_no_segment_is_rejected(tmp_path, name, message):
    file = write_store_events(tmp_path / "stores.csv")
    with pytest.raises(UsageError, match=message):
        ctxstream.backtest(file, key_field="store", time_field="time", segment_fields=[name])


def test_the_key_and_categorical_features_can_be_segment_fields(tmp_path):
    file = write_store_events(tmp_path / "stores.csv")
    segments = [f"--segment={name}" for name in ("store", "key", "channel", "size")]
    summary = get_summary(file, "--key=store", "--time=time", "--category=size", *segments)
    assert summary["incidents"] == 0
