"""The standard shape of an input event."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from ctxstream.serialization.timestamps import MAX_TIMESTAMP
from ctxstream.types import Category, Features, Id, Instance, InvalidRecordError, Label

REPLAY_PREFIX = "ctxstream_"
Timestamp = Annotated[int, Meta(ge=-MAX_TIMESTAMP, le=MAX_TIMESTAMP)]


def normalize_label(label: Label | None) -> Label | None:
    """Return `label` without surrounding whitespace. An empty string is no label."""
    return label.strip() or None if type(label) is str else label


class Event(Struct, gc=False, omit_defaults=True):
    """An event in the standard shape. `replay` writes the fields that have `REPLAY_PREFIX`."""

    id: Id | None = None
    features: Features | None = None
    label: Label | None = None
    timestamp: Timestamp | UnsetType | None = field(default=UNSET, name="ctxstream_time")
    prediction: Label | None = field(default=None, name="ctxstream_prediction")
    # The features whose strings are categories although they read as numbers.
    categories: list[str] | None = field(default=None, name="ctxstream_categories")
    # The worker must not apply its field mapping, because `replay` has applied one.
    is_reshaped: bool = field(default=False, name="ctxstream_reshaped")
    # The value of `key_field` has been moved to the message key.
    is_keyed: bool = field(default=False, name="ctxstream_keyed")

    def to_instance(self, key: str, offset: int | None, timestamp: int | None) -> Instance:
        """Return the event as an instance. `timestamp` applies unless the event has its own.

        Raises `InvalidRecordError` if the event is neither an instance nor a late label.
        """
        features, label = self.features, normalize_label(self.label)
        if features is None:
            if label is None or self.id is None:
                if self.prediction is None:
                    raise InvalidRecordError(
                        "shape",
                        "the event has no features, nor an id with a label; "
                        "name its fields with feature_fields, label_field and id_field",
                    )
                features = {}
        elif self.categories and isinstance(features, dict):
            for name in self.categories:
                if type(value := features.get(name)) is str:
                    features[name] = Category(value)
        if self.timestamp is not UNSET:
            timestamp = self.timestamp
        return Instance(features, label, self.id, key, offset, timestamp, self.prediction)
