"""Renders a `KeyTable` as a screen or as lines. Users' strings are `Text`, never markup."""

from itertools import islice

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from ctxstream.cli.terminal.key_statistics import MAX_KEYS, RECENT_TRIALS, KeyStatistics, KeyTable
from ctxstream.formatting import describe_effect, describe_reason, escape_text, to_datetime
from ctxstream.types import Change, Identified, Incident

# The title, two table headers of two lines each, the gaps between them, and the prompt afterwards.
FRAME_LINES = 8
MAX_INCIDENT_LINES = 5


def format_event(event: Change | Identified | Incident) -> str:
    """Return `event` as one printable line."""
    event_time = f"{to_datetime(event.timestamp or 0):%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(event, Incident):
        heading = f"incident {event.incident_id} {event.status}"
        return escape_text(f"{event_time} {heading}: {event.summary}")
    if isinstance(event, Change):
        description = f"change at trial {event.trial}, onset {event.onset}"
    else:
        description = f"identified at trial {event.trial}"
    return escape_text(f"{event_time} {event.key}: {description}: {_describe_event(event)}")


def format_key(statistics: KeyStatistics) -> str:
    """Return a key's statistics as one printable line."""
    return escape_text(
        f"{statistics.key}: trial {statistics.trial}, context {statistics.context}, "
        f"{statistics.overall_metric} over {statistics.trial_count} trials, "
        f"{statistics.recent_metric} recently"
    )


def render_screen(table: KeyTable, group: str, height: int) -> Group:
    """Render the open incidents, the keys and the newest events, in `height` lines."""
    incidents = [
        Text(escape_text(f"INCIDENT {each.summary}"), "bold red", no_wrap=True, overflow="ellipsis")
        for each in islice(reversed(table.open_incidents.values()), MAX_INCIDENT_LINES)
    ]
    row_count = max(height - FRAME_LINES - len(incidents), 2)
    key_rows = min(len(table.keys), max(row_count // 2, row_count - len(table.events)))

    keys = _build_table()
    keys.add_column("key", ratio=1, no_wrap=True, style="cyan")
    for name in ("trial", "context", "changes", "accuracy", f"last {RECENT_TRIALS}"):
        keys.add_column(name, justify="right", no_wrap=True)
    for row in islice(table.keys.values(), key_rows):
        keys.add_row(
            *_build_cells(
                row.key, row.trial, row.context, row.changes, row.overall_metric, row.recent_metric
            )
        )

    events = _build_table()
    events.add_column("UTC", no_wrap=True, style="dim")
    events.add_column("key", max_width=16, no_wrap=True, style="cyan")
    events.add_column("trial", justify="right", no_wrap=True)
    events.add_column("onset", justify="right", no_wrap=True)
    events.add_column("what happened", ratio=1, no_wrap=True)
    for event in islice(reversed(table.events), row_count - key_rows):
        onset = event.onset if isinstance(event, Change) else ""
        event_time = f"{to_datetime(event.timestamp or 0):%H:%M:%S}"
        cells = _build_cells(event_time, event.key, event.trial, onset, _describe_event(event))
        events.add_row(*cells, style=None if isinstance(event, Change) else "dim")

    count = f"{len(table.keys):,}{'+' if len(table.keys) >= MAX_KEYS else ''}"
    title = Text.assemble((escape_text(group), "bold"), (f"   keys: {count}   Ctrl-C stops", "dim"))
    return Group(title, *incidents, "", keys, "", events)


def _build_table() -> Table:
    return Table(box=box.SIMPLE_HEAD, expand=True, show_edge=False, padding=(0, 1, 0, 0))


def _build_cells(*values: object) -> list[Text]:
    return [Text(escape_text(str(value))) for value in values]


def _describe_event(event: Change | Identified) -> str:
    if isinstance(event, Change):
        return "; ".join(filter(None, (describe_effect(event), describe_reason(event))))
    return f"context {event.context} {'has returned' if event.recurring else 'is new'}"
