"""A prior, from `backtest --save-prior` to the keys that consult it."""

import numpy as np
import pandas as pd
import pytest

import ctxstream
from ctxstream import Model, UsageError
from ctxstream.engine import Engine
from ctxstream.models import prior_file
from ctxstream.settings.model import ModelSettings
from tests.support.cli import get_summary, run_cli
from tests.support.streams import make_blobs


def make_orders(seed, row_count, key_count=1):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "shop": rng.integers(key_count, size=row_count).astype(str),
            "amount": rng.lognormal(3, 1, row_count),
            "channel": rng.choice(["web", "app", "phone"], row_count),
            "noise": rng.normal(size=row_count),
        }
    )
    limits = frame.channel.map({"web": 10, "app": 20, "phone": 50})
    return frame.assign(label=np.where(frame.amount > limits, "review", "accept"))


def save_prior(directory, frame, *flags):
    frame.to_csv(directory / "history.csv", index=False)
    path = directory / "prior.model"
    run_cli("backtest", directory / "history.csv", "--key", "shop", "--save-prior", path, *flags)
    return path


def compute_accuracy(model, frame):
    return np.mean(model.learn_many(frame.drop(columns="shop"), "label").predictions == frame.label)


@pytest.fixture(scope="module")
def prior(tmp_path_factory):
    return save_prior(tmp_path_factory.mktemp("prior"), make_orders(0, 3000, 300))


def test_sparse_keys_are_as_accurate_as_one_pooled_model(prior, tmp_path):
    frame, path = make_orders(1, 2000, 400), tmp_path / "orders.csv"
    frame.to_csv(path, index=False)
    summary = get_summary(path, "--key", "shop", "--prior-model", prior)
    assert summary["accuracy"] > 0.97
    assert get_summary(path, "--key", "shop")["accuracy"] < 0.6
    result = ctxstream.backtest(frame, "label", key_field="shop", prior_model=prior)
    assert np.sum(result.predictions == frame.label) == summary["correct"]


def test_the_same_history_gives_the_same_file(prior, tmp_path):
    assert save_prior(tmp_path, make_orders(0, 3000, 300)).read_bytes() == prior.read_bytes()


def test_fields_and_classes_are_matched_by_name(prior):
    model = Model(prior_model=prior)
    assert model.predict({"channel": "web", "amount": 15}, key="new").prediction == "review"
    model.learn({"other": 1.0, "channel": "app"}, "refund")
    model.learn({"amount": 15, "channel": "phone"}, "accept")
    assert model.predict({"channel": "web", "amount": 15}).prediction == "review"
    assert model.predict({"channel": "app", "amount": 15}).prediction == "accept"


@pytest.mark.parametrize("class_count", [2, 40])
def test_other_keys_do_not_affect_a_key_whose_classes_come_out_of_order(tmp_path, class_count):
    values, labels = make_blobs(0, 3000, classes=class_count, separation=2)
    frame = pd.DataFrame(values).add_prefix("f").assign(shop="a", label=labels)
    settings = ModelSettings(prior_model=save_prior(tmp_path, frame[:2000]))
    rows = np.flatnonzero(labels != labels[0])[-500:]  # the prior's first class never occurs
    snapshots = []
    for other_row_count in (0, 7, 30):
        engine = Engine(settings)
        for key_rows in np.array_split(rows, 50):
            if other_row_count:
                engine.process_table("other", values[:other_row_count], labels[:other_row_count])
            assert not engine.process_table("key", values[key_rows], labels[key_rows]).events
        snapshots.append(engine.dump("key"))
    assert snapshots[0] == snapshots[1] == snapshots[2]


def test_a_key_outgrows_a_prior_that_is_wrong_for_it(prior):
    frame = make_orders(2, 300)
    frame["label"] = np.where(frame.noise > 0, "review", "accept")
    models = [Model(prior_model=prior), Model()]
    for model in models:
        compute_accuracy(model, frame[:30])
    with_prior, without = (compute_accuracy(model, frame[30:]) for model in models)
    assert with_prior >= without - 0.01
    assert models[0].summary().weights["prior"] < 0.01


def test_a_saved_model_holds_its_prior_which_can_be_replaced(prior, tmp_path, monkeypatch):
    frame, path = make_orders(3, 60), tmp_path / "prior.model"
    path.write_bytes(prior.read_bytes())
    model = Model(prior_model=path)
    compute_accuracy(model, frame[:10])
    model.save(tmp_path / "saved")
    renamed = {"accept": "ship", "review": "hold"}
    save_prior(tmp_path, make_orders(0, 3000, 300).replace(renamed))
    monkeypatch.setattr(prior_file, "_priors", {})  # as in a new process

    rows = frame.drop(columns=["shop", "label"])
    assert Model.load(tmp_path / "saved").predict_many(rows) == model.predict_many(rows)
    replaced = Model.load(tmp_path / "saved", prior_model=path)
    assert compute_accuracy(replaced, frame[10:].replace(renamed)) > 0.9
    assert replaced.summary().trials == 60


def test_a_regression_prior_adapts_to_a_keys_offset(tmp_path):
    history, frame = make_orders(4, 3000, 300), make_orders(5, 30)
    for each, offset in ((history, 0), (frame, 3)):
        each["label"] = 10 * (each.label == "review") + each.noise + offset
    path = save_prior(tmp_path, history, "--task", "regression")
    errors = [
        Model(task="regression", **settings)
        .learn_many(frame.drop(columns="shop"), "label")
        .predictions[15:]
        - frame.label[15:]
        for settings in ({"prior_model": path}, {})
    ]
    assert errors[0].abs().median() < min(1, errors[1].abs().median() / 2)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: b"amount,label\n", "not a file from"),
        (lambda data: data[:-9], "corrupt"),
        (lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:], "corrupt"),
    ],
)
def test_an_invalid_file_is_rejected(prior, tmp_path, corrupt, message):
    (tmp_path / "bad").write_bytes(corrupt(prior.read_bytes()))
    with pytest.raises(UsageError, match=f"prior_model .*bad.*{message}"):
        Model(prior_model=tmp_path / "bad")


def test_a_prior_must_exist_and_suit_the_settings(prior):
    reference = Model(prior_model=prior).settings.prior_model
    for settings, message in [
        ({"prior_model": "absent"}, "No such file"),
        ({"prior_model": prior, "task": "regression"}, "is for task=classification"),
        ({"prior_model": reference, "task": "regression"}, "is for task=classification"),
        ({"prior_model": prior, "preset": "paper"}, "needs preset=adaptive"),
    ]:
        with pytest.raises(UsageError, match=message):
            Model(**settings)
