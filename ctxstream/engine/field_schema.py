"""A key's input fields, and the encoding of a record's features as one float64 a field."""

import functools
import math
import operator
import re
import struct
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import astuple

from ctxstream.engine import limits
from ctxstream.engine.value_encoding import CategoryHashes, get_values
from ctxstream.types import AnyFeatures, FixedFeatures, InvalidRecordError, Value

Field = tuple[str, bool]  # a name, and whether the field holds that name's categories or numbers
Getter = Callable[[Any], Sequence[Any]]

_MAX_GETTER_COUNT = 16  # of one schema: each order of its names is another type of features
_schemas: weakref.WeakValueDictionary[tuple[Field, ...], FieldSchema] = (
    weakref.WeakValueDictionary()
)


class FieldSchema:
    """An immutable list of fields, shared by the keys that have the same ones. Use `get_schema`.

    A name that has come both with categories and with numbers or nulls has two fields.
    """

    def __init__(self, fields: tuple[Field, ...], prefix: FieldSchema | None = None) -> None:
        """`prefix` is a schema of the first of `fields`, whose indices are copied to save time."""
        self.fields, self.field_count = fields, len(fields)
        self.pack_fields = struct.Struct(f"{len(fields)}d").pack
        # By type of features, the result of `add_getter`.
        self.getters: dict[type, Getter | None] = {}
        numbers: dict[str, int] = prefix.number_indices.copy() if prefix else {}
        categories: dict[str, int] = prefix.category_indices.copy() if prefix else {}
        for index in range(prefix.field_count if prefix else 0, len(fields)):
            name, is_categorical = fields[index]
            (categories if is_categorical else numbers)[name] = index
        self.number_indices: dict[str, int] = numbers
        self.category_indices: dict[str, int] = categories
        self.category_only_indices = [i for name, i in categories.items() if name not in numbers]
        self.mixed_indices = [(numbers[n], i) for n, i in categories.items() if n in numbers]
        self.name_count = len(fields) - len(self.mixed_indices)

    def add_getter(self, features_type: type) -> Getter | None:
        """Store and return the function from a complete record to its values by field, or None."""
        if len(self.getters) >= _MAX_GETTER_COUNT:
            self.getters.clear()
        names = [name for name, _ in self.fields]
        getter = self.getters[features_type] = _build_getter(features_type, names)
        return getter

    @functools.cached_property
    def field_order(self) -> list[int]:
        """The field indices, sorted by name."""
        return sorted(range(self.field_count), key=lambda index: _get_sort_key(self.fields[index]))

    def has_field(self, field: Field) -> bool:
        """Return whether `field` is one of `fields`."""
        return field[0] in (self.category_indices if field[1] else self.number_indices)

    def extend(self, new_fields: Iterable[Field]) -> FieldSchema:
        """Return the schema with `new_fields` appended in order of name."""
        new_fields = tuple(new_fields)
        if not self.fields:
            return _get_first_schema(new_fields)
        return get_schema(self.fields + _sort_fields(new_fields), self)

    def encode(
        self, features: AnyFeatures, hashes: CategoryHashes
    ) -> tuple[FieldSchema, list[float]]:
        """Return the schema with any new fields of `features`, and the value of each field."""
        values, number_indices = [math.nan] * self.field_count, self.number_indices
        new_values: dict[Field, float] = {}
        for name, value in _get_items(features):
            if type(value) is float and name in number_indices:
                values[number_indices[name]] = value
                continue
            try:
                number, category_hash = hashes.encode_value(value)
            except OverflowError:
                message = f"the feature {name!r:.60} is too large for a float"
                raise InvalidRecordError("limit", message) from None
            if number is not None:
                if name in number_indices:
                    values[number_indices[name]] = number
                else:
                    new_values[name, False] = number
            if category_hash is not None:
                if name in self.category_indices:
                    values[self.category_indices[name]] = category_hash
                else:
                    new_values[name, True] = category_hash
        if not new_values:
            return self, values
        if self.field_count + len(new_values) > limits.MAX_FEATURES:
            new_values = self._hash_overflow(new_values, values)
        schema = self.extend(new_values) if new_values else self
        return schema, values + [new_values[field] for field in schema.fields[self.field_count :]]

    def _hash_overflow(
        self, new_values: dict[Field, float], values: list[float]
    ) -> dict[Field, float]:
        """Apply feature hashing (Weinberger et al., 2009) to the fields past `MAX_FEATURES`.

        Writes to `values` for the overflow fields that exist, and returns all other new fields.
        """
        fields = _sort_fields(new_values)
        free_count = max(limits.MAX_FEATURES - self.field_count, 0)
        remaining = {field: new_values[field] for field in fields[:free_count]}
        for name, is_categorical in fields[free_count:]:
            value = new_values[name, is_categorical]
            checksum = zlib.crc32(name.encode()) + (int(value) if is_categorical else 0)
            bucket = f"(other fields {checksum % limits.OVERFLOW_FIELD_COUNT})"
            value = 1.0 if is_categorical else value
            if bucket in self.number_indices:
                values[self.number_indices[bucket]] = value
            else:
                remaining[bucket, False] = value
        return remaining


def get_schema(fields: tuple[Field, ...], prefix: FieldSchema | None = None) -> FieldSchema:
    """Return the one schema with these fields. It is freed with the last key that uses it."""
    schema = _schemas.get(fields)
    if schema is None:
        schema = _schemas[fields] = FieldSchema(fields, prefix)
    return schema


@functools.lru_cache(maxsize=16)
def get_position_names(count: int) -> list[str]:
    """Return the names of the features in a list: f0, f1 and so on."""
    return [f"f{position}" for position in range(count)]


@functools.lru_cache(maxsize=16)
def _get_first_schema(fields: tuple[Field, ...]) -> FieldSchema:
    return get_schema(_sort_fields(fields))


def _build_getter(features_type: type, names: list[str]) -> Getter | None:
    if len(names) < 2:  # `itemgetter` would return no tuple
        return None
    if features_type is dict:
        return operator.itemgetter(*names)
    if features_type is list:
        return tuple if names[0] == "f0" and names == get_position_names(len(names)) else None
    if not issubclass(features_type, FixedFeatures):
        return None
    indices = {name: index for index, name in enumerate(features_type.__struct_encode_fields__)}
    if list(indices) == names:
        return astuple
    if indices.keys() != set(names):
        return None
    reorder = operator.itemgetter(*map(indices.__getitem__, names))
    return lambda features: reorder(astuple(features))


def _get_items(features: AnyFeatures) -> Iterable[tuple[str, Value]]:
    values = get_values(features)
    if len(values) > limits.MAX_FEATURES:
        raise InvalidRecordError(
            "limit", f"there are {len(values):,} features; the limit is {limits.MAX_FEATURES:,}"
        )
    if isinstance(features, dict):
        return features.items()
    if isinstance(features, FixedFeatures):
        return zip(features.__struct_encode_fields__, values, strict=True)
    return zip(get_position_names(len(values)), values, strict=True)


def _sort_fields(fields: Iterable[Field]) -> tuple[Field, ...]:
    return tuple(sorted(fields, key=_get_sort_key))


@functools.lru_cache(maxsize=8192)
def _get_sort_key(field: Field) -> tuple[str, Field]:
    """Natural order: f2 precedes f10, as in a list. Every new name is validated here."""
    limits.check_storable("a feature's name", field[0])
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(8), field[0]), field


EMPTY_SCHEMA = get_schema(())
