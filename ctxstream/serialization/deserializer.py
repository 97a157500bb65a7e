"""Deserialization of a Kafka message to an instance."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, cast

from ctxstream.serialization.event import Event
from ctxstream.serialization.field_mapping import FieldMapping
from ctxstream.serialization.fixed_features import build_fixed_reader
from ctxstream.serialization.json_deserializer import build_json_reader, build_partial_parser
from ctxstream.serialization.json_parser import MAX_UNCHECKED_BYTES, get_nested_value, is_too_deep
from ctxstream.serialization.keys import encode_key_field, format_key
from ctxstream.serialization.sample_validation import SampleValidator
from ctxstream.serialization.schema_registry import Headers, SchemaRegistry
from ctxstream.settings.input import EventSettings
from ctxstream.types import Instance, InvalidRecordError

if TYPE_CHECKING:
    from ctxstream.serialization.numeric_events import NumericEvents

_IS_KEYED = "ctxstream_keyed"

DecodeFunction = Callable[[bytes | None, bytes | None, int | None, int | None, Headers], Instance]


class Decoder:
    """Deserializes JSON and Avro messages under the field mapping in `settings`.

    The result for a message depends only on its bytes, the settings and, if there is one, the
    schema registry. Message headers are read only if `needs_headers` is true.
    """

    def __init__(self, settings: EventSettings) -> None:
        self._max_bytes = settings.max_event_bytes
        self._mapping = FieldMapping(settings)
        self._read_json = build_json_reader(self._mapping)
        self._uses_record_time = not settings.time_field
        self._key_field = settings.key_field or ""
        self._parse_key_fields = build_partial_parser(self._key_field, _IS_KEYED)
        self._registry = SchemaRegistry(settings) if settings.schema_registry_url else None
        self._validator: SampleValidator | None = SampleValidator(settings)
        self.needs_headers = self._registry is not None

    @property
    def wait_for_schemas(self) -> bool:
        """Whether a schema that the registry lacks is retried for ever, as recovery requires."""
        return self._registry is not None and self._registry.wait_for_schemas

    @wait_for_schemas.setter
    def wait_for_schemas(self, value: bool) -> None:
        if self._registry:
            self._registry.wait_for_schemas = value

    def decode(
        self,
        key: bytes | None,
        value: bytes | None,
        offset: int | None = None,
        timestamp: int | None = None,
        headers: Headers = None,
    ) -> Instance:
        """Return the instance in a message. `timestamp` is the record's, in epoch milliseconds.

        Raises `InvalidRecordError` with the cause key, tombstone, size, encoding, json, nesting,
        type, shape or schema. Raises `RegistryUnavailableError` if the message must be retried.
        A schema lookup blocks for a few seconds at most.
        """
        name = format_key(key)
        if value is None or len(value) > self._max_bytes:
            raise build_size_error(value, self._max_bytes)
        if self._registry is None:
            event = self._read_json(value)
        else:
            parse, payload = self._registry.resolve(value, headers)
            event = self._mapping.map_record(parse(payload)) if parse else self._read_json(payload)
        instance = event.to_instance(name, offset, timestamp if self._uses_record_time else None)
        if self._validator is not None and self._validator.add_instance(instance):
            self._validator = None
        return instance

    def find_common_names(self, samples: Iterable[bytes | None]) -> tuple[str, ...]:
        """Return the feature names of the first two `samples` that have any, if they are the same.

        Returns no names if even their order differs, or if messages need `decode` regardless.
        """
        if self._registry or self._validator or not self._mapping.is_standard:
            return ()
        names: tuple[str, ...] = ()
        for value in samples:
            if value is None or len(value) > self._max_bytes:
                break
            try:
                features = self._read_json(value).features or {}
            except InvalidRecordError:
                break
            if not isinstance(features, dict):
                break
            if features and names:
                return names if names == tuple(features) else ()
            names = names or tuple(features)
        return ()

    def decode_numeric(
        self, values: list[bytes | None], names: tuple[str, ...]
    ) -> NumericEvents | None:
        """Return what `decode` finds in all `values`, if their features are numbers with `names`.

        Their timestamps are those of their records. `names` is a result of `find_common_names`.
        """
        # Imported here, since it loads numpy, which the command line starts without.
        from ctxstream.serialization.numeric_events import read_numeric_events

        if self._mapping.standard_type is not Event or not all(values):
            return None
        texts = cast("list[bytes]", values)
        is_too_large = max(map(len, texts)) > self._max_bytes
        return None if is_too_large else read_numeric_events(texts, names)

    def specialize(self, names: tuple[str, ...], max_misses: int) -> DecodeFunction:
        """Return an equivalent of `decode` that is faster for events with these feature names.

        The features of those events are `FixedFeatures`. Any other message goes to `decode`.

        Args:
            names: A result of `find_common_names`.
            max_misses: After this many other messages, all messages go to `decode`.
        """
        if (read_event := build_fixed_reader(self._mapping, names)) is None:
            return self.decode
        max_bytes, uses_record_time = self._max_bytes, self._uses_record_time
        max_unchecked_bytes = min(max_bytes, MAX_UNCHECKED_BYTES)

        def decode(
            key: bytes | None,
            value: bytes | None,
            offset: int | None,
            timestamp: int | None,
            headers: Headers,
        ) -> Instance:
            nonlocal max_misses
            if max_misses and value:
                size = len(value)
                if size <= max_unchecked_bytes or (size <= max_bytes and not is_too_deep(value)):
                    try:
                        return read_event(value).to_instance(
                            format_key(key), offset, timestamp if uses_record_time else None
                        )
                    except ValueError, InvalidRecordError:
                        max_misses -= 1
            return self.decode(key, value, offset, timestamp, headers)

        return decode

    def read_key_field(
        self, value: bytes | None, headers: Headers = None, message_key: bytes | None = None
    ) -> bytes:
        """Return the value of `key_field` in a message as a Kafka key. Raises like `decode`.

        An event from `replay` has no such field, and keeps its `message_key`.
        """
        if value is None or len(value) > self._max_bytes:
            raise build_size_error(value, self._max_bytes)
        parse = None
        if self._registry is not None:
            parse, value = self._registry.resolve(value, headers)
        record = (parse or self._parse_key_fields)(value)
        if record.get(_IS_KEYED):
            return encode_key_field(message_key)
        return encode_key_field(get_nested_value(record, self._key_field))


def build_size_error(value: bytes | None, max_bytes: int) -> InvalidRecordError:
    """Return the error for a message value that is null or longer than `max_bytes`."""
    if value is None:
        return InvalidRecordError("tombstone", "the message has no value")
    return InvalidRecordError(
        "size", f"the event has {len(value):,} bytes; max_event_bytes is {max_bytes:,}"
    )
