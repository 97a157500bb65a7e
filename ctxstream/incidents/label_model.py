"""A fixed model of the label, whose error reveals a change that an online learner would follow."""

import numpy as np

from ctxstream.dictionary_encoding import Float64Array, Mask
from ctxstream.incidents.frequent_values import count_frequent_values

MAX_CLASSES = 4
_MAX_INPUTS = 32
_MIN_CATEGORY_COUNT = 30  # rarer categories would be overfitted
_MAX_CATEGORIES = 8  # per feature
_CONFIDENT_FRACTION = 0.75  # of a class's share: the rows in which it is predicted confidently
_RIDGE_PENALTY = 1.0
_COEFFICIENT_DECIMALS = 4  # rounding hides differences between linear algebra libraries


class LabelModel:
    """Ridge regression of the label on the features' ranks and most frequent categories.

    The targets are the label's rank or, for classes, one indicator per frequent class.

    Args:
        labels: The label of each row, or NaN.
        label_ranks: The label's rank in each row, or None for classes.
        ranks: One column of ranks per numeric feature.
        categories: One column of hashes per categorical feature.
    """

    def __init__(
        self,
        labels: Float64Array,
        label_ranks: Float64Array | None,
        ranks: list[Float64Array],
        categories: list[Float64Array],
    ) -> None:
        is_labelled = ~np.isnan(labels)
        self._classes = list(count_frequent_values(labels, MAX_CLASSES))
        self._categories = [
            (feature, value)
            for feature, column in enumerate(categories)
            for value in count_frequent_values(column, _MAX_CATEGORIES, _MIN_CATEGORY_COUNT)
        ]
        self._selected = list(range(len(ranks) + len(self._categories)))
        inputs = self._build_inputs(ranks, categories, len(labels))[:, is_labelled]
        targets = self._build_targets(labels, label_ranks)[:, is_labelled]
        input_means, target_means = inputs.mean(axis=1), targets.mean(axis=1)
        inputs -= input_means[:, None]
        covariances = inputs @ (targets - target_means[:, None]).T
        relevance = (covariances**2).sum(axis=1) / ((inputs**2).sum(axis=1) + _RIDGE_PENALTY)
        order = np.argsort(-relevance.round(_COEFFICIENT_DECIMALS), kind="stable")
        self._selected = order[: min(_MAX_INPUTS, len(inputs.T) // 10)].tolist()
        inputs = inputs[self._selected]
        gram = inputs @ inputs.T + _RIDGE_PENALTY * np.eye(len(inputs))
        coefficients = np.linalg.solve(gram, covariances[self._selected])
        intercepts = target_means - input_means[self._selected] @ coefficients
        self._coefficients = coefficients.round(_COEFFICIENT_DECIMALS)
        self._intercepts = intercepts.round(_COEFFICIENT_DECIMALS)
        estimates = self.predict(ranks, categories, len(labels))
        self._confidence_limits = [
            np.quantile(row, 1 - _CONFIDENT_FRACTION * share)
            for row, share in zip(estimates, target_means, strict=True)
        ]

    def predict(
        self, ranks: list[Float64Array], categories: list[Float64Array], row_count: int
    ) -> Float64Array:
        """Return the estimate of each target in each row."""
        estimates = np.repeat(self._intercepts[:, None], row_count, axis=1)
        inputs = self._build_inputs(ranks, categories, row_count)
        # A matrix product's rounding would depend on the number of rows.
        for column, coefficients in zip(inputs, self._coefficients, strict=True):
            estimates += coefficients[:, None] * column
        return estimates

    def compute_errors(
        self, estimates: Float64Array, labels: Float64Array, label_ranks: Float64Array | None
    ) -> Float64Array:
        """Return each row's squared error, scaled to [0, 1]."""
        errors = sum((self._build_targets(labels, label_ranks) - estimates.clip(0, 1)) ** 2)
        scaled: Float64Array = np.minimum(errors * (0.5 if label_ranks is None else 4), 1)
        return scaled

    def is_confident(self, estimates: Float64Array, label: float) -> Mask:
        """Mark the rows that are most likely to have the class `label`."""
        index = self._classes.index(label)
        return np.asarray(estimates[index] >= self._confidence_limits[index])

    def _build_targets(self, labels: Float64Array, ranks: Float64Array | None) -> Float64Array:
        if ranks is not None:
            return ranks[None]
        return np.array([labels == value for value in self._classes], float)

    def _build_inputs(
        self, ranks: list[Float64Array], categories: list[Float64Array], row_count: int
    ) -> Float64Array:
        inputs = np.empty((len(self._selected), row_count))
        for row, index in zip(inputs, self._selected, strict=True):
            if index < len(ranks):
                row[:] = np.where(np.isnan(ranks[index]), 0.5, ranks[index])
            else:
                feature, value = self._categories[index - len(ranks)]
                row[:] = categories[feature] == value
        return inputs
