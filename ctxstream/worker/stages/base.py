"""The contract between a task and its stages."""

from confluent_kafka import TopicPartition

from ctxstream.kafka.transactional_producer import TransactionalProducer
from ctxstream.state.changelog_format import Record
from ctxstream.types import BatchResult

# The stages that exist once in a group belong to the task of this partition.
SINGLETON_PARTITION = 0


class Stage:
    """Extra work of one task, committed in the task's transactions.

    A stage keeps its state as records in the task's changelog partition, so it is restored,
    moved and fenced with the task. Only `drain` may block. Every method defaults to doing nothing.
    """

    @property
    def has_output(self) -> bool:
        """Whether the task must commit, even if `prepare` returned no record."""
        return False

    @property
    def is_fully_saved(self) -> bool:
        """Whether a next owner would have no work of this stage to repeat."""
        return True

    @property
    def byte_count(self) -> int:
        """The size of the uncommitted outputs, which counts towards the limit of a commit."""
        return 0

    @property
    def lag(self) -> int:
        """The input offsets that this stage has yet to commit."""
        return 0

    def observe(self, result: BatchResult) -> None:
        """Receive the result of one batch of the task. Not called during recovery.

        A batch that comes between `prepare` and `on_commit` belongs to the next commit.
        """

    def poll(self) -> bool:
        """Process one batch of the stage's own input. Return True if more is waiting."""
        return False

    def prepare(self, at_eof: bool, revoking: bool) -> list[Record]:
        """Return the changelog records of the next commit. Called again after an abort.

        Args:
            at_eof: The task has processed all of its input.
            revoking: The task is about to be closed.
        """
        return []

    def send(self, producer: TransactionalProducer) -> None:
        """Send the prepared outputs in the open transaction."""

    def list_offsets(self) -> list[TopicPartition]:
        """Return the consumer group offsets to commit with the prepared outputs."""
        return []

    def on_commit(self) -> None:
        """Discard the prepared outputs, which are now committed."""

    def drain(self) -> bool:
        """Complete the work at the end of all input. Called until it returns True."""
        return True

    def close(self) -> None:
        """Stop reading. Uncommitted work is discarded."""
