"""Reads partitions from explicit offsets, outside any consumer group."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse, groupby

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from ctxstream.errors import CtxstreamError
from ctxstream.kafka.clients import Clients, Properties
from ctxstream.kafka.daemon_thread import close_consumer

READER_DEFAULTS = {
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "fetch.wait.max.ms": 50,  # a partition that is newly assigned waits for the fetch in flight
    "fetch.min.bytes": 24_576,  # or a worker that keeps up makes hundreds of tiny fetches a second
    # Partitions share one queue. A short one keeps a busy partition from delaying the others.
    # Leave the fetch size alone: only the first partition of a fetch gets a batch larger than it.
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 32_768,
}


@dataclass
class FetchResult:
    """The records and events that one read returned for one partition."""

    messages: list[Message] = field(default_factory=list)
    next_offset: int = 0  # nothing is left to read below it; transaction markers take offsets too
    at_eof: bool = False
    error: KafkaError | None = None

    def add(self, run: list[Message]) -> None:
        """Add records, interleaved with the client's error and end-of-partition events."""
        events = list(filter(Message.error, run))
        if records := list(filterfalse(Message.error, run)) if events else run:
            self.messages += records
            self.next_offset, self.at_eof = get_offset(records[-1]) + 1, False
        for event in events:
            if (error := event.error()) and error.code() != KafkaError._PARTITION_EOF:
                self.error = error
            elif get_offset(event) >= self.next_offset:
                self.next_offset, self.at_eof = get_offset(event), True


class PartitionReader:
    """Reads at most one topic at a time for each partition id.

    Args:
        clients: Builds the consumer.
        topics: The topics that will be assigned. Their metadata is fetched at once, because
            the client would otherwise wait up to a second after the first assignment.
        properties: librdkafka properties that override `READER_DEFAULTS`.
    """

    def __init__(
        self, clients: Clients, topics: Iterable[str], properties: Properties | None = None
    ) -> None:
        self._clients = clients
        self._consumer = clients.create_consumer({**READER_DEFAULTS, **(properties or {})})
        self._assigned: dict[int, TopicPartition] = {}
        self._pushed_back: dict[int, FetchResult] = {}
        for topic in topics:
            self._consumer.list_topics(topic, clients.settings.broker_timeout_seconds)

    def assign(self, topic: str, partition: int, offset: int) -> None:
        """Read `partition` of `topic` from `offset`, replacing any assignment of that id."""
        self.unassign(partition)
        self._assigned[partition] = TopicPartition(topic, partition, offset)
        self._consumer.incremental_assign([self._assigned[partition]])

    def unassign(self, partition: int) -> None:
        """Stop reading `partition`, and discard its prefetched records."""
        self._pushed_back.pop(partition, None)
        if assigned := self._assigned.pop(partition, None):
            self._consumer.incremental_unassign([assigned])

    def is_assigned(self, partition: int) -> bool:
        """Return whether `partition` is being read."""
        return partition in self._assigned

    def get_end_offset(self, partition: int) -> int:
        """Return the high watermark as of the last fetch, negative before the first."""
        if assigned := self._assigned.get(partition):
            return self._consumer.get_watermark_offsets(assigned, cached=True)[1]
        return -1

    def push_back(self, partition: int, fetched: FetchResult) -> None:
        """Make the next `read` return `fetched`, the unprocessed rest of the last one."""
        self._pushed_back[partition] = fetched

    def read(self, limit: int, timeout: float) -> dict[int, FetchResult]:
        """Block for `limit` records or `timeout` seconds, and return them by partition id."""
        if pushed_back := self._pushed_back:
            self._pushed_back = {}
            return pushed_back
        found: dict[int | None, FetchResult] = {}
        for partition, run in groupby(self._consumer.consume(limit, timeout), Message.partition):
            if partition not in found:
                found[partition] = FetchResult()
            found[partition].add(list(run))
        for fetched in found.values():
            if fetched.error is not None:
                self._clients.raise_if_fatal(fetched.error)
        return {
            partition_id: found[partition_id]
            for partition_id in self._assigned
            if partition_id in found
        }

    def scan(self, topic: str, partition: int, start: int, end: int) -> Iterator[Message]:
        """Yield every committed record from offset `start` up to `end`, blocking as needed."""
        self.assign(topic, partition, start)
        # Long enough for an open transaction to time out.
        timeout_seconds = 3 * self._clients.settings.broker_timeout_seconds
        deadline = time.monotonic() + timeout_seconds
        while start < end:
            if fetched := self.read(1000, 0.02).get(partition):
                if fetched.error is not None:
                    raise KafkaException(fetched.error)
                yield from (message for message in fetched.messages if get_offset(message) < end)
                start, deadline = fetched.next_offset, time.monotonic() + timeout_seconds
            elif time.monotonic() > deadline:
                raise CtxstreamError(f"partition {partition} of {topic} is stuck at offset {start}")
        self.unassign(partition)

    def close(self) -> None:
        """Close the consumer, with a timeout."""
        close_consumer(self._consumer)


def get_offset(message: Message) -> int:
    """Return the offset of `message`."""
    return message.offset() or 0  # None only for an error that is not about a partition
