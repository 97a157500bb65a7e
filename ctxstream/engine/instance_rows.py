"""The results of a batch that was built from instances."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter

import numpy as np

from ctxstream.dictionary_encoding import Float64Array, IndexArray, Mask
from ctxstream.engine.batch_builder import BatchBuilder
from ctxstream.engine.field_schema import Field, FieldSchema
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.processed_rows import Origin, ProcessedRows
from ctxstream.models.batch import HEADER_SIZE, NEW_INSTANCE, Batch, Counter, RowHeader, Score
from ctxstream.types import Label

_get_origin = attrgetter("key", "id", "label", "offset")


class InstanceRows(ProcessedRows):
    """The rows of a `BatchBuilder`, once `batch` has run."""

    def __init__(
        self, builder: BatchBuilder, batch: Batch, task: str, category_texts: dict[float, str]
    ) -> None:
        self.scores, self.counters = batch.scores, batch.counters
        self.probabilities, self._values = batch.probabilities, batch.values
        self.task, self.category_texts = task, category_texts
        self._instances, self._states = builder.instances, builder.states
        self._columns = builder.columns

    @property
    def keys(self) -> list[str]:
        if self._columns:
            return self._columns.keys
        return [instance.key for instance in self._instances]

    @property
    def labels(self) -> list[Label | None]:
        if self.task == "unsupervised":
            return [None] * len(self)
        if self._columns:
            return self._columns.labels
        return [instance.label for instance in self._instances]

    @cached_property
    def monitored_predictions(self) -> list[Label | None]:
        if self._columns:
            return [None] * len(self)
        return [instance.monitored_prediction for instance in self._instances]

    @cached_property
    def timestamps(self) -> Float64Array:
        return self._get_header_values(RowHeader.TIMESTAMP)

    @cached_property
    def is_instance(self) -> Mask:
        return self._get_header_values(RowHeader.SOURCE) == NEW_INSTANCE  # type: ignore[no-any-return]

    @property
    def states(self) -> Sequence[KeyState]:
        return self._states

    def iter_origins(self) -> Iterator[Origin]:
        """Return the argument of `build_predictions`."""
        if columns := self._columns:
            return zip(columns.keys, columns.ids, columns.labels, columns.offsets, strict=True)
        return map(_get_origin, self._instances)

    def get_encoded_fields(self, indices: IndexArray) -> dict[Field, Float64Array]:
        positions_by_schema: dict[FieldSchema, list[int]] = {}
        for position, row in enumerate(indices.tolist()):
            positions_by_schema.setdefault(self._states[row].schema, []).append(position)
        columns: dict[Field, Float64Array] = {}
        for schema, positions in positions_by_schema.items():
            starts = self.counters[Counter.START][indices[positions]]
            fields = np.arange(schema.field_count)[:, None]
            matrix = self._values.take(starts + HEADER_SIZE + fields, mode="clip")
            matrix[fields >= self._values[starts + RowHeader.FIELD_COUNT]] = np.nan
            if len(positions_by_schema) == 1:
                return dict(zip(schema.fields, matrix, strict=True))
            for field, values in zip(schema.fields, matrix, strict=True):
                if field not in columns:
                    columns[field] = np.full(len(indices), np.nan)
                columns[field][positions] = values
        return columns

    def _get_header_values(self, member: RowHeader) -> Float64Array:
        return self._values[self.counters[Counter.START] + int(member)]  # type: ignore[no-any-return]


def update_pending_records(builder: BatchBuilder, batch: Batch) -> None:
    """Keep the output of each instance that waits, and report that output for each late label."""
    probabilities, confidences = batch.probabilities, batch.scores[Score.CONFIDENCE]
    if builder.new_pending_records:
        predictions = batch.scores[Score.PREDICTION].tolist()
        confidence_list, numbers = confidences.tolist(), batch.counters[Counter.INSTANCE].tolist()
        for record in builder.new_pending_records:
            row, record.row = record.row, -1
            record.prediction, record.confidence = predictions[row], confidence_list[row]
            record.instance_number = numbers[row]
            if probabilities.size:
                record.probabilities = probabilities[row, probabilities[row] >= 0].tobytes()
    for row, record in builder.late_label_rows:
        confidences[row] = record.confidence
        if probabilities.size:
            published = np.frombuffer(record.probabilities, np.float32)
            probabilities[row] = np.nan
            probabilities[row, : len(published)] = published
