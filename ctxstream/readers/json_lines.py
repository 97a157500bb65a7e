"""The reader for JSON Lines. Each line is deserialized as the worker would deserialize it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from ctxstream.dictionary_encoding import DictionaryArray
from ctxstream.readers.batches import EventRows, ReadReport, Rows, compute_sample_size
from ctxstream.readers.feature_validation import validate_features
from ctxstream.readers.field_resolution import resolve_fields
from ctxstream.readers.label_validation import validate_labels
from ctxstream.serialization.deserializer import build_size_error
from ctxstream.serialization.field_mapping import EVERY_FIELD, MAX_PATH_LENGTH, FieldMapping
from ctxstream.serialization.field_values import FEATURES, get_child_prefix
from ctxstream.serialization.json_deserializer import build_json_reader, build_partial_parser
from ctxstream.serialization.json_parser import (
    get_nested_value,
    parse_embedded_object,
    parse_object,
)
from ctxstream.serialization.keys import encode_key_field, format_key
from ctxstream.settings import Settings
from ctxstream.types import InvalidRecordError

Line = tuple[int, bytes]  # with its line number

_SAMPLE_EVENTS = 1000
_MAX_BATCH_BYTES = 1 << 22  # of the sample too
_MAX_SAMPLED_FIELDS = 1 << 18
_MAX_VALIDATED_FEATURES = 4096  # more than the engine accepts


def read_json_lines(
    blocks: Iterable[str], settings: Settings, report: ReadReport
) -> Iterator[Rows]:
    """Yield the events in `blocks` of complete lines. Raises `UsageError`."""
    texts = chain.from_iterable(block.encode().splitlines() for block in blocks)
    lines = ((number, text) for number, text in enumerate(map(bytes.strip, texts), 1) if text)
    head = _take_batch(lines, _SAMPLE_EVENTS)
    following = list(islice(lines, 1))
    sample, first_error = [], None
    for number, text in head:
        try:
            _check_size(text, settings)
            sample.append(parse_object(text))
        except InvalidRecordError as error:
            first_error = first_error or report.build_error(error, number)
    if first_error and not (sample and settings.skip_bad_rows):
        raise first_error
    settings = _infer_settings(settings, sample, bool(following), report)
    return _read_events(chain(head, following, lines), settings, report)


def _take_batch(lines: Iterator[Line], max_count: int) -> list[Line]:
    batch, size = [], 0
    for line in islice(lines, max_count):
        batch.append(line)
        if (size := size + len(line[1])) > _MAX_BATCH_BYTES:
            break
    return batch


def _check_size(text: bytes, settings: Settings) -> None:
    if len(text) > settings.max_event_bytes:
        raise build_size_error(text, settings.max_event_bytes)


def _infer_settings(
    settings: Settings, sample: list[dict[str, Any]], has_more: bool, report: ReadReport
) -> Settings:
    """Validate the named fields against `sample`, and select the features if none are named."""
    records, paths = [], dict[str, None]()
    for record in sample:
        records.append(dict(_iter_leaves(record, None)))
        paths.update(dict.fromkeys(records[-1]))
        if len(paths) > _MAX_SAMPLED_FIELDS:
            break
    if has_more and settings.id_field in paths:
        paths[settings.label_field] = None  # the first late label may follow the sample
    settings = resolve_fields(settings, paths, report)
    are_selected = bool(settings.feature_fields) or any(FEATURES in record for record in sample)
    if not are_selected:
        settings = settings.model_copy(update={"feature_fields": [EVERY_FIELD]})
    mapping, names = FieldMapping(settings), {}
    for path in paths:
        with suppress(InvalidRecordError):
            if name := mapping.get_rule(path).feature:
                names[path] = name
        if len(names) == _MAX_VALIDATED_FEATURES:
            break
    columns = {path: [record.get(path) for record in records] for path in names}
    keys = [str(record.get(settings.key_field or "")) for record in records]
    validate_features(columns, keys, settings, report, are_selected)
    labels = DictionaryArray.of(record.get(settings.label_field) for record in records)
    validate_labels(labels, settings, report)
    report.features = [name for path, name in names.items() if path not in report.excluded_columns]
    ignored = [*settings.ignore_fields, *report.excluded_columns]
    if not (report.features or are_selected or settings.prediction_field):
        ignored.append(settings.id_field)  # or every event would be a late label
    return settings.model_copy(update={"ignore_fields": ignored})


def _read_events(lines: Iterator[Line], settings: Settings, report: ReadReport) -> Iterator[Rows]:
    key_field, context_field = settings.key_field, settings.context_field
    read_event = build_json_reader(FieldMapping(settings))
    parse_fields = build_partial_parser(*filter(None, (key_field, context_field)))
    while batch := _take_batch(lines, compute_sample_size(len(report.features) + 1)):
        line_numbers, instances, contexts = [], [], []
        for line_number, text in batch:
            try:
                _check_size(text, settings)
                record = parse_fields(text) if key_field or context_field else None
                key = report.key
                if key_field:
                    key = format_key(encode_key_field(get_nested_value(record, key_field)))
                instances.append(read_event(text).to_instance(key, None, None))
            except InvalidRecordError as error:
                report.reject_row(line_number, error)
                continue
            line_numbers.append(line_number)
            if context_field:
                context = get_nested_value(record, context_field)
                contexts.append(repr(context) if isinstance(context, dict | list) else context)
        encoded_contexts = DictionaryArray.of(contexts) if context_field else None
        yield EventRows(np.array(line_numbers), instances, encoded_contexts)


def _iter_leaves(parent: Any, parent_path: str | None) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and value of each scalar in the object or list `parent`."""
    is_list = isinstance(parent, list)
    prefix = get_child_prefix(parent_path, is_list)
    for name, value in enumerate(parent) if is_list else parent.items():
        path = f"{prefix}{name}"
        if parent_path != FEATURES:  # the standard shape is flat, so it keeps such strings
            value = parse_embedded_object(value)
        if not isinstance(value, dict | list):
            yield path, value
        elif len(path) <= MAX_PATH_LENGTH:
            yield from _iter_leaves(value, path)
