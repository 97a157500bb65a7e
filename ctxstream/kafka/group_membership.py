"""Consumer group membership.

The member consumes no records: a `PartitionReader` does. So a rebalance cannot interrupt a batch,
and a worker can pause reading for any time without being evicted.
"""

from collections.abc import Callable

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from ctxstream.errors import CtxstreamError
from ctxstream.kafka.clients import Clients
from ctxstream.kafka.daemon_thread import close_consumer

MEMBER_DEFAULTS = {
    "partition.assignment.strategy": "cooperative-sticky",  # moves as little state as it can
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "max.partition.fetch.bytes": 1024,
}

Listener = Callable[[list[int]], None]


class GroupMembership:
    """Group membership with rebalance listeners, which `poll` calls with partition ids.

    A commit can succeed in `on_revoked`, and never in `on_lost`.
    """

    def __init__(
        self, clients: Clients, on_assigned: Listener, on_revoked: Listener, on_lost: Listener
    ) -> None:
        self._clients = clients
        self._assigned_listener, self._revoked_listener, self._lost_listener = (
            on_assigned,
            on_revoked,
            on_lost,
        )
        self._closing = False
        self.joined = False
        self._consumer = clients.create_consumer(MEMBER_DEFAULTS)
        self._consumer.subscribe(
            [clients.settings.task_topic],
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_lost,
        )

    def poll(self, timeout: float = 0) -> None:
        """Serve rebalance callbacks. Raises `CtxstreamError` on a fatal client error."""
        message = self._consumer.poll(timeout)
        if message is not None and (error := message.error()) is not None:
            self._clients.raise_if_fatal(error)
            if error.code() == KafkaError._FATAL:  # the client will never join again
                raise CtxstreamError(
                    f"cannot stay in the group: {self._clients.format_error(error)}"
                )

    def get_group_metadata(self) -> object | None:
        """Return the metadata that fences a former member's transaction. None once evicted."""
        metadata: object = self._consumer.consumer_group_metadata()
        # An evicted client blanks its member id, and brokers do not check a commit without one.
        return metadata if self._consumer.memberid() else None

    def close(self) -> None:
        """Leave the group without calling the listeners."""
        self._closing = True
        close_consumer(self._consumer)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._closing:
            return
        paused = [TopicPartition(p.topic, p.partition, OFFSET_END) for p in partitions]
        consumer.incremental_assign(paused)
        consumer.pause(paused)
        self.joined = True
        self._assigned_listener([p.partition for p in partitions])

    def _on_revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        if not self._closing:
            self._revoked_listener([p.partition for p in partitions])

    def _on_lost(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.joined = False
        if not self._closing:
            self._lost_listener([p.partition for p in partitions])
