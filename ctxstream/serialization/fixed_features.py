"""A JSON reader for the events that have one known set of feature names."""

import functools
from collections.abc import Callable

import msgspec

from ctxstream.serialization.event import Event
from ctxstream.serialization.field_mapping import FieldMapping
from ctxstream.types import FixedFeatures, Value

_MAX_NAME_COUNT = 4096  # above the engine's limit


@functools.lru_cache(maxsize=64)
def build_fixed_reader(
    mapping: FieldMapping, names: tuple[str, ...]
) -> Callable[[bytes], Event] | None:
    """Return a reader of standard events whose features are `FixedFeatures` with these `names`.

    It raises `ValueError` for an event with other features. It takes half the time of a reader
    that builds a dict, provided that events have their features in the order of `names`.
    Returns None if msgspec cannot match `names`.
    """
    if (features_type := build_features_type(names, Value)) is None:
        return None
    fields = [
        ("features", features_type | None, None),
        # Declaring categories modifies the features, which needs a dict.
        ("categories", None, msgspec.field(default=None, name="ctxstream_categories")),
    ]
    event_type = msgspec.defstruct("Event", fields, bases=(mapping.standard_type,))
    decode: Callable[[bytes], Event] = msgspec.json.Decoder(event_type).decode  # type: ignore[assignment]
    return mapping.extend_standard_parser(decode)


def build_features_type(names: tuple[str, ...], value_type: object) -> type[FixedFeatures] | None:
    """Return a type with a field of `value_type` for each name, or None if there can be none."""
    if not 1 < len(names) <= _MAX_NAME_COUNT:
        return None
    attributes = {f"feature_{index}": name for index, name in enumerate(names)}
    fields = [(attribute, value_type) for attribute in attributes]
    try:
        return msgspec.defstruct("Features", fields, bases=(FixedFeatures,), rename=attributes)  # type: ignore[return-value]
    except ValueError:  # a name has a quote, a backslash or a control character
        return None
