"""Encodes a batch at once, if its records have the same numeric features and extend no key."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxstream.dictionary_encoding import Float64Array
from ctxstream.engine import limits
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.label_encoding import encode_target, get_class_key
from ctxstream.models.batch import HEADER_SIZE, NEW_INSTANCE, RowHeader
from ctxstream.types import Id, Instance, InvalidRecordError, Label


@dataclass
class NumericBatch:
    """Instances in columns, by ascending offset. `matrix` has a column for each of `names`."""

    names: tuple[str, ...]
    matrix: Float64Array
    labels: list[Label | None]
    ids: list[Id | None]
    keys: list[str]
    offsets: list[int]
    timestamps: list[int]

    def __getitem__(self, row: int) -> Instance:
        """Return one instance, without its features."""
        columns = self.labels, self.ids, self.keys, self.offsets, self.timestamps
        return Instance(None, *(column[row] for column in columns))  # type: ignore[arg-type]


def encode_numeric_batch(
    batch: NumericBatch,
    states: Sequence[KeyState],
    distinct_states: Collection[KeyState],
    task: str,
) -> Float64Array | None:
    """Return the rows that `BatchBuilder.add` would build, as a matrix. No key is changed.

    Returns None if any instance would add a field or a class, be joined, or be rejected.
    """
    schema = states[0].schema
    columns = {(name, False): column for column, name in enumerate(batch.names)}
    if columns.keys() != set(schema.fields) or any(s.schema is not schema for s in distinct_states):
        return None
    rows = np.full((len(states), HEADER_SIZE + schema.field_count), np.nan)
    if task != "unsupervised":
        try:
            rows[:, RowHeader.LABEL] = _encode_labels(batch.labels, states, task == "regression")
            if batch.ids.count(None) < len(states):
                if None in batch.labels or any(state.pending_count for state in distinct_states):
                    return None
                for id in batch.ids:
                    limits.check_storable("the id", id)
        except KeyError, InvalidRecordError:
            return None
    rows[:, RowHeader.FIELD_COUNT], rows[:, RowHeader.SOURCE] = schema.field_count, NEW_INSTANCE
    rows[:, RowHeader.OFFSET] = np.fromiter(batch.offsets, np.int64, len(states))
    rows[:, RowHeader.TIMESTAMP] = np.fromiter(batch.timestamps, np.int64, len(states))
    order = [columns[field] for field in schema.fields]
    rows[:, HEADER_SIZE:] = batch.matrix if order == sorted(order) else batch.matrix[:, order]
    return rows


def _encode_labels(
    labels: list[Any], states: Sequence[KeyState], is_regression: bool
) -> Float64Array:
    """Raises `KeyError` for a class that its key has not seen."""
    if is_regression:
        encoded = [math.nan if label is None else encode_target(label) for label in labels]
    else:
        class_keys: list[Hashable] = labels
        if not {True, False}.isdisjoint(labels):
            class_keys = list(map(get_class_key, labels))
        encoded = [
            math.nan if class_key is None else state.class_indices[class_key]
            for state, class_key in zip(states, class_keys, strict=True)
        ]
    return np.fromiter(encoded, np.float64, len(encoded))
