"""Time-slices backlogged partitions whose keys do not fit in memory together.

Reading them all at once would load and spill a key for every few records. Reading one at a time
amortizes each load and snapshot over many records, and leaves only that partition's input to
replay after a crash. Partitions without a backlog are never paused.
"""

import math
import time
from collections.abc import Collection

from ctxstream.worker.task import PartitionTask

MIN_SLICE_RECORDS = 20_000
SLICE_RECORDS_PER_KEY = 80  # a load and a snapshot take as long as about 20 records
MAX_SLICE_RECORDS = 200_000  # bounds the replay after a crash
MAX_SLICE_SECONDS = 10
DEFAULT_KEY_BYTES = 100_000  # the estimate until a key is in memory


class PartitionScheduler:
    """Round-robin scheduling that sets `paused` and `has_time_slice` on the tasks."""

    def __init__(self, budget_bytes: float) -> None:
        self._budget_bytes = budget_bytes
        self._current: PartitionTask | None = None
        self._last_partition_id = -1
        self._end_offset, self._deadline = 0, 0.0
        self._restore_deadline = math.inf

    def update(self, tasks: Collection[PartitionTask], is_restoring: bool = False) -> None:
        """End the current time slice if it is over, and start the next.

        While another partition `is_restoring`, new backlogs wait, for at most one slice's time.
        """
        now = time.monotonic()
        deadline = min(self._restore_deadline, now + MAX_SLICE_SECONDS)
        self._restore_deadline = deadline if is_restoring else math.inf
        is_deferred = is_restoring and now < deadline
        contenders = self._find_contenders(tasks)
        eligible = [task for task in contenders if task.replaying]
        eligible = eligible or ([] if is_deferred else contenders)
        current = self._current
        if current and not (
            current in eligible and current.offset < self._end_offset and now < self._deadline
        ):
            if current in tasks and contenders:
                current.snapshots.start_cycle_if_due(current.position, urgent=True)
            self._current = None
        if eligible and self._current is None:
            self._start_slice(eligible)
        for task in tasks:
            task.has_time_slice = task is self._current
            is_waiting = is_deferred and task.has_backlog and not task.replaying
            task.paused = is_waiting or (task in contenders and not task.has_time_slice)

    def _find_contenders(self, tasks: Collection[PartitionTask]) -> list[PartitionTask]:
        backlogged = [task for task in tasks if task.has_backlog and task.needs_input]
        if len(backlogged) < 2:
            return []
        key_count = sum(len(task.engine.keys) for task in tasks)
        used_bytes = sum(task.engine.nbytes for task in tasks)
        key_bytes = used_bytes / key_count if key_count else DEFAULT_KEY_BYTES
        needed_bytes = key_bytes * sum(task.snapshots.key_count for task in backlogged)
        return backlogged if needed_bytes > self._budget_bytes / 2 else []

    def _start_slice(self, eligible: list[PartitionTask]) -> None:
        last = self._last_partition_id
        task = min(eligible, key=lambda each: (each.partition_id <= last, each.partition_id))
        record_count = min(SLICE_RECORDS_PER_KEY * task.snapshots.key_count, MAX_SLICE_RECORDS)
        self._current, self._last_partition_id = task, task.partition_id
        self._end_offset = task.offset + max(record_count, MIN_SLICE_RECORDS)
        self._deadline = time.monotonic() + MAX_SLICE_SECONDS
