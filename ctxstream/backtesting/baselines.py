"""Two baseline predictors that use a key's earlier labels and no features."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ctxstream.backtesting.grouped_prefix_scan import GroupedScan, ScanState
from ctxstream.dictionary_encoding import Column, DictionaryArray, Float64Array, to_list
from ctxstream.engine.label_encoding import get_class_key
from ctxstream.types import Id, Label


class Baselines:
    """The no-change predictor, and the majority class or, in regression, the mean.

    As with the learner, a late label is scored against the prediction made when its instance
    arrived, and at most `max_waiting` instances of a key wait.
    """

    def __init__(self, is_regression: bool, max_waiting: int) -> None:
        self._is_regression, self._max_waiting = is_regression, max_waiting
        self._class_indices: dict[Hashable, int] = {}
        self._states: dict[str, ScanState] = defaultdict(dict)
        self._pending: dict[str, OrderedDict[Id, list[float]]] = defaultdict(OrderedDict)

    def compute_losses(
        self, keys: DictionaryArray, labels: Column, ids: Sequence[Id | None] | None = None
    ) -> Float64Array:
        """Return both predictors' losses, with shape (2, rows) and NaN for a row with no label."""
        if self._is_regression:
            truth = _to_floats(labels)
            predictions = self._predict_targets(keys, truth)
        else:
            if not isinstance(labels, DictionaryArray):
                labels = DictionaryArray.of(to_list(labels))
            classes = labels.map(self._get_class_index)
            truth = _to_floats(classes)
            predictions = self._predict_classes(keys, classes, truth)
        if ids is not None:
            predictions = self._join_late_labels(keys, ids, truth, predictions)
        # As in the engine, the first trial of a regression key has no loss.
        errors = np.nan_to_num((predictions - truth) ** 2) if self._is_regression else None
        return np.where(np.isnan(truth), np.nan, predictions != truth if errors is None else errors)

    def _predict_classes(
        self, keys: DictionaryArray, classes: DictionaryArray, indices: Float64Array
    ) -> Float64Array:
        """The majority class is the first one to reach the highest count."""
        by_key, states, is_trial = GroupedScan(keys), self._states, 1.0 - np.isnan(indices)
        counts = (
            GroupedScan(keys.combine(classes)).sum_earlier(is_trial, states["count"]) + is_trial
        )
        is_leader = counts > by_key.find_maximum(counts, states["highest_count"])
        majority = by_key.find_latest(np.where(is_leader, indices, np.nan), states["majority"])
        return np.array([by_key.find_latest(indices, states["last"]), majority])

    def _predict_targets(self, keys: DictionaryArray, targets: Float64Array) -> Float64Array:
        by_key, states = GroupedScan(keys), self._states
        last = by_key.find_latest(targets, states["last"])
        # Sums are relative to each key's first target, so that keys share no rounding error.
        first = by_key.find_latest(np.where(np.isnan(last), targets, np.nan), states["first"])
        sums = by_key.sum_earlier(np.nan_to_num(targets - first), states["sum"])
        counts = by_key.sum_earlier(1.0 - np.isnan(targets), states["count"])
        return np.array([last, first + sums / np.maximum(counts, 1)])

    def _join_late_labels(
        self,
        keys: DictionaryArray,
        ids: Sequence[Id | None],
        truth: Float64Array,
        predictions: Float64Array,
    ) -> Float64Array:
        by_row = predictions.T.tolist()
        rows = zip(keys.tolist(), ids, np.isnan(truth).tolist(), strict=True)
        for row, (key, id, is_unlabelled) in enumerate(rows):
            if id is not None and is_unlabelled:
                pending = self._pending[key]
                pending[id] = by_row[row]
                if len(pending) > self._max_waiting:
                    pending.popitem(last=False)
            elif id in self._pending.get(key, ()):
                by_row[row] = self._pending[key].pop(id)  # type: ignore[arg-type]
        return np.array(by_row).T

    def _get_class_index(self, label: Label | None) -> int | None:
        if label is None:
            return None
        return self._class_indices.setdefault(get_class_key(label), len(self._class_indices))


def _to_floats(column: Column) -> Float64Array:
    """Return the values of `column` as floats, with NaN for None."""
    if isinstance(column, DictionaryArray):
        return np.array(column.values, float)[column.codes]
    return column
