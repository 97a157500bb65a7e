"""Selects the reader for whatever was passed as features."""

from collections.abc import Mapping
from typing import Any

from ctxstream.api.input_conversion import DEFAULT_KEY, to_matrix
from ctxstream.api.record_source import RecordSource
from ctxstream.api.table_source import TableSource, is_dataframe
from ctxstream.errors import UsageError
from ctxstream.readers.batches import ReadReport
from ctxstream.settings import Settings
from ctxstream.types import InvalidRecordError


def open_rows(
    features: Any,
    roles: Mapping[str, Any],
    settings: Settings,
    key: str = DEFAULT_KEY,
    keeps_all_columns: bool = True,
) -> TableSource | RecordSource:
    """Return a source of the rows in `features`. Entries of `roles` that are None are ignored."""
    roles = {setting: role for setting, role in roles.items() if role is not None}
    report = ReadReport("the data", key, settings.skip_bad_rows, unit="row")
    try:
        if is_dataframe(features):
            return TableSource(features, roles, settings, report, keeps_all_columns)
        if (matrix := to_matrix(features)) is not None:
            return TableSource(matrix, roles, settings, report, keeps_all_columns=True)
    except InvalidRecordError as error:
        raise UsageError(str(error)) from None
    return RecordSource(features, roles, settings, report)


def get_library_name(features: Any) -> str:
    """Return "polars" for a polars DataFrame, else "pandas"."""
    return "polars" if type(features).__module__.startswith("polars") else "pandas"
