"""Statistics of keys and changes for `ctxstream watch`, in bounded memory."""

from collections import OrderedDict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from ctxstream.types import Change, Identified, Incident, Prediction

MAX_KEYS = 10_000
MAX_EVENTS = 100
RECENT_TRIALS = 20


@dataclass(slots=True)
class KeyStatistics:
    """One key's statistics over the predictions that have been read."""

    key: str
    trial: int = 0
    context: int = 1
    changes: int = 0
    trial_count: int = 0
    loss: float = 0.0  # wrong predictions or, in regression, squared error
    is_regression: bool = False
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_TRIALS))

    def format_metric(self, loss: float, trials: int) -> str:
        """Format `loss` over `trials` as an accuracy or, in regression, an MSE."""
        if not trials:
            return "-"
        return f"MSE {loss / trials:.3g}" if self.is_regression else f"{1 - loss / trials:.0%}"

    @property
    def overall_metric(self) -> str:
        return self.format_metric(self.loss, self.trial_count)

    @property
    def recent_metric(self) -> str:
        return self.format_metric(sum(self.recent), len(self.recent))


class KeyTable:
    """Keys, most recently changed first. Beyond `MAX_KEYS`, only a changed key is added."""

    def __init__(self) -> None:
        self.keys: OrderedDict[str, KeyStatistics] = OrderedDict()
        self.events: deque[Change | Identified] = deque(maxlen=MAX_EVENTS)
        self.open_incidents: dict[str, Incident] = {}  # the latest event of each, oldest first

    def add_incident(self, event: Incident) -> None:
        """Open, update or remove the incident of `event`."""
        self.open_incidents[event.incident_id] = event
        if event.status == "resolved":
            del self.open_incidents[event.incident_id]
        elif len(self.open_incidents) > MAX_EVENTS:
            del self.open_incidents[next(iter(self.open_incidents))]

    def add_predictions(self, predictions: Iterable[Prediction]) -> None:
        """Add each prediction's loss to its key's statistics."""
        for prediction in predictions:
            statistics = self.keys.get(prediction.key)
            if statistics is None:
                if len(self.keys) >= MAX_KEYS:
                    continue
                statistics = self.keys[prediction.key] = KeyStatistics(prediction.key)
            statistics.context = prediction.context
            if prediction.trial is None:
                continue
            statistics.trial = prediction.trial
            if prediction.correct is not None:
                loss = float(not prediction.correct)
            elif prediction.prediction is not None and prediction.label is not None:
                statistics.is_regression = True
                residual = float(prediction.prediction) - float(prediction.label)
                loss = residual * residual
            else:
                continue
            statistics.trial_count += 1
            statistics.loss += loss
            statistics.recent.append(loss)

    def add_event(self, event: Change | Identified) -> None:
        """Record `event`, and move its key to the front if it is a change."""
        self.events.append(event)
        statistics = self.keys.setdefault(event.key, KeyStatistics(event.key))
        if event.trial >= statistics.trial:
            statistics.trial, statistics.context = event.trial, event.context
        if isinstance(event, Change):
            statistics.changes += 1
            self.keys.move_to_end(event.key, last=False)
        if len(self.keys) > MAX_KEYS:
            self.keys.popitem()
