"""Mapping of an event's fields to their roles: label, id, time, prediction and features."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from ctxstream.serialization.event import REPLAY_PREFIX, Event
from ctxstream.serialization.field_values import (
    CONTAINER_TYPES,
    FEATURES,
    SCALAR_TYPES,
    get_child_prefix,
    is_late_label,
    to_category,
    to_json_value,
    to_number,
    to_prediction,
)
from ctxstream.serialization.json_parser import parse_embedded_object
from ctxstream.serialization.timestamps import parse_timestamp
from ctxstream.settings.input import FieldMappingSettings
from ctxstream.types import InvalidRecordError, Value

EVERY_FIELD = "*"
MAX_PATH_LENGTH = 512
_TOP_LEVEL_NAME = re.compile(r"[\w@$ -]+")  # and valid as a field name for msgspec
_EVENT_FIELDS = Event.__struct_encode_fields__
_TIME, _PREDICTION, _RESHAPED = "ctxstream_time", "ctxstream_prediction", "ctxstream_reshaped"


class FieldRule(NamedTuple):
    """How the mapping treats the field at `path`."""

    path: str
    role: str | None = None  # the field of `Event` that receives it, unless it is a feature
    feature: str | None = None  # its name as a feature
    convert: Callable[[str, Any], Any] | None = None  # called with the path and the value
    has_used_children: bool = False


class FieldMapping:
    """Converts parsed records to events. A nested feature is named by its dotted path.

    `is_standard` is true if the settings describe the standard shape. A record is then decoded
    in one typed pass as `standard_type`, and completed by `finish_standard`.
    """

    def __init__(self, settings: FieldMappingSettings) -> None:
        self._time_format = settings.time_format
        self._features = settings.feature_fields or [FEATURES]
        self._ignored = settings.ignore_fields
        self._declared = {to_number: settings.number_fields, to_category: settings.category_fields}
        self._reserved = [name for name in (settings.key_field, settings.context_field) if name]
        self._roles = self._build_roles(settings)
        extras = {"raw_time": settings.time_field, "raw_prediction": settings.prediction_field}
        renamed = {attribute: name for attribute, name in extras.items() if name}
        self.is_standard = (
            (settings.label_field, settings.id_field) == ("label", "id")
            and not (settings.feature_fields or self._ignored or any(self._declared.values()))
            and not any(_is_within(name, [FEATURES]) for name in self._reserved)
            and all(map(_TOP_LEVEL_NAME.fullmatch, renamed.values()))
            and not any(name in _EVENT_FIELDS for name in renamed.values())
        )
        self.standard_type: type[Event] = Event
        if self.is_standard and renamed:
            fields = [(attribute, Any, None) for attribute in renamed]
            self.standard_type = msgspec.defstruct("Event", fields, bases=(Event,), rename=renamed)  # type: ignore[assignment]
        self.get_rule = functools.lru_cache(maxsize=8192)(self._build_rule)
        self._get_rules = functools.lru_cache(maxsize=64)(self._find_rules)
        self._get_special_rules = functools.lru_cache(maxsize=16)(self._find_special_rules)

    def map_record(self, record: dict[str, Any], is_flat: bool = False) -> Event:
        """Return the event in `record`, which may be modified. Raises `InvalidRecordError`.

        `is_flat` asserts that every value is a JSON scalar, and that no string holds an object.
        """
        if self.is_standard:
            try:
                return self.finish_standard(msgspec.convert(record, self.standard_type))
            except msgspec.ValidationError:  # Avro's logical types need a conversion first
                return self.finish_standard(_convert(to_json_value(record), self.standard_type))
        if record.get(_RESHAPED):
            return _convert(record, Event)
        roles: dict[str, Any] = {}
        if is_flat:  # most fields are features as they stand, and need no Python code each
            features = record
            for path, role, feature, convert, _ in self._get_special_rules(tuple(record)):
                value = convert(path, record.pop(path)) if convert else record.pop(path)
                if role:
                    roles[role] = value
                elif feature is not None:
                    features[feature] = value
        else:
            self._collect(record, None, roles, features := {})
        event = _convert(roles, Event)
        if not is_late_label(event.id, event.label, features.values()) and (
            features or (EVERY_FIELD in self._features and event.label is not None)
        ):
            event.features = features
        return event

    def extend_standard_parser(self, parse: Callable[[bytes], Event]) -> Callable[[bytes], Event]:
        """Return `parse`, a parser of `standard_type`, followed by `finish_standard` if needed."""
        if self.standard_type is Event:
            return parse
        return lambda text: self.finish_standard(parse(text))

    def finish_standard(self, event: Any) -> Event:
        """Convert the raw time and prediction of a `standard_type` instance in place."""
        if (time := getattr(event, "raw_time", None)) is not None:
            event.timestamp = parse_timestamp(time, self._time_format)
        if (prediction := getattr(event, "raw_prediction", None)) is not None:
            event.prediction = to_prediction(prediction)
        return event  # type: ignore[no-any-return]

    def _collect(
        self,
        parent: Any,
        parent_path: str | None,
        roles: dict[str, Any],
        features: dict[str, Value],
    ) -> None:
        """Add the values in the object or list `parent` to `roles` and `features`."""
        names, values = (parent, parent.values()) if type(parent) is dict else (None, parent)
        rules = self._get_rules(parent_path, len(parent) if names is None else tuple(names))
        for (path, role, feature, convert, has_used_children), value in zip(rules, values):  # noqa: B905
            if role:
                roles[role] = convert(path, value) if convert else to_json_value(value)
                continue
            if type(value) is str and value[:1] == "{" and has_used_children and not convert:
                value = parse_embedded_object(value)
            if type(value) not in SCALAR_TYPES:
                if isinstance(value, CONTAINER_TYPES):
                    if has_used_children:
                        self._collect(value, path, roles, features)
                    continue
                value = to_json_value(value)
            if feature is not None:
                features[feature] = convert(path, value) if convert else value

    def _find_rules(self, parent_path: str | None, names: tuple[str, ...] | int) -> list[FieldRule]:
        """Return the rules for an object with these `names`, or for a list of this length."""
        prefix = get_child_prefix(parent_path, is_list=isinstance(names, int))
        children = range(names) if isinstance(names, int) else names
        return [self.get_rule(f"{prefix}{name}") for name in children]

    def _find_special_rules(self, names: tuple[str, ...]) -> list[FieldRule]:
        rules = map(self.get_rule, names)
        return [rule for rule in rules if rule.feature != rule.path or rule.convert]

    def _build_roles(self, settings: FieldMappingSettings) -> Mapping[str, FieldRule]:
        rules = [FieldRule(name, name) for name in _EVENT_FIELDS if name.startswith(REPLAY_PREFIX)]
        rules.append(FieldRule(settings.label_field, "label"))
        if settings.id_field not in settings.ignore_fields:
            rules.append(FieldRule(settings.id_field, "id"))
        if path := settings.time_field:
            unit = settings.time_format
            rules.append(
                FieldRule(path, _TIME, convert=lambda _, time: parse_timestamp(time, unit))
            )
        if path := settings.prediction_field:
            rules.append(FieldRule(path, _PREDICTION, convert=lambda _, item: to_prediction(item)))
        return {rule.path: rule for rule in rules}

    def _build_rule(self, path: str) -> FieldRule:
        if len(path) > MAX_PATH_LENGTH:
            raise InvalidRecordError(
                "nesting", f"a field's path is over {MAX_PATH_LENGTH} characters"
            )
        if path in self._roles:
            return self._roles[path]
        feature = path.removeprefix(f"{FEATURES}.")

        def is_among(names: list[str]) -> bool:
            return _is_within(path, names) or _is_within(feature, names)

        is_selected = EVERY_FIELD in self._features or _is_within(path, self._features)
        if is_selected and not is_among(self._ignored) and not _is_within(path, self._reserved):
            convert = next((to for to, names in self._declared.items() if is_among(names)), None)
            # `"features": null` is not a feature itself.
            return FieldRule(path, None, None if path == FEATURES else feature, convert, True)
        is_parent = any(used.startswith(f"{path}.") for used in (*self._roles, *self._features))
        return FieldRule(path, has_used_children=is_parent)


def _convert(record: dict[str, Any], event_type: type[Event]) -> Event:
    try:
        return msgspec.convert(record, event_type)
    except msgspec.ValidationError as error:
        raise InvalidRecordError("type", str(error)) from None


def _is_within(path: str, parents: list[str]) -> bool:
    return any(path == parent or path.startswith(f"{parent}.") for parent in parents)
