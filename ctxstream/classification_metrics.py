"""Classification metrics that stay informative when a class is rare."""

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from ctxstream.dictionary_encoding import DictionaryArray
from ctxstream.engine.label_encoding import get_class_key
from ctxstream.types import Label

_PROBABILITY_STEPS = 10_000  # confidences are published with four decimals


class ClassSummary(Struct):
    """One class's trials. `precision` is None if the class was never predicted."""

    label: Label
    count: int
    recall: float
    precision: float | None


class ClassificationMetrics:
    """Per-class recall and precision, balanced accuracy and ROC AUC, accumulated batch by batch.

    Args:
        max_classes: The number of classes to track, in order of appearance. Trials of further
            classes count only against the precision of the class that was predicted.

    >>> metrics = ClassificationMetrics()
    >>> metrics.update(["ok", "ok", "ok", "fraud"], ["ok"] * 4, [0.9, 0.8, 0.6, 0.7])
    >>> metrics.balanced_accuracy, round(metrics.auc, 2)
    (0.5, 0.67)
    """

    def __init__(self, max_classes: int = 1024) -> None:
        self._max_classes = max_classes
        self._has_probabilities = False
        self._labels: list[Label] = []
        self._indices: dict[Hashable, int] = {}
        self._label_counts, self._prediction_counts, self._correct_counts = np.zeros(
            (3, max_classes + 1), np.int64
        )
        # For each of the first two classes, a histogram of the probability of the true class.
        self._histograms = np.zeros((2, _PROBABILITY_STEPS + 1), np.int64)

    def update(
        self,
        labels: DictionaryArray | Sequence[Label | None],
        predictions: DictionaryArray | Sequence[Label | None],
        confidences: ArrayLike | None = None,
    ) -> None:
        """Add a batch. Rows whose label is None are skipped.

        `confidences` holds the probability of each predicted class; without it there is no AUC.
        """
        self._add(self._encode(labels), self._encode(predictions), confidences)

    def update_from_outputs(
        self,
        labels: DictionaryArray | Sequence[Label | None],
        outputs: DictionaryArray | Sequence[Label | None],
        is_correct: ArrayLike,
    ) -> None:
        """Add a batch of a monitored model, whose `outputs` are classes or probabilities.

        A probability predicts the label where `is_correct`, and else the other of two classes.
        """
        true = self._encode(labels)
        column = outputs if isinstance(outputs, DictionaryArray) else DictionaryArray.of(outputs)
        self._has_probabilities |= any(type(x) is float and 0 < x < 1 for x in column.values)
        if self._has_probabilities:
            probabilities = column.to_array(_to_probability, float)
            confidences = np.maximum(probabilities, 1 - probabilities)
            self._add(true, np.where(is_correct, true, np.maximum(1 - true, -1)), confidences)
        else:
            predicted = np.where(is_correct, true, -1)
            is_wrong = (true >= 0) & (predicted < 0)
            predicted[is_wrong] = self._encode(column[is_wrong].tolist())
            self._add(true, predicted, None)

    def _add(self, true: np.ndarray, predicted: np.ndarray, confidences: ArrayLike | None) -> None:
        is_trial = true >= 0
        true, predicted = true[is_trial], predicted[is_trial]
        is_correct, size = true == predicted, len(self._label_counts)
        self._label_counts += np.bincount(true, minlength=size)
        self._prediction_counts += np.bincount(predicted[predicted >= 0], minlength=size)
        self._correct_counts += np.bincount(true[is_correct], minlength=size)
        if confidences is not None and len(self._indices) <= 2:
            confidence = np.where(predicted < 0, 0.5, np.asarray(confidences, float)[is_trial])
            probability = np.where(is_correct, confidence, 1 - confidence)
            is_scored = (true < 2) & ~np.isnan(probability)
            steps = np.rint(probability[is_scored] * _PROBABILITY_STEPS).astype(int)
            np.add.at(self._histograms, (true[is_scored], steps), 1)

    def summarize_classes(self) -> list[ClassSummary]:
        """Return the classes that have trials, most frequent first."""
        counts = zip(
            self._labels,
            self._label_counts.tolist(),
            self._prediction_counts.tolist(),
            self._correct_counts.tolist(),
            strict=False,  # the counts have room for `max_classes`
        )
        classes = [
            ClassSummary(label, count, correct / count, correct / predicted if predicted else None)
            for label, count, predicted, correct in counts
            if count
        ]
        return sorted(classes, key=lambda summary: -summary.count)

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean recall over the classes. None before the first trial."""
        recalls = [summary.recall for summary in self.summarize_classes()]
        return sum(recalls) / len(recalls) if recalls else None

    @property
    def auc(self) -> float | None:
        """The area under the ROC curve (Mann-Whitney U). None unless there are two classes."""
        first, second = self._histograms[0].astype(float), self._histograms[1, ::-1].astype(float)
        if len(self._indices) != 2 or not (pair_count := first.sum() * second.sum()):
            return None
        return float(first @ (second.cumsum() - second / 2) / pair_count)

    def _encode(self, labels: DictionaryArray | Sequence[Label | None]) -> np.ndarray:
        column = labels if isinstance(labels, DictionaryArray) else DictionaryArray.of(labels)
        return np.array(list(map(self._get_index, column.values)), np.intp)[column.codes]

    def _get_index(self, label: Label | None) -> int:
        """Return -1 for None, and `max_classes` for a class that is not tracked."""
        if label is None:
            return -1
        class_key = get_class_key(label)
        if class_key not in self._indices and len(self._labels) < self._max_classes:
            self._indices[class_key] = len(self._labels)
            self._labels.append(label)
        return self._indices.get(class_key, self._max_classes)


def _to_probability(output: Label | None) -> float | None:
    """Return None for an output that is no probability, such as -1 for a failed prediction."""
    return output if isinstance(output, int | float) and 0 <= output <= 1 else None
