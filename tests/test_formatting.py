import msgspec
import pytest

from ctxstream.formatting import describe_effect, describe_feature, describe_reason, to_datetime
from ctxstream.types import Change, MovedFeature


def make_change(**members):
    defaults = dict.fromkeys(Change.__struct_fields__) | {"cause": "features", "features": []}
    return Change(**defaults | {"trial": 100, "onset": 51} | members)


@pytest.mark.parametrize(
    ("kind", "before", "after", "value", "expected"),
    [
        ("missing", 0.0, 0.31, None, "x is missing in 31% of events, normally 0%"),
        ("level", 19.9572, 1850.4, None, "x rose from about 20 to 1,850"),
        ("level", 1013.2, 1014.6, None, "x rose from about 1,013 to 1,015"),
        ("spread", 1.0, 2.5, None, "the spread of x rose from about 1 to 2.5"),
        ("constant", None, "web", "web", 'x is constant at "web"'),
        ("share", 0.004, 0.5, "app", 'x is "app" in 50% of events, normally 0.4%'),
        ("level", None, None, None, "x up"),
    ],
)
def test_a_feature_is_described_in_its_own_units(kind, before, after, value, expected):
    assert (
        describe_feature(MovedFeature("x", "up", 1.0, "x", kind, before, after, value)) == expected
    )


def test_a_reason_describes_the_first_feature_and_names_the_next():
    first = MovedFeature("a", "up", 1.0, "a", "level", 1.0, 2.0)
    others = [msgspec.structs.replace(first, name=name, field=name) for name in "bcd"]
    reason = describe_reason(make_change(features=[first, *others]))
    assert reason == "a rose from about 1 to 2; b and c also moved"


def test_an_accuracy_from_few_trials_is_shown_with_their_count_or_not_at_all():
    scores = {"accuracy_before": 0.9, "accuracy_after": 0.25}
    assert describe_effect(make_change(**scores)) == "accuracy 90% to 25%"
    assert describe_effect(make_change(**scores, onset=97)) == "accuracy 90% to 25% over 4 trials"
    assert describe_effect(make_change(accuracy_before=0.9)) == ""


@pytest.mark.parametrize(
    ("timestamp", "year"), [(1_767_258_000_000, 2026), (-1, 1969), (2**62, 1970), (-(10**14), 1970)]
)
def test_a_timestamp_outside_the_calendar_is_shown_as_the_epoch(timestamp, year):
    assert to_datetime(timestamp).year == year
