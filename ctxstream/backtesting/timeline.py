"""Losses and changes along a stream, in a bounded number of bins."""

from array import array
from typing import NamedTuple

import numpy as np

from ctxstream.backtesting.scored_batch import ScoredBatch
from ctxstream.dictionary_encoding import DictionaryArray, Float64Array, Mask
from ctxstream.types import Change

SERIES = ("learner", "monitored", "repeat_last", "typical", "context", "timestamp")
MAX_BIN_COUNT = 4096
MAX_PLOTTED_KEYS = 4
_MIN_WINDOW_BINS = 20  # the span of the paper's Figure 1
_WINDOWS_PER_PLOT = 60  # with more, a rolling mean is mostly noise
_MIN_ORDERED_SHARE = 0.95


class RollingMeans(NamedTuple):
    """One point for each bin. `series` omits a name that never had a value."""

    steps: Float64Array
    timestamps: Float64Array | None  # None unless the rows are in time order
    series: dict[str, Float64Array]
    window_size: int  # in steps


class Timeline:
    """Sums of each of `SERIES` over bins of consecutive steps. Full bins merge in pairs.

    A step is a trial or, where there are no labels, an instance.
    """

    def __init__(self) -> None:
        self.step_count = 0
        self.change_steps = array("q")
        self._bin_size = 1
        self._sums, self._counts = np.zeros((2, len(SERIES), MAX_BIN_COUNT))

    def add(self, values: Float64Array, is_step: Mask, is_change: Mask) -> None:
        """Append rows. `values` has one row for each of `SERIES`, with NaN for no value."""
        steps = self.step_count + is_step.cumsum()
        self.change_steps.extend(steps[is_change].tolist())
        self.step_count += int(is_step.sum())
        while self.step_count > self._bin_size * MAX_BIN_COUNT:
            self._bin_size *= 2
            for table in self._sums, self._counts:
                table[:] = np.pad(table[:, ::2] + table[:, 1::2], ((0, 0), (0, MAX_BIN_COUNT // 2)))
        bins = (steps[is_step] - 1) // self._bin_size
        for index, series in enumerate(values[:, is_step]):
            is_known = np.isfinite(series)
            self._sums[index] += np.bincount(bins[is_known], series[is_known], MAX_BIN_COUNT)
            self._counts[index] += np.bincount(bins[is_known], minlength=MAX_BIN_COUNT)

    def compute_rolling_means(self) -> RollingMeans:
        """Return each loss averaged over a trailing window, and the context of each bin."""
        bin_count = -(-self.step_count // self._bin_size)
        window = max(_MIN_WINDOW_BINS, bin_count // _WINDOWS_PER_PLOT)
        series = {}
        for name, sums, counts in zip(SERIES, self._sums, self._counts, strict=True):
            if counts.any():
                kernel = np.ones(1 if name in ("context", "timestamp") else window)
                total, count = (np.convolve(each, kernel)[:bin_count] for each in (sums, counts))
                series[name] = total / np.where(count > 0, count, np.nan)
        timestamps = series.pop("timestamp", None)
        if timestamps is not None and not _is_ordered(timestamps):
            timestamps = None
        steps = np.minimum(np.arange(1.0, bin_count + 1) * self._bin_size, self.step_count)
        return RollingMeans(steps, timestamps, series, window * self._bin_size)


class TimelinePoints(NamedTuple):
    """The part of a batch that timelines need. Unlike the batch, it stays valid."""

    keys: DictionaryArray
    values: Float64Array
    is_step: Mask
    is_change: Mask


def extract_points(batch: ScoredBatch) -> TimelinePoints:
    """Return the values of `SERIES` for each row of `batch`."""
    rows = batch.rows
    losses = rows.losses, rows.monitored_losses, *batch.baseline_losses
    is_change = np.zeros(len(rows), bool)
    for row, event in zip(rows.event_rows, batch.events, strict=True):
        is_change[row] |= isinstance(event, Change)
    values = np.array([*losses, rows.contexts, rows.timestamps])
    return TimelinePoints(batch.keys, values, batch.is_step.copy(), is_change)


class TimelineRecorder:
    """Keeps a timeline of the whole stream, and one for each of its first few keys."""

    def __init__(self) -> None:
        self.overall = Timeline()
        self.by_key: dict[str, Timeline] = {}

    def add(self, points: TimelinePoints) -> None:
        """Append `points` to the timelines."""
        keys, values, is_step, is_change = points
        self.overall.add(values, is_step, is_change)
        for code, key in enumerate(keys.values):
            if key not in self.by_key and len(self.by_key) < MAX_PLOTTED_KEYS:
                self.by_key[key] = Timeline()
            if timeline := self.by_key.get(key):
                is_key = keys.codes == code
                timeline.add(values[:, is_key], is_step[is_key], is_change[is_key])


def _is_ordered(timestamps: Float64Array) -> bool:
    if np.isnan(timestamps).any() or timestamps[-1] <= timestamps[0]:
        return False
    return bool((np.diff(timestamps) >= 0).mean() >= _MIN_ORDERED_SHARE)
