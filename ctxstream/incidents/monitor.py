"""Incident detection in one process, for backtests."""

from collections.abc import Sequence

from ctxstream.engine.processed_rows import ProcessedRows
from ctxstream.incidents.merger import IncidentMerger
from ctxstream.incidents.summarizer import WindowSummarizer
from ctxstream.incidents.watermarks import FINAL_IDLE_MARKER_COUNT
from ctxstream.types import Change, Identified, Incident

# Deltas have a fixed size, so that which events are late does not depend on the caller's batches.
_ROWS_PER_DELTA = 8192


class IncidentMonitor:
    """A summariser and a merger for one stream.

    Args:
        settings: An object with the attributes of `IncidentOptions`.
    """

    def __init__(self, settings: object) -> None:
        self._summarizer = WindowSummarizer()
        self._merger = IncidentMerger(settings, partition_count=1)
        self._pending_row_count = 0

    @property
    def late_event_count(self) -> int:
        """The instances that were left out because they were too far out of time order."""
        return self._merger.late_event_count

    def add(
        self, rows: ProcessedRows | None, events: Sequence[Change | Identified]
    ) -> list[Incident]:
        """Add the result of one engine call. Incident events may be returned by a later call."""
        incidents: list[Incident] = []
        start, row_count = 0, 0 if rows is None else len(rows)
        while start < row_count:
            stop = min(row_count, start + _ROWS_PER_DELTA - self._pending_row_count)
            self._summarizer.add(rows, events, range(start, stop))
            self._pending_row_count += stop - start
            if self._pending_row_count == _ROWS_PER_DELTA:
                incidents += self._flush()
            start = stop
        return incidents

    def finish(self) -> list[Incident]:
        """Close the windows that a worker closes at the end of its input. Resolves nothing."""
        incidents = self._flush()
        for _ in range(FINAL_IDLE_MARKER_COUNT):
            incidents += self._merger.mark_idle(0)
        return incidents

    def _flush(self) -> list[Incident]:
        self._pending_row_count = 0
        delta = self._summarizer.take_delta()
        return self._merger.add(0, delta) if delta else []
