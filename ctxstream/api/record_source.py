"""Reads dicts and lists as instances."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ctxstream.api.input_conversion import (
    DEFAULT_KEY,
    to_builtin,
    to_features,
    to_label,
    to_label_column,
    to_time_value,
)
from ctxstream.dictionary_encoding import DictionaryArray
from ctxstream.errors import UsageError
from ctxstream.readers.batches import SAMPLE_ROWS, EventRows, ReadReport
from ctxstream.readers.timestamps import to_epoch_milliseconds
from ctxstream.serialization.field_mapping import EVERY_FIELD, FieldMapping
from ctxstream.serialization.json_parser import get_nested_value
from ctxstream.serialization.keys import encode_key_field, format_key
from ctxstream.serialization.text_validation import find_misread_text
from ctxstream.settings import Settings
from ctxstream.settings.input import FieldMappingSettings
from ctxstream.types import Instance, InvalidRecordError


class RecordConverter:
    """Applies field settings, such as `time_field`, to a dict. With none set, all are features."""

    def __init__(self, settings: Settings) -> None:
        self._key_field, self._label_field = settings.key_field, settings.label_field
        self._formatted_time_field = settings.time_field if settings.time_format else None
        self._mapping = None
        if settings.model_fields_set & FieldMappingSettings.model_fields.keys():
            selected = {"feature_fields": settings.feature_fields or [EVERY_FIELD]}
            self._mapping = FieldMapping(settings.model_copy(update=selected))

    def convert(self, record: Any, label: Any, key: str) -> Instance:
        """Return the instance in `record`.

        A dict's `key_field` takes precedence over `key`, and is required with `DEFAULT_KEY`.
        """
        if record is None:
            return Instance(None, to_label(label), None, key)
        if not self._mapping or not isinstance(fields := to_builtin(record), dict):
            return Instance(to_features(record), to_label(label), None, key)
        if (label := to_label(label)) is not None:
            fields[self._label_field] = label
        if (name := self._formatted_time_field) and name in fields and name in record:
            fields[name] = to_time_value(record[name])
        try:
            if self._key_field:
                value = get_nested_value(fields, self._key_field)
                value = value if value == value else None
                if value is not None or key == DEFAULT_KEY:
                    key = format_key(encode_key_field(value))
            return self._mapping.map_record(fields).to_instance(key, None, None)
        except InvalidRecordError as error:
            raise UsageError(str(error)) from None


class RecordSource:
    """A list of dicts or lists, as one batch.

    Args:
        roles: By setting, such as `label_field`, a field's name or a sequence of values.
    """

    def __init__(
        self, records: Any, roles: Mapping[str, Any], settings: Settings, report: ReadReport
    ) -> None:
        if not isinstance(records, Iterable) or isinstance(records, dict | str):
            raise UsageError("features are a 2-D array, a DataFrame, or a list of rows")
        records = list(records)
        names = {setting: role for setting, role in roles.items() if isinstance(role, str)}
        if "label_field" in names and not any(isinstance(record, dict) for record in records):
            raise UsageError("labels must be a flat sequence, since the rows have no field names")
        self.settings, self.report = settings.model_copy(update=names), report
        convert = RecordConverter(self.settings).convert
        key = "" if "key_field" in roles else report.key  # `_assign_values` replaces ""
        self._instances = [convert(record, None, key) for record in records]
        for setting in roles.keys() - names.keys():
            self._assign_values(setting, roles[setting])
        self._contexts = None
        if name := settings.context_field:
            if not all(isinstance(record, dict) for record in records):
                raise UsageError("context_field needs rows with field names")
            contexts = [get_nested_value(record, name) for record in records]
            self._contexts = to_label_column(contexts, "contexts")
        self._validate_sample()

    def __iter__(self) -> Iterator[EventRows]:
        if self._instances:
            yield self.read_all()

    def read_all(self) -> EventRows:
        """Return all rows as one batch."""
        return EventRows(np.arange(len(self._instances)), self._instances, self._contexts)

    def _assign_values(self, setting: str, values: Any) -> None:
        role = setting.removesuffix("_field")
        if role == "time":
            times = to_epoch_milliseconds(values, role, self.settings.time_format).tolist()
            column = DictionaryArray.of([int(time) if time == time else None for time in times])
            self.settings.time_field = role
        else:
            column = to_label_column(values, f"{role}s")
        if role == "key" and None in column.values:
            raise UsageError("a key is missing")
        if len(column) != (count := len(self._instances)):
            raise UsageError(f"there are {count:,} rows of features, but {len(column):,} {role}s")
        attribute = {"time": "timestamp", "prediction": "monitored_prediction"}.get(role, role)
        items = column.map(str if role == "key" else to_label).tolist()
        for instance, item in zip(self._instances, items, strict=True):
            setattr(instance, attribute, item)

    def _validate_sample(self) -> None:
        sample: dict[str, list[object]] = {}
        for instance in self._instances[:SAMPLE_ROWS]:
            features: Any = instance.features or {}
            if not isinstance(features, dict):
                features = {f"f{index}": value for index, value in enumerate(features)}
            for name, value in features.items():
                sample.setdefault(name, []).append(value)
        self.report.features = list(sample)
        if problem := find_misread_text(sample):
            raise UsageError(f"{problem}; correct it, or name it in category_fields")
