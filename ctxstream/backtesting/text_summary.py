"""A backtest's summary as text."""

from collections.abc import Iterator, Sequence

from ctxstream.backtesting.detection_metrics import Detection
from ctxstream.backtesting.incident_periods import IncidentPeriod
from ctxstream.backtesting.summary import MonitoredSummary, Summary
from ctxstream.classification_metrics import ClassSummary
from ctxstream.formatting import describe_effect, describe_reason, escape_text, to_datetime
from ctxstream.types import Change

MAX_LISTED_EVENTS = 30
_MAX_LISTED_NAMES = 12
_BASELINES = {"repeat_last": "repeat last label", "majority": "majority label", "mean": "mean"}


def format_summary(
    summary: Summary, first_changes: Sequence[Change], incidents: Sequence[IncidentPeriod]
) -> str:
    """Return the first changes and incidents, the metrics and the advice, safe for a terminal."""
    change_lines = list(map(_format_change, first_changes))
    if remaining := summary.changes - len(change_lines):
        change_lines.append(f"and {remaining:,} more; --changes FILE saves them all")
    incident_lines = list(map(_format_incident, incidents[:MAX_LISTED_EVENTS]))
    if remaining := len(incidents) - len(incident_lines):
        incident_lines.append(f"and {remaining:,} more; --incidents FILE saves them all")
    metric_lines = [f"{name:<10}{text}" for name, text in list_summary_lines(summary)]
    if len(summary.classes) > 1:
        metric_lines += _format_classes(summary.classes)
    sections = change_lines, incident_lines, metric_lines, summary.advice
    return "\n\n".join("\n".join(map(escape_text, lines)) for lines in sections if lines)


def list_summary_lines(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each metric, except those of single classes."""
    keys = f" of {summary.keys:,} keys" if summary.keys > 1 else ""
    if summary.trials:
        unlabelled = f"; {summary.unlabelled:,} more got no label" if summary.unlabelled else ""
        yield "trials", f"{summary.trials:,}{keys}{unlabelled}"
    else:
        yield "instances", f"{summary.instances:,}{keys}"
    names = summary.features
    ellipsis = ", ..." if len(names) > _MAX_LISTED_NAMES else ""
    yield "features", f"{len(names):,}: {', '.join(names[:_MAX_LISTED_NAMES])}{ellipsis}"
    if summary.trials:
        yield from _list_score_lines(summary)
    yield "changes", f"{summary.changes:,}"
    if summary.incidents is not None:
        yield "incidents", f"{summary.incidents:,}"
    if isinstance(detection := summary.detection, Detection):
        yield "caught", f"{detection.caught:,} of {detection.true_changes:,} true changes"
        yield "false", f"{detection.false_alarms:,}, counting repeats"
        if detection.caught:
            unit = "trials" if summary.trials else "instances"
            delays = f"median {detection.median_delay:g} {unit}, at most {detection.max_delay:,}"
            yield "delay", delays


def format_timestamp(timestamp: int) -> str:
    """Return epoch milliseconds as a UTC date and time."""
    return f"{to_datetime(timestamp):%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def describe_position(change: Change) -> str:
    """Return where in its key's stream `change` was detected and began."""
    position = f"trial {change.trial:,} (onset {change.onset:,})"
    return (
        position
        if change.timestamp is None
        else f"{format_timestamp(change.timestamp)}, {position}"
    )


def describe_incident_status(period: IncidentPeriod) -> str:
    """Return how and when the incident ended."""
    if not period.resolved:
        return "still open"
    outcome = "the new normal from" if period.resolved.resolution == "new_normal" else "resolved"
    return f"{outcome} {format_timestamp(period.resolved.timestamp)}"


def _list_score_lines(summary: Summary) -> Iterator[tuple[str, str]]:
    if summary.mse is None:
        style, decayed, recent = ".1%", summary.decayed_accuracy, summary.recent_accuracy
        name, overall = "accuracy", f"{summary.accuracy:.1%} ({summary.correct:,} correct)"
    else:
        style, decayed, recent = ".4g", summary.decayed_mse, summary.recent_mse
        name, overall = "MSE", f"{summary.mse:.4g}"
    yield name, f"{overall}; decayed {decayed:{style}}, last 20 trials {recent:{style}}"
    if summary.balanced_accuracy is not None:
        yield "by class", _format_class_scores(summary)
    baselines = summary.baselines.items()
    yield "baselines", ", ".join(f"{_BASELINES[key]} {value:{style}}" for key, value in baselines)
    if monitored := summary.monitored:
        total, last = monitored.overall, monitored.recent
        text = f"{name} {total.monitored:{style}} (ctxstream {total.learner:{style}})"
        if last.trials < total.trials:
            text += f"; last {last.trials:,} trials {last.monitored:{style}}"
            text += f" (ctxstream {last.learner:{style}})"
        if monitored.balanced_accuracy is not None:
            text += f"; {_format_class_scores(monitored)}"
        yield "monitored", text


def _format_class_scores(summary: Summary | MonitoredSummary) -> str:
    auc = "" if summary.auc is None else f", AUC {summary.auc:.3f}"
    return f"balanced accuracy {summary.balanced_accuracy:.1%}{auc}"


def _format_classes(classes: Sequence[ClassSummary]) -> Iterator[str]:
    """Past the limit, list the most frequent classes and the rarest, where misspellings are."""
    half = _MAX_LISTED_NAMES // 2
    omitted_count = max(len(classes) - _MAX_LISTED_NAMES, 0)
    for index, each in enumerate(classes):
        if half <= index < half + omitted_count:
            if index == half:
                yield f"{'':<10}and {omitted_count:,} more; --json lists them all"
            continue
        precision = (
            "never predicted" if each.precision is None else f"precision {each.precision:.1%}"
        )
        scores = f"{each.count:,} trials, recall {each.recall:.1%}, {precision}"
        yield f"{'' if index else 'classes':<10}{each.label!r}: {scores}"


def _format_change(change: Change) -> str:
    effect = describe_effect(change)
    start = f"{change.key}: change at {describe_position(change)}"
    return f"{start}{effect and ', '}{effect}: {describe_reason(change)}"


def _format_incident(period: IncidentPeriod) -> str:
    opened = period.opened
    status = describe_incident_status(period)
    return f"incident at {format_timestamp(opened.timestamp)} ({status}): {opened.summary}"
