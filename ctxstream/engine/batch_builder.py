"""Instances to rows for the compiled code. A rejected instance leaves its key unchanged."""

import math
import struct
from typing import Any, Protocol

import msgspec
import numpy as np

from ctxstream.dictionary_encoding import Float64Array
from ctxstream.engine import limits
from ctxstream.engine.field_schema import EMPTY_SCHEMA
from ctxstream.engine.join_buffer import JoinBuffer, PendingRecord
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.label_encoding import (
    check_class,
    encode_monitored_value,
    encode_target,
    get_class_key,
    to_storable,
)
from ctxstream.engine.numeric_batch import NumericBatch
from ctxstream.engine.value_encoding import CategoryHashes, list_categories
from ctxstream.models.batch import HEADER_SIZE, NEW_INSTANCE, QUERY, RowHeader
from ctxstream.settings.model import ModelSettings
from ctxstream.types import Id, Instance, InvalidRecordError, Label

_NAN = math.nan
_HEADER = struct.Struct(f"{HEADER_SIZE}d")
_pack_header_values = _HEADER.pack
_FLOAT_BYTES = 8
_MAX_UNCOUNTED_ROW_BYTES = 1024


class EngineCounters(Protocol):
    """The members of `Engine` that a `BatchBuilder` uses."""

    stream_time: int
    nbytes: int


class BatchBuilder:
    """Encodes the instances of one batch as rows, and joins late labels to their instances."""

    def __init__(
        self, settings: ModelSettings, hashes: CategoryHashes, engine: EngineCounters
    ) -> None:
        self._engine = engine
        self.counted_row_bytes = 0  # added to the engine's `nbytes` until the batch has run
        task = settings.task
        self._is_regression, self._is_unsupervised = task == "regression", task == "unsupervised"
        self._max_waiting, self._hashes = settings.max_waiting, hashes
        self._first_schema = EMPTY_SCHEMA  # of the latest new key, which the next probably shares
        self.instances: list[Instance] = []  # by row, with the label once joined
        self.columns: NumericBatch | None = None  # in place of `instances`
        self.states: list[KeyState] = []  # by row
        self.rows: list[Any] = []  # bytes, or one buffer of all rows
        self.unlabelled_count = 0
        self.new_pending_records: list[PendingRecord] = []  # that await this batch's predictions
        self.late_label_rows: list[tuple[int, PendingRecord]] = []
        self.grown_states: set[KeyState] = set()
        self.expired_count = 0
        self.pending_count_change = 0

    def add(
        self,
        state: KeyState,
        instance: Instance,
        source: float = NEW_INSTANCE,
        should_join: bool = True,
    ) -> None:
        """Append the row for `instance`, or raise `InvalidRecordError`.

        This runs for every record, so a complete trial passes through it with no further call.
        """
        features, label = instance.features, instance.label
        if self._is_unsupervised:
            if features is None and label is not None:
                return None
            label = None
        elif (id := instance.id) is not None and should_join:
            limits.check_storable("the id", id)
            buffer = state.join_buffer
            if features is None or label is None or (buffer and id in buffer.records):
                return self._join(state, instance, id)
        if features is None:
            raise InvalidRecordError(
                "shape", "the record has no features, and no id to join it to some"
            )
        index = None if label is True or label is False else state.class_indices.get(label)
        encoded_label = self._encode_label(state, label) if index is None else index
        offset, timestamp = instance.offset, instance.timestamp
        monitored = target = _NAN
        if instance.monitored_prediction is not None:
            monitored, target = self._encode_monitored(instance.monitored_prediction, label)
        schema, features_type, row = state.schema, type(features), None
        if schema is EMPTY_SCHEMA and (timestamp or 0) >= 0:  # `_pack_header` checks the others
            schema = self._first_schema
        if features_type is not dict or len(features) == schema.name_count:  # type: ignore[arg-type]
            try:
                get_values = schema.getters[features_type]
            except KeyError:
                get_values = schema.add_getter(features_type)
            try:
                if get_values is not None:
                    values = get_values(features)
                    if schema.category_indices:
                        values, hashes = list(values), self._hashes
                        for field in schema.category_only_indices:
                            values[field] = hashes[values[field]]
                        for number_field, field in schema.mixed_indices:
                            number, category = hashes.encode_value(values[field])
                            values[number_field] = _NAN if number is None else number
                            values[field] = category or _NAN
                    row = _pack_header_values(
                        schema.field_count,
                        encoded_label,
                        -1.0 if offset is None else offset,
                        _NAN if timestamp is None else timestamp,
                        source,
                        _NAN,
                        _NAN,
                        monitored,
                        target,
                    ) + schema.pack_fields(*values)
                    state.schema = schema
            except LookupError, struct.error, OverflowError:  # a new name or type, or a null
                pass
        if row is None:
            schema, values = state.schema.encode(features, self._hashes)
            if state.schema is EMPTY_SCHEMA and not schema.mixed_indices:
                self._first_schema = schema
            header = _pack_header(
                instance, len(values), encoded_label, source, _NAN, _NAN, monitored, target
            )
            row = header + schema.pack_fields(*values)
            self._count_row_bytes(row)
            if schema is not state.schema:
                state.schema = schema
                self.grown_states.add(state)
        if label is None:
            self.unlabelled_count += 1
        elif index is None:
            self._register_class(state, label, encoded_label)
        self.instances.append(instance)
        self.states.append(state)
        self.rows.append(row)
        return None

    def set_rows(self, columns: NumericBatch, states: list[KeyState], rows: Float64Array) -> None:
        """Take the result of `encode_numeric_batch`, in place of any call of `add`."""
        self.columns, self.states, self.rows = columns, states, [rows.data]
        self.unlabelled_count = int(np.isnan(rows[:, RowHeader.LABEL]).sum())

    def truncate_last_row(self, field_count: int) -> None:
        """Drop all but the first `field_count` fields of the last row."""
        header = _HEADER.pack(field_count, *_HEADER.unpack_from(self.rows[-1])[1:])
        self.rows[-1] = header + self.rows[-1][_HEADER.size :][: field_count * _FLOAT_BYTES]

    def _count_row_bytes(self, row: bytes) -> None:
        """A sparse record's row can be far larger than the record. The batch copies it once."""
        if len(row) > _MAX_UNCOUNTED_ROW_BYTES:
            self.counted_row_bytes += 2 * len(row)
            self._engine.nbytes += 2 * len(row)

    def _encode_label(self, state: KeyState, label: Label | None) -> float:
        if label is None:
            return _NAN
        if self._is_regression:
            return encode_target(label)
        index = state.class_indices.get(get_class_key(label))
        if index is None:
            check_class(label, len(state.labels))
            return len(state.labels)
        return index

    def _register_class(self, state: KeyState, label: Label, encoded_label: float) -> None:
        if not self._is_regression and encoded_label == len(state.labels):
            state.add_class(label)
            self.grown_states.add(state)

    def _encode_monitored(
        self, prediction: Label | None, label: Label | None
    ) -> tuple[float, float]:
        if prediction is None:
            return _NAN, _NAN
        return (
            encode_monitored_value(prediction, self._hashes, self._is_regression),
            encode_monitored_value(label, self._hashes, self._is_regression),
        )

    def _join(self, state: KeyState, instance: Instance, id: Id) -> None:
        """Join an instance or a label to the pending record with its id, or make it pending."""
        features, label = instance.features, instance.label
        buffer = state.join_buffer or JoinBuffer()
        pending = buffer.records.get(id)
        if features is None and label is None:
            raise InvalidRecordError("shape", "the record has neither features nor a label")
        if pending is None and features is not None:
            self.add(state, instance, should_join=False)
            record = PendingRecord(id, self.rows[-1][_HEADER.size :], row=len(self.rows) - 1)
            if state.schema.category_indices:
                record.categories = list_categories(features)
            self.new_pending_records.append(record)
            self._add_pending(state, buffer, record, instance)
        elif pending is None and id not in buffer.joined_ids:
            self._encode_label(state, label)
            self._add_pending(state, buffer, PendingRecord(id, label=to_storable(label)), instance)
        elif pending is not None and pending.fields is not None and label is not None:
            self._add_late_label(state, _merge(instance, pending), label, pending)
            self._mark_joined(state, buffer, id)
        elif pending is not None and pending.label is not None and features is not None:
            self.add(state, _merge(instance, pending), should_join=False)
            self._mark_joined(state, buffer, id)
        else:
            existing = "a label" if features is None else "an instance that waits"
            raise InvalidRecordError("duplicate", f"the id {id!r} already has {existing}")

    def _add_late_label(
        self, state: KeyState, instance: Instance, label: Label, pending: PendingRecord
    ) -> None:
        fields, encoded_label = pending.fields or b"", self._encode_label(state, label)
        if instance.timestamp is None and self._engine.stream_time:  # it lacks the `time_field`
            instance = msgspec.structs.replace(instance, timestamp=self._engine.stream_time)
        header = _pack_header(
            instance,
            len(fields) // _FLOAT_BYTES,
            encoded_label,
            QUERY if pending.row < 0 else pending.row,
            pending.prediction,
            pending.instance_number,
            *self._encode_monitored(instance.monitored_prediction, label),
        )
        for text in pending.categories:
            self._hashes.add(text)
        self._register_class(state, label, encoded_label)
        self.late_label_rows.append((len(self.states), pending))
        self.instances.append(instance)
        self.states.append(state)
        self.rows.append(header + fields)
        self._count_row_bytes(fields)

    def _add_pending(
        self, state: KeyState, buffer: JoinBuffer, record: PendingRecord, instance: Instance
    ) -> None:
        if instance.monitored_prediction is not None:
            record.monitored_prediction = to_storable(instance.monitored_prediction)
        state.join_buffer = buffer
        expired_count = buffer.add_pending(record, self._max_waiting)
        self.expired_count += expired_count
        self.pending_count_change += 1 - expired_count
        self.grown_states.add(state)

    def _mark_joined(self, state: KeyState, buffer: JoinBuffer, id: Id) -> None:
        buffer.mark_joined(id)
        self.pending_count_change -= 1
        self.grown_states.add(state)


def _merge(instance: Instance, pending: PendingRecord) -> Instance:
    """Return `instance` with the label and the monitored prediction of `pending`, if it has any."""
    if pending.label is not None and instance.label is None:
        instance = msgspec.structs.replace(instance, label=pending.label)
    if (monitored := pending.monitored_prediction) is not None:
        instance = msgspec.structs.replace(instance, monitored_prediction=monitored)
    return instance


def _pack_header(instance: Instance, field_count: int, label: float, *remainder: float) -> bytes:
    offset, timestamp = instance.offset, instance.timestamp
    limits.check_timestamp(timestamp)
    return _HEADER.pack(
        field_count,
        label,
        -1.0 if offset is None else offset,
        _NAN if timestamp is None else timestamp,
        *remainder,
    )
