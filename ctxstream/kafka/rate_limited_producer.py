"""The producer behind `ctxstream replay`."""

import math
import time

from confluent_kafka import KafkaError, KafkaException, Message

from ctxstream.errors import CtxstreamError
from ctxstream.kafka.admin import Cluster
from ctxstream.kafka.clients import Clients
from ctxstream.settings.kafka import KafkaSettings

MAX_BURST_SIZE = 4096
_BURST_INTERVAL_SECONDS = 0.01  # with a rate limit, events are sent in bursts this far apart
_FLUSH_TIMEOUT_SECONDS = 0.1  # short, since the client ignores Ctrl-C while it blocks


class RateLimitedProducer:
    """An idempotent producer that stops at the first failure, so that no key's rows have a gap.

    It writes to the first input topic, at `rate` records a second if that is set. Its methods
    raise `CtxstreamError` once a record cannot be delivered.
    """

    def __init__(self, settings: KafkaSettings, rate: float | None) -> None:
        self.sent_count = 0
        self._clients = Clients(settings)
        self._topic = Cluster(self._clients).ensure_topic(settings.input_topics[0]).name
        self._failure: KafkaError | None = None
        self._producer = self._clients.create_producer(
            {
                "delivery.report.only.error": True,
                "on_delivery": self._on_delivery_failure,
                "enable.gapless.guarantee": True,
                "message.timeout.ms": math.ceil(settings.broker_timeout_seconds * 1000),
                "queue.buffering.max.kbytes": 65_536,
            }
        )
        self._rate = rate
        self._burst_size = math.ceil(rate * _BURST_INTERVAL_SECONDS) if rate else MAX_BURST_SIZE
        self._next_send_time = time.monotonic()

    def send(self, keys: list[bytes], values: list[bytes]) -> None:
        """Send the records in order, blocking for the rate limit or a full queue."""
        produce, topic = self._producer.produce, self._topic
        for start in range(0, len(values), self._burst_size):
            burst = values[start : start + self._burst_size]
            self._wait_for_rate_limit(len(burst))
            for key, value in zip(keys[start : start + self._burst_size], burst, strict=True):
                while True:
                    try:
                        produce(topic, value, key)
                        break
                    except BufferError:
                        self._poll(_BURST_INTERVAL_SECONDS)
                    except KafkaException as error:
                        raise self._build_delivery_error(error) from None
            self.sent_count += len(burst)
            self._poll(0)

    def flush(self) -> int:
        """Block until every record is acknowledged, and return `sent_count`."""
        while len(self._producer):
            self._poll(_FLUSH_TIMEOUT_SECONDS, flush=True)
        return self.sent_count

    def _wait_for_rate_limit(self, count: int) -> None:
        if self._rate:
            now = time.monotonic()
            time.sleep(max(0, self._next_send_time - now))
            # After a stall, catch up by one second at most.
            self._next_send_time = max(self._next_send_time, now - 1) + count / self._rate

    def _poll(self, seconds: float, flush: bool = False) -> None:
        try:
            (self._producer.flush if flush else self._producer.poll)(seconds)
        except KafkaException as error:
            raise self._build_delivery_error(error) from None
        if self._failure:
            raise self._build_delivery_error(self._failure)

    def _on_delivery_failure(self, error: KafkaError | None, _: Message) -> None:
        self._failure = self._failure or error

    def _build_delivery_error(self, error: KafkaError | KafkaException) -> CtxstreamError:
        reason = self._clients.format_error(self._failure or error)
        return CtxstreamError(f"not every event reached {self._topic}: {reason}")
