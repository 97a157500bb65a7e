"""Gradient boosting with Newton steps: softmax loss for classes, squared error for regression.

A tree's splits are chosen for one class, and its leaves hold a value for every class, so the number
of trees does not grow with the number of classes.

References:
    J. H. Friedman, "Greedy Function Approximation: A Gradient Boosting Machine",
    Annals of Statistics 29(5), 2001.
"""

import numpy as np

from ctxstream.experts.boosting.forest import (
    MAX_LEAVES,
    Forest,
    get_tree_count,
    round_leaf_value,
    route_rows,
)
from ctxstream.experts.boosting.split_search import CANDIDATE_COUNT, L2_PENALTY
from ctxstream.experts.boosting.tree_growth import (
    MAX_TRAINING_ROWS,
    TreeBuilder,
    grow_tree,
    screen_fields,
)
from ctxstream.jit.array_ops import round_up_to_lanes
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import exp_simd, fill, log
from ctxstream.jit.simd import (
    LANE_COUNT,
    int_to_float,
    load,
    make_iota,
    maximum,
    reduce_add,
    splat,
    store,
    where,
)
from ctxstream.jit.struct_layout import FloatArray, IntArray, Struct, array
from ctxstream.preprocessing.limits import MAX_CLASSES

_ROW_STRIDE = MAX_TRAINING_ROWS + LANE_COUNT  # padded to avoid cache set conflicts
_ROWS_PER_LEAF = 128
_MIN_LEAVES = 4
_LEARNING_RATE = 0.21
_BINARY_LEARNING_RATE = 0.15  # both outputs move, which doubles the step in the log odds
_REGRESSION_HESSIAN = 0.25  # as for a class at even odds, so that one L2 penalty serves both
_REGRESSION_LEARNING_RATE = 0.3 * _REGRESSION_HESSIAN
_MIN_HESSIAN = 1e-6
_MIN_RELATIVE_SCORE = -20.0
_GOLDEN_RATIO = 0.6180339887498949  # its multiples modulo 1 are evenly spread


class Trainer(Struct):
    """Scratch space for `add_trees`, and whether the targets are numbers."""

    is_regression: int
    builder: TreeBuilder
    leaves: IntArray = array(np.int32, MAX_TRAINING_ROWS)
    scores: FloatArray = array(np.float32, MAX_CLASSES, _ROW_STRIDE)
    row_scores: FloatArray = array(np.float32, MAX_TRAINING_ROWS, LANE_COUNT)
    leaf_scores: FloatArray = array(np.float32, MAX_LEAVES, LANE_COUNT)
    gradients: FloatArray = array(np.float32, MAX_CLASSES, _ROW_STRIDE)  # of the log likelihood
    squared_gradient_sums: FloatArray = array(np.float64, MAX_CLASSES)
    leaf_sums: FloatArray = array(np.float32, MAX_LEAVES, 2)


@kernel
def get_leaf_limit(row_count: int) -> int:
    """Return the most leaves of a tree that is fitted to `row_count` rows."""
    return min(max(row_count // _ROWS_PER_LEAF + 1, _MIN_LEAVES), MAX_LEAVES)


@kernel
def add_trees(
    trainer: Trainer,
    forest: Forest,
    codes: IntArray,
    targets: FloatArray,
    row_count: int,
    output_count: int,
    new_tree_count: int,
) -> None:
    """Fit `new_tree_count` trees to the residuals of `forest`. In a full forest the oldest go.

    Args:
        codes: By field and row. Rows are padded to a whole number of lanes, as in `targets`.
        targets: Each row's class index, or the z-score of its target.
        row_count: The rows to use, from 1 to `MAX_TRAINING_ROWS`.
        output_count: The number of classes, or 1 for regression.
    """
    capacity, leaves = len(forest.split_counts), trainer.leaves[: round_up_to_lanes(row_count)]
    for index in range(new_tree_count):
        _clear_tree(forest, (forest.grown_tree_count + index) % capacity)
    _fit_intercepts(trainer, forest, targets[:row_count], output_count)
    for start in range(0, output_count, LANE_COUNT):
        _score_rows(trainer, forest, codes, leaves, start, min(output_count - start, LANE_COUNT))
    for index in range(new_tree_count):
        tree = forest.grown_tree_count % capacity
        _compute_gradients(trainer, targets, row_count, output_count)
        _select_output(trainer, forest, row_count, output_count)
        if index == 0 and len(codes) > CANDIDATE_COUNT:
            screen_fields(trainer.builder, forest, codes, row_count)
        grow_tree(trainer.builder, forest, tree, codes, row_count, get_leaf_limit(row_count))
        forest.grown_tree_count += 1
        route_rows(forest, tree, codes, leaves)
        for output in range(output_count):
            values, scores = forest.leaf_values[output, tree], trainer.scores[output]
            _fit_leaf_values(trainer, output, output_count, leaves[:row_count], values)
            for row in range(row_count if index + 1 < new_tree_count else 0):
                scores[row] += values[leaves[row]]


@kernel
def _score_rows(
    trainer: Trainer, forest: Forest, codes: IntArray, leaves: IntArray, first: int, count: int
) -> None:
    """Set `trainer.scores` of `count` outputs from `first`, which are summed as one vector."""
    row_scores, leaf_scores = trainer.row_scores, trainer.leaf_scores
    for lane in range(count):
        leaf_scores[0, lane] = forest.intercepts[first + lane]
    for row in range(len(leaves)):
        store(row_scores[row], 0, load(leaf_scores[0], 0))
    for tree in range(get_tree_count(forest)):
        for lane in range(count):
            for leaf in range(forest.split_counts[tree] + 1):
                leaf_scores[leaf, lane] = forest.leaf_values[first + lane, tree, leaf]
        route_rows(forest, tree, codes, leaves)
        for row in range(len(leaves)):
            store(row_scores[row], 0, load(row_scores[row], 0) + load(leaf_scores[leaves[row]], 0))
    for lane in range(count):
        scores = trainer.scores[first + lane]
        for row in range(len(leaves)):
            scores[row] = row_scores[row, lane]


@kernel
def _clear_tree(forest: Forest, tree: int) -> None:
    forest.split_counts[tree] = 0
    for output in range(len(forest.leaf_values)):
        forest.leaf_values[output, tree, 0] = 0


@kernel
def _fit_intercepts(
    trainer: Trainer, forest: Forest, targets: FloatArray, output_count: int
) -> None:
    """Set the intercepts to the mean target, or to the classes' smoothed log frequencies."""
    intercepts, forest.output_count = forest.intercepts[:output_count], output_count
    fill(intercepts, 0.0)
    if trainer.is_regression:
        for target in targets:
            intercepts[0] += target / len(targets)
        return
    for target in targets:
        intercepts[int(target)] += 1
    for output in range(output_count):
        intercepts[output] = log((intercepts[output] + 0.5) / len(targets))


@kernel
def _compute_gradients(
    trainer: Trainer, targets: FloatArray, row_count: int, output_count: int
) -> None:
    scores, gradients = trainer.scores, trainer.gradients
    for start in range(0, row_count, LANE_COUNT):
        is_row, block_targets = make_iota(start) < row_count, load(targets, start)
        if trainer.is_regression:
            store(gradients[0], start, where(is_row, block_targets - load(scores[0], start), 0.0))
            continue
        top_scores, total = load(scores[0], start), splat(0.0)
        for output in range(1, output_count):
            top_scores = maximum(load(scores[output], start), top_scores)
        for output in range(output_count):
            odds = exp_simd(maximum(load(scores[output], start) - top_scores, _MIN_RELATIVE_SCORE))
            store(gradients[output], start, odds)
            total += odds
        for output in range(output_count):
            indicator = where(block_targets == int_to_float(splat(output)), 1.0, 0.0)
            gradient = indicator - load(gradients[output], start) / total
            store(gradients[output], start, where(is_row, gradient, 0.0))


@kernel
def _compute_hessian(trainer: Trainer, gradient: np.float32) -> np.float32:
    """Return p(1 - p), which the gradient determines: it is either -p or 1 - p."""
    if trainer.is_regression:
        return np.float32(_REGRESSION_HESSIAN)
    return max(abs(gradient) - gradient * gradient, np.float32(_MIN_HESSIAN))


@kernel
def _select_output(trainer: Trainer, forest: Forest, row_count: int, output_count: int) -> None:
    """Give the builder the derivatives of one output, and their variance.

    Outputs are sampled in proportion to their squared gradients.
    """
    sums, total = trainer.squared_gradient_sums, 0.0
    for output in range(output_count):
        squares = splat(0.0)
        for start in range(0, row_count, LANE_COUNT):
            gradients = load(trainer.gradients[output], start)
            squares += gradients * gradients
        sums[output] = reduce_add(squares)
        total += sums[output]
    fraction = forest.grown_tree_count * _GOLDEN_RATIO
    output, remainder = 0, (fraction - int(fraction)) * total
    while output < output_count - 1 and remainder >= sums[output]:
        output, remainder = output + 1, remainder - sums[output]
    derivatives, hessian_sum = trainer.builder.derivatives, 0.0
    for row in range(row_count):
        derivatives[row, 0] = trainer.gradients[output, row]
        derivatives[row, 1] = _compute_hessian(trainer, trainer.gradients[output, row])
        hessian_sum += derivatives[row, 1]
    trainer.builder.search.variance = sums[output] / hessian_sum + 1e-9


@kernel
def _fit_leaf_values(
    trainer: Trainer, output: int, output_count: int, leaves: IntArray, values: FloatArray
) -> None:
    sums, gradients = trainer.leaf_sums, trainer.gradients[output]
    for leaf in range(len(values)):
        sums[leaf, 0], sums[leaf, 1] = 0, L2_PENALTY
    for row in range(len(leaves)):
        sums[leaves[row], 0] += gradients[row]
        sums[leaves[row], 1] += _compute_hessian(trainer, gradients[row])
    rate = _BINARY_LEARNING_RATE if output_count == 2 else _LEARNING_RATE
    rate = _REGRESSION_LEARNING_RATE if trainer.is_regression else rate
    for leaf in range(len(values)):
        values[leaf] = round_leaf_value(rate * sums[leaf, 0] / sums[leaf, 1])
