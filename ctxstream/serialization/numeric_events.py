"""Deserializes many JSON events with the same numeric features to a matrix."""

import functools
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import astuple

from ctxstream.dictionary_encoding import Float64Array
from ctxstream.serialization.event import normalize_label
from ctxstream.serialization.fixed_features import build_features_type
from ctxstream.types import Id, Label


class NumericEvents(NamedTuple):
    """Events in columns. `matrix` has a row for each event, and a column for each of `names`."""

    names: tuple[str, ...]
    matrix: Float64Array
    labels: list[Label | None]
    ids: list[Id | None]


def read_numeric_events(values: Iterable[bytes], names: tuple[str, ...]) -> NumericEvents | None:
    """Return the events in `values`, or None if any has more than these numbers, a label and an id.

    No such event is nested deeply, so the nesting limit needs no check.
    """
    if (decoder := _build_decoder(names)) is None:
        return None
    pack = struct.Struct(f"{len(names)}d").pack
    rows, labels, ids = [], [], []
    try:
        for event in map(decoder.decode, values):
            rows.append(pack(*astuple(event.features)))
            labels.append(event.label)
            ids.append(event.id)
    except ValueError:
        return None
    if any(normalize_label(label) != label for label in set(labels)):
        labels = list(map(normalize_label, labels))
    return NumericEvents(names, np.frombuffer(b"".join(rows)).reshape(len(rows), -1), labels, ids)


@functools.lru_cache(maxsize=64)
def _build_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any] | None:
    if (features_type := build_features_type(names, float)) is None:
        return None
    fields: Any = [
        ("features", features_type),
        ("label", Label | None, None),
        ("id", Id | None, None),
    ]
    return msgspec.json.Decoder(
        msgspec.defstruct("NumericEvent", fields, gc=False, forbid_unknown_fields=True)
    )
