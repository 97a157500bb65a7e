"""Collects what the report needs during a backtest, and renders its template."""

import heapq
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import jinja2

from ctxstream.backtesting.html_report.charts import render_distributions, render_performance
from ctxstream.backtesting.html_report.samples import FieldSamples, RowSpool
from ctxstream.backtesting.incident_periods import IncidentPeriod
from ctxstream.backtesting.metrics import BacktestMetrics
from ctxstream.backtesting.plot import Panel
from ctxstream.backtesting.scored_batch import ScoredBatch
from ctxstream.backtesting.summary import Summary
from ctxstream.backtesting.text_summary import (
    describe_incident_status,
    describe_position,
    format_timestamp,
    list_summary_lines,
)
from ctxstream.backtesting.timeline import Timeline, extract_points
from ctxstream.formatting import describe_effect, describe_reason, escape_text
from ctxstream.settings import Settings
from ctxstream.types import Change

# These limits keep the page near 1 MB, whatever the input.
MAX_INCIDENT_COUNT = MAX_CHANGE_COUNT = 30
MAX_KEY_COUNT = MAX_CLASS_COUNT = 20
_MAX_CANDIDATE_COUNT = 10_000
_WIDE_INCHES, _NARROW_INCHES = 10, 4.2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ctxstream.backtesting.html_report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: escape_text(value) if type(value) is str else value,
)


class TimelineEntry(NamedTuple):
    """An incident or a change, as the page shows it."""

    kind: str
    order: tuple[int, int]
    position: str
    title: str
    details: str
    samples: FieldSamples | None


class HtmlReport:
    """Call `add` with each batch of a backtest, then `write`, then `close`."""

    def __init__(self, settings: Settings) -> None:
        self._spool = RowSpool(settings)
        self._timeline = Timeline()
        self._changes: list[Change] = []
        self._latest_changes: dict[str, Change] = {}

    def add(self, batch: ScoredBatch) -> None:
        """Record the rows and changes of `batch`."""
        self._spool.add(batch)
        self._timeline.add(*extract_points(batch)[1:])
        changes = batch.changes
        self._changes += changes[: _MAX_CANDIDATE_COUNT - len(self._changes)]
        self._latest_changes.update((change.key, change) for change in changes)

    def close(self) -> None:
        """Delete the temporary copy of the rows."""
        self._spool.close()

    def write(
        self,
        path: Path,
        title: str,
        summary: Summary,
        metrics: BacktestMetrics,
        incidents: Sequence[IncidentPeriod],
    ) -> None:
        """Write the page to `path`."""
        entries = [
            *map(self._build_incident_entry, incidents[:MAX_INCIDENT_COUNT]),
            *map(self._build_change_entry, self._select_changes()),
        ]
        entries.sort(key=attrgetter("order"))
        self._spool.fill_samples([entry.samples for entry in entries if entry.samples])
        changed_keys = [
            (key, len(metrics.keys[key].change_steps), describe_reason(change))
            for key, change in self._latest_changes.items()
        ]
        panel = Panel(self._timeline, metrics.task, incidents)
        page = _TEMPLATES.get_template("template.html").render(
            title=title,
            summary=summary,
            summary_lines=list_summary_lines(summary),
            classes=summary.classes[:MAX_CLASS_COUNT],
            wide_chart=render_performance(panel, _WIDE_INCHES),
            narrow_chart=render_performance(panel, _NARROW_INCHES),
            entries=[
                (each, each.samples and render_distributions(each.samples)) for each in entries
            ],
            changed_keys=heapq.nlargest(MAX_KEY_COUNT, changed_keys, key=lambda row: row[1]),
            changed_key_count=len(changed_keys),
        )
        path.write_text(page, encoding="utf-8")

    def _select_changes(self) -> list[Change]:
        """Return the changes with the largest effect, in their original order."""
        indices = range(len(self._changes))
        largest = heapq.nlargest(
            MAX_CHANGE_COUNT, indices, key=lambda index: _measure_effect(self._changes[index])
        )
        return [self._changes[index] for index in sorted(largest)]

    def _build_change_entry(self, change: Change) -> TimelineEntry:
        return TimelineEntry(
            kind="change",
            order=(change.timestamp or 0, change.instance or change.trial),
            position=describe_position(change),
            title=f"{change.key}: {describe_reason(change)}",
            details=describe_effect(change),
            samples=self._spool.request_change_samples(change),
        )

    def _build_incident_entry(self, period: IncidentPeriod) -> TimelineEntry:
        incident = period.opened
        details = f"began {format_timestamp(incident.onset_timestamp)}"
        details += f"; {describe_incident_status(period)}"
        if incident.example_keys:
            details += f"; keys include {', '.join(incident.example_keys)}"
        return TimelineEntry(
            kind="incident",
            order=(incident.timestamp, 0),
            position=format_timestamp(incident.timestamp),
            title=incident.summary,
            details=details,
            samples=self._spool.request_incident_samples(period),
        )


def _measure_effect(change: Change) -> float:
    """Return the larger of the first feature's shift and the loss of accuracy, in tenths."""
    shift = change.features[0].shift if change.features else 0.0
    if change.accuracy_before is None or change.accuracy_after is None:
        return shift or 1.0
    return max(shift, 10 * (change.accuracy_before - change.accuracy_after))
