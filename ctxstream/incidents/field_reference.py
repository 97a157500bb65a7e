"""The reference distribution of one field, and the per-event indicators that compare with it."""

import numpy as np

from ctxstream.dictionary_encoding import Float64Array, Mask
from ctxstream.incidents import sample as ids
from ctxstream.incidents.frequent_values import count_frequent_values
from ctxstream.incidents.kernels import compute_last_digit_positions
from ctxstream.incidents.label_model import MAX_CLASSES
from ctxstream.incidents.statistics import Kind, Statistic

_MAX_SHARES = 4  # values of a categorical feature that are monitored by share
_MAX_CLASS_SHARES = 8
_MIN_SHARE = 0.02
_RANGE_QUANTILE = 0.002
_RANGE_MARGIN = 1.0  # in widths of the range

LABELS = (ids.NUMERIC_LABEL, ids.LABEL)
LOSSES = (ids.LOSS, ids.MONITORED_LOSS)


def compute_ranks(sorted_values: Float64Array, values: Float64Array) -> Float64Array:
    """Return the mid-rank of each value in `sorted_values`, from 0 to 1, or NaN for NaN."""
    ranks = sorted_values.searchsorted(values) + sorted_values.searchsorted(values, "right")
    return np.where(np.isnan(values), np.nan, ranks / max(2 * len(sorted_values), 1))


class FieldReference:
    """The empirical distribution of one field.

    Args:
        field_id: The field.
        values: Its values in the reference sample, without missing ones.
        known_values: Categories that are not new although `values` may lack them.
        is_regression: Whether labels are numbers and losses are squared errors.
    """

    def __init__(
        self, field_id: int, values: Float64Array, known_values: Float64Array, is_regression: bool
    ) -> None:
        self.field_id = field_id
        self.values = np.sort(values)
        self.is_categorical = bool(field_id & 1) or (field_id in LABELS and not is_regression)
        self._is_regression = is_regression
        if self.is_categorical:
            self.known_values = np.union1d(values, known_values)
        else:
            outlier_count = int(len(values) * _RANGE_QUANTILE)
            self._low, self._high = self.values[[outlier_count, -1 - outlier_count]].tolist()
            self._digit_positions = np.sort(
                compute_last_digit_positions(self.values[self.values != 0])
            )

    def list_statistics(self) -> list[Statistic]:
        """Return the statistics that are monitored for this field."""
        field_id = self.field_id
        if field_id == ids.KEY:
            return []
        if field_id in LOSSES:
            return [Statistic(Kind.ERROR, field_id)]
        kinds = [Kind.LABEL_MEANING] if field_id in LABELS else [Kind.MISSING, Kind.INTERMITTENT]
        if not self.is_categorical:
            kinds += [Kind.OUT_OF_RANGE, Kind.CONSTANT, Kind.PRECISION, Kind.LEVEL, Kind.SPREAD]
            return [Statistic(kind, field_id) for kind in kinds]
        is_feature = field_id >= ids.FIRST_FEATURE
        kinds += [Kind.NEW_VALUE, Kind.CONSTANT] if is_feature else [Kind.NEW_VALUE]
        max_values = _MAX_SHARES if is_feature else _MAX_CLASS_SHARES
        frequent = list(
            count_frequent_values(self.values, max_values, _MIN_SHARE * len(self.values))
        )
        statistics = [Statistic(kind, field_id) for kind in kinds]
        statistics += [Statistic(Kind.SHARE, field_id, value) for value in sorted(frequent)]
        if field_id in LABELS:
            classes = sorted(frequent[:MAX_CLASSES])
            statistics += [Statistic(Kind.CONTRADICTION, field_id, value) for value in classes]
        return statistics

    def compute_indicator(
        self, statistic: Statistic, values: Float64Array, ranks: Float64Array
    ) -> Float64Array | Mask:
        """Return the indicator of each value. It is arbitrary for NaN, except for missingness."""
        match statistic.kind:
            case Kind.MISSING:
                return np.isnan(values)
            case Kind.NEW_VALUE:
                indices = self.known_values.searchsorted(values)
                return np.asarray(self.known_values.take(indices, mode="clip") != values)
            case Kind.SHARE:
                return np.asarray(values == statistic.value)
            case Kind.OUT_OF_RANGE:
                margin = _RANGE_MARGIN * (self._high - self._low)
                return np.asarray((values < self._low - margin) | (values > self._high + margin))
            case Kind.PRECISION:
                return compute_ranks(self._digit_positions, compute_last_digit_positions(values))
            case Kind.SPREAD:
                return abs(2 * ranks - 1)
            case Kind.LEVEL:
                return ranks
            case Kind.ERROR:
                return ranks if self._is_regression else values.clip(0, 1)
            case _:
                # CONSTANT. A frequent minimum, such as 0 or a detection limit, repeats by nature.
                is_censored = not self.is_categorical and (
                    self.values[0] == self.values[int(_MIN_SHARE * len(self.values))]
                )
                return np.where(is_censored & (values == self.values[0]), np.inf, values)
