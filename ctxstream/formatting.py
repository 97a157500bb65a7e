"""Printable changes, times and text, shared by terminals, logs, alerts and reports."""

from datetime import UTC, datetime, timedelta

from ctxstream.types import Change, MovedFeature

MAX_NAMED_FEATURES = 3
MIN_TRIAL_COUNT = 30  # a metric over fewer trials is shown with their count
CAUSES = {
    "features": "the features moved",
    "label_mix": "the mix of labels changed",
    "label_meaning": "the labels changed meaning",
    "errors": "the experts failed together",
    "monitored_model": "the monitored model got worse",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# By `kind`, for the kinds whose `before` and `after` are shares of events.
_SHARE_PREDICATES = {
    "missing": "is missing",
    "zero": "is 0",
    "repeated": "repeats its previous value",
    "out_of_range": "is far out of range",
    "new_value": "has a new value",
}


def escape_text(text: str) -> str:
    """Escape line breaks and control characters, so that a user's text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def to_datetime(timestamp: int) -> datetime:
    """Return epoch milliseconds as a UTC time, or the epoch outside the years 1 to 9999."""
    try:
        return _EPOCH + timedelta(milliseconds=timestamp)
    except OverflowError:
        return _EPOCH


def describe_reason(change: Change) -> str:
    """Return why a change was reported: how its first feature moved, or else its cause."""
    if not change.features:
        return CAUSES[change.cause]
    first = change.features[0]
    names = dict.fromkeys(feature.field or feature.name for feature in change.features)
    others = list(names)[1:MAX_NAMED_FEATURES]
    return describe_feature(first) + (f"; {' and '.join(others)} also moved" if others else "")


def describe_feature(feature: MovedFeature) -> str:
    """Return how one field moved: "amount is missing in 31% of events, normally 0%"."""
    field, kind, value = feature.field or feature.name, feature.kind, feature.value
    if kind == "constant":
        usual = (
            "" if feature.before is None else f", normally about {_format_value(feature.before, 3)}"
        )
        return f"{field} is constant at {_format_value(feature.after)}{usual}"
    if kind == "joint":
        return f"{feature.name} no longer fits the other fields"
    if not isinstance(feature.before, float) or not isinstance(feature.after, float):
        return f"{feature.name} {feature.direction}"
    if kind in ("level", "spread"):
        verb = "rose" if feature.direction == "up" else "fell"
        subject = field if kind == "level" else f"the spread of {field}"
        before, after = _format_distinct(feature.before, feature.after)
        return f"{subject} {verb} from about {before} to {after}"
    if kind == "missing" and feature.before == 1:
        return f"{field} is a new field, present in {_format_share(1 - feature.after)} of events"
    predicate = _SHARE_PREDICATES.get(kind) or f"is {_format_value(value)}"
    if kind in _SHARE_PREDICATES and value is not None and feature.direction == "up":
        predicate += f", such as {_format_value(value)},"
    before, after = _format_share(feature.before), _format_share(feature.after)
    return f"{field} {predicate} in {after} of events, normally {before}"


def describe_effect(change: Change) -> str:
    """Return what a change did to its key's predictions, or "" if no label has shown that."""
    if change.mse_after is not None:
        name, style, metrics = "MSE", ".3g", (change.mse_before, change.mse_after)
    elif change.accuracy_after is not None:
        name, style, metrics = "accuracy", ".0%", (change.accuracy_before, change.accuracy_after)
    else:
        return ""
    before, after = ("?" if metric is None else format(metric, style) for metric in metrics)
    trial_count = change.trial - change.onset + 1
    if 0 < trial_count < MIN_TRIAL_COUNT:
        after += f" over {trial_count} trial{'' if trial_count == 1 else 's'}"
    return f"{name} {before} to {after}"


def _format_share(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.01 else f"{share:.0%}"


def _format_value(value: float | str | None, digit_count: int = 6) -> str:
    if isinstance(value, float):
        rounded = float(f"{value:.{digit_count}g}")
        return f"{rounded:,.15g}"
    return f'"{value}"'


def _format_distinct(before: float, after: float) -> tuple[str, str]:
    """Use three significant digits, or more if those cannot tell the values apart."""
    for digit_count in range(3, 8):
        texts = _format_value(before, digit_count), _format_value(after, digit_count)
        if texts[0] != texts[1]:
            break
    return texts
