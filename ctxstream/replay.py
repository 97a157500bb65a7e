"""Sends a file's rows to the input topic as events, in order."""

from collections.abc import Callable, Iterator
from itertools import islice

import msgspec

from ctxstream.errors import UsageError
from ctxstream.kafka.rate_limited_producer import MAX_BURST_SIZE, RateLimitedProducer
from ctxstream.readers.batches import Rows, TableRows
from ctxstream.readers.file_source import STDIN, Source
from ctxstream.serialization import parse_key
from ctxstream.serialization.event import Event
from ctxstream.serialization.field_mapping import FieldMapping
from ctxstream.settings import Settings
from ctxstream.types import Category, FixedFeatures, Instance


def replay(
    source: Source,
    *,
    rate: float | None = None,
    repeat: int = 1,
    copies: int = 1,
    progress: Callable[[int, float | None], None] = lambda sent_count, fraction: None,
) -> int:
    """Send the rows `repeat` times, under `copies` keys each, at `rate` events a second in all.

    Blocks until the broker has acknowledged every event, and returns their count. Raises
    `UsageError` for an invalid file, and `CtxstreamError` if an event cannot be delivered.
    """
    if repeat > 1 and (source.path == STDIN or source.path.is_fifo()):
        raise UsageError("a pipe can be read only once; --repeat needs a file")
    encoder, producer = _EventEncoder(source.settings, copies), None
    try:
        for repetition in range(repeat):
            for rows in source:
                # Connect only now, so that an invalid file is reported without a broker.
                producer = producer or RateLimitedProducer(source.settings, rate)
                for keys, values in encoder.encode_rows(rows):
                    producer.send(keys, values)
                    fraction = source.report.progress
                    fraction = None if fraction is None else (repetition + fraction) / repeat
                    progress(producer.sent_count, fraction)
            encoder.advance_time()
    except UsageError as error:
        if producer is None:
            raise
        raise UsageError(f"{error}\nthe first {producer.flush():,} events were sent") from None
    return producer.flush() if producer else 0


class _EventEncoder:
    """Encodes rows as events in the standard shape, with what the field mapping extracted."""

    def __init__(self, settings: Settings, copies: int) -> None:
        self._is_reshaped = not FieldMapping(settings).is_standard
        self._is_keyed = settings.key_field is not None
        self._has_time = settings.time_field is not None
        self._has_categories = bool(settings.category_fields)
        self._suffixes = [b"-%d" % (copy + 1) for copy in range(copies)] if copies > 1 else [b""]
        self._encode = msgspec.json.Encoder(enc_hook=str.__str__).encode  # the hook: `Category`
        self._time_range: list[int] = []  # the least and greatest timestamp in the file
        self._time_shift = 0

    def encode_rows(self, rows: Rows) -> Iterator[tuple[list[bytes], list[bytes]]]:
        """Yield message keys and values, one burst at a time. A row's copies are adjacent."""
        instances, suffixes = rows.iter_instances(), self._suffixes
        has_categories = self._has_categories or _has_category_column(rows)
        while burst := list(islice(instances, max(1, MAX_BURST_SIZE // len(suffixes)))):
            times = [instance.timestamp for instance in burst if instance.timestamp is not None]
            if times := times + self._time_range:
                self._time_range = [min(times), max(times)]
            values = [self._encode_instance(instance, has_categories) for instance in burst]
            keys = [parse_key(instance.key) for instance in burst]
            yield (
                [key + suffix for key in keys for suffix in suffixes],
                [value for value in values for _ in suffixes],
            )

    def advance_time(self) -> None:
        """Shift later timestamps past the file's, so that a repetition is not late data."""
        if self._time_range:
            self._time_shift += self._time_range[1] - self._time_range[0] + 1

    def _encode_instance(self, instance: Instance, has_categories: bool) -> bytes:
        features, timestamp = instance.features, instance.timestamp
        assert not isinstance(features, FixedFeatures)  # only the worker builds them
        event = Event(instance.id, features, instance.label)
        event.prediction = instance.monitored_prediction
        event.is_reshaped, event.is_keyed = self._is_reshaped, self._is_keyed
        if timestamp is not None:
            event.timestamp = timestamp + self._time_shift
        elif self._has_time:
            event.timestamp = None
        if has_categories and isinstance(features, dict):
            names = [name for name, value in features.items() if type(value) is Category]
            event.categories = names or None
        return self._encode(event)


def _has_category_column(rows: Rows) -> bool:
    columns = rows.features.values() if isinstance(rows, TableRows) else ()
    return any(Category in map(type, getattr(column, "values", ())) for column in columns)
