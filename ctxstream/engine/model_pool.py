"""Gives keys their model buffers, and reuses those of evicted keys.

For a small model, an allocation and its page faults take longer than a trial. The pool is shared
by a process's engines, as the memory budget is.
"""

from typing import Any

from ctxstream.engine.key_state import KeyState
from ctxstream.engine.model_layout import ModelLayout
from ctxstream.jit.struct_layout import allocate_buffer

MAX_MODEL_BYTES = 64_000
MAX_POOL_BYTES = 40 << 20  # a little more than one commit evicts


class ModelPool:
    """Free lists of models, by layout."""

    def __init__(self) -> None:
        self._models: dict[ModelLayout, list[tuple[Any, int]]] = {}  # each with its address
        self.byte_count = 0

    def attach_model(self, state: KeyState, layout: ModelLayout, prefix: bytes) -> None:
        """Give the key a model whose buffer holds `prefix`, at least a header, and then zeros."""
        state.layout = layout
        if models := self._models.get(layout):
            state.model, state.address = models.pop()
            self.byte_count -= layout.nbytes
            state.model.buffer.fill(0)
            state.model.buffer.data[: len(prefix)] = prefix
        else:
            buffer, state.address = allocate_buffer(prefix, layout.nbytes)
            state.model = layout.struct_type(buffer)

    def release_model(self, state: KeyState) -> None:
        """Take the model from a key that has no row left to run."""
        layout = state.layout
        if layout.nbytes <= MAX_MODEL_BYTES:
            if self.byte_count > MAX_POOL_BYTES:  # so that unused layouts do not stay
                self._models, self.byte_count = {}, 0
            self._models.setdefault(layout, []).append((state.model, state.address))
            self.byte_count += layout.nbytes
        state.model, state.address = None, 0


MODEL_POOL = ModelPool()
