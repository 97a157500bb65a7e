"""Allocates each key's model, and resizes it as the key gains fields, columns, classes or rows."""

import functools
import zlib
from typing import Any

import numpy as np

from ctxstream.engine import limits
from ctxstream.engine.field_schema import FieldSchema
from ctxstream.engine.key_state import KeyState
from ctxstream.engine.model_layout import ModelLayout, get_layout
from ctxstream.engine.model_pool import MODEL_POOL
from ctxstream.engine.prior_binding import add_prior_classes, bind_classes, bind_fields
from ctxstream.jit.array_ops import round_up_to_lanes
from ctxstream.models.factory import get_model_type
from ctxstream.models.prior.mixture import reset_mixture
from ctxstream.models.prior_file import pin_prior
from ctxstream.preprocessing.limits import MAX_COLUMNS
from ctxstream.settings.model import ModelSettings

# Trials whose event time is kept, in a model that has no window of "rows" to follow.
_DEFAULT_TIMESTAMP_COUNT = 128
_SPARE_CAPACITY_DIVISOR = 8  # a dimension that grows gets 1/8 more, for amortised linear copying


class ModelAllocator:
    """Computes array sizes for one set of settings. Capacity never affects a result."""

    def __init__(self, settings: ModelSettings) -> None:
        settings = pin_prior(settings)
        self.settings, self.model_type = settings, get_model_type(settings)
        self._prior = self.model_type.prior
        self._prior_id = int(self._prior.reference[-15:], 16) if self._prior else 0
        # Stored among the sizes, to recognise a model that was laid out for other settings.
        self._configuration = self._prior_id + zlib.crc32(repr(sorted(settings.experts)).encode())
        self._has_learner = settings.task != "unsupervised"
        self._get_template = functools.lru_cache(maxsize=16)(self._create_template)

    def create_state(self) -> KeyState:
        """Return the state of a new key, without a model."""
        state = KeyState()
        if self._prior:
            add_prior_classes(state, self._prior)
        return state

    def adapt(self, state: KeyState) -> None:
        """Adapt a loaded key to the enabled experts and the prior, if it had others."""
        if state.layout.sizes.get("configuration") != self._configuration:
            self.configure(state)

    def configure(self, state: KeyState) -> None:
        """Apply the enabled experts and the prior to a key's model, and resize it."""
        self.model_type.configure_model(state.model, self.settings)
        if self._prior:
            add_prior_classes(state, self._prior)
        self.resize(state, 0)
        self._bind_prior(state.model, state, state.schema)

    def allocate(self, state: KeyState) -> None:
        """Give a new key its empty model."""
        layout, template = self._get_template(state.schema, len(state.labels))
        MODEL_POOL.attach_model(state, layout, template)

    def resize(self, state: KeyState, column_count: int) -> bool:
        """Make the model fit the key's fields and classes, `column_count` and its next row.

        Returns whether the model changed.
        """
        old_sizes: dict[str, int] = state.layout.sizes
        schema = state.schema
        sizes = self.compute_sizes(
            _grow(old_sizes["fields"], schema.field_count, limits.MAX_FIELDS),
            len(schema.category_indices),
            _grow(old_sizes["encoded_columns"], column_count, MAX_COLUMNS),
            len(state.labels),
            state.model,
        )
        if sizes != old_sizes:
            state.layout = get_layout(state.layout.struct_type, sizes)
            state.model = state.model.resize(**sizes)
            state.address = state.model.address
        has_new_fields: bool = state.model.encoder.field_count != schema.field_count
        if has_new_fields:
            _describe_fields(state.model.encoder, schema)
            if self._prior:
                bind_fields(state.model, schema, self._prior)
        return has_new_fields or sizes != old_sizes

    def compute_sizes(
        self,
        field_count: int,
        categorical_field_count: int,
        column_count: int,
        class_count: int,
        model: Any = None,
    ) -> dict[str, int]:
        """Return the array sizes that the next row of `model`, or of an empty one, needs."""
        sizes = self.model_type.compute_sizes(self.settings, column_count, class_count, model)
        return {
            **sizes,
            "configuration": self._configuration,
            "prior_fields": len(self._prior.description.fields) if self._prior else 0,
            "prior_classes": len(self._prior.description.labels) if self._prior else 0,
            "fields": max(field_count, 1),
            "field_lanes": round_up_to_lanes(max(field_count, 1)),
            "categorical_fields": categorical_field_count,
            "encoded_columns": column_count,
            "timestamps": sizes.get("rows", _DEFAULT_TIMESTAMP_COUNT) if self._has_learner else 1,
        }

    def _create_template(self, schema: FieldSchema, class_count: int) -> tuple[ModelLayout, bytes]:
        column_count = len(schema.number_indices) if self._has_learner else 0
        sizes = self.compute_sizes(
            schema.field_count, len(schema.category_indices), column_count, class_count
        )
        layout = get_layout(self.model_type.struct_type, sizes)
        model = layout.allocate()
        _describe_fields(model.encoder, schema)
        self.model_type.configure_model(model, self.settings)
        self._bind_prior(model, self.create_state(), schema)
        return layout, model.buffer.tobytes().rstrip(b"\0")

    def _bind_prior(self, model: Any, state: KeyState, schema: FieldSchema) -> None:
        if self._prior:
            bind_classes(model, state, self._prior)
            bind_fields(model, schema, self._prior)
            if model.prior.prior_id != self._prior_id:
                reset_mixture(model.prior)
                model.prior.prior_id = self._prior_id


def _describe_fields(encoder: Any, schema: FieldSchema) -> None:
    """Write the types and the order of the schema's fields to a `FeatureEncoder`."""
    count = schema.field_count
    is_categorical = np.array([is_categorical for _, is_categorical in schema.fields], bool)
    encoder.field_count = count
    encoder.is_categorical[:count] = is_categorical
    encoder.candidate_indices[:count] = (is_categorical.cumsum() - 1) * is_categorical
    encoder.field_order[:count] = schema.field_order


def _grow(capacity: int, required: int, limit: int) -> int:
    if required <= capacity:
        return capacity
    return min(max(required, capacity + capacity // _SPARE_CAPACITY_DIVISOR), limit)
