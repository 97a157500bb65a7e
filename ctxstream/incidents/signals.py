"""Signals in the fields' own units, and their sentences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxstream.dictionary_encoding import Float64Array
from ctxstream.incidents import sample as ids
from ctxstream.incidents.durations import DAY, NEW_NORMAL_AFTER
from ctxstream.incidents.frequent_values import find_mode
from ctxstream.incidents.kernels import compute_last_digit_positions
from ctxstream.incidents.statistics import Kind, Statistic
from ctxstream.types import Signal

_MIN_CONSTANT_SHARE = 0.5


class Description(NamedTuple):
    """A signal, and the sentence that summarises an incident if it is the first."""

    signal: Signal
    sentence: str


@dataclass
class Comparison:
    """One statistic in one segment, before and after the onset of a fault.

    Attributes:
        statistic: The statistic.
        name: The name of its field.
        segment: The segment as `field=value`, or empty for the whole stream.
        means: Its mean, or for a count its rate, before and after.
        values: The field's values before and after.
        new_values: The later values that are not known categories.
        format_value: Returns a category's text, given its hash, or a number's.
        is_regression: Whether losses are squared errors.
    """

    statistic: Statistic
    name: str | None
    segment: str
    means: tuple[float, float]
    values: tuple[Float64Array, Float64Array]
    new_values: Float64Array
    format_value: Callable[[float | None], str]
    is_regression: bool

    def describe(self) -> Description:
        """Return the signal and its sentence."""
        name, (before, after) = self.name, self.means
        shares = self._format_shares(before, after)
        match self.statistic.kind:
            case Kind.MISSING:
                return self._build(f"{name} is missing in {shares}")
            case Kind.NEW_FIELD:
                sentence = f"the new field {name} is present in {shares}"
                return self._build(sentence, (1 - before, 1 - after), Kind.MISSING)
            case Kind.NEW_VALUE:
                text = self.format_value(find_mode(self.new_values))
                sentence = f"{name} has a new value, such as {text}, in {shares}"
                return self._build(sentence, (None, text))
            case Kind.SHARE:
                return self._build(
                    f"{name} is {self.format_value(self.statistic.value)} in {shares}"
                )
            case Kind.CONSTANT:
                return self._describe_constant()
            case Kind.EVENT_RATE if self.segment:
                change = _format_change(format_share, before, after)
                return self._build(f"the share of {self._events} is {change}")
            case Kind.EVENT_RATE:
                change = f"{format_number(after)} an hour (normally {format_number(before)})"
                return self._build(f"the event rate is {change}")
            case Kind.LABEL_RATE:
                return self._build(f"{name} arrives for {shares}")
            case Kind.CHANGE_RATE:
                change = _format_change(format_number, 1000 * before, 1000 * after)
                return self._build(f"per-key changes per 1,000 {self._events} are {change}")
            case Kind.CONTRADICTION:
                text = self.format_value(self.statistic.value)
                shares = self._format_shares(before, after, " whose features suggest it")
                return self._build(f"{name} is not {text} in {shares}", kind=Kind.LABEL_MEANING)
            case Kind.LABEL_MEANING:
                change = _format_change("{:.2f}".format, before, after)
                return self._build(
                    f"{name} relates differently to the features{self._scope}: "
                    f"a fixed model's error is {change}"
                )
            case Kind.ERROR:
                return self._describe_error()
            case _:
                return self._describe_distribution()

    @property
    def is_weak(self) -> bool:
        """Whether another signal of the field, if there is one, describes the fault better."""
        if self.statistic.kind != Kind.CONSTANT:
            return False
        return self._get_mode_shares()[1] < _MIN_CONSTANT_SHARE

    @property
    def _events(self) -> str:
        return f"events with {self.segment}" if self.segment else "events"

    @property
    def _scope(self) -> str:
        return f" in {self._events}" if self.segment else ""

    def _format_shares(self, before: float, after: float, clause: str = "") -> str:
        return f"{format_share(after)} of {self._events}{clause} (normally {format_share(before)})"

    def _get_mode_shares(self) -> tuple[float, float]:
        mode = find_mode(self.values[1])
        before, after = (compute_mean((values == mode) * 1.0, 0.0) for values in self.values)
        return before, after

    def _describe_constant(self) -> Description:
        old_values, mode = self.values[0], find_mode(self.values[1])
        shares = self._format_shares(*self._get_mode_shares())
        sentence = f"{self.name} is {self.format_value(mode)} in {shares}"
        if self.is_weak:
            sentence = f"{self.name} repeats its last value in {self._format_shares(*self.means)}"
        if self.statistic.field_id & 1:
            texts = self.format_value(find_mode(old_values)), self.format_value(mode)
            return self._build(sentence, texts)
        return self._build(sentence, (_compute_median(old_values), mode))

    def _describe_error(self) -> Description:
        before, after = map(compute_mean, self.values, self.means, strict=True)
        is_monitored = self.statistic.field_id == ids.MONITORED_LOSS
        model = "the monitored model" if is_monitored else "the learner"
        measure = "MSE" if self.is_regression else "error rate"
        change = _format_change(
            format_number if self.is_regression else format_share, before, after
        )
        sentence = f"{model}'s {measure}{self._scope} is {change}"
        return self._build(
            sentence, (before, after), "monitored_error" if is_monitored else "error"
        )

    def _describe_distribution(self) -> Description:
        def measure(compute: Callable[[Float64Array], float | None]) -> tuple[float | None, ...]:
            return tuple(map(compute, self.values))

        pair = measure(_compute_median)
        phrase = f"a median of {_format_change(format_number, *pair)}"
        if self.statistic.kind == Kind.OUT_OF_RANGE:
            shares = self._format_shares(*self.means)
            return self._build(f"{self.name} is out of range in {shares}, with {phrase}", pair)
        if self.statistic.kind == Kind.PRECISION:
            pair = measure(_compute_resolution)
            phrase = f"a resolution of {_format_change(format_number, *pair)} and {phrase}"
        elif self.statistic.kind == Kind.SPREAD:
            pair = measure(_compute_interquartile_range)
            phrase = f"an interquartile range of {_format_change(format_number, *pair)}"
        return self._build(f"{self.name} has {phrase}{self._scope}", pair)

    def _build(
        self, sentence: str, pair: tuple[float | str | None, ...] = (), kind: str = ""
    ) -> Description:
        before, after = (_round(v) if isinstance(v, float) else v for v in pair or self.means)
        return Description(
            Signal(self.name, str(kind or self.statistic.kind), before, after), sentence
        )


def describe_resolution(summary: str, resolution: str) -> str:
    """Return the summary of a `resolved` event, given that of the incident."""
    if resolution == "new_normal":
        return f"the new normal after {NEW_NORMAL_AFTER // DAY} days: {summary}"
    return f"recovered from: {summary}"


def compute_mean(values: Float64Array, default: float) -> float:
    """Return the mean of the values that are not NaN, or `default` if there is none."""
    values = values[~np.isnan(values)]
    return float(values.mean()) if len(values) else default


def format_number(value: float | None) -> str:
    """Return `value` with four significant digits or, from 1,000, as an integer."""
    if value is None:
        return "unknown"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def format_share(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.095 else f"{share:.0%}"


def _format_change(format_value: Callable[..., str], *pair: float | None) -> str:
    return f"{format_value(pair[1])} (normally {format_value(pair[0])})"


def _compute_median(values: Float64Array) -> float | None:
    return float(np.quantile(values, 0.5, method="lower")) if len(values) else None


def _compute_interquartile_range(values: Float64Array) -> float | None:
    return float(np.ptp(np.quantile(values, [0.25, 0.75]))) if len(values) else None


def _compute_resolution(values: Float64Array) -> float | None:
    position = _compute_median(compute_last_digit_positions(values[values != 0]))
    return None if position is None else 10.0**position


def _round(value: float) -> float | None:
    return float(f"{value:.6g}") if np.isfinite(value) else None
