from unittest.mock import Mock

from ctxstream.worker import partition_scheduler
from ctxstream.worker.partition_scheduler import MAX_SLICE_RECORDS, PartitionScheduler

KEY_BYTES = 100_000


def build_task(partition_id, key_count, has_backlog=True, replaying=False):
    task = Mock(partition_id=partition_id, offset=0, has_backlog=has_backlog, replaying=replaying)
    task.snapshots.key_count, task.engine.keys, task.engine.nbytes = key_count, ["k"], KEY_BYTES
    return task


def list_running(scheduler, tasks, is_restoring=False):
    scheduler.update(tasks, is_restoring)
    return [task.partition_id for task in tasks if not task.paused]


def test_backlogs_alternate_and_a_partition_without_one_is_never_paused():
    tasks = [build_task(0, 2000), build_task(1, 2000), build_task(2, 2000, has_backlog=False)]
    scheduler = PartitionScheduler(1000 * KEY_BYTES)
    for index in (0, 1, 0):
        assert list_running(scheduler, tasks) == list_running(scheduler, tasks) == [index, 2]
        tasks[index].offset += MAX_SLICE_RECORDS
    tasks[1].has_backlog = False
    assert list_running(scheduler, tasks) == [0, 1, 2]


def test_keys_that_fit_in_memory_are_read_concurrently():
    tasks = [build_task(0, 100), build_task(1, 100)]
    assert list_running(PartitionScheduler(1000 * KEY_BYTES), tasks) == [0, 1]


def test_a_replay_precedes_other_backlogs():
    tasks = [build_task(0, 2000), build_task(1, 2000, replaying=True)]
    assert list_running(PartitionScheduler(1000 * KEY_BYTES), tasks) == [1]


def test_a_new_backlog_waits_for_a_restore_but_not_for_a_stalled_one(monkeypatch):
    tasks = [build_task(0, 1), build_task(1, 1, replaying=True), build_task(2, 1, False)]
    scheduler = PartitionScheduler(1000 * KEY_BYTES)
    assert list_running(scheduler, tasks, is_restoring=True) == [1, 2]
    monkeypatch.setattr(partition_scheduler, "MAX_SLICE_SECONDS", 0)
    assert list_running(scheduler, tasks, is_restoring=True) == [0, 1, 2]
