"""Reads a DataFrame or a numeric matrix as a file's table is read. Imports no DataFrame library."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ctxstream.api.input_conversion import to_feature_column, to_label, to_label_column
from ctxstream.dictionary_encoding import DictionaryArray
from ctxstream.errors import UsageError
from ctxstream.readers.batches import ReadReport, TableRows, compute_sample_size
from ctxstream.readers.column_mapping import ColumnMapping
from ctxstream.readers.timestamps import to_epoch_milliseconds
from ctxstream.serialization.field_values import to_number, to_prediction
from ctxstream.settings import Settings

_CELLS_PER_BATCH = 400_000


class TableSource:
    """The rows of `table`, in batches.

    Args:
        table: A pandas or polars DataFrame, or a 2-D array of floats.
        roles: By setting, such as `label_field`, a column's name or a sequence of values.
        keeps_all_columns: Use ids, row numbers and timestamps as features too.
    """

    def __init__(
        self,
        table: Any,
        roles: Mapping[str, Any],
        settings: Settings,
        report: ReadReport,
        keeps_all_columns: bool,
    ) -> None:
        self.report, self._row_count = report, len(table)
        columns = _get_columns(table)
        names = {setting: _add_column(columns, setting, role) for setting, role in roles.items()}
        if not columns:
            raise UsageError("the table has no columns")
        settings = settings.model_copy(update=names)
        for setting, name in names.items():
            if (count := len(columns.get(name, table))) != len(table):
                role = setting.replace("_field", "s")
                raise UsageError(f"there are {len(table):,} rows of features, but {count:,} {role}")
        if keeps_all_columns and not settings.feature_fields:
            id_field = settings.id_field if settings.id_field != "id" else None
            settings.feature_fields = [name for name in columns if name != id_field]
        self._mapping = ColumnMapping(list(columns), settings, report)
        self.settings = self._mapping.settings
        self._columns = self._convert_columns(columns)
        sample_size = min(compute_sample_size(len(columns)), self._row_count)
        self._build_rows(0, sample_size)  # the first batch decides which columns are features
        report.skipped_count = 0

    def __iter__(self) -> Iterator[TableRows]:
        size = max(500, _CELLS_PER_BATCH // len(self._columns))
        for start in range(0, self._row_count, size):
            rows = self._build_rows(start, min(start + size, self._row_count))
            if len(rows.line_numbers):
                yield rows

    def read_all(self) -> TableRows:
        """Return all rows as one batch."""
        return self._build_rows(0, self._row_count)

    def _build_rows(self, start: int, stop: int) -> TableRows:
        is_all = stop - start == self._row_count
        columns = {
            name: values if is_all else values[start:stop] for name, values in self._columns.items()
        }
        return self._mapping.build_rows(np.arange(start, stop), columns, {})

    def _convert_columns(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        mapping, settings = self._mapping, self.settings
        converted: dict[str, Any] = {
            name: to_label_column(columns[name], f"{name!r} values")
            for name in (mapping.label, mapping.key, mapping.context, mapping.prediction)
            if name
        }
        if name := mapping.label:
            converted[name] = converted[name].map(to_label)
        if name := mapping.prediction:
            converted[name] = converted[name].map(to_prediction)
        if name := mapping.id:
            ids = to_label_column(columns[name], "ids").map(_to_id)
            converted[name] = np.array(ids.tolist(), object)
        if name := mapping.time:
            converted[name] = to_epoch_milliseconds(columns[name], name, settings.time_format)
        for name in mapping.features:
            column = to_feature_column(columns[name], name, settings.category_fields)
            if name in settings.number_fields and isinstance(column, DictionaryArray):
                column = np.array([to_number(name, v) for v in column.values], float)[column.codes]
            converted[name] = column
        return converted


def is_dataframe(features: object) -> bool:
    """Return whether `features` is a pandas or polars DataFrame."""
    return hasattr(features, "columns")


def _get_columns(table: Any) -> dict[str, Any]:
    """Columns that have only a position are named f0, f1 and so on, as in a list of features."""
    if not is_dataframe(table):
        return {f"f{index}": column for index, column in enumerate(table.T)}
    columns = {_format_name(name): table[name] for name in table.columns}
    if len(columns) < len(table.columns):
        raise UsageError("two columns have the same name")
    return columns


def _add_column(columns: dict[str, Any], setting: str, role: Any) -> str:
    """Return the name of the column that `role` names or equals, or else add it to `columns`."""
    if isinstance(role, str | int):
        return _format_name(role)
    own_name = _format_name(getattr(role, "name", None))
    if own_name in columns and role.equals(columns[own_name]):
        return own_name
    name = setting.removesuffix("_field")
    while name in columns:
        name += "_"
    columns[name] = role if hasattr(role, "__len__") else to_label_column(role).tolist()
    return name


def _format_name(name: object) -> str:
    return f"f{name}" if isinstance(name, int) else str(name)


def _to_id(value: object) -> object:
    return value if value is None or type(value) in (str, int) else str(value)
