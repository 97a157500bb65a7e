"""What the field monitor does after a change: merge a gradual one, and take a new reference."""

from ctxstream.drift.fields import categorical, cycles, dependence, numeric, rate_test
from ctxstream.drift.fields.indicators import MISSING
from ctxstream.drift.fields.monitor import FieldMonitor, find_top_field, get_run_length
from ctxstream.jit.decorators import kernel
from ctxstream.jit.deterministic_math import to_int64
from ctxstream.jit.simd import make_iota, splat, store, where

MOVED_SCORE = 0.7  # from which a field counts as part of a change
_ISOLATION_ROW_COUNT = 600
_MIN_FIRST_CONTEXT_ROW_COUNT = 256  # a shorter first context has no reference worth discarding
_SETTLED_INTERCEPT_SIZE = 256.0  # rows; lets a field that seems unmoved follow a small shift
GRADUAL_RUN_LENGTH = 80  # rows that the evidence took, from which a change may be fading in
WEAK_CORRELATION = 0.1  # below it, a field counts as independent
_MAX_DRIFT_ROW_COUNT = 2000  # a drift that lasts longer is reported again


@kernel
def is_same_drift(monitor: FieldMonitor) -> bool:
    """Return whether the current alarm only continues the latest, gradual change."""
    field = find_top_field(monitor)
    lane = to_int64(monitor.top_lanes[field])
    direction = -1 if rate_test.find_best_alternative(monitor.tests, field, lane) % 2 else 1
    return (
        monitor.row_count < monitor.drift_stop
        and monitor.drift_directions[field, lane] == direction
        and get_run_length(monitor, field, lane) >= GRADUAL_RUN_LENGTH / 2
    )


@kernel
def record_drift(monitor: FieldMonitor, run_length: int) -> None:
    """Remember the direction of a reported change, whose evidence took `run_length` rows."""
    is_gradual = run_length >= GRADUAL_RUN_LENGTH
    monitor.drift_stop = monitor.row_count + _MAX_DRIFT_ROW_COUNT if is_gradual else 0
    for field in range(monitor.field_count):
        statistics = rate_test.compute_signed_statistics(monitor.tests, field)
        directions = where(statistics > 0, 1, -1)
        is_moving = abs(statistics) > monitor.base_threshold / 8
        is_plain = is_gradual and monitor.dependence.correlations[field] < WEAK_CORRELATION
        store(monitor.drift_directions[field], 0, where(is_moving, directions, 0) * int(is_plain))


@kernel
def restart_monitor(monitor: FieldMonitor) -> None:
    """Take the following rows as the new normal. Call it between blocks.

    A correlated field that did not move keeps its reference, which took long to collect. At a
    young key's first change it does not: another detector can alarm before it seems to have moved.
    """
    tests, lanes = monitor.tests, make_iota(0)
    is_isolated = monitor.row_count - monitor.context_start > _ISOLATION_ROW_COUNT
    is_first = monitor.context_start == 0 and monitor.row_count > _MIN_FIRST_CONTEXT_ROW_COUNT
    keeps_reference = is_isolated or not is_first
    monitor.context_start = monitor.row_count
    for field in range(monitor.field_count):
        statistics = abs(rate_test.compute_signed_statistics(tests, field))
        has_moved = monitor.scores[field] > MOVED_SCORE
        is_reset = (statistics > monitor.base_threshold / 3) | (lanes > MISSING)
        if has_moved and monitor.top_lanes[field] == MISSING:
            is_reset = lanes == MISSING
        elif not has_moved and keeps_reference and monitor.dependence.correlations[field] > 0:
            is_reset = lanes < 0
        if monitor.is_categorical[field]:
            categorical.merge_pending_values(monitor.categorical, field)
        elif has_moved and numeric.has_left_range(monitor.numeric, field):
            numeric.reset_sample(monitor.numeric, field)
        if cycles.is_cyclic(monitor.cycles, field):
            size = 1.0 if has_moved else _SETTLED_INTERCEPT_SIZE
            cycles.reset_intercepts(monitor.cycles, field, is_reset, size)
        dependence.record_change(monitor.dependence, field, is_isolated)
        rate_test.set_reference(tests, field, is_reset, splat(0.0), splat(0.0))
        rate_test.reset_statistics(tests, field, lanes >= 0)
        monitor.scores[field] = 0
