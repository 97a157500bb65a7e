"""The rule behind every restore: snapshots and a replay from their position reproduce the state."""

from contextlib import closing
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxstream.engine import Engine
from ctxstream.settings import Settings
from ctxstream.state.changelog_format import Checkpoint, PartitionPosition
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.types import Instance
from ctxstream.worker import snapshot_scheduler
from ctxstream.worker.key_snapshots import NAME_BYTES
from ctxstream.worker.snapshot_scheduler import MAX_CYCLE_RECORDS, SnapshotScheduler

batches = st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 2), st.integers(0, 900)))
steps = st.tuples(
    batches,
    st.booleans(),  # start a cycle
    st.sampled_from([0, 1, 10**9]),  # bytes to save
    st.sampled_from([0, 0, 1, 10**9]),  # bytes to spill
    st.sampled_from(["commit", "commit", "abort", "crash"]),
    batches,  # processed during the commit
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(steps, max_size=12), st.sampled_from([None, 2]))
def test_no_mix_of_cycles_spills_purges_aborts_and_crashes_changes_a_result(script, expiry):
    model_settings = Settings(preset="paper", key_expiry_seconds=expiry)
    reference, log, clock = Engine(model_settings, 0), [], 0
    with closing(SqliteStore(Path(":memory:"))) as store:
        store.open()
        checkpoint = Checkpoint()
        snapshots = SnapshotScheduler(
            model_settings, 0, store, checkpoint, record_bytes=NAME_BYTES + 50
        )

        def process_batch(batch):
            nonlocal clock
            instances = []
            for key, label, pause in batch:
                clock += pause
                offset = len(log) + len(instances)
                instances.append(Instance([offset % 5, label], label, None, key, offset, clock))
            log.extend(instances)
            result = snapshots.process(instances)
            assert result.predictions == reference.process(instances).predictions
            return result

        for batch, start_cycle, cycle_bytes, spill_bytes, ending, next_batch in script:
            process_batch(batch)
            snapshots.start_cycle_if_due(
                PartitionPosition(len(log), len(log), clock), urgent=start_cycle
            )
            plan = snapshots.build_plan(cycle_bytes, spill_bytes)
            later_results = [] if plan.removes_keys else [process_batch(next_batch)]
            if ending == "commit":
                snapshots.on_commit(plan, later_results)
                store.write(plan.records, 0)
                checkpoint = Checkpoint(snapshot_position=plan.position, key_count=plan.key_count)
                assert store.count_keys() == plan.key_count
            elif ending == "crash":
                snapshots = SnapshotScheduler(
                    model_settings, 0, store, checkpoint, record_bytes=NAME_BYTES + 50
                )
                snapshots.process(log[checkpoint.snapshot_position.offset :])


def test_a_costly_cycle_waits_for_more_input_up_to_a_limit():
    with closing(SqliteStore(Path(":memory:"))) as store:
        store.open()
        snapshots = SnapshotScheduler(Settings(preset="paper"), 0, store, Checkpoint(), 100_000)
        snapshots.process([Instance([1, 2], "a", key=str(key)) for key in range(5000)])
        for records, begun in ((MAX_CYCLE_RECORDS - 1, False), (MAX_CYCLE_RECORDS, True)):
            snapshots.start_cycle_if_due(PartitionPosition(records, records), urgent=False)
            assert snapshots.in_cycle == begun


def measure_hit_rate(batches, capacity):
    """Of the keys of each batch, when every commit spills down to `capacity` keys."""
    with closing(SqliteStore(Path(":memory:"))) as store:
        store.open()
        snapshots = SnapshotScheduler(Settings(preset="paper"), 0, store, Checkpoint(), 100_000)
        engine, offsets, found = snapshots.engine, count(), []
        for batch in batches:
            found.append([key in engine.keys for key in batch])
            snapshots.process([Instance([1, 2], "a", None, key, next(offsets)) for key in batch])
            plan = snapshots.build_plan(
                0, engine.nbytes - capacity * engine.nbytes // len(engine.keys)
            )
            snapshots.on_commit(plan)
            store.write(plan.records, 0)
            assert len(engine.keys) <= capacity + 1
        return np.mean(found[len(found) // 2 :], axis=0)


def test_round_robin_keys_that_nearly_fit_mostly_stay_in_memory():
    batches = [[str(key % 200) for key in range(at, at + 5)] for at in range(0, 2000, 5)]
    assert measure_hit_rate(batches, capacity=180).mean() > 0.5


def test_a_flood_of_keys_that_come_once_does_not_displace_recurring_keys():
    batches = [[*(f"once {step} {n}" for n in range(20)), str(step % 10)] for step in range(400)]
    assert measure_hit_rate(batches, capacity=200)[-1] > 0.9


def test_keys_that_are_active_for_a_while_replace_idle_ones():
    keys = np.arange(4000) // 20 + np.random.default_rng(0).integers(40, size=4000)
    assert measure_hit_rate(keys.astype(str).reshape(-1, 10).tolist(), capacity=60).mean() > 0.8


def test_a_busy_key_stays_in_memory_among_keys_that_come_once():
    batches = [[*(str(key) for key in range(at, at + 5)), "busy"] for at in range(0, 2000, 5)]
    assert measure_hit_rate(batches, capacity=50)[-1] > 0.97


@pytest.mark.parametrize(
    ("retention_seconds", "age_seconds", "expected_seconds"),
    [(604_800, 0, 3600), (4000, 0, 1000), (604_800, 604_000, 60), (0, 0, 60)],
)
def test_a_slow_partition_is_saved_well_within_the_inputs_retention(
    monkeypatch, retention_seconds, age_seconds, expected_seconds
):
    now = 0
    monkeypatch.setattr(snapshot_scheduler, "time", SimpleNamespace(monotonic=lambda: now))
    with closing(SqliteStore(Path(":memory:"))) as store:
        store.open()
        settings = Settings(preset="paper")
        snapshots = SnapshotScheduler(settings, 0, store, Checkpoint(), 100_000, retention_seconds)
        snapshots.process([Instance([1, 2], "a", key="k")], age_seconds)
        for now in (expected_seconds - 1, expected_seconds):
            snapshots.start_cycle_if_due(PartitionPosition(1, 1), urgent=False)
            assert snapshots.in_cycle == (now == expected_seconds)
