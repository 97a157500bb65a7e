"""Mapping of a table's columns to their roles, shared by the CSV, ARFF and Parquet readers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctxstream.dictionary_encoding import DictionaryArray, IndexArray, find_missing, to_list
from ctxstream.engine.limits import MAX_FEATURES
from ctxstream.readers.batches import ReadReport, RowErrors, TableRows
from ctxstream.readers.feature_validation import validate_features
from ctxstream.readers.field_resolution import resolve_fields
from ctxstream.readers.label_validation import validate_labels
from ctxstream.serialization.field_mapping import EVERY_FIELD
from ctxstream.serialization.field_values import FEATURES
from ctxstream.serialization.keys import encode_key_field, format_key
from ctxstream.settings import Settings
from ctxstream.types import InvalidRecordError

_INDEX_COLUMN_ALLOWANCE = 64  # columns beyond MAX_FEATURES that the sample may yet exclude


class ColumnMapping:
    """Assigns the columns in `header` to roles. Raises `UsageError` if the settings do not match.

    `label`, `id`, `key`, `time`, `prediction` and `context` are column names, or None. `features`
    maps column names to feature names. `settings` spells each name as the header does.
    """

    def __init__(self, header: Sequence[str], settings: Settings, report: ReadReport) -> None:
        report.check_column_count(len(header))
        names = [column.removeprefix(f"{FEATURES}.") for column in header]
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise report.build_error(f"two columns have the name {duplicates[0]!r}")
        self.settings = settings = resolve_fields(settings, header, report)
        self._is_supervised = settings.task != "unsupervised"
        self.label = settings.label_field if self._is_supervised else None
        self.key, self.context = settings.key_field, settings.context_field
        self.time, self.prediction = settings.time_field, settings.prediction_field
        roles = [self.label, self.key, self.time, self.prediction, self.context]
        if absent := [name for name in roles if name and name not in header]:
            raise report.build_error(f"{absent[0]!r} is only the prefix of other columns' names")
        reserved = {*roles, settings.label_field, *_select_columns(settings.ignore_fields, header)}
        has_id = settings.id_field in {*header} - {*reserved, *settings.feature_fields}
        self.id = settings.id_field if has_id else None
        selected = _select_columns(settings.feature_fields or [EVERY_FIELD], header)
        selected -= {*reserved, self.id}
        self.features = {
            column: name for column, name in zip(header, names, strict=True) if column in selected
        }
        if len(selected) > MAX_FEATURES + _INDEX_COLUMN_ALLOWANCE:
            raise report.build_error(
                f"there are {len(selected):,} features; the limit is {MAX_FEATURES:,}. "
                "Select some with --feature"
            )
        self._report = report
        self._is_validated = self._awaits_labels = False

    def build_rows(
        self, line_numbers: IndexArray, columns: Mapping[str, Any], errors: RowErrors
    ) -> TableRows:
        """Return the rows of `columns` that are not in `errors`, and reject the others.

        Each column has the engine's types. Ids are an object array; keys and contexts are
        dictionary arrays. The first call validates the columns, and may remove `features`.
        """
        keys = self._build_keys(columns, len(line_numbers), errors)
        if not self._is_validated:
            self._validate_sample(columns, keys)
        if errors:
            for row in sorted(errors):
                self._report.reject_row(line_numbers[row], errors[row])
            valid = np.delete(np.arange(len(line_numbers)), list(errors))
            line_numbers, keys = line_numbers[valid], keys[valid]
            columns = {name: values[valid] for name, values in columns.items()}
        labels = columns[self.label] if self.label else DictionaryArray.constant(None, len(keys))
        if self.id and self.label:
            self._awaits_labels |= bool(find_missing(labels).any())
        return TableRows(
            line_numbers,
            keys,
            columns[self.id].tolist() if self.id else None,
            labels,
            columns[self.context] if self.context else None,
            {name: columns[column] for column, name in self.features.items()},
            self._awaits_labels,
            columns[self.time] if self.time else None,
            columns[self.prediction] if self.prediction else None,
        )

    def _build_keys(
        self, columns: Mapping[str, DictionaryArray], row_count: int, errors: RowErrors
    ) -> DictionaryArray:
        if not self.key:
            return DictionaryArray.constant(self._report.key, row_count)
        keys = columns[self.key].map(_try_format_key)
        is_invalid = keys.to_array(lambda key: isinstance(key, InvalidRecordError), bool)
        for row in np.flatnonzero(is_invalid).tolist():
            errors.setdefault(row, str(keys.values[keys.codes[row]]))
        return keys

    def _validate_sample(self, columns: Mapping[str, Any], keys: DictionaryArray) -> None:
        settings, report = self.settings, self._report
        undeclared = [name for name in self.features if name not in settings.category_fields]
        sample = {name: to_list(columns[name]) for name in undeclared}
        validate_features(sample, keys.tolist(), settings, report, bool(settings.feature_fields))
        if self.label and isinstance(columns[self.label], DictionaryArray):
            validate_labels(columns[self.label], settings, report)
        for name in report.excluded_columns:
            del self.features[name]
        if not (self.features or self.label or self.prediction):
            raise report.build_error("no column is left to be a feature; name one with --feature")
        report.features = list(self.features.values())
        self._is_validated = True


def _try_format_key(value: object) -> str | InvalidRecordError:
    try:
        return format_key(encode_key_field(value))
    except InvalidRecordError as error:
        return error


def _select_columns(names: list[str], header: Sequence[str]) -> set[str]:
    """A name selects its own column or, if there is none, the columns nested in it."""
    if EVERY_FIELD in names:
        return set(header)
    exact = {*names, *(f"{FEATURES}.{name}" for name in names)}
    prefixes = tuple(f"{name}." for name in exact.difference(header))
    return {column for column in header if column in exact or column.startswith(prefixes)}
