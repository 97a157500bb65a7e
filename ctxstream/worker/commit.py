"""The commit protocol, in order. The exactly-once guarantee depends on this order."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from confluent_kafka import KafkaException, TopicPartition

from ctxstream.kafka.group_membership import GroupMembership
from ctxstream.kafka.transactional_producer import TransactionAbortedError, TransactionalProducer
from ctxstream.state.changelog_format import Checkpoint
from ctxstream.worker.assignment import Assignment
from ctxstream.worker.commit_reporter import CommitReporter
from ctxstream.worker.commit_size import CommitSizeLimit
from ctxstream.worker.context import WorkerContext
from ctxstream.worker.resume_validation import OFFSET_METADATA
from ctxstream.worker.snapshot_scheduler import SnapshotPlan
from ctxstream.worker.task import PartitionTask
from ctxstream.worker.topics import check_topic_unchanged

# While the worker keeps up, a commit snapshots too few of a cycle's keys to delay its outputs.
CYCLE_COMMIT_COUNT = 64
MAX_CYCLE_BYTES_PER_COMMIT = 2 << 20

PreparedTasks = list[tuple[PartitionTask, SnapshotPlan, Checkpoint]]


class Committer:
    """Commits the work of several tasks in one transaction."""

    def __init__(
        self,
        context: WorkerContext,
        assignment: Assignment,
        membership: GroupMembership,
        transactions: TransactionalProducer,
        reporter: CommitReporter,
    ) -> None:
        self._settings, self._topics = context.settings, context.topics
        self._assignment, self._membership = assignment, membership
        self._transactions, self._reporter = transactions, reporter
        self._cluster = context.cluster
        self.size_limit = CommitSizeLimit(transactions.timeout_seconds)

    def commit(
        self,
        tasks: Sequence[PartitionTask],
        spill_bytes: Mapping[int, int],
        revoking: bool,
        may_read_ahead: bool,
    ) -> bool:
        """Commit the outputs, snapshots and offsets of `tasks`. Return False if there are none.

        With `may_read_ahead`, the next batch is processed while the broker commits. Its outputs
        belong to the next transaction, exactly as if it had been processed afterwards.

        Raises:
            TransactionAbortedError: The same outputs can be sent again.
            CommitOutcomeUnknownError: The tasks must be restored from the state topic.
        """
        read_clock = self._transactions.read_clock
        started = read_clock()
        # 1. Snapshot keys as they are now, which is exactly as of the offsets below.
        prepared = self._prepare(tasks, spill_bytes, revoking)
        if not prepared:
            return False
        snapshot_seconds = read_clock() - started
        if any(task.snapshots.has_new_keys for task in tasks):
            self._check_partition_count()
            for task in tasks:
                task.snapshots.has_new_keys = False
        if (group_metadata := self._membership.get_group_metadata()) is None:
            raise TransactionAbortedError("this worker is no longer in the group")

        # 2. Outputs, snapshots and offsets commit together or not at all.
        byte_count = sum(t.output_byte_count + plan.byte_count for t, plan, _ in prepared)
        with (
            self._open_read_ahead(prepared, may_read_ahead) as read_ahead,
            self.size_limit.measure(byte_count, read_clock),
            self._transactions.open_transaction(read_ahead),
        ):
            for task, plan, _ in prepared:
                task.output_buffer.send(self._transactions, self._settings, self._topics)
                for stage in task.stages:
                    stage.send(self._transactions)
                self._transactions.send_in_order(
                    self._topics.state.name, task.partition_id, plan.records
                )
            # The broker refuses these from a former member, and with them all the rest.
            self._transactions.send_offsets(self._build_offsets(prepared), group_metadata)
        committed = read_clock()

        # 3. Only committed work reaches the metrics and the disk, or leaves memory.
        for task, plan, checkpoint in prepared:
            self._reporter.on_commit(task, checkpoint)
            task.on_commit(plan, checkpoint)
            with self._assignment.rebuild_on_corruption(task.partition_id):
                task.store.write(plan.records, self._transactions.end_offsets[task.partition_id])
        self._reporter.metrics.commit_seconds.observe(committed - started - snapshot_seconds)
        if any(plan.saved_keys for _, plan, _ in prepared):
            snapshot_seconds += read_clock() - committed
            self._reporter.metrics.snapshot_seconds.observe(snapshot_seconds)
        return True

    def _prepare(
        self, tasks: Sequence[PartitionTask], spill_bytes: Mapping[int, int], revoking: bool
    ) -> PreparedTasks:
        for task in tasks:
            # A cycle would only prolong a replay, and a time slice ends with a cycle.
            if revoking or not (task.replaying or task.has_time_slice):
                urgent = revoking or task.is_migrating
                task.snapshots.start_cycle_if_due(task.position, urgent)
        writers = [t for t in tasks if t.snapshots.in_cycle or spill_bytes[t.partition_id]]
        share = 1 / max(len(writers), 1)
        prepared = []
        for task in tasks:
            with self._assignment.rebuild_on_corruption(task.partition_id):
                is_urgent = revoking or task.is_migrating or task.has_backlog
                cycle_bytes = min(
                    1 + task.engine.nbytes / CYCLE_COMMIT_COUNT, share * MAX_CYCLE_BYTES_PER_COMMIT
                )
                plan = task.snapshots.build_plan(
                    math.inf if is_urgent else cycle_bytes,
                    spill_bytes[task.partition_id],
                    share * self.size_limit.max_bytes,
                )
                if state := task.prepare(plan, revoking):
                    prepared.append((task, *state))
        return prepared

    @contextmanager
    def _open_read_ahead(
        self, prepared: PreparedTasks, is_allowed: bool
    ) -> Iterator[Callable[[], None] | None]:
        """Yield the function that processes the next batch, or None if that batch must wait."""
        # The batch could need a key that step 3 evicts from memory or deletes from the disk.
        if not is_allowed or any(plan.removes_keys for _, plan, _ in prepared):
            yield None
            return
        for task, _, _ in prepared:
            task.seal_outputs()
        try:
            yield self._assignment.read_ahead
        except TransactionAbortedError:
            for task, _, _ in prepared:
                task.unseal_outputs()
            raise

    def _check_partition_count(self) -> None:
        """A new key may be an old one that moved. It must not be committed as trial 1."""
        try:
            check_topic_unchanged(self._cluster, self._topics.input, fixed_partitions=True)
        except KafkaException as error:
            raise TransactionAbortedError(self._cluster.clients.format_error(error)) from None

    def _build_offsets(self, prepared: PreparedTasks) -> list[TopicPartition]:
        topic = self._topics.input.name
        stages = [stage for task, _, _ in prepared for stage in task.stages]
        return [offset for stage in stages for offset in stage.list_offsets()] + [
            TopicPartition(
                topic, task.partition_id, checkpoint.committed_position.offset, OFFSET_METADATA
            )
            for task, _, checkpoint in prepared
        ]
