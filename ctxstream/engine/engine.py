"""The engine: finds each instance's key, runs the batch in compiled code, and keeps the keys."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ctxstream.dictionary_encoding import Column, DictionaryArray, Float64Array
from ctxstream.engine.batch_builder import BatchBuilder
from ctxstream.engine.category_names import CategoryNames
from ctxstream.engine.columnar_batch_builder import (
    ColumnarBatchBuilder,
    TableFeatures,
    TableLabels,
    count_rows,
)
from ctxstream.engine.columnar_results import ColumnarBatchResult, TableResultRows
from ctxstream.engine.event_records import EventSource, build_event
from ctxstream.engine.instance_rows import InstanceRows, update_pending_records
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.key_summary import build_summary
from ctxstream.engine.limits import MAX_TIMESTAMP, check_timestamp
from ctxstream.engine.model_allocator import ModelAllocator
from ctxstream.engine.model_pool import MODEL_POOL
from ctxstream.engine.numeric_batch import NumericBatch, encode_numeric_batch
from ctxstream.engine.state_format import Parts, dump_state, join_snapshot, load_state
from ctxstream.engine.stream_time import advance_stream_time, compute_max_step
from ctxstream.errors import CtxstreamError
from ctxstream.models.batch import QUERY, Batch, BatchFactory, Counter, RowHeader
from ctxstream.settings.model import ModelSettings
from ctxstream.types import (
    AnyFeatures,
    BatchResult,
    Change,
    Identified,
    Instance,
    InvalidRecordError,
    KeySummary,
    Prediction,
)

# Raised by each release in which the same input and settings can give other output.
ALGORITHM_VERSION = 3


class Engine:
    """The models of one partition's keys.

    A key's results depend only on its own instances and, with `key_expiry_seconds`, on stream
    time: never on batch boundaries, or on whether the key was dumped and loaded in between.

    Args:
        settings: May differ from the settings of a loaded dump in all but `task` and `preset`.
        partition: Copied to every output.
        load: Called with each key that is not in memory. Returns its dump, or None for a new key.
    """

    def __init__(
        self,
        settings: ModelSettings,
        partition: int | None = None,
        load: Callable[[str], bytes | Parts | None] | None = None,
    ) -> None:
        self.keys: dict[str, KeyState] = {}  # those in memory
        self.nbytes = 0  # an estimate of their memory
        self.pending_count = 0  # their instances and labels that wait to be joined
        self.stream_time = 0  # in epoch milliseconds
        self.unconfirmed_timestamps: list[int] = []  # see `advance_stream_time`
        self._settings, self._partition, self._load = settings, partition, load
        self._task: str = settings.task
        self._expiry_ms = (settings.key_expiry_seconds or 0) * 1000
        self._max_step = compute_max_step(self._expiry_ms)
        self._allocator = ModelAllocator(settings)
        self._model_type = self._allocator.model_type
        self._names, self._batches = CategoryNames(), BatchFactory()

    def process(self, instances: Iterable[Instance]) -> BatchResult:
        """Predict and learn in order. An offset that its key already includes is skipped.

        An instance's features are not read again once the next instance has been requested, and
        `nbytes` includes each new or loaded key by then.
        """
        self._names.trim_cache(self.keys.values())
        result, builder = BatchResult(), BatchBuilder(self._settings, self._names.hashes, self)
        get_state, add, mark_changed = self.keys.get, builder.add, result.keys.add
        expiry_ms, unconfirmed = self._expiry_ms, self.unconfirmed_timestamps
        for instance in instances:
            key, timestamp, offset = instance.key, instance.timestamp, instance.offset
            now = event_time = self.stream_time
            if timestamp is not None and (timestamp > now or unconfirmed):
                if unconfirmed or timestamp - now > self._max_step:
                    self.advance_time(timestamp)
                    now = self.stream_time
                    event_time = max(now, timestamp)  # or the key would expire once time moves
                else:
                    self.stream_time = now = event_time = timestamp
            state = existing = get_state(key) or self._load_state(key)
            if state is not None and offset is not None and offset <= state.offset:
                continue
            if state is None or (expiry_ms and now - state.last_event_time > expiry_ms):
                state = self._allocator.create_state()
            try:
                if event_time > MAX_TIMESTAMP:
                    check_timestamp(timestamp)
                add(state, instance)
            except InvalidRecordError as error:
                result.rejected.append((instance, error))
                continue
            mark_changed(key)
            state.last_event_time = event_time
            if offset is not None:
                state.offset = offset
            if state is not existing:
                if existing is not None:
                    result.expired += existing.pending_count
                    existing.is_expired = True
                    self.evict(key)
                self._insert_state(key, state)
        self._run_instances(builder, result)
        self.pending_count += builder.pending_count_change
        for state in builder.grown_states:
            self.nbytes += state.update_nbytes()
        return result

    def process_numeric(self, batch: NumericBatch) -> BatchResult | None:
        """Process `batch` as `process` would, without Python code for each instance.

        Returns None, with nothing changed, if any instance needs more than a row: a key that is
        not in memory or may expire, a large step in time, or a case of `encode_numeric_batch`.
        """
        states: list[Any] = list(map(self.keys.get, batch.keys))
        last_rows = dict(zip(states, range(len(states)), strict=True))
        if None in last_rows or self.unconfirmed_timestamps:
            return None
        if (rows := encode_numeric_batch(batch, states, last_rows, self._task)) is None:
            return None
        times = np.maximum.accumulate(rows[:, RowHeader.TIMESTAMP]).clip(self.stream_time)
        if times[-1] >= min(self.stream_time + self._max_step, MAX_TIMESTAMP):
            return None
        min_event_time = int(times[-1]) - self._expiry_ms if self._expiry_ms else -math.inf
        if any(
            s.offset >= batch.offsets[0] or s.last_event_time < min_event_time for s in last_rows
        ):
            return None
        for state, row in last_rows.items():
            state.offset, state.last_event_time = batch.offsets[row], int(times[row])
        self.stream_time = int(times[-1])
        self._names.trim_cache(self.keys.values())
        result = BatchResult(keys={batch.keys[row] for row in last_rows.values()})
        builder = BatchBuilder(self._settings, self._names.hashes, self)
        builder.set_rows(batch, states, rows)
        self._run_instances(builder, result)
        return result

    def process_table(
        self,
        keys: str | DictionaryArray,
        features: TableFeatures,
        labels: TableLabels | None = None,
        *,
        timestamps: Float64Array | None = None,
        monitored_predictions: Column | None = None,
    ) -> ColumnarBatchResult:
        """Process rows that have no ids as `process` would.

        A label may be None, or NaN in an array of floats.

        Raises:
            InvalidRecordError: If any row is invalid, or needs `process`, as expiry does. No key
                has changed then.
        """
        if self._expiry_ms and timestamps is not None:
            raise InvalidRecordError("shape", "with key_expiry_seconds, rows go one by one")
        self._names.trim_cache(self.keys.values())
        if isinstance(keys, str):
            row_count = count_rows(features) or (0 if labels is None else len(labels))
            keys = DictionaryArray.constant(keys, row_count)
        states = keys.map(lambda key: self._find_state(key) or self._allocator.create_state())
        builder = ColumnarBatchBuilder(
            states,
            features,
            None if self._task == "unsupervised" else labels,
            timestamps,
            monitored_predictions,
            self._names.hashes,
            self._task == "regression",
        )
        for key, state in zip(keys.values, states.values, strict=True):
            if state.model is None:
                self._insert_state(key, state)
            self.nbytes += state.update_nbytes()
        class_count = self._count_probabilities(states.values)
        rows = TableResultRows(builder, keys, self._task, self._names.hashes.texts, class_count)
        state_array: Any = np.array(states.values)
        records: list[tuple[int, Any]] = []
        for chunk, values in builder.iter_chunks():
            codes = keys.codes[chunk]
            addresses = np.array([state.address for state in states.values])[codes]
            batch = self._batches.create(addresses, values.ravel(), values.shape[1], class_count)
            found = self._run_batch(batch, state_array[codes])
            records += [(chunk.start + row, record) for row, record in found]
            rows.store_chunk(chunk, batch)
        events = []
        for row, record in records:
            code, time = keys.codes[row], float(builder.timestamps[row])
            timestamp = int(time) if time == time else None
            source = EventSource(
                keys.values[code], states.values[code], self._partition, None, timestamp
            )
            events.append(self._build_event(record, source))
        rows.event_rows = [row for row, _ in records]
        return ColumnarBatchResult(rows, events)

    def predict(
        self, key: str, features: AnyFeatures, with_probabilities: bool = False
    ) -> Prediction:
        """Predict one instance, and leave the key unchanged.

        `with_probabilities` adds class probabilities, as the setting `class_probabilities` does.
        """
        if self._task == "unsupervised":
            raise InvalidRecordError("shape", "with task=unsupervised there are no predictions")
        self._names.trim_cache(self.keys.values())
        state = self._find_state(key) or self._allocator.create_state()
        if state.model is None:
            self._allocator.allocate(state)
        schema, builder = state.schema, BatchBuilder(self._settings, self._names.hashes, self)
        builder.add(state, Instance(features, key=key), QUERY)
        if state.schema is not schema:
            extended_schema, state.schema = state.schema, schema
            if self._settings.prior_model:  # the prior may know the new fields, so a copy gets them
                builder.states[-1] = load_state(key, dump_state(key, state), self._allocator)
                builder.states[-1].schema = extended_schema
            else:
                builder.truncate_last_row(schema.field_count)
        result = BatchResult()
        self._run_instances(builder, result, with_probabilities)
        return result.predictions[0]

    def advance_time(self, timestamp: int) -> None:
        """Move stream time as a record with this `timestamp` does."""
        self.stream_time = advance_stream_time(
            self.stream_time, self.unconfirmed_timestamps, timestamp, self._max_step
        )

    def is_expired(self, last_event_time: int) -> bool:
        """Return whether a key with this `last_event_time` has expired."""
        return 0 < self._expiry_ms < self.stream_time - last_event_time

    def dump(self, key: str) -> bytes:
        """Return the snapshot of a key that is in memory."""
        return join_snapshot(self.dump_parts(key))

    def dump_parts(self, key: str) -> Parts:
        """Return the same snapshot as named parts, which `load` may return too."""
        state = self.keys[key]
        self._names.copy_to_key(state)
        return dump_state(key, state)

    def evict(self, key: str) -> None:
        """Remove a key from memory."""
        state = self.keys.pop(key)
        self.nbytes -= state.nbytes
        self.pending_count -= state.pending_count
        if not state.is_expired:
            MODEL_POOL.release_model(state)

    def get_summary(self, key: str, with_weights: bool = True) -> KeySummary | None:
        """Return a key's metrics, contexts and expert weights, or None for an unknown key.

        Without `with_weights`, which is several times faster, features are named by input field.
        """
        state = self._find_state(key)
        if state is None:
            return None
        if not with_weights:
            return build_summary(key, state, [], {})
        names = self._names.get_column_names(state)
        weights = self._model_type.get_weights(state.model, self._settings, names)
        return build_summary(key, state, names, weights)

    def _find_state(self, key: str) -> KeyState | None:
        return self.keys.get(key) or self._load_state(key)

    def _load_state(self, key: str) -> KeyState | None:
        if self._load is None or (data := self._load(key)) is None:
            return None
        state = self.keys[key] = load_state(key, data, self._allocator)
        self.nbytes += state.update_nbytes()
        self.pending_count += state.pending_count
        return state

    def _insert_state(self, key: str, state: KeyState) -> None:
        self.keys[key] = state
        self._allocator.allocate(state)
        self.nbytes += state.update_nbytes()

    def _count_probabilities(self, states: Iterable[KeyState], is_requested: bool = False) -> int:
        """Return the width of `Batch.probabilities`."""
        is_requested = is_requested or self._settings.class_probabilities
        if not is_requested or self._task != "classification":
            return 0
        return max((len(state.labels) for state in states), default=0) or 1

    def _run_instances(
        self, builder: BatchBuilder, result: BatchResult, with_probabilities: bool = False
    ) -> None:
        instances, states = builder.columns or builder.instances, builder.states
        result.expired += builder.expired_count
        self.nbytes -= builder.counted_row_bytes
        if not states:
            return
        batch = self._batches.create(
            np.array([state.address for state in states], np.int64),
            np.frombuffer(bytearray().join(builder.rows)),
            0,
            self._count_probabilities(states, with_probabilities),
        )
        records = self._run_batch(batch, states)
        if builder.new_pending_records or builder.late_label_rows:
            update_pending_records(builder, batch)
        rows = result.rows = InstanceRows(builder, batch, self._task, self._names.hashes.texts)
        if records:
            rows.event_rows = [row for row, _ in records]
        for row, record in records:
            instance = instances[row]
            source = EventSource(
                instance.key, states[row], self._partition, instance.offset, instance.timestamp
            )
            result.events.append(self._build_event(record, source))
        result.predictions = rows.build_predictions(rows.iter_origins(), self._partition)
        result.unlabelled = builder.unlabelled_count
        result.trials = len(states) - result.unlabelled
        if self._task == "regression":
            result.squared_error = sum([loss for loss in rows.losses.tolist() if loss > 0], 0.0)
        else:
            result.errors = rows.losses.tolist().count(1.0)

    def _run_batch(self, batch: Batch, states: Sequence[KeyState]) -> list[tuple[int, Any]]:
        """Run all rows, and return each EVENT record with its row, in input order."""
        model_type = self._model_type
        done_count, event_count = model_type.run_batch(batch, 0, 0)
        while done_count < len(states):
            row = batch.order[done_count]
            state, column_count = states[row], int(batch.counters[Counter.COLUMN_COUNT, row])
            is_same_key = batch.addresses == state.address
            if not self._allocator.resize(state, column_count):
                key = next((key for key, each in self.keys.items() if each is state), None)
                raise CtxstreamError(f"the state of key {key!r} is invalid: no size fits its row")
            batch.addresses[is_same_key] = state.address
            if state.nbytes:  # 0 for the temporary key of `predict`
                self.nbytes += state.update_nbytes()
            done_count, event_count = model_type.run_batch(batch, done_count, event_count)
        if not event_count:
            return []
        events = batch.events[:event_count]
        events = events[events["row"].argsort(kind="stable")]
        return list(zip(events["row"].tolist(), events.tolist(), strict=True))

    def _build_event(self, record: Any, source: EventSource) -> Change | Identified:
        return build_event(record, source, self._names, self._settings)


def compile_kernels(settings: ModelSettings) -> None:
    """Compile all the code that these settings need, or load it from the disk cache."""
    engine = Engine(settings)
    engine.process([Instance([0.0] * width, 0) for width in (1, 2)])
    Engine(settings, load=engine.dump).get_summary("")
