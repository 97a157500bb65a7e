"""Converts Python, numpy, pandas and polars values to the engine's types."""

from collections.abc import Collection, Iterable
from datetime import date
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from ctxstream.dictionary_encoding import Column, DictionaryArray
from ctxstream.errors import UsageError
from ctxstream.serialization.field_values import to_category
from ctxstream.types import Features, Label

DEFAULT_KEY = "default"
_NUMERIC_KINDS = "biuf"  # of numpy dtypes
_LABEL_TYPES = frozenset({str, int, float, bool, type(None)})


class _FeaturesArgument(msgspec.Struct, array_like=True, gc=False):
    """msgspec analyses the type of a struct once, but that of a union at every call."""

    features: Features


def to_features(features: Any) -> Features:
    """Return one instance's features as a flat dict or list, or raise `UsageError`."""
    try:
        try:
            converted = msgspec.convert((features,), _FeaturesArgument).features
        except msgspec.ValidationError:
            converted = msgspec.convert(to_builtin(features), Features)
    except (msgspec.ValidationError, TypeError) as error:
        raise UsageError(f"features are a flat dict or list of numbers and text: {error}") from None
    return converted


def to_label(label: Any, name: str = "a label") -> Label | None:
    """Return `label` as a string, number or boolean, or None if it is missing."""
    value: Label | None = label
    if type(label) not in _LABEL_TYPES:
        value = to_builtin(label)
        value = float(value) if isinstance(value, Decimal) else value
        if type(value) not in _LABEL_TYPES:
            raise UsageError(f"{name} is text, a number or a boolean, not {label!r:.40}")
    if isinstance(value, str):
        return value.strip() or None  # as in the worker and in files
    return value if value == value else None


def to_key(key: Any) -> str:
    """Return one key as a string. A sequence is an error, since its `str` names no key."""
    if type(key) is not str and (key is None or np.ndim(key) or isinstance(key, set | dict)):
        raise UsageError(f"key must be one string or number here, not a {type(key).__name__}")
    return str(key)


def to_time_value(value: Any) -> Any:
    """Return `value` for `parse_timestamp`. As text, a datetime would be read by `time_format`."""
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[ms]").item()
    return value if isinstance(value, date) and value == value else to_builtin(value)


def to_label_column(values: Any, name: str = "labels") -> DictionaryArray:
    """Return a flat sequence of labels, keys or predictions, with None where one is missing."""
    if getattr(values, "shape", ())[1:] == (1,):
        values = np.asarray(values)[:, 0]
    is_flat = isinstance(values, Iterable) and getattr(values, "ndim", 1) == 1
    if not is_flat or isinstance(values, str | bytes | dict | set):
        raise UsageError(f"{name} must be a flat sequence or, with a DataFrame, a column's name")
    to_list = getattr(values, "tolist", None) or getattr(values, "to_list", None)
    items = to_list() if to_list else list(values)
    if not set(map(type, items)) <= _LABEL_TYPES:
        items = [to_label(item, f"each of the {name}") for item in items]
    return DictionaryArray.of([item if item == item else None for item in items])


def to_feature_column(column: Any, name: str, category_names: Collection[str] = ()) -> Column:
    """Return a pandas or polars Series, or a 1-D array, as numbers or dictionary-encoded."""
    if name in category_names or str(column.dtype).lower().startswith(("categor", "enum")):
        return to_label_column(column, name).map(lambda value: to_category(name, value))
    array = np.asarray(column)
    if array.dtype.kind == "m":
        return np.asarray(array / np.timedelta64(1, "s"), np.float64)
    if array.dtype.kind in _NUMERIC_KINDS:
        return array.astype(np.float64, copy=False)
    values = list(to_features(column.to_list()))
    if str in set(map(type, values)):
        return DictionaryArray.of([value if value == value else None for value in values])
    return np.asarray(values, np.float64)


def to_matrix(features: Any) -> np.ndarray | None:
    """Return `features` as float64 if they are a numeric 2-D array, with NaN where masked."""
    if not isinstance(features, np.ndarray):
        return None
    if features.ndim != 2:
        raise UsageError(f"features need 2 dimensions, one row an instance, not {features.ndim}")
    if features.dtype.kind not in _NUMERIC_KINDS:
        return None
    return np.ma.filled(features.astype(np.float64, copy=False), np.nan)


def to_builtin(value: Any) -> Any:
    """Return `value` with built-in types instead of those of numpy and pandas."""
    return msgspec.to_builtins(
        value, enc_hook=_convert_unknown, builtin_types=(Decimal, bytes), str_keys=True
    )


def _convert_unknown(value: Any) -> Any:
    type_name = type(value).__name__
    if type_name in ("NAType", "NaTType"):
        return None
    if type_name in ("Timestamp", "Period", "Interval"):
        return str(value)
    if type_name == "Series" and hasattr(value, "index"):  # a row of a pandas DataFrame
        return value.tolist() if value.index.dtype.kind == "i" else value.to_dict()
    if type_name == "datetime64":
        return None if np.isnat(value) else str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise UsageError(f"a value of type {type_name} is no feature or label")
