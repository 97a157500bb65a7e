"""Feeds the metrics that need each row: the monitored model's loss, and the metrics by class."""

import time
from typing import NamedTuple

import numpy as np

from ctxstream.settings import Settings
from ctxstream.state.changelog_format import Record
from ctxstream.telemetry import Metrics
from ctxstream.telemetry.class_collector import ScoredTrials
from ctxstream.types import BatchResult
from ctxstream.worker.stages.base import Stage

SAMPLED_ROWS_PER_SECOND = 1000  # of each task: bounds what the metrics by class cost


class _BatchQuality(NamedTuple):
    monitored_count: int
    monitored_loss: float
    samples: list[ScoredTrials]


class QualityStage(Stage):
    """Copies values from each batch's rows, and records them once the batch is committed."""

    def __init__(self, partition_id: int, settings: Settings, metrics: Metrics) -> None:
        self._partition_id, self._metrics = partition_id, metrics
        self._is_classification = settings.task == "classification"
        if settings.prediction_field:  # Prometheus sees a first increase only from zero
            metrics.record_monitored_loss(partition_id, 0, 0)
        self._batches: list[_BatchQuality] = []
        self._prepared_count = 0  # of `_batches`
        self._sample_at = 0.0

    def observe(self, result: BatchResult) -> None:
        if (rows := result.rows) is None or not result.trials:
            return
        is_monitored = ~np.isnan(rows.monitored_losses)
        losses = rows.monitored_losses[is_monitored]
        batch = _BatchQuality(len(losses), float(losses.sum()), [])
        self._batches.append(batch)
        if self._is_classification and (now := time.monotonic()) >= self._sample_at:
            # The allowance of the last second is kept, so that no batch is skipped at low rates.
            self._sample_at = max(self._sample_at, now - 1) + len(rows) / SAMPLED_ROWS_PER_SECOND
            learner = ScoredTrials(
                "learner", rows.labels, rows.predictions, rows.confidences.copy()
            )
            batch.samples.append(learner)
            if batch.monitored_count:
                pairs = zip(rows.labels, is_monitored.tolist(), strict=True)
                labels = [label if is_scored else None for label, is_scored in pairs]
                outputs, is_correct = rows.monitored_predictions, rows.monitored_losses == 0
                batch.samples.append(ScoredTrials("monitored", labels, outputs, is_correct))

    def prepare(self, at_eof: bool, revoking: bool) -> list[Record]:
        self._prepared_count = len(self._batches)
        return []

    def on_commit(self) -> None:
        for count, loss, samples in self._batches[: self._prepared_count]:
            if count:
                self._metrics.record_monitored_loss(self._partition_id, count, loss)
            for sample in samples:
                self._metrics.classes.add_trials(sample)
        del self._batches[: self._prepared_count]
