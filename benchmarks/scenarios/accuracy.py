"""Prequential accuracy beside River's learners, on tables that played no part in tuning.

    python -m benchmarks.scenarios.accuracy

Prints the table of docs/accuracy.md. Both sides predict each row before they learn it, at their
defaults. River's learners get categories one-hot encoded and, if they need it, scaled features.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from river import datasets, forest, linear_model, naive_bayes, neighbors, preprocessing, tree
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score

import ctxstream
from benchmarks.quality.recordings import read_table

ACCURACY, AVERAGE_PRECISION, RMSE = "accuracy", "average precision", "RMSE"
ROW_LIMIT = 8000


class Table(NamedTuple):
    """A data set with a `label` column, and how it is scored."""

    name: str
    metric: str
    frame: pd.DataFrame


def build_frame(rows: Iterable[tuple[dict[Any, Any], Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(
        {**features, "label": label} for features, label in islice(rows, ROW_LIMIT)
    )
    return frame.rename(columns=str)


def generate_tables() -> Iterator[Table]:
    yield Table("phishing", ACCURACY, build_frame(datasets.Phishing()))
    yield Table("bananas", ACCURACY, build_frame(datasets.Bananas()))
    yield Table("image segments", ACCURACY, build_frame(datasets.ImageSegments()))
    digits = load_digits(as_frame=True).frame
    yield Table("digits", ACCURACY, digits.rename(columns={"target": "label"}))
    agrawal = datasets.synth.Agrawal(classification_function=4, perturbation=0.05, seed=0)
    frame = build_frame(agrawal)
    for name in ("car", "zipcode"):
        frame[name] = frame[name].map("#{}".format)
    yield Table("Agrawal, function 5", ACCURACY, frame)

    weather = read_table("weather.csv")
    flights = read_table("flights.csv.zip").merge(weather, on=["origin", "time_hour"])
    flights = flights.sample(ROW_LIMIT, random_state=0).sort_values("time_hour", kind="stable")
    known_in_advance = ["carrier", "origin", "distance", "sched_dep_time", "temp", "humid"]
    known_in_advance += ["wind_speed", "precip", "visib"]
    frame = flights[known_in_advance].assign(label=flights.dep_time.isna().astype(int))
    yield Table("cancelled flights", AVERAGE_PRECISION, frame)

    flown = flights.dropna(subset="air_time")
    frame = flown[[*known_in_advance, "dest"]].assign(label=flown.air_time)
    yield Table("air time", RMSE, frame)
    yield Table("planes 2D", RMSE, build_frame(datasets.synth.Planes2D(seed=0)))


def create_peers(metric: str) -> dict[str, Any]:
    scale: Callable[[], Any] = preprocessing.StandardScaler
    if metric == RMSE:
        return {
            "adaptive random forest": scale() | forest.ARFRegressor(seed=0),
            "Hoeffding tree": scale() | tree.HoeffdingTreeRegressor(),
            "k-NN": scale() | neighbors.KNNRegressor(engine=neighbors.LazySearch(200)),
            "linear": scale() | linear_model.LinearRegression(intercept_lr=0.1),
        }
    return {
        "adaptive random forest": forest.ARFClassifier(seed=0),
        "Hoeffding adaptive tree": tree.HoeffdingAdaptiveTreeClassifier(seed=0),
        "k-NN": scale() | neighbors.KNNClassifier(engine=neighbors.LazySearch(200)),
        "linear": scale() | linear_model.SoftmaxRegression(),
        "naive Bayes": naive_bayes.GaussianNB(),
    }


def compute_score(table: Table, outputs: list[Any]) -> float:
    """Score `outputs` from the second row on: classes, probabilities of class 1, or estimates."""
    labels, outputs = table.frame.label.to_numpy()[1:], outputs[1:]
    if table.metric == AVERAGE_PRECISION:
        return float(average_precision_score(labels, outputs))
    if table.metric == RMSE:
        return float(np.sqrt(np.mean((labels - np.array(outputs, float)) ** 2)))
    return float(np.mean(labels == np.array(outputs, object)))


def score_ctxstream(table: Table) -> float:
    task = "regression" if table.metric == RMSE else "classification"
    result = ctxstream.backtest(table.frame, "label", task=task)
    outputs: list[Any] = list(result.predictions)
    if table.metric == AVERAGE_PRECISION:
        confidences = np.array(result.confidences, float)
        outputs = np.where(np.array(outputs) == 1, confidences, 1 - confidences).tolist()
    return compute_score(table, outputs)


def score_peer(table: Table, learner: Any) -> float:
    features = pd.get_dummies(table.frame.drop(columns="label"), dtype=float).ffill().fillna(0)
    outputs = []
    for row, label in zip(features.to_dict("records"), table.frame.label, strict=True):
        if table.metric == AVERAGE_PRECISION:
            outputs.append(learner.predict_proba_one(row).get(1, 0.0))
        else:
            outputs.append(learner.predict_one(row))
        learner.learn_one(row, label)
    return compute_score(table, outputs)


def main() -> None:
    print("| table | rows | metric | ctxstream | best River |\n|---|--:|---|--:|---|")
    for table in generate_tables():
        scores = {
            name: score_peer(table, peer) for name, peer in create_peers(table.metric).items()
        }
        best = (min if table.metric == RMSE else max)(scores, key=scores.__getitem__)
        print(
            f"| {table.name} | {len(table.frame):,} | {table.metric} "
            f"| {score_ctxstream(table):.3f} | {scores[best]:.3f} ({best}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
