"""What goes into the engine and what comes out. Field names are those of the JSON events."""

from typing import Any, Literal

from msgspec import Struct

Label = str | int | float | bool
Id = str | int
# Text and booleans are categories. None and NaN are missing.
Value = float | str | bool | None
Features = dict[str, Value] | list[Value]


class Category(str):
    """A feature value that is declared categorical, so it is never parsed as a number."""

    __slots__ = ()


class FixedFeatures(Struct, gc=False, forbid_unknown_fields=True):
    """The base of types with one field a feature, named in `__struct_encode_fields__`.

    They are equivalent to a dict, and faster to deserialize and to read.
    """


AnyFeatures = Features | FixedFeatures


class Instance(Struct, gc=False):
    """Features and a label make a trial. Either may come alone, joined to the other by `id`."""

    features: AnyFeatures | None = None
    label: Label | None = None
    id: Id | None = None
    key: str = ""
    offset: int | None = None
    timestamp: int | None = None  # event time, in epoch milliseconds
    monitored_prediction: Label | None = None  # the value of `prediction_field`


class ClassProbability(Struct, frozen=True, gc=False):
    """The learner's probability for one class."""

    label: Label
    probability: float


class Prediction(Struct, gc=False, omit_defaults=True):
    """`trial`, `label` and `correct` are null until the label is known."""

    key: str
    id: Id | None
    trial: int | None
    prediction: Label | None
    confidence: float | None  # null in regression, as is `correct`
    label: Label | None
    correct: bool | None
    context: int
    partition: int | None
    offset: int | None
    probabilities: list[ClassProbability] | None = None  # with the setting `class_probabilities`


class MovedFeature(Struct, frozen=True):
    """A feature that differs since a change, by `shift` times its usual spread.

    `field` is the input field: `channel`, where `name` is `channel=kiosk`. `before` and `after`
    are the statistic that `kind` names, in the field's units: a median, a share or a value.
    """

    name: str
    direction: Literal["up", "down"]
    shift: float
    field: str | None = None
    kind: str = "level"
    before: float | str | None = None
    after: float | str | None = None
    value: float | str | None = None  # the category that is meant, or an example of the outliers


class Change(Struct, tag_field="type", tag="change", gc=False):
    """A context change, detected at `trial`. The new context began at `onset`."""

    key: str
    change_id: str
    trial: int
    onset: int
    onset_low: int
    onset_high: int
    context: int
    previous_context: int
    accuracy_before: float | None  # null in regression, which fills the two MSE fields instead
    accuracy_after: float | None
    mse_before: float | None
    mse_after: float | None
    cause: Literal["features", "label_mix", "label_meaning", "errors", "monitored_model"]
    features: list[MovedFeature]
    partition: int | None
    offset: int | None
    onset_offset: int | None
    timestamp: int | None
    instance: int | None = None  # the key's count of instances at detection
    onset_timestamp: int | None = None


class Identified(Struct, tag_field="type", tag="identified", gc=False):
    """The result for the context that a change opened: an old one, or a new one."""

    key: str
    change_id: str
    trial: int
    context: int
    recurring: bool
    partition: int | None
    offset: int | None
    timestamp: int | None


class Segment(Struct, frozen=True):
    """The events whose categorical `field`, or whose key, has this `value`."""

    field: str
    value: str


class Signal(Struct, frozen=True):
    """One statistic that moved in an incident. `field` is None for the event and change rates.

    `before` and `after` are in the unit that `kind` implies: a share, a median, a value or a rate.
    """

    field: str | None
    kind: str
    before: float | str | None
    after: float | str | None


class Incident(Struct, tag_field="type", tag="incident", gc=False):
    """One event of a fault that affects the whole stream (`segment` is None) or a segment.

    Times are event time in epoch milliseconds. `signals` has the most likely cause first.
    """

    incident_id: str
    status: Literal["opened", "updated", "resolved"]
    timestamp: int
    onset_timestamp: int
    segment: Segment | None
    signals: list[Signal]
    summary: str
    example_keys: list[str]
    resolution: Literal["recovered", "new_normal"] | None = None


class InvalidRecordError(Exception):
    """A record that cannot be used. `cause` is one of a fixed few words, fit for a metric label."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class BatchResult(Struct):
    """The results of one batch, each list in input order."""

    predictions: list[Prediction] = []
    events: list[Change | Identified] = []
    rejected: list[tuple[Instance, InvalidRecordError]] = []
    keys: set[str] = set()  # that have changed
    trials: int = 0
    unlabelled: int = 0  # predictions that are no trials
    errors: int = 0  # wrong predictions among the trials; 0 in regression
    squared_error: float = 0.0  # summed over the trials; 0 in classification
    expired: int = 0  # instances and labels that waited too long to be joined
    rows: Any = None  # the batch's `engine.ProcessedRows`, or None if it has no row


class KeySummary(Struct, kw_only=True):
    """A key's metrics. An error is a share of wrong predictions or, in regression, an MSE."""

    key: str
    trials: int
    error: float
    decayed_error: float
    recent_error: float  # over the last 20 trials
    changes: int
    context: int
    contexts: int
    waiting: int
    features: list[str]
    labels: list[Label]
    weights: dict[str, float]
    instances: int = 0
    warming_up: bool = False  # the field tests have too few instances to raise an alarm
    monitored_trials: int = 0  # trials that had a prediction of the monitored model
    monitored_error: float | None = None
    monitored_decayed_error: float | None = None
