"""A multilayer perceptron with one small ReLU layer, for smooth nonlinear class boundaries."""

import math

import numpy as np

from ctxstream.experts.scheduling import Schedule
from ctxstream.jit.array_ops import add_scaled, apply_softmax, dot_simd, insert_lane
from ctxstream.jit.decorators import kernel
from ctxstream.jit.dense_layer import apply_layer, train_layer
from ctxstream.jit.deterministic_math import clear, fill
from ctxstream.jit.simd import LANE_COUNT, load, maximum, splat, store, where
from ctxstream.jit.struct_layout import FloatArray, Struct, array
from ctxstream.preprocessing.sliding_window import Row, Window, count_padded_classes

OUTPUT_NAMES = ("network",)
REPLAYS_CONTEXTS = True
IS_CALIBRATED = True
_HIDDEN_SIZE = LANE_COUNT
_LEARNING_RATE = 0.15


class State(Struct):
    """The parameters of both layers."""

    schedule: Schedule
    initialized_width: int  # the number of columns whose weights have been initialised
    hidden_weights: FloatArray = array(np.float32, "network_columns", _HIDDEN_SIZE)
    hidden_biases: FloatArray = array(np.float32, _HIDDEN_SIZE)
    output_weights: FloatArray = array(np.float32, _HIDDEN_SIZE, "class_lanes")
    output_biases: FloatArray = array(np.float32, "class_lanes")


class Scratch(Struct):
    """The hidden layer's activations and gradients."""

    activations: FloatArray = array(np.float32, _HIDDEN_SIZE)
    gradients: FloatArray = array(np.float32, _HIDDEN_SIZE)


# numpy guarantees the stream of its legacy generator, so these never change.
_INITIAL_WEIGHTS = np.random.RandomState(0).normal(size=(257, _HIDDEN_SIZE)).astype(np.float32)


def compute_sizes(sizes: dict[str, int]) -> dict[str, int]:
    """Return the expert's own array dimensions."""
    return {"network_columns": sizes["columns"]}


@kernel
def _run_forward_pass(
    state: State, scratch: Scratch, inputs: FloatArray, logits: FloatArray
) -> None:
    hidden = scratch.activations
    apply_layer(state.hidden_weights, state.hidden_biases, inputs, hidden)
    store(hidden, 0, maximum(load(hidden, 0), 0.0))
    apply_layer(state.output_weights, state.output_biases, hidden, logits)


@kernel
def _run_backward_pass(
    state: State, scratch: Scratch, inputs: FloatArray, gradients: FloatArray, rate: float
) -> None:
    hidden, hidden_gradients = scratch.activations, splat(0.0)
    for unit in range(_HIDDEN_SIZE):
        hidden_gradients = insert_lane(
            hidden_gradients, unit, dot_simd(gradients, state.output_weights[unit])
        )
    store(scratch.gradients, 0, where(load(hidden, 0) > 0, hidden_gradients, 0.0))
    train_layer(state.output_weights, state.output_biases, hidden, gradients, rate)
    train_layer(state.hidden_weights, state.hidden_biases, inputs, scratch.gradients, rate / 2)
    if state.initialized_width == 0:
        add_scaled(state.hidden_biases, _INITIAL_WEIGHTS[len(_INITIAL_WEIGHTS) - 1], 0.5)
    for column in range(state.initialized_width, len(inputs)):
        initial = _INITIAL_WEIGHTS[column % (len(_INITIAL_WEIGHTS) - 1)]
        add_scaled(state.hidden_weights[column], initial, 1 / math.sqrt(len(inputs)))
    state.initialized_width = len(inputs)


@kernel
def predict(state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray) -> None:
    """Output the network's class probabilities."""
    probabilities = outputs[0, : count_padded_classes(window)]
    _run_forward_pass(state, scratch, row.inputs[: window.width], probabilities)
    apply_softmax(probabilities, window.class_count)


@kernel
def learn(
    state: State, scratch: Scratch, window: Window, row: Row, outputs: FloatArray, label: int
) -> None:
    """Take one backpropagation step on the log loss."""
    gradients = outputs[0, : count_padded_classes(window)]
    gradients[label] -= 1
    _run_backward_pass(state, scratch, row.inputs[: window.width], gradients, _LEARNING_RATE)


@kernel
def reset(state: State) -> None:
    """Discard what was learned."""
    state.initialized_width = 0
    clear(state.hidden_weights)
    clear(state.output_weights)
    fill(state.hidden_biases, 0.0)
    fill(state.output_biases, 0.0)
