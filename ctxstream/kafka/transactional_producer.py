"""Kafka transactions, with their failure modes reduced to two exceptions."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from ctxstream.errors import CtxstreamError
from ctxstream.kafka.clients import NO_REBOOTSTRAP, Clients
from ctxstream.kafka.daemon_thread import run_in_daemon_thread, wait_for_future
from ctxstream.kafka.partition_reader import get_offset

ATTEMPT_SECONDS = 2
TIMEOUT_MS = 10_000  # a dead worker's open transaction blocks readers for this long
TRANSACTIONAL_DEFAULTS = {
    **NO_REBOOTSTRAP,
    "transaction.timeout.ms": TIMEOUT_MS,
    "retry.backoff.ms": 20,
    "linger.ms": 100,  # a commit flushes at once, so this only makes requests fewer
}


class TransactionAbortedError(CtxstreamError):
    """The transaction was aborted. Its records can be sent again."""


class CommitOutcomeUnknownError(CtxstreamError):
    """The transaction may have committed. State must be restored from the broker."""


class TransactionalProducer:
    """A transactional producer that retries every retriable error.

    `name` is the suffix of the transactional id. If it is stable across restarts, the broker aborts
    an open transaction at once. `batch_bytes` is the producer's `batch.size`. `on_wait` is called
    with the cause of each wait, and may raise to end it.
    """

    def __init__(
        self, clients: Clients, name: str, batch_bytes: int, on_wait: Callable[[str], None]
    ) -> None:
        self._clients, self._name, self._on_wait = clients, name, on_wait
        self._batch_bytes = batch_bytes
        self._producer = self._create_producer()
        configured = clients.settings.kafka.get("transaction.timeout.ms")
        timeout_ms = int(configured.get_secret_value() if configured else TIMEOUT_MS)
        self.timeout_seconds = timeout_ms / 1000
        self._initialized = False
        self._excluded_seconds = 0.0
        # By partition, the offset after the last `send_in_order`.
        self.end_offsets: dict[int, int] = {}

    def connect(self) -> None:
        """Serve the client's log callbacks, and initialize transactions once."""
        with self._replace_producer_on_error():
            self._producer.poll(0)
            if not self._initialized:
                self._retry(self._producer.init_transactions)
                self._initialized = True

    @contextmanager
    def open_transaction(
        self, while_committing: Callable[[], None] | None = None
    ) -> Iterator[None]:
        """Commit the records that the block sends.

        Args:
            while_committing: Called at most once, after the block, while another thread commits.
                It must not use this producer.

        Raises:
            TransactionAbortedError: Nothing was committed.
            CommitOutcomeUnknownError: The producer was replaced during the commit.
        """
        self.connect()
        try:
            self._producer.begin_transaction()
            yield
            self._retry(self._producer.commit_transaction, while_committing)
        except KafkaException as error:
            with self._replace_producer_on_error():
                self._retry(self._producer.abort_transaction)
            self._clients.raise_if_fatal(error.args[0])
            raise TransactionAbortedError(self._clients.format_error(error)) from None

    def read_clock(self) -> float:
        """Return monotonic seconds, without those by which `while_committing` outlasted commits."""
        return time.monotonic() - self._excluded_seconds

    def send_all(self, topic: str, records: Iterable[tuple[str | bytes, bytes]]) -> None:
        """Send (key, value) pairs, partitioned by key."""
        produce = self._producer.produce
        for key, value in records:
            try:
                produce(topic, value, key)
            except BufferError:
                self.send(topic, key, value)

    def send_in_order(
        self, topic: str, partition: int, records: Iterable[tuple[bytes, bytes | None]]
    ) -> None:
        """Send to one partition, and record the offset after the last record in `end_offsets`."""
        *first, last = records
        for key, value in first:
            self.send(topic, key, value, partition=partition)
        self.send(topic, *last, partition=partition, on_delivery=self._record_end_offset)

    def send(
        self, topic: str, key: str | bytes | None, value: bytes | None, **options: Any
    ) -> None:
        """Send one record, blocking while the producer's queue is full."""
        while True:
            try:
                return self._producer.produce(topic, value, key, **options)
            except BufferError:
                self._on_wait("the producer's queue is full")
                self._producer.flush(0.05)

    def send_offsets(self, offsets: list[TopicPartition], group_metadata: object) -> None:
        """Add consumer offsets to the transaction, fenced by `group_metadata`."""
        send = self._producer.send_offsets_to_transaction
        self._retry(lambda timeout: send(offsets, group_metadata, timeout))

    def _record_end_offset(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self.end_offsets[message.partition() or 0] = get_offset(message) + 1

    def _retry(
        self, call: Callable[[float], None], while_waiting: Callable[[], None] | None = None
    ) -> None:
        # By then the broker has aborted the transaction, and the producer may be unusable.
        deadline = time.monotonic() + self.timeout_seconds + 5
        while True:
            attempt = run_in_daemon_thread(partial(call, ATTEMPT_SECONDS))
            if while_waiting:
                self._run_concurrently(attempt, while_waiting)
                while_waiting = None
            while not wait_for_future(attempt, ATTEMPT_SECONDS):
                self._wait("the transaction coordinator does not answer", deadline)
            try:
                return attempt.result()
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
                self._wait(self._clients.format_error(error), deadline)
                self._producer.poll(0.05)

    def _run_concurrently(self, attempt: Future[None], function: Callable[[], None]) -> None:
        end_times: list[float] = []
        attempt.add_done_callback(lambda _: end_times.append(time.monotonic()))
        with self._clients.translate_kafka_errors():  # which are no failure of the transaction
            function()
        if end_times:
            self._excluded_seconds += time.monotonic() - end_times[0]

    def _wait(self, cause: str, deadline: float) -> None:
        self._on_wait(cause)
        if time.monotonic() > deadline:
            self._replace_producer(cause)

    @contextmanager
    def _replace_producer_on_error(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._clients.raise_if_fatal(error.args[0])
            self._replace_producer(self._clients.format_error(error))

    def _replace_producer(self, cause: str) -> NoReturn:
        # The old name may be another worker's too, and the two would fence each other in turn.
        self._name = uuid.uuid4().hex
        self._producer, self._initialized = self._create_producer(), False
        raise CommitOutcomeUnknownError(cause) from None

    def _create_producer(self) -> Producer:
        return self._clients.create_producer(
            TRANSACTIONAL_DEFAULTS
            | {
                "transactional.id": f"{self._clients.settings.group_id}-{self._name}",
                "batch.size": self._batch_bytes,
                "message.max.bytes": 1_000_000_000,  # callers keep to each topic's own limit
            }
        )
