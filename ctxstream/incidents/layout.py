"""The set of monitored series: each statistic in each segment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ctxstream.dictionary_encoding import Float64Array
from ctxstream.incidents import sample as ids
from ctxstream.incidents.frequent_values import count_frequent_values
from ctxstream.incidents.options import IncidentOptions
from ctxstream.incidents.reference import Reference
from ctxstream.incidents.sample import Int64Array, get_feature_id
from ctxstream.incidents.statistics import WHOLE_STREAM, SegmentId, Statistic

MAX_SEGMENTS = 64
MAX_SERIES = 8192  # segments are left out to keep within this; the whole stream never is
MIN_SEGMENT_SHARE = 0.02  # a segment stays monitored down to half of this
_MAX_SEGMENT_SHARE = 0.9


class Layout(Struct):
    """Names the first two axes, segment and statistic, of the detector's arrays."""

    segments: list[SegmentId] = []
    statistics: list[Statistic] = []

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.segments), len(self.statistics)

    def build_successor(self, reference: Reference, options: IncidentOptions) -> Layout:
        """Return the layout for `reference`, preferring the segments that are monitored now."""
        current = set(self.segments)
        candidates = []
        for field_id in list_segment_fields(reference, options):
            values = reference.fields[field_id].values
            min_count = MIN_SEGMENT_SHARE / 2 * len(values)
            for value, count in count_frequent_values(values, MAX_SEGMENTS, min_count).items():
                segment = SegmentId(field_id, value)
                share = count / len(reference.fields[ids.KEY].values)
                preference = share * (2 if segment in current else 1)
                if preference >= MIN_SEGMENT_SHARE and share <= _MAX_SEGMENT_SHARE:
                    candidates.append((-preference, segment))
        count = max(0, min(MAX_SEGMENTS, MAX_SERIES // len(reference.statistics) - 1))
        segments = sorted(segment for _, segment in sorted(candidates)[:count])
        return Layout([WHOLE_STREAM, *segments], reference.statistics)

    def find_row_segments(self, columns: dict[int, Float64Array]) -> Int64Array:
        """Return each row's segment index, or -1, for the whole stream and each segment field."""
        field_ids = sorted({segment.field_id for segment in self.segments})
        indices = np.full((len(columns[ids.KEY]), len(field_ids)), -1)
        indices[:, 0] = 0
        for index, (field_id, value) in enumerate(self.segments[1:], start=1):
            indices[columns[field_id] == value, field_ids.index(field_id)] = index
        return indices


class LayoutChange:
    """Copies arrays from the `old` layout to the `new` one. New series are all zeros."""

    def __init__(self, old: Layout, new: Layout) -> None:
        self._shape = new.shape
        old_segments, new_segments = _match_items(old.segments, new.segments)
        old_statistics, new_statistics = _match_items(old.statistics, new.statistics)
        self._source = old_segments[:, None], old_statistics
        self._target = new_segments[:, None], new_statistics

    def apply(self, array: NDArray[Any], axis: int = 0) -> NDArray[Any]:
        """Return `array` in the new layout; `axis` is its segment axis."""
        result = np.zeros(
            (*array.shape[:axis], *self._shape, *array.shape[axis + 2 :]), array.dtype
        )
        leading: Any = (slice(None),) * axis
        result[*leading, *self._target] = array[*leading, *self._source]
        return result


def list_segment_fields(reference: Reference, options: IncidentOptions) -> list[int]:
    """Return the ids of the fields whose values may be segments."""
    if not options.segment_fields:
        return [i for i in reference.fields if i == ids.KEY or (i >= ids.FIRST_FEATURE and i & 1)]
    requested = {get_feature_id(name, is_categorical=True) for name in options.segment_fields}
    if {options.key_field, "key"}.intersection(options.segment_fields):
        requested.add(ids.KEY)
    return sorted(requested.intersection(reference.fields))


def _match_items[Item](old: Sequence[Item], new: Sequence[Item]) -> tuple[Int64Array, Int64Array]:
    """Return the indices in `old` and in `new` of the items that are in both."""
    old_indices = {item: index for index, item in enumerate(old)}
    pairs = [(old_indices[item], index) for index, item in enumerate(new) if item in old_indices]
    matches = np.array(pairs, np.int64).reshape(-1, 2)
    return matches[:, 0], matches[:, 1]
