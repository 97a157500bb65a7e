"""The poll loop: serve rebalances, process batches, and commit at each interval."""

import logging
import time
from threading import Event

from confluent_kafka import KafkaException

from ctxstream.kafka.group_membership import GroupMembership
from ctxstream.kafka.transactional_producer import (
    CommitOutcomeUnknownError,
    TransactionAbortedError,
    TransactionalProducer,
)
from ctxstream.state.directory import StateDirectory
from ctxstream.telemetry import Health, Metrics
from ctxstream.worker.assignment import Assignment
from ctxstream.worker.broker_probe import BrokerProbe
from ctxstream.worker.commit import Committer
from ctxstream.worker.commit_reporter import CommitReporter
from ctxstream.worker.context import WorkerContext
from ctxstream.worker.task import PartitionTask

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
RESTORE_POLL_SECONDS = 0.02
OBSERVE_SECONDS = 3  # between gauge updates while nothing commits: most of the idle CPU time
SHUTDOWN_TIMEOUT_SECONDS = 20  # for the last snapshots; what they miss, the next owner replays
MAX_RETRY_FACTOR = 4  # aborted outputs this many times the size limit are not sent again as one
COMMIT, JOIN = "commit", "join the group"


class ShutdownTimeoutError(Exception):
    """The final commit did not complete within `SHUTDOWN_TIMEOUT_SECONDS`."""


class Worker:
    """One member of the consumer group. It runs until `stop` is set."""

    def __init__(
        self,
        context: WorkerContext,
        directory: StateDirectory,
        metrics: Metrics,
        health: Health,
        stop: Event,
    ) -> None:
        clients = context.cluster.clients
        self._context, self._failure_timeout = context, context.failure_timeout
        self._health, self._stop = health, stop
        self._shutdown_deadline: float | None = None
        self._reporter = CommitReporter(metrics)
        self._assignment = Assignment(context, directory, metrics)
        self._transactions = TransactionalProducer(
            clients, directory.worker_id, context.topics.record_bytes, self._wait_to_commit
        )
        self._membership = GroupMembership(
            clients, self._on_assigned, self._on_revoked, self._on_lost
        )
        self._committer = Committer(
            context, self._assignment, self._membership, self._transactions, self._reporter
        )
        self._failure_timeout.record_failure(JOIN, "no assignment has come")
        self._probe = BrokerProbe(context, self._assignment)
        self._observe_at = 0.0
        self._retry_pending = False  # outputs of an aborted transaction
        self._has_read = False  # since the last commit began

    def run(self, drain: bool) -> None:
        """Process input until stopped or, with `drain`, until the group has no lag."""
        try:
            commit_started_at = time.monotonic()
            while not self._stop.is_set():
                self._read_until_commit_due(commit_started_at)
                commit_started_at = time.monotonic()
                may_end = drain and self._assignment.caught_up
                # Only a full read polls the stages, so one comes between any two reads ahead.
                may_read_ahead, self._has_read = self._has_read and not may_end, False
                is_committed = self._commit(self._tasks, may_read_ahead=may_read_ahead)
                if is_committed and may_end and self._is_group_caught_up():
                    break
            self._shutdown_deadline = (
                self._shutdown_deadline or time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            )
            while not self._save_partitions(self._assignment.partition_ids):
                self._membership.poll(POLL_SECONDS)
        except ShutdownTimeoutError:
            log.warning("stopping before the last commit: the next owner will redo that work")
        finally:
            self._assignment.remove(self._assignment.partition_ids)
            self._membership.close()

    @property
    def _tasks(self) -> list[PartitionTask]:
        return list(self._assignment.tasks.values())

    def _read_until_commit_due(self, commit_started_at: float) -> None:
        """Process input until a further batch would delay the commit that is due.

        A backlog is read for two intervals.
        """
        interval = self._context.settings.commit_seconds
        deadline = time.monotonic() + 2 * interval
        due = commit_started_at + interval
        while (now := time.monotonic()) < deadline and not self._stop.is_set():
            self._check_liveness()
            self._membership.poll()
            max_wait = POLL_SECONDS if self._assignment.ready else RESTORE_POLL_SECONDS
            if self._retry_pending:  # so the output buffers must not grow
                self._membership.poll(min(deadline - now, max_wait))
                continue
            if self._is_commit_full():
                return
            wait = min(max(due - self._assignment.batch_seconds - now, 0), max_wait)
            has_backlog, self._has_read = self._assignment.read(wait), True
            if not has_backlog and time.monotonic() + self._assignment.batch_seconds >= due:
                return

    def _is_commit_full(self) -> bool:
        """Return whether keys must be spilled, or the outputs fill a transaction."""
        return (
            self._assignment.budget.compute_free_bytes(self._tasks) <= 0
            or self._count_output_bytes() >= self._committer.size_limit.max_bytes
        )

    def _count_output_bytes(self) -> int:
        return sum(task.output_byte_count for task in self._tasks)

    def _commit(
        self, tasks: list[PartitionTask], revoking: bool = False, may_read_ahead: bool = False
    ) -> bool:
        self._retry_pending = False
        try:
            self._transactions.connect()
            spill_bytes = self._assignment.budget.allocate_spill_bytes(tasks)
            done = self._committer.commit(tasks, spill_bytes, revoking, may_read_ahead)
        except TransactionAbortedError as error:
            log.debug("transaction aborted", extra={"cause": str(error)})
            self._failure_timeout.record_failure(COMMIT, str(error))
            self._retry_pending = True
            if self._count_output_bytes() > MAX_RETRY_FACTOR * self._committer.size_limit.max_bytes:
                self._restart_tasks()  # which produces the same outputs in smaller commits
            return False
        except CommitOutcomeUnknownError as error:
            log.warning(
                "a commit failed: restoring from the state topic", extra={"cause": str(error)}
            )
            self._failure_timeout.record_failure(COMMIT, str(error))
            self._restart_tasks()
            return False
        finally:
            self._assignment.finish_read_ahead()
        if done or self._assignment.caught_up:
            self._failure_timeout.clear_failure(COMMIT)
        if not revoking and (done or time.monotonic() >= self._observe_at):
            self._update_gauges()
        return True

    def _restart_tasks(self) -> None:
        for task in self._tasks:
            self._assignment.restart(task.partition_id)

    def _save_partitions(self, partition_ids: list[int]) -> bool:
        """Commit these partitions and snapshot all their changed keys. False if a commit fails."""
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            self._check_liveness()
            unsaved = [
                task
                for task in self._tasks
                if task.partition_id in partition_ids and not task.is_fully_saved
            ]
            if not unsaved:
                break
            if not self._commit(unsaved, revoking=True):
                return False
        return True

    def _on_assigned(self, partition_ids: list[int]) -> None:
        self._failure_timeout.clear_failure(JOIN)
        for partition_id in partition_ids:
            self._check_liveness()
            self._assignment.add(partition_id)

    def _on_revoked(self, partition_ids: list[int]) -> None:
        self._save_partitions(partition_ids)
        log.info("partitions revoked", extra={"partitions": partition_ids})
        self._assignment.remove(partition_ids)

    def _on_lost(self, partition_ids: list[int]) -> None:
        log.warning("evicted from the group", extra={"partitions": partition_ids})
        self._failure_timeout.record_failure(JOIN, "this worker was evicted")
        self._assignment.remove(partition_ids)

    def _wait_to_commit(self, cause: str) -> None:
        self._failure_timeout.record_failure(COMMIT, cause)
        self._check_liveness()

    def _check_liveness(self) -> None:
        """Record a heartbeat. Raise if the shutdown deadline or `outage_seconds` has passed."""
        if self._stop.is_set() and not self._shutdown_deadline:
            self._shutdown_deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        if self._shutdown_deadline:
            self._health.record_heartbeat("stopping")
            if time.monotonic() > self._shutdown_deadline:
                raise ShutdownTimeoutError
        elif not self._membership.joined or not self._probe.reachable:
            self._health.record_heartbeat("joining")
        elif self._assignment.is_blocked:
            self._health.record_heartbeat("blocked")
        else:
            self._health.record_heartbeat("ready" if self._assignment.ready else "restoring")
        self._probe.poll()
        self._failure_timeout.check()

    def _update_gauges(self) -> None:
        self._observe_at = time.monotonic() + OBSERVE_SECONDS
        self._reporter.close_window_if_due()
        for task in self._tasks:
            keys, lag = task.snapshots.key_count, self._assignment.get_lag(task)
            self._reporter.metrics.update_gauges(task.partition_id, task.engine, keys=keys, lag=lag)

    def _is_group_caught_up(self) -> bool:
        """Check other workers' partitions too, since they may be reassigned to this one."""
        cluster, topics = self._context.cluster, self._context.topics
        if not (self._membership.joined and self._assignment.caught_up):
            return False
        # Under repartitioning, a task at its end may not have seen the last commit's records yet.
        checked = [] if topics.sources else self._assignment.partition_ids
        try:
            is_committed = all(
                cluster.get_committed_offset(topic.name, partition_id).offset
                >= cluster.get_end_offset(topic.name, partition_id)
                for topic in (*topics.sources, topics.input)
                for partition_id in range(topic.partitions)
                if partition_id not in checked
            )
        except KafkaException:
            return False
        return is_committed and all(stage.drain() for task in self._tasks for stage in task.stages)
