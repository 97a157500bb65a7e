"""The metrics that a backtest accumulates batch by batch."""

from array import array
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from ctxstream.backtesting.detection_metrics import score_detection
from ctxstream.backtesting.grouped_prefix_scan import GroupedScan, ScanState
from ctxstream.backtesting.scored_batch import ScoredBatch
from ctxstream.backtesting.summary import Comparison, MonitoredSummary, Summary
from ctxstream.classification_metrics import ClassificationMetrics
from ctxstream.dictionary_encoding import DictionaryArray, Float64Array, Mask
from ctxstream.engine import Engine

RECENT_TRIAL_COUNT = 1000  # enough to know an accuracy to about three points


class KeyMetrics:
    """A key's reported and true changes, by trial or, without labels, by instance."""

    __slots__ = ("change_steps", "true_onsets")

    def __init__(self) -> None:
        self.change_steps, self.true_onsets = array("q"), array("q")


class BacktestMetrics:
    """Prequential (test-then-train) metrics over all keys."""

    def __init__(self, task: str) -> None:
        self.task = task
        self.keys: dict[str, KeyMetrics] = defaultdict(KeyMetrics)
        self.instance_count = self.trial_count = 0
        self._loss_sums = np.zeros(3)  # of the learner and the two baselines
        self._classes, self._monitored_classes = ClassificationMetrics(), ClassificationMetrics()
        # Of the monitored model and the learner, over the trials that have a monitored prediction.
        self._paired_count, self._paired_sums = 0, np.zeros(2)
        self._recent_paired_losses = np.zeros((2, 0))
        self._context_indices: dict[Hashable, int] = {}
        self._latest_contexts: ScanState = {}
        self._step_counts: ScanState = {}

    def add(self, batch: ScoredBatch) -> None:
        """Accumulate `batch`."""
        rows = batch.rows
        self.keys |= {key: KeyMetrics() for key in batch.keys.values if key not in self.keys}
        self.instance_count += int(rows.is_instance.sum())
        self.trial_count += int(rows.is_trial.sum())
        self._loss_sums += np.nansum([rows.losses, *batch.baseline_losses], axis=1)
        for change in batch.changes:
            step = change.instance if self.task == "unsupervised" else change.trial
            self.keys[change.key].change_steps.append(step or 0)
        if self.task == "classification":
            labels = batch.labels if isinstance(batch.labels, DictionaryArray) else rows.labels
            self._classes.update(labels, rows.predictions, rows.confidences)
        if (is_paired := ~np.isnan(rows.monitored_losses)).any():
            self._add_monitored(batch, is_paired)

    def add_true_contexts(
        self, keys: DictionaryArray, has_label: Mask, contexts: DictionaryArray
    ) -> None:
        """Record where `contexts` changes within each key. None continues the previous context."""
        known, by_key = self._context_indices, GroupedScan(keys)
        indices = contexts.to_array(
            lambda context: None if context is None else known.setdefault(context, len(known)),
            float,
        )
        is_onset = abs(indices - by_key.find_latest(indices, self._latest_contexts)) > 0
        is_step = has_label | (self.task == "unsupervised")
        steps = by_key.sum_earlier(is_step.astype(float), self._step_counts)[is_onset] + 1
        for key, onset in zip(keys[is_onset].tolist(), steps.astype(int).tolist(), strict=True):
            if onset not in (onsets := self.keys[key].true_onsets)[-1:]:
                onsets.append(onset)

    def summarize(self, engine: Engine) -> Summary:
        """Return the metrics so far. `engine` supplies each key's decayed and recent error."""
        keys = self.keys.values()
        summary = Summary(
            instances=self.instance_count,
            trials=self.trial_count,
            keys=len(keys),
            changes=sum(len(key.change_steps) for key in keys),
        )
        if self.task != "unsupervised":
            summary.unlabelled = self.instance_count - self.trial_count
        if self._step_counts:
            summary.detection = score_detection((key.true_onsets, key.change_steps) for key in keys)
        if self.trial_count:
            self._summarize_losses(summary, engine)
        if self._paired_count:
            recent, classes = self._recent_paired_losses, self._monitored_classes
            summary.monitored = MonitoredSummary(
                self._compare(self._paired_sums, self._paired_count),
                self._compare(recent.sum(axis=1), recent.shape[1]),
                classes.balanced_accuracy,
                classes.auc,
                classes.summarize_classes(),
            )
        return summary

    def _add_monitored(self, batch: ScoredBatch, is_paired: Mask) -> None:
        rows = batch.rows
        losses = np.array([rows.monitored_losses, rows.losses])[:, is_paired]
        self._paired_count += losses.shape[1]
        self._paired_sums += losses.sum(axis=1)
        recent = np.hstack([self._recent_paired_losses, losses])
        self._recent_paired_losses = recent[:, -RECENT_TRIAL_COUNT:].copy()
        if self.task == "classification":
            outputs = DictionaryArray.of(rows.monitored_predictions)[is_paired]
            labels = DictionaryArray.of(rows.labels)[is_paired]
            self._monitored_classes.update_from_outputs(labels, outputs, losses[0] == 0)

    def _summarize_losses(self, summary: Summary, engine: Engine) -> None:
        keys = [key for key in map(engine.get_summary, self.keys) if key]
        weights = np.array([key.trials for key in keys]) / max(sum(key.trials for key in keys), 1)
        errors = np.array([(key.decayed_error, key.recent_error) for key in keys]).reshape(-1, 2)
        decayed, recent = self._to_scores(weights @ errors)
        overall, last, typical = self._to_scores(self._loss_sums / self.trial_count)
        if self.task == "regression":
            summary.mse, summary.decayed_mse, summary.recent_mse = overall, decayed, recent
            summary.baselines = {"repeat_last": last, "mean": typical}
            return
        summary.correct = self.trial_count - round(self._loss_sums[0])
        summary.accuracy = summary.correct / self.trial_count
        summary.decayed_accuracy, summary.recent_accuracy = decayed, recent
        summary.baselines = {"repeat_last": last, "majority": typical}
        summary.balanced_accuracy, summary.auc = self._classes.balanced_accuracy, self._classes.auc
        summary.classes = self._classes.summarize_classes()

    def _compare(self, loss_sums: Float64Array, trial_count: int) -> Comparison:
        return Comparison(trial_count, *self._to_scores(loss_sums / trial_count))

    def _to_scores(self, mean_losses: Float64Array) -> list[float]:
        """Return MSEs in regression, else accuracies."""
        return list((mean_losses if self.task == "regression" else 1 - mean_losses).tolist())
