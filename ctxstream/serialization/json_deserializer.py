"""Deserialization of JSON events."""

from collections.abc import Callable
from typing import Any, TypedDict

from ctxstream.serialization.event import Event
from ctxstream.serialization.field_mapping import FieldMapping
from ctxstream.serialization.json_parser import build_parser, parse_object

_OPENING_BRACKET = ord("[")  # `in` finds an integer faster than a bytes object


def build_json_reader(mapping: FieldMapping) -> Callable[[bytes], Event]:
    """Return a function from JSON to an event. It raises `InvalidRecordError`."""
    if mapping.is_standard:
        return mapping.extend_standard_parser(build_parser(mapping.standard_type))
    map_record = mapping.map_record

    def read_mapped(text: bytes) -> Event:
        is_flat = text.rfind(b"{") <= 0 and _OPENING_BRACKET not in text
        return map_record(parse_object(text), is_flat)

    return read_mapped


def build_partial_parser(*paths: str) -> Callable[[bytes], dict[str, Any]]:
    """Return a JSON object parser that may omit the top-level fields outside `paths`."""
    if not all(path.isascii() for path in paths):  # a TypedDict does not match such names
        return parse_object
    # msgspec skips the fields that a TypedDict lacks without allocating them.
    names = [path[:end] for path in paths for end, char in enumerate(f"{path}.") if char == "."]
    create_type: Any = TypedDict
    return build_parser(create_type("Fields", dict.fromkeys(names, Any), total=False))
