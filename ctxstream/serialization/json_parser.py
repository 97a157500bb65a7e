"""Typed JSON parsing, with a nesting limit and a dead-letter cause for each failure."""

import re
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import msgspec

from ctxstream.types import InvalidRecordError

# Far below Python's recursion limit, at which the result would depend on the caller's stack.
MAX_NESTING = 256
MAX_UNCHECKED_BYTES = 2 * MAX_NESTING  # shorter JSON cannot exceed the limit
_STRING = rb'("(?:[^"\\]|\\.)*+"?)'
_NON_FINITE = re.compile(_STRING + rb"|NaN|-?Infinity")
_NON_BRACKETS = re.compile(_STRING + rb'|[^][{}"]+')


def build_parser[Parsed](result_type: type[Parsed]) -> Callable[[bytes], Parsed]:
    """Return a function that parses JSON as `result_type`, or raises `InvalidRecordError`."""
    decode = msgspec.json.Decoder(result_type).decode

    def parse(text: bytes) -> Parsed:
        if len(text) > MAX_UNCHECKED_BYTES and is_too_deep(text):
            raise InvalidRecordError(
                "nesting", f"the JSON is nested over {MAX_NESTING} levels deep"
            )
        try:
            return decode(text)
        except msgspec.ValidationError as error:
            raise InvalidRecordError("type", str(error)) from None
        except (ValueError, RecursionError) as error:
            return parse(_replace_non_finite(text, str(error)))

    return parse


parse_object = build_parser(dict[str, Any])


def parse_embedded_object(value: Any) -> Any:
    """Return the JSON object that the string `value` holds, or else `value` unchanged."""
    if not isinstance(value, str) or not value.startswith("{"):
        return value
    try:
        return parse_object(value.encode())
    except InvalidRecordError:
        return value


def get_nested_value(record: Any, path: str) -> Any:
    """Return the value at the dotted `path`, or None. A field's own name may contain dots."""
    if not isinstance(record, dict) and not isinstance(
        record := parse_embedded_object(record), dict
    ):
        return None
    if path in record:
        return record[path]
    parent = next((name for name in record if path.startswith(f"{name}.")), None)
    return None if parent is None else get_nested_value(record[parent], path[len(parent) + 1 :])


def _replace_non_finite(text: bytes, parser_message: str) -> bytes:
    """Replace the bare NaN and Infinity that Python's json module writes, or else raise."""
    if text.startswith((b"\0", b"\1")):
        raise InvalidRecordError(
            "schema", "the event is binary; if it is Avro, set schema_registry_url"
        )
    try:
        text.decode()
    except UnicodeDecodeError:
        raise InvalidRecordError("encoding", "the event is not UTF-8 text") from None
    if b"NaN" in text or b"Infinity" in text:
        replaced = _NON_FINITE.sub(lambda match: match[1] or b"null", text)
        if replaced != text:
            return replaced
    raise InvalidRecordError("json", parser_message)


def is_too_deep(text: bytes) -> bool:
    """Return whether the JSON `text` is nested over `MAX_NESTING` levels deep."""
    # `rfind` is much faster than `count`, and most events open their last bracket early.
    if max(text.rfind(b"{"), text.rfind(b"[")) < MAX_NESTING:
        return False
    if text.count(b"{") + text.count(b"[") <= MAX_NESTING:
        return False
    depths = accumulate(1 if char in b"[{" else -1 for char in _NON_BRACKETS.sub(b"", text))
    return any(depth > MAX_NESTING for depth in depths)
