"""Recall, precision, balanced accuracy and AUC over a worker's recent trials."""

from collections.abc import Sequence
from threading import Lock
from typing import Literal, NamedTuple

from numpy.typing import ArrayLike
from prometheus_client import Metric
from prometheus_client.registry import Collector

from ctxstream.classification_metrics import ClassificationMetrics
from ctxstream.formatting import escape_text
from ctxstream.telemetry.collector_context import CollectorContext
from ctxstream.types import Label

MAX_CLASSES = 20  # the most frequent are exported
MAX_LABEL_LENGTH = 100
# A window ends once it has both. 2,000 trials hold about 20 of a class of 1%.
WINDOW_SECONDS, WINDOW_TRIALS = 300, 2000


class ScoredTrials(NamedTuple):
    """One model's outputs for a batch. Rows whose label is None are no trials."""

    model: Literal["learner", "monitored"]
    labels: Sequence[Label | None]
    predictions: Sequence[Label | None]
    scores: ArrayLike  # the learner's confidences, or whether the monitored model was correct


class ClassMetricsCollector(Collector):
    """Exports the last complete tumbling window of each model or, before that, the first."""

    def __init__(self, context: CollectorContext) -> None:
        self._definitions, self._group, self._is_redacted, self._clock = context
        self._lock = Lock()
        self._current: dict[str, ClassificationMetrics] = {}
        self._complete: dict[str, ClassificationMetrics] = {}
        self._window_started_at = self._clock()

    def add_trials(self, trials: ScoredTrials) -> None:
        """Accumulate committed trials."""
        with self._lock:
            if trials.model not in self._current:
                self._current[trials.model] = ClassificationMetrics()
            metrics = self._current[trials.model]
            update = metrics.update if trials.model == "learner" else metrics.update_from_outputs
            update(trials.labels, trials.predictions, trials.scores)
            is_old = self._clock() >= self._window_started_at + WINDOW_SECONDS
            if is_old and sum(each.count for each in metrics.summarize_classes()) >= WINDOW_TRIALS:
                self._complete, self._current = self._current, {}
                self._window_started_at = self._clock()

    def collect(self) -> list[Metric]:
        """Build the metric families for one scrape."""
        definitions = self._definitions
        balanced_accuracy, auc = definitions.balanced_accuracy(), definitions.auc()
        recall, precision = definitions.class_recall(), definitions.class_precision()
        with self._lock:
            for model, metrics in (self._complete or self._current).items():
                for family, value in (
                    (balanced_accuracy, metrics.balanced_accuracy),
                    (auc, metrics.auc),
                ):
                    if value is not None:
                        family.add_metric((self._group, model), value)
                classes = [] if self._is_redacted else metrics.summarize_classes()[:MAX_CLASSES]
                # Distinct classes can have one name, as 1 and "1" do: the most frequent keeps it.
                named = {escape_text(str(c.label)[:MAX_LABEL_LENGTH]): c for c in reversed(classes)}
                for name, summary in named.items():
                    recall.add_metric((self._group, model, name), summary.recall)
                    if summary.precision is not None:
                        precision.add_metric((self._group, model, name), summary.precision)
        return [balanced_accuracy, auc, recall, precision]
