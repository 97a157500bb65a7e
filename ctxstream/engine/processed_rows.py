"""A read-only, columnar view of the rows of one processed batch."""

import abc
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ctxstream.dictionary_encoding import Column, DictionaryArray, Float64Array, IndexArray, Mask
from ctxstream.engine.field_schema import Field
from ctxstream.engine.key_state import KeyState
from ctxstream.models.batch import Counter, Score
from ctxstream.models.prequential_loop import NO_ESTIMATE
from ctxstream.types import ClassProbability, Id, Label, Prediction

Origin = tuple[str, Id | None, Label | None, int | None]  # a row's key, id, label and offset

# Plain integers index an array several times faster than members of an enumeration.
_PREDICTION, _CONFIDENCE, _LOSS, _MONITORED_LOSS = map(int, Score)
_CONTEXT, _TRIAL, _INSTANCE, *_ = map(int, Counter)
_PROBABILITY_DECIMALS = 4


class ProcessedRows(abc.ABC):
    """One entry for each accepted row, in input order. Members are computed on first use.

    A rejected record, or a label that waits for its instance, has no row. Among floats, NaN
    stands for none.
    """

    event_rows: Sequence[int] = ()  # the row of each of the batch's events
    scores: Any  # as in `Batch`
    counters: Any
    probabilities: Any
    task: str
    category_texts: dict[float, str]

    def __len__(self) -> int:
        return len(self.counters[_TRIAL])

    @property
    @abc.abstractmethod
    def keys(self) -> list[str]:
        """Each row's key."""

    @property
    @abc.abstractmethod
    def labels(self) -> list[Label | None]:
        """Each row's label."""

    @property
    @abc.abstractmethod
    def monitored_predictions(self) -> list[Label | None]:
        """The monitored model's outputs. A late label has that of its instance."""

    @property
    @abc.abstractmethod
    def timestamps(self) -> Float64Array:
        """Event times in epoch milliseconds. A late label has its own."""

    @property
    @abc.abstractmethod
    def is_instance(self) -> Mask:
        """Whether the features arrived with the row, which is false for a late label."""

    @property
    @abc.abstractmethod
    def states(self) -> Sequence[KeyState]:
        """Each row's key state."""

    @abc.abstractmethod
    def get_encoded_fields(self, indices: IndexArray) -> dict[Field, Float64Array]:
        """Return the numbers and category hashes of the rows at `indices`."""

    @property
    def is_trial(self) -> Mask:
        """Whether the row has a label."""
        return ~np.isnan(self.losses)

    @property
    def losses(self) -> Float64Array:
        """The learner's 0/1 losses or squared errors."""
        return self.scores[_LOSS]  # type: ignore[no-any-return]

    @property
    def monitored_losses(self) -> Float64Array:
        """The monitored model's 0/1 losses or squared errors."""
        return self.scores[_MONITORED_LOSS]  # type: ignore[no-any-return]

    @property
    def confidences(self) -> Float64Array:
        """The probabilities of the predicted classes."""
        return self.scores[_CONFIDENCE]  # type: ignore[no-any-return]

    @property
    def contexts(self) -> IndexArray:
        """The key's context after each row."""
        return self.counters[_CONTEXT]  # type: ignore[no-any-return]

    @property
    def instance_numbers(self) -> IndexArray:
        """The number of each row's instance within its key, from 1."""
        return self.counters[_INSTANCE]  # type: ignore[no-any-return]

    @cached_property
    def predictions(self) -> list[Label | None]:
        """The learner's predictions; None until it has seen a label."""
        if self.task == "unsupervised":
            return [None] * len(self)
        if self.task == "regression":
            values = self.scores[_PREDICTION].tolist()
            return [None if value == NO_ESTIMATE else value for value in values]
        return self._decode_classes(self.scores[_PREDICTION].astype(np.intp))

    def get_fields(self, indices: IndexArray | None = None) -> dict[str, Column]:
        """Return the features of all rows, or of those at `indices`, by name.

        A field with no category among these rows is an array of numbers. A late label has the
        features of its instance.
        """
        indices = np.arange(len(self)) if indices is None else np.asarray(indices, np.intp)
        encoded = self.get_encoded_fields(indices)
        columns: dict[str, Column] = {}
        for name in dict.fromkeys(name for name, _ in encoded):
            numbers, hashes = encoded.get((name, False)), encoded.get((name, True))
            if numbers is None:
                numbers = np.full(len(indices), np.nan)
            if hashes is None or np.isnan(hashes).all():
                columns[name] = numbers
            else:
                get_text = self.category_texts.get
                columns[name] = DictionaryArray.of(
                    get_text(category_hash, None if number != number else number)
                    for category_hash, number in zip(hashes.tolist(), numbers.tolist(), strict=True)
                )
        return columns

    def get_probabilities(self) -> list[dict[Label, float]]:
        """Return each row's class probabilities. Needs the setting `class_probabilities`."""
        return [dict(pairs) for pairs in self._list_probabilities()]

    def build_predictions(
        self, origins: Iterable[Origin], partition: int | None = None
    ) -> list[Prediction]:
        """Return a prediction event for each row; none if the task is unsupervised."""
        if self.task == "unsupervised":
            return []
        values, confidences, losses = self.scores[:_MONITORED_LOSS].tolist()
        contexts, trials = self.counters[:_INSTANCE].tolist()
        rows = zip(origins, self.states, values, confidences, losses, contexts, trials)  # noqa: B905
        is_regression = self.task == "regression"
        predictions = []
        for (key, id, label, offset), state, value, confidence, loss, context, trial in rows:
            correct: bool | None = loss == 0.0
            if is_regression:
                value, confidence, correct = None if value == NO_ESTIMATE else value, None, None
            else:
                value = state.labels[int(value)] if value >= 0.0 else None
            if label is None:
                trial = correct = None
            predictions.append(
                Prediction(
                    key, id, trial, value, confidence, label, correct, context, partition, offset
                )
            )
        if self.probabilities.size:
            for prediction, pairs in zip(predictions, self._list_probabilities(), strict=True):
                prediction.probabilities = [ClassProbability(*pair) for pair in pairs]
        return predictions

    def _list_probabilities(self) -> list[list[tuple[Label, float]]]:
        if not self.probabilities.size:
            return [[]] * len(self)
        rows = self.probabilities.astype(np.float64).round(_PROBABILITY_DECIMALS).tolist()
        return [
            [pair for pair in zip(state.labels, row, strict=False) if pair[1] >= 0]
            for state, row in zip(self.states, rows, strict=True)
        ]

    def _decode_classes(self, class_indices: IndexArray) -> list[Label | None]:
        return [
            state.labels[index] if index >= 0 else None
            for state, index in zip(self.states, class_indices.tolist(), strict=True)
        ]
