import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxstream.types import Identified
from tests.support.streams import get_changes, make_ar1_stream, run_stream

NOISE = 0.3


def make_linear_stream(seed, rows):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 4))
    return values, values @ [2, -1, 0.5, 0] + NOISE * rng.normal(size=rows)


def compute_late_mse(values, targets):
    result = run_stream(values, targets, task="regression")
    return np.mean((np.array(result.predictions[1000:]) - targets[1000:]) ** 2)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e12, 0), (1, 1.7e9)])
def test_a_plane_is_fitted_down_to_its_noise_in_any_unit(unit, offset):
    values, targets = make_linear_stream(0, 3000)
    assert (
        compute_late_mse(values * unit + offset, targets * unit + offset)
        < 1.15 * (NOISE * unit) ** 2
    )


def test_a_curve_is_fitted_far_better_than_by_its_mean():
    values, _ = make_linear_stream(1, 3000)
    targets = np.sin(2 * values[:, 0]) * values[:, 1]
    assert compute_late_mse(values, targets) < 0.2 * targets.var()


def test_one_outlying_target_has_no_lasting_effect():
    values, targets = make_linear_stream(2, 3000)
    targets[500] = 1e12
    assert compute_late_mse(values, targets) < 2 * NOISE**2


@pytest.mark.parametrize("outlier", [300.0, 2147483647.0, -1e100])
@pytest.mark.parametrize("column", ["target", "features", "both"])
@pytest.mark.parametrize(("start", "length"), [(0, 1), (0, 3), (1, 1), (900, 2), (900, 20)])
def test_outliers_stop_mattering_within_300_trials(start, length, column, outlier):
    values, targets = make_linear_stream(5, start + 700)
    if column != "features":
        targets[start : start + length] = outlier
    if column != "target":
        values[start : start + length] = outlier
    errors = np.array(run_stream(values, targets, task="regression").predictions[1:]) - targets[1:]
    assert np.isfinite(errors).all()
    assert np.sqrt(np.mean(errors[-400:] ** 2)) < 1.3 * NOISE


@given(st.integers(0, 2**32), st.floats(0.01, 1))
def test_no_mixture_of_magnitudes_gives_a_non_finite_output(seed, extreme_fraction):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(300, 4))
    exponents = rng.choice([-300, -100, 9, 99], table.shape) + np.array([0, 0, 200, 0]) * (seed % 2)
    table *= np.where(rng.random(table.shape) < extreme_fraction, 10.0**exponents, 1)
    result = run_stream(table[:, :3], table[:, 3], task="regression")
    assert np.isfinite(result.predictions[1:]).all()
    assert np.isfinite(result.losses).all()
    for change in get_changes(result):
        assert np.isfinite([change.mse_after, *(entry.shift for entry in change.features)]).all()


def test_a_level_shift_of_the_target_is_followed():
    values, targets = make_linear_stream(6, 1100)
    targets[1000:] += 1e6
    predictions = run_stream(values, targets, task="regression").predictions
    assert predictions[1002:1016] == pytest.approx(targets[1002:1016], rel=0.01)
    assert predictions[1050:] == pytest.approx(targets[1050:], rel=0.01)


def test_a_target_with_no_features_is_forecast_from_its_past():
    targets = make_ar1_stream(7, 3000, 0.9)[0][:, 0]
    assert compute_late_mse(np.empty((3000, 0)), targets) < 1.15 * (1 - 0.9**2)


def test_the_first_estimate_is_none_and_a_steady_stream_raises_no_alarm():
    result = run_stream(*make_linear_stream(3, 10_000), task="regression")
    assert result.predictions[0] is None
    assert result.events == []


@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_a_target_without_noise_raises_no_alarm_until_it_shifts(distribution):
    for seed in range(4):
        values = getattr(np.random.default_rng(seed), distribution)(size=(10_000, 1))
        targets = values[:, 0] + 0.2 * values.std() * (np.arange(len(values)) >= 9_500)
        changes = get_changes(run_stream(values, targets, task="regression"))
        assert 9_500 < changes[0].trial < 9_520


def test_a_new_relation_is_a_change_and_the_old_one_is_recognised():
    values, targets = make_linear_stream(4, 3000)
    targets[1000:2000] *= -1
    result = run_stream(values, targets, task="regression")
    first, second = get_changes(result)
    assert (round(first.onset, -1), round(second.onset, -1)) == (1000, 2000)
    assert first.mse_after > 10 * first.mse_before
    assert first.accuracy_before is None
    assert [e.context for e in result.events if isinstance(e, Identified)] == [2, 1]
