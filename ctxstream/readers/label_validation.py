"""Detection of an integer regression target that would be learned as classes."""

from typing import Any

import numpy as np

from ctxstream.dictionary_encoding import DictionaryArray
from ctxstream.readers.batches import ReadReport
from ctxstream.serialization.number_parsing import parse_number
from ctxstream.settings import Settings

_MIN_DISTINCT_VALUES = 33
_MIN_SINGLETON_SHARE = 0.1  # of the distinct values: classes recur, while quantities have a tail
_MAX_DENSITY = 0.8  # distinct values per integer in their range: class ids leave few gaps


def validate_labels(labels: DictionaryArray, settings: Settings, report: ReadReport) -> None:
    """Raise `UsageError` if the sample `labels` look like quantities, unless `task` is set."""
    if "task" in settings.model_fields_set:
        return
    is_present = np.array([label is not None for label in labels.values], bool)
    present = [label for label in labels.values if label is not None]
    values: list[Any] = [parse_number(v) if isinstance(v, str) else v for v in present]
    if len(values) < _MIN_DISTINCT_VALUES or not set(map(type, values)) <= {int, float}:
        return
    counts = np.bincount(labels.codes)[is_present]
    is_sparse = len(values) < _MAX_DENSITY * min(max(values) - min(values) + 1, 2**63)
    if is_sparse and np.mean(counts == 1) > _MIN_SINGLETON_SHARE:
        raise report.build_error(
            f"the label has {len(values):,} distinct numbers in {counts.sum():,} rows; give "
            "--task regression to estimate it, or --task classification if these are classes"
        )
