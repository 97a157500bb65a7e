"""What a backtest passes to its observers for each batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ctxstream.dictionary_encoding import Column, DictionaryArray, Float64Array, Mask
from ctxstream.engine.processed_rows import ProcessedRows
from ctxstream.types import Change, Id, Identified, Prediction


@dataclass
class ScoredBatch:
    """The results of one engine call, valid until the next. Columns have one entry for each row."""

    rows: ProcessedRows
    keys: DictionaryArray
    ids: Sequence[Id | None] | None  # None if no row joins a late label
    labels: Column
    baseline_losses: Float64Array  # shape (2, rows); NaN where there is no label
    events: list[Change | Identified]
    build_predictions: Callable[[], list[Prediction]]

    @property
    def changes(self) -> list[Change]:
        """The changes among `events`."""
        return [event for event in self.events if isinstance(event, Change)]

    @property
    def is_step(self) -> Mask:
        """Whether the row is a trial or, if the task is unsupervised, an instance."""
        return self.rows.is_instance if self.rows.task == "unsupervised" else self.rows.is_trial
