"""Checks on the features in a file's first rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctxstream.readers.batches import ReadReport
from ctxstream.readers.index_columns import detect_index_column
from ctxstream.serialization.field_values import FEATURES
from ctxstream.serialization.text_validation import find_misread_text
from ctxstream.settings import Settings


def validate_features(
    sample: Mapping[str, Sequence[Any]],
    keys: Sequence[str],
    settings: Settings,
    report: ReadReport,
    are_selected: bool,
) -> None:
    """Record the index columns of `sample` in `report`, and reject misread string columns.

    If the features `are_selected` by the settings, none is excluded, as in the worker.
    """
    index_columns = report.retained_index_columns if are_selected else report.excluded_columns
    for name, values in sample.items():
        if name not in settings.feature_fields and (
            reason := detect_index_column(name, values, keys)
        ):
            index_columns[name] = reason
    declared = {*settings.number_fields, *settings.category_fields, *report.excluded_columns}
    declared |= {f"{FEATURES}.{name}" for name in declared}
    if problem := find_misread_text(
        {name: sample[name] for name in sample if name not in declared}
    ):
        raise report.build_error(
            f"{problem}; correct it, or name it with --number, --category or --ignore"
        )
