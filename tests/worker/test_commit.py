"""Whatever becomes of a commit, readers see each output once."""

import signal

import pytest

from tests.support.consumer_group import build_fault_command
from tests.support.polling import wait_until
from tests.support.workload import assert_matches_reference

STEPS = (
    "snapshots-taken",
    "outputs-sent",
    "snapshots-sent",
    "checkpoint-sent",
    "offsets-sent",
    "read-ahead",
    "committed",
    "disk-half-written",
    "disk-written",
)


@pytest.mark.parametrize("moment", ["mid-cycle", "cycle-end"])
def test_a_crash_at_each_step_of_commit_and_snapshot_changes_no_output(
    group, produce_events, moment
):
    group.options["kafka__group_instance_id"] = "only"  # so that no session has to time out
    for step in STEPS:
        produce_events(1500)
        worker = group.start(
            "run", program=build_fault_command("signal_at_step", "SIGKILL", step, moment)
        )
        assert "signal injected" in worker.wait(-signal.SIGKILL)
    group.drain()
    assert_matches_reference(group)


@pytest.mark.parametrize("step", ["snapshots-taken", "checkpoint-sent", "offsets-sent"])
def test_a_zombie_publishes_neither_outputs_nor_snapshots(group, produce_events, tmp_path, step):
    produce_events(1500)
    zombie = group.start(
        "run", program=build_fault_command("signal_at_step", "SIGSTOP", step, "cycle-end")
    )
    zombie.wait_for_log("signal injected")
    produce_events(500)
    group.drain(state_dir=tmp_path / "successor")

    zombie.popen.send_signal(signal.SIGCONT)
    produce_events(500)
    group.wait_until_caught_up()
    assert "evicted from the group" in zombie.stop()
    produce_events(500)
    group.drain(state_dir=tmp_path / "empty")
    assert_matches_reference(group)


@pytest.mark.parametrize("outcome", ["retriable", "abortable", "fatal", "unknown"])
def test_the_worker_recovers_by_itself_from_any_outcome(group, produce_events, outcome):
    produce_events(700)
    group.options["kafka__transaction_timeout_ms"] = 2000
    worker = group.start(
        "run", "--drain", program=build_fault_command("inject_commit_failures", outcome, 11)
    )
    assert "failing a commit" in worker.wait()
    assert_matches_reference(group)


@pytest.mark.parametrize("failure", ["corruption", "fetch"])
def test_a_failure_in_the_batch_that_overlaps_a_commit_changes_no_output(
    group, produce_events, failure
):
    produce_events(700)
    worker = group.start(
        "run", "--drain", program=build_fault_command("inject_read_ahead_failure", failure)
    )
    log = worker.wait()
    assert "failing a read ahead" in log
    assert ("rebuilding from the state topic" in log) == (failure == "corruption")
    assert_matches_reference(group)


def test_commits_that_keep_failing_end_the_worker_with_the_cause(group, produce_events):
    produce_events(10)
    worker = group.start(
        "run",
        program=build_fault_command("inject_commit_failures", "abortable", 1),
        outage_seconds=4,
    )
    assert "could not commit: injected" in worker.wait(1)
    assert not group.read_predictions()


def test_a_full_producer_queue_loses_nothing(group, produce_events):
    produce_events(1000)
    group.drain(kafka__queue_buffering_max_messages=50)
    assert_matches_reference(group)


def test_metrics_count_neither_aborted_nor_replayed_work(group, produce_events):
    group.options["kafka__group_instance_id"] = "only"
    produce_events(300)
    first = group.start("run")
    group.wait_until_caught_up()
    first.kill()
    produce_events(400)
    second = group.start(
        "run", program=build_fault_command("inject_commit_failures", "abortable", 3)
    )
    group.wait_until_caught_up()
    second.wait_for_log("failing a commit")
    wait_until(lambda: second.get_metric("ctxstream_instances_total") >= 400, "the counters")
    assert second.get_metric("ctxstream_instances_total") == 400
