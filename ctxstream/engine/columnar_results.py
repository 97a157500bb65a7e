"""The results of a table."""

from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ctxstream.dictionary_encoding import DictionaryArray, Float64Array, IndexArray, Mask, to_list
from ctxstream.engine.columnar_batch_builder import ColumnarBatchBuilder
from ctxstream.engine.field_schema import Field
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.processed_rows import ProcessedRows
from ctxstream.models.batch import COUNTER_COUNT, SCORE_COUNT, Batch, Counter
from ctxstream.types import Change, Id, Identified, Label, Prediction


class TableResultRows(ProcessedRows):
    """The rows of a `ColumnarBatchBuilder`, filled in chunk by chunk."""

    def __init__(
        self,
        builder: ColumnarBatchBuilder,
        keys: DictionaryArray,
        task: str,
        category_texts: dict[float, str],
        class_count: int,
    ) -> None:
        self._builder, self._keys = builder, keys
        self.task, self.category_texts = task, category_texts
        self.scores = np.empty((SCORE_COUNT, len(keys)))
        self.counters = np.empty((COUNTER_COUNT, len(keys)), np.int64)
        self.probabilities = np.empty((len(keys), class_count), np.float32)

    def store_chunk(self, rows: slice, batch: Batch) -> None:
        """Copy the results of a chunk that has run."""
        self.scores[:, rows], self.counters[:, rows] = batch.scores, batch.counters
        if batch.probabilities.size:
            self.probabilities[rows] = batch.probabilities

    @cached_property
    def keys(self) -> list[str]:
        return self._keys.tolist()

    @cached_property
    def labels(self) -> list[Label | None]:
        return to_list(self._builder.labels)

    @cached_property
    def monitored_predictions(self) -> list[Label | None]:
        column = self._builder.monitored_predictions
        return [None] * len(self) if column is None else to_list(column)

    @property
    def timestamps(self) -> Float64Array:
        return self._builder.timestamps

    @property
    def is_instance(self) -> Mask:
        return np.ones(len(self), bool)

    @property
    def states(self) -> Sequence[KeyState]:
        return self._builder.states.tolist()

    def get_encoded_fields(self, indices: IndexArray) -> dict[Field, Float64Array]:
        matrix = self._builder.matrix[indices].T.astype(np.float64, order="C")
        return dict(zip(self._builder.fields, matrix, strict=True))

    def _decode_classes(self, class_indices: IndexArray) -> list[Label | None]:
        states = self._builder.states
        labels = np.array([x for state in states.values for x in (None, *state.labels)], object)
        starts = np.cumsum([1] + [len(state.labels) + 1 for state in states.values])
        return labels[starts[states.codes] + class_indices].tolist()  # type: ignore[no-any-return]


class ColumnarBatchResult(NamedTuple):
    """The results of `Engine.process_table`. All but `events` have one item a row."""

    rows: ProcessedRows
    events: list[Change | Identified]

    @property
    def predictions(self) -> list[Label | None]:
        """The predicted classes or estimated targets."""
        return self.rows.predictions

    @property
    def confidences(self) -> Float64Array:
        """The probabilities of the predicted classes."""
        return self.rows.confidences

    @property
    def losses(self) -> Float64Array:
        """The 0/1 losses or squared errors; NaN for a row with no label."""
        return self.rows.losses

    @property
    def contexts(self) -> IndexArray:
        """The key's context after the row."""
        return self.rows.contexts

    @property
    def trials(self) -> IndexArray:
        """The key's trial count after the row."""
        return self.rows.counters[Counter.TRIAL]  # type: ignore[no-any-return]

    def build_predictions(self, ids: Sequence[Id | None] | None = None) -> list[Prediction]:
        """Return the prediction events that `Engine.process` returns for the same rows."""
        rows = self.rows
        origins = zip(rows.keys, ids or repeat(None), rows.labels, repeat(None), strict=False)
        return rows.build_predictions(origins)
