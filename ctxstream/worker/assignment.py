"""The partitions that a worker owns, each restoring, replaying or running."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ctxstream.kafka.partition_reader import FetchResult
from ctxstream.serialization import RegistryUnavailableError
from ctxstream.state.changelog_format import CorruptStateError
from ctxstream.state.directory import StateDirectory
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.telemetry import Metrics
from ctxstream.worker.context import WorkerContext
from ctxstream.worker.memory_budget import MemoryBudget
from ctxstream.worker.partition_scheduler import PartitionScheduler
from ctxstream.worker.restore import StateRestorer, describe_read
from ctxstream.worker.resume_validation import build_state_lost_error
from ctxstream.worker.stages.factory import start_stages
from ctxstream.worker.task import PartitionTask

log = logging.getLogger(__name__)

MAX_BATCH = 2000  # more is slower: a batch's Python objects no longer fit the CPU cache
BULK_BATCH = 10_000  # the engine groups rows by key, so with many keys it misses the cache less
FULL_BATCH_SHARE = 0.9  # of the limit, towards which the client's events count too
RETRY_SECONDS = 1.0
RESTORE_STALLED = "the restore makes no progress"


class Assignment:
    """Drives each assigned partition from changelog restore to input processing."""

    def __init__(self, context: WorkerContext, directory: StateDirectory, metrics: Metrics) -> None:
        self.budget = MemoryBudget(context.settings.memory_budget_mb)
        self._scheduler = PartitionScheduler(self.budget.max_bytes)
        self._context, self._directory, self._metrics = context, directory, metrics
        self._reader, self._failure_timeout = context.reader, context.failure_timeout
        self.tasks: dict[int, PartitionTask] = {}  # replaying or running
        self.batch_seconds = 0.0  # that the last `read` spent processing
        self._restorers: dict[int, StateRestorer] = {}
        self._stores: dict[int, SqliteStore] = {}  # of tasks and restorers
        self._unready_since: dict[int, float] = {}
        self._retry_at: dict[int, float] = {}  # of partitions whose last read failed
        self._last_corruption: dict[int, str] = {}  # the cause of the last rebuild
        self._read_ahead_errors: dict[int, CorruptStateError] = {}

    @property
    def partition_ids(self) -> list[int]:
        return list(self._stores)

    @property
    def ready(self) -> bool:
        """Whether every partition is restored and replayed."""
        return not self._unready_since

    @property
    def is_blocked(self) -> bool:
        """Whether a partition waits to retry after a fetch or schema registry error."""
        return bool(self._retry_at)

    @property
    def caught_up(self) -> bool:
        return self.ready and all(task.at_eof for task in self.tasks.values())

    def add(self, partition_id: int) -> None:
        """Open the partition's store and start its restore."""
        log.info("partition assigned", extra={"partition": partition_id})
        self._metrics.add_partition(partition_id)
        store = self._stores[partition_id] = self._directory.get_store(partition_id)
        with self.rebuild_on_corruption(partition_id):
            store.open()
            self.restart(partition_id)

    def remove(self, partition_ids: list[int]) -> None:
        """Close the partitions and discard uncommitted work, which the next owner repeats."""
        for partition_id in self._stores.keys() & partition_ids:
            self._stop_reading(partition_id)
            self._last_corruption.pop(partition_id, None)
            self._failure_timeout.clear_failure(describe_read(partition_id))
            self._metrics.remove_partition(partition_id)
            self._stores.pop(partition_id).close()

    def restart(self, partition_id: int) -> None:
        """Discard the partition's in-memory state, and restore it from the last commit."""
        self._stop_reading(partition_id)
        self._restorers[partition_id] = StateRestorer(
            partition_id, self._stores[partition_id], self._context
        )
        self._unready_since[partition_id] = time.monotonic()
        self._failure_timeout.record_failure(describe_read(partition_id), RESTORE_STALLED)

    @contextmanager
    def rebuild_on_corruption(self, partition_id: int) -> Iterator[None]:
        """Handle `CorruptStateError` by rebuilding the partition's store from the state topic."""
        try:
            yield
        except CorruptStateError as error:
            if self._last_corruption.get(partition_id) == str(error):
                raise build_state_lost_error(
                    partition_id, f"even in the state topic, {error}"
                ) from None
            self._last_corruption[partition_id] = str(error)
            log.warning(
                "rebuilding from the state topic",
                extra={"partition": partition_id, "cause": str(error)},
            )
            self._stores[partition_id].clear()
            self.restart(partition_id)

    def read(self, timeout: float) -> bool:
        """Process one batch, waiting up to `timeout` for it. Return True if there is a backlog."""
        for partition_id in self.partition_ids:
            with self.rebuild_on_corruption(partition_id):
                self._advance_restore(partition_id)
        self._scheduler.update(self.tasks.values(), is_restoring=bool(self._restorers))
        for task in self.tasks.values():
            self._update_reader(task)
        is_bulk = any(task.replaying or task.has_time_slice for task in self.tasks.values())
        limit = BULK_BATCH if is_bulk else MAX_BATCH
        backlogs = [stage.poll() for task in self.tasks.values() for stage in task.stages]
        batch = self._reader.read(limit, 0 if any(backlogs) else timeout)
        started = time.monotonic()
        for partition_id, fetched in batch.items():
            with self.rebuild_on_corruption(partition_id):
                self._process_fetch(partition_id, fetched)
        self.batch_seconds = time.monotonic() - started
        is_full = sum(len(each.messages) for each in batch.values()) > FULL_BATCH_SHARE * limit
        return is_full or any(backlogs) or any(task.has_backlog for task in self.tasks.values())

    def read_ahead(self) -> None:
        """Process the input that has been fetched, during a commit. Then call `finish_read_ahead`.

        It polls no stage and restarts no task, since the commit's last step needs both unchanged.
        """
        if not self.ready or any(task.has_time_slice for task in self.tasks.values()):
            return
        for partition_id, fetched in self._reader.read(MAX_BATCH, 0).items():
            if fetched.error is not None:
                self._reader.push_back(partition_id, fetched)
                continue
            try:
                self._process_input(self.tasks[partition_id], fetched)
            except CorruptStateError as error:
                self._read_ahead_errors[partition_id] = error

    def finish_read_ahead(self) -> None:
        """Rebuild each partition in which `read_ahead` found corrupt state."""
        while self._read_ahead_errors:
            partition_id, error = self._read_ahead_errors.popitem()
            with self.rebuild_on_corruption(partition_id):
                raise error

    def check_progress(self, partition_id: int, end: int) -> None:
        """Record a failure if the task is behind `end`, the last stable offset.

        The next fetch clears it, so only a stalled reader times out.
        """
        task = self.tasks.get(partition_id)
        if task:
            task.end_offset = max(task.end_offset, end)
        if task and task.offset < end and self._reader.is_assigned(partition_id):
            self._failure_timeout.record_failure(
                describe_read(partition_id), "it has records, but none arrive"
            )

    def get_lag(self, task: PartitionTask) -> int:
        """Return the number of input offsets that `task` has not committed."""
        end = max(task.offset, task.end_offset)
        stage_lag = sum(stage.lag for stage in task.stages)
        return max(0, end - task.checkpoint.committed_position.offset) + stage_lag

    def _is_backing_off(self, partition_id: int) -> bool:
        return time.monotonic() < self._retry_at.get(partition_id, 0)

    def _advance_restore(self, partition_id: int) -> None:
        task = self.tasks.get(partition_id)
        if task and task.is_migrating and not task.manifest_records:
            self.restart(partition_id)  # under the settings that it has just committed
        restorer = self._restorers.get(partition_id)
        if restorer and not self._is_backing_off(partition_id) and (task := restorer.advance()):
            del self._restorers[partition_id]
            self.tasks[partition_id] = task
            if not task.is_migrating:
                start_stages(task, self._context, self._metrics)

    def _update_reader(self, task: PartitionTask) -> None:
        partition_id = task.partition_id
        if task.paused or not task.needs_input:
            self._reader.unassign(partition_id)
            self._record_progress(task)
        elif not (self._reader.is_assigned(partition_id) or self._is_backing_off(partition_id)):
            self._reader.assign(self._context.topics.input.name, partition_id, task.offset)

    def _process_fetch(self, partition_id: int, fetched: FetchResult) -> None:
        if fetched.error is not None:
            self.restart(partition_id)  # its validation reports any offset mismatch
            self._back_off(partition_id, self._context.cluster.clients.format_error(fetched.error))
        elif restorer := self._restorers.get(partition_id):
            restorer.process_fetch(fetched)
            self._failure_timeout.clear_failure(describe_read(partition_id))
            self._failure_timeout.record_failure(describe_read(partition_id), RESTORE_STALLED)
        else:
            self._process_input(self.tasks[partition_id], fetched)

    def _process_input(self, task: PartitionTask, fetched: FetchResult) -> None:
        partition_id = task.partition_id
        watermark = self._reader.get_end_offset(partition_id)
        task.end_offset = fetched.next_offset if fetched.at_eof else max(task.end_offset, watermark)
        try:
            free_bytes = self.budget.compute_free_bytes(self.tasks.values())
            remaining = task.process_fetch(fetched, free_bytes)
        except RegistryUnavailableError as error:
            self._back_off(partition_id, str(error))
            return
        if remaining:
            self._reader.push_back(partition_id, replace(fetched, messages=remaining))
        self._retry_at.pop(partition_id, None)
        self._record_progress(task)

    def _record_progress(self, task: PartitionTask) -> None:
        partition_id = task.partition_id
        if partition_id not in self._retry_at:
            self._failure_timeout.clear_failure(describe_read(partition_id))
        if partition_id in self._unready_since and not (task.replaying or task.is_migrating):
            seconds = time.monotonic() - self._unready_since.pop(partition_id)
            self._metrics.restore_seconds.observe(seconds)
            keys = task.snapshots.key_count
            log.info(
                "partition ready",
                extra={"partition": partition_id, "keys": keys, "seconds": round(seconds, 2)},
            )

    def _back_off(self, partition_id: int, cause: str) -> None:
        self._reader.unassign(partition_id)
        self._retry_at[partition_id] = time.monotonic() + RETRY_SECONDS
        self._failure_timeout.record_failure(describe_read(partition_id), cause)

    def _stop_reading(self, partition_id: int) -> None:
        self._reader.unassign(partition_id)
        if task := self.tasks.get(partition_id):
            for stage in task.stages:
                stage.close()
        self._read_ahead_errors.pop(partition_id, None)
        for table in (self.tasks, self._restorers, self._unready_since, self._retry_at):
            table.pop(partition_id, None)
