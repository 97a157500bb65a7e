"""`ctxstream.backtest`."""

import os
import warnings
from pathlib import Path
from typing import Any

from ctxstream.api.result_collector import ResultCollector
from ctxstream.api.results import Result
from ctxstream.api.settings import build_settings
from ctxstream.api.sources import get_library_name, open_rows
from ctxstream.backtesting.runner import Backtest
from ctxstream.backtesting.source_runner import RowSource, run_source
from ctxstream.errors import UsageError
from ctxstream.readers.file_source import Source


def backtest(
    features: Any,
    labels: Any = None,
    *,
    label_delay: int = 0,
    report: str | Path | None = None,
    **settings: Any,
) -> Result:
    """Run new models over the rows in order, predicting each before its label is learned.

    This is prequential evaluation, with the results of `ctxstream backtest`. A DataFrame's ids,
    row numbers and timestamps are not features; a warning names each such column.

    Args:
        features: A pandas or polars DataFrame, a 2-D array, a list of dicts or lists, or the path
            of a file.
        labels: A sequence or a column's name; by default `label_field`. A label may be None.
        label_delay: The number of rows by which each label arrives late.
        report: The path of an HTML report to write.
        **settings: Those of `ctxstream backtest`, such as `task`, `key_field` or `time_field`.

    Raises:
        UsageError: For invalid settings or rows.

    >>> from ctxstream.datasets.vowel import load_vowel
    >>> vowel = load_vowel()
    >>> len(backtest(vowel.features, vowel.labels, preset="paper").changes)
    26
    """
    validated = build_settings(settings)
    if labels is None and validated.task != "unsupervised":
        labels = validated.label_field
    source: RowSource
    if isinstance(features, str | os.PathLike):
        if not isinstance(labels, str | None):
            raise UsageError("with a file, labels must be the name of a column")
        label_setting = {"label_field": labels or validated.label_field}
        source = Source(Path(features), build_settings(settings | label_setting))
        if report and Path(report).exists() and Path(report).samefile(features):
            raise UsageError(f"{report} would overwrite the input")
    else:
        source = open_rows(features, {"label_field": labels}, validated, keeps_all_columns=False)
    run = Backtest(source.settings, label_delay)
    collector = ResultCollector(run, source.settings)
    summary = run_source(run, source, Path(report) if report else None)
    excluded = dict(summary.left_out)
    has_default_id = "id" in getattr(features, "columns", ()) and "id_field" not in settings
    if has_default_id and "id" not in (
        *summary.features,
        validated.key_field,
        *validated.ignore_fields,
    ):
        excluded["id"] = "ids"
    for name, reason in excluded.items():
        warnings.warn(f"left out the column {name!r}, which holds {reason}", stacklevel=2)
    return collector.build_result(summary, get_library_name(features))
