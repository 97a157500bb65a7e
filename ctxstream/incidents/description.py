"""Incident events, built by comparing the latest sampled events with the reference sample."""

import numpy as np

from ctxstream.dictionary_encoding import Float64Array
from ctxstream.incidents import sample as ids
from ctxstream.incidents.attribution import Finding, select_segment
from ctxstream.incidents.durations import HOUR
from ctxstream.incidents.frequent_values import find_mode
from ctxstream.incidents.layout import Layout, list_segment_fields
from ctxstream.incidents.options import IncidentOptions
from ctxstream.incidents.reference import Reference
from ctxstream.incidents.sample import EventSample, Role
from ctxstream.incidents.signals import Comparison, Description, compute_mean, format_number
from ctxstream.incidents.statistics import (
    COUNT_STATISTICS,
    WHOLE_STREAM,
    Kind,
    SegmentId,
    Statistic,
)
from ctxstream.types import Incident, Segment

MAX_SIGNALS = 8
MAX_EXAMPLE_KEYS = 5
_MIN_SEGMENT_ROWS = 8
_UNMONITORED_SEGMENT_PENALTY = 20.0  # in deviance; there may be thousands of candidates


class Describer:
    """Describes findings from the sampled events before and after their onset."""

    def __init__(
        self,
        options: IncidentOptions,
        reference: Reference,
        reference_rows: EventSample,
        latest_rows: EventSample,
    ) -> None:
        self._options, self._reference = options, reference
        self._reference_rows, self._latest_rows = reference_rows, latest_rows
        self._texts = reference_rows.texts | latest_rows.texts

    def build_event(
        self,
        incident_id: str,
        time: int,
        findings: list[Finding],
        segment: SegmentId,
        onset: int,
        step: int,
    ) -> Incident:
        """Return the `opened` event for `findings`, the first of which is the likely cause."""
        comparisons = [self._compare(f, segment, onset, step) for f in findings[: 2 * MAX_SIGNALS]]
        first = comparisons[0]
        if first.is_weak and any(other.name == first.name for other in comparisons[1:]):
            comparisons = sorted(
                [*comparisons[1:], first], key=lambda each: each.name != first.name
            )
        descriptions: dict[tuple[str | None, str], Description] = {}
        for description in map(Comparison.describe, comparisons):
            descriptions.setdefault(
                (description.signal.field, description.signal.kind), description
            )
        signals, sentences = zip(*descriptions.values(), strict=True)
        return Incident(
            incident_id,
            "opened",
            time,
            onset,
            self._build_segment(segment),
            list(signals[:MAX_SIGNALS]),
            sentences[0],
            self._find_example_keys(findings[0], segment, onset),
        )

    def describe_finding(
        self, finding: Finding, segment: SegmentId, onset: int, step: int
    ) -> Description:
        """Return the signal of `finding`, which a scale with this `step` detected."""
        return self._compare(finding, segment, onset, step).describe()

    def find_unmonitored_segment(self, finding: Finding, layout: Layout) -> SegmentId:
        """Return a segment outside `layout` that explains a finding of the whole stream, if any."""
        statistic = finding.statistic
        if statistic in COUNT_STATISTICS or statistic.kind == Kind.CONSTANT:
            return WHOLE_STREAM
        rows = _select_rows(self._latest_rows, WHOLE_STREAM, finding.onset)
        new, new_columns = self._reference.compute_indicators(rows, [statistic])
        old, old_columns = self._reference.compute_indicators(self._reference_rows, [statistic])
        is_valid, mean = ~np.isnan(new[:, 0]), finding.expected / finding.weight
        segments, monitored = [WHOLE_STREAM], set(layout.segments)
        sums = [(new[is_valid].sum(), mean * is_valid.sum(), is_valid.sum())]
        for field_id in list_segment_fields(self._reference, self._options):
            if field_id == statistic.field_id:
                continue
            column = new_columns[field_id][is_valid]
            values, indices, counts = np.unique(column, return_inverse=True, return_counts=True)
            observed = np.bincount(indices, new[is_valid, 0])
            for index in np.flatnonzero((counts >= _MIN_SEGMENT_ROWS) & ~np.isnan(values)).tolist():
                segment = SegmentId(field_id, float(values[index]))
                if segment not in monitored:
                    normal = compute_mean(old[old_columns[field_id] == segment.value, 0], mean)
                    segments.append(segment)
                    sums.append((observed[index], normal * counts[index], counts[index]))
        matrix = np.array(sums, float).T
        return segments[select_segment(matrix, finding.score, penalty=_UNMONITORED_SEGMENT_PENALTY)]

    def _compare(self, finding: Finding, segment: SegmentId, onset: int, step: int) -> Comparison:
        kind, field_id, _ = statistic = finding.statistic
        old_rows = _select_rows(self._reference_rows, segment)
        new_rows = _select_rows(self._latest_rows, segment, onset)
        before, after = finding.expected / finding.weight, finding.observed / finding.weight
        if kind == Kind.EVENT_RATE and not finding.segment_index:
            before, after = before * HOUR / step, after * HOUR / step
        elif statistic not in COUNT_STATISTICS and kind != Kind.CONSTANT:
            before = compute_mean(self._compute_indicators(old_rows, statistic), before)
            after = compute_mean(self._compute_indicators(new_rows, statistic), after)
        if kind == Kind.NEW_FIELD:
            new_ids = new_rows.field_ids[~np.isin(new_rows.field_ids, list(self._reference.fields))]
            field_id = int(find_mode(new_ids[new_ids >= ids.FIRST_FEATURE].astype(float)) or 0)
        values = old_rows.get_values(field_id), new_rows.get_values(field_id)
        new_values = np.empty(0)
        if kind == Kind.NEW_VALUE:
            new_values = values[1][
                ~np.isin(values[1], self._reference.fields[field_id].known_values)
            ]
        named = self._build_segment(segment)
        return Comparison(
            statistic,
            self._get_field_name(ids.LABEL if kind == Kind.LABEL_RATE else field_id),
            f"{named.field}={named.value}" if named else "",
            (before, after),
            values,
            new_values,
            self._format_value,
            self._options.task == "regression",
        )

    def _compute_indicators(self, rows: EventSample, statistic: Statistic) -> Float64Array:
        return self._reference.compute_indicators(rows, [statistic])[0][:, 0]

    def _find_example_keys(self, finding: Finding, segment: SegmentId, onset: int) -> list[str]:
        """Return the keys that contribute most to `finding`: for a lost count, the most active."""
        kind, field_id, _ = statistic = finding.statistic
        rows = _select_rows(self._latest_rows, segment, onset, kind == Kind.CHANGE_RATE)
        if statistic in COUNT_STATISTICS:
            rows = _select_rows(self._reference_rows, segment) if finding.score < 0 else rows
            contributions = np.ones(len(rows))
        elif kind == Kind.CONSTANT:
            contributions = (
                rows.get_column(field_id) == find_mode(rows.get_values(field_id))
            ) * 1.0
        else:
            deviations = (
                self._compute_indicators(rows, statistic) - finding.expected / finding.weight
            )
            contributions = np.nan_to_num(deviations * finding.score)
        keys, indices = np.unique(rows.get_column(ids.KEY), return_inverse=True)
        sums = np.bincount(indices, contributions)
        order = np.argsort(-sums, kind="stable")[:MAX_EXAMPLE_KEYS]
        return [self._format_value(key) for key in keys[order[sums[order] > 0]].tolist()]

    def _build_segment(self, segment: SegmentId) -> Segment | None:
        if segment == WHOLE_STREAM:
            return None
        name = self._get_field_name(segment.field_id)
        return Segment(name or "", self._format_value(segment.value))

    def _get_field_name(self, field_id: int) -> str | None:
        if field_id == ids.KEY:
            return self._options.key_field or "key"
        if field_id in (ids.NUMERIC_OUTPUT, ids.OUTPUT):
            return self._options.prediction_field
        if 0 < field_id < ids.FIRST_FEATURE:
            return self._options.label_field
        return self._texts.get(field_id)

    def _format_value(self, value: float | None) -> str:
        """Return the category with the hash `value`, or else `value` as a number."""
        if value is not None and value.is_integer() and int(value) in self._texts:
            return self._texts[int(value)]
        return format_number(value)


def _select_rows(
    rows: EventSample, segment: SegmentId, onset: int | None = None, is_change: bool = False
) -> EventSample:
    is_selected = (rows.roles == Role.CHANGE) == is_change
    if segment != WHOLE_STREAM:
        is_selected &= rows.get_column(segment.field_id) == segment.value
    if onset is not None:
        is_selected &= rows.timestamps >= onset
    return rows.take(is_selected)
