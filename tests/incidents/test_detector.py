import dataclasses
import functools
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest

from ctxstream.incidents import IncidentMonitor
from ctxstream.types import Change, Segment, Signal
from tests.support.fleet import (
    DAY,
    HOUR,
    MINUTE,
    OPTIONS,
    START,
    FakeProcessedRows,
    detect_incidents,
    generate_fleet,
    list_opened,
    select_period,
)

EAST = Segment("region", "east")
ONSET, END = 60 * MINUTE + 7_000, 70 * MINUTE


@functools.cache
def get_busy_fleet():
    """Ten events a second, with a monitored model."""
    table = generate_fleet(48_000, 80 * MINUTE)
    rng = np.random.default_rng(1)
    return table.assign(
        score=rng.beta(2, 5, len(table)), monitored_loss=(rng.random(len(table)) < 0.1) * 1.0
    )


def flip_labels(table):
    return table.label.map({"high": "low", "low": "high"})


# The column that a fault replaces, its new values, and the field and kind of the first signal.
FAULTS = {
    "missing": ("amount", lambda t: t.amount.where(t.index % 3 > 0), "amount", "missing"),
    "unit": ("amount", lambda t: t.amount * 100, "amount", "out_of_range"),
    "default": ("latency", lambda t: 101.3, "latency", "constant"),
    "rounding": ("amount", lambda t: t.amount.round(), "amount", "precision"),
    "shift": ("latency", lambda t: t.latency + 20, "latency", "level"),
    "category": ("channel", lambda t: t.channel.replace("app", "APP"), "channel", "new_value"),
    "new field": ("coupon", lambda t: 1.0, "coupon", "missing"),
    "labels": ("label", flip_labels, "label", ANY),
    "learner": ("loss", lambda t: 1.0, "label", "error"),
    "monitored loss": ("monitored_loss", lambda t: 1.0, "label", "monitored_error"),
    "monitored output": ("score", lambda t: 1 - t.score, "score", "level"),
}


def inject_fault(table, name, is_faulty):
    column, compute_values = FAULTS[name][:2]
    table = table.copy()
    table.loc[is_faulty, column] = compute_values(table[is_faulty])
    return table


@pytest.mark.parametrize(
    ("fault", "segment"),
    [(fault, EAST) for fault in FAULTS] + [("missing", None), ("default", None), ("labels", None)],
)
def test_a_fault_in_a_stream_of_one_hour_is_one_incident_within_two_minutes(fault, segment):
    table = get_busy_fleet()
    is_faulty = select_period(table, ONSET, END) & ((table.region == "east") | (segment is None))
    events = detect_incidents(inject_fault(table, fault, is_faulty))
    [opened] = list_opened(events)
    assert (opened.signals[0].field, opened.signals[0].kind) == FAULTS[fault][2:]
    assert opened.segment == segment
    assert ONSET < opened.timestamp - START <= ONSET + 2 * MINUTE
    assert abs(opened.onset_timestamp - START - ONSET) <= MINUTE
    assert opened.example_keys
    assert set(opened.example_keys) <= set(table.key[is_faulty])
    assert (events[-1].incident_id, events[-1].resolution) == (opened.incident_id, "recovered")
    assert events[-1].timestamp > START + END


def test_a_clean_stream_has_no_incident():
    assert detect_incidents(get_busy_fleet()) == []


@pytest.mark.parametrize("segment", [None, EAST])
def test_lost_events_are_an_event_rate_incident(segment):
    table = get_busy_fleet()
    is_lost = select_period(table, ONSET, END) & ((table.region == "east") | (segment is None))
    [opened] = list_opened(detect_incidents(table[~is_lost | (table.index % 10 == 0)]))
    assert (opened.signals[0].field, opened.signals[0].kind) == (None, "event_rate")
    assert opened.segment == segment
    assert opened.signals[0].before == pytest.approx(0.2 if segment else 36_000, rel=0.1)


def test_a_change_of_mix_names_the_field_and_not_the_event_rate():
    table = get_busy_fleet().copy()
    is_moved = (
        select_period(table, 30 * MINUTE, 60 * MINUTE)
        & (table.channel == "web")
        & (table.index % 4 > 0)
    )
    table.loc[is_moved, "channel"] = "kiosk"
    [opened] = list_opened(detect_incidents(table))
    assert (opened.signals[0].field, opened.signals[0].kind) == ("channel", "share")


def test_many_per_key_changes_are_one_incident():
    table = get_busy_fleet()
    rows = FakeProcessedRows(table)
    rows.event_rows = np.flatnonzero(select_period(table, ONSET) & (table.index % 10 == 0))
    change = Change(*[None] * len(Change.__struct_fields__))
    monitor = IncidentMonitor(OPTIONS)
    [opened] = list_opened(monitor.add(rows, [change] * len(rows.event_rows)) + monitor.finish())
    assert (opened.signals[0].field, opened.signals[0].kind) == (None, "change_rate")


def test_late_labels_are_monitored():
    table = inject_fault(get_busy_fleet(), "labels", select_period(get_busy_fleet(), ONSET))
    instances = table.assign(label=None, loss=np.nan, monitored_loss=np.nan, is_instance=True)
    labels = table[::5].assign(time=table.time + 5 * MINUTE, is_instance=False)
    stream = pd.concat([instances, labels]).sort_values("time", kind="stable")
    [opened] = list_opened(detect_incidents(stream))
    assert opened.signals[0].field == "label"
    assert 5 * MINUTE < opened.timestamp - START - ONSET <= 7 * MINUTE


def test_independent_faults_and_a_repeated_one_are_separate_incidents():
    table = get_busy_fleet()
    for fault, start, end in (("missing", 30, 35), ("default", 33, 60), ("missing", 50, 55)):
        table = inject_fault(table, fault, select_period(table, start * MINUTE, end * MINUTE))
    opened = list_opened(detect_incidents(table))
    assert [event.signals[0].field for event in opened] == ["amount", "latency", "amount"]
    assert len({event.incident_id for event in opened}) == 3


def test_a_later_effect_updates_the_incident():
    table = get_busy_fleet()
    table = inject_fault(table, "unit", select_period(table, ONSET))
    table = inject_fault(table, "monitored loss", select_period(table, ONSET + 5 * MINUTE))
    opened, *_, updated = detect_incidents(table)
    assert (updated.status, updated.incident_id) == ("updated", opened.incident_id)
    assert updated.signals[0] == opened.signals[0]
    assert "monitored_error" in [signal.kind for signal in updated.signals]


@pytest.mark.parametrize("segment_fields", [[], ["device"], ["key"]])
def test_one_of_twelve_keys_is_named_by_the_key_field(segment_fields):
    table = generate_fleet(20_000, 40 * MINUTE, key_count=12)
    table = inject_fault(table, "unit", select_period(table, 30 * MINUTE) & (table.key == "k3"))
    options = dataclasses.replace(OPTIONS, segment_fields=segment_fields)
    [opened] = list_opened(detect_incidents(table, options))
    assert (opened.segment, opened.example_keys) == (Segment("device", "k3"), ["k3"])


def test_segment_fields_limit_the_segments():
    table = get_busy_fleet()
    table = inject_fault(table, "unit", select_period(table, ONSET) & (table.region == "east"))
    [opened] = list_opened(
        detect_incidents(table, dataclasses.replace(OPTIONS, segment_fields=["channel"]))
    )
    assert opened.segment is None


def test_a_wide_stream_with_id_like_values_names_the_segment():
    table = generate_fleet(3_000, 25 * MINUTE)
    values = np.random.default_rng(2).normal(size=(len(table), 1000))
    table = table.join(pd.DataFrame(values).add_prefix("f")).assign(
        order=table.index.map("o{}".format)
    )
    table.loc[select_period(table, 20 * MINUTE) & (table.region == "east"), "f7"] = np.nan
    [opened] = list_opened(detect_incidents(table))
    assert (opened.segment, opened.signals[0]) == (EAST, Signal("f7", "missing", 0.0, 1.0))


def test_a_lasting_change_in_a_slow_stream_becomes_the_new_normal():
    table = generate_fleet(9_000, 30 * DAY)
    events = detect_incidents(inject_fault(table, "unit", select_period(table, 10 * DAY)))
    [opened] = list_opened(events)
    assert opened.timestamp - START - 10 * DAY <= 3 * HOUR
    assert opened.signals[0].after == pytest.approx(100 * opened.signals[0].before, rel=0.4)
    assert (events[-1].resolution, events[-1].timestamp) == (
        "new_normal",
        opened.timestamp + 7 * DAY,
    )
    assert events[-1].summary.startswith("the new normal after 7 days: amount is out of range")


def test_nights_and_weekends_are_learned_and_do_not_hide_an_outage():
    table = generate_fleet(60_000, 35 * DAY)
    hours, days = (table.time - START) // HOUR % 24, (table.time - START) // DAY
    is_quiet = (hours < 7) | (days % 7 >= 5) | ((days == 30) & (hours >= 10))
    [opened] = list_opened(detect_incidents(table[~is_quiet | (table.index % 8 == 0)]))
    assert opened.signals[0].kind == "event_rate"
    assert 30 * DAY + 10 * HOUR < opened.timestamp - START <= 30 * DAY + 14 * HOUR


def test_a_larger_budget_period_detects_later():
    table = generate_fleet(6_000, 20 * DAY)
    table.loc[select_period(table, 15 * DAY), "latency"] += 10
    times = [
        detect_incidents(table, dataclasses.replace(OPTIONS, days_between_false_incidents=days))[
            0
        ].timestamp
        for days in (1, 36_500)
    ]
    assert START + 15 * DAY < times[0] < times[1]
