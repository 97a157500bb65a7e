"""Builds librdkafka clients, and redacts secrets in their log lines and errors."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from ctxstream.errors import CtxstreamError, UsageError
from ctxstream.kafka.oauth import load_token_callback
from ctxstream.settings.kafka import KafkaSettings

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())

Properties = Mapping[str, Any]

LOG_INTERVAL_SECONDS = 10  # between two lines of one kind: each client logs each failed connection
SECRET_PROPERTY = re.compile(r"pass|secret|token|jaas|key\.pem|oauthbearer\.config")
# Failures that last until an operator acts.
FATAL_ERROR_CODES = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.FENCED_INSTANCE_ID,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
NO_TOKEN_ERROR_CODE = KafkaError.SASL_AUTHENTICATION_FAILED
COMMON_DEFAULTS: Properties = {
    "client.id": "ctxstream",
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 2000,
    "socket.keepalive.enable": True,
}
# A client that re-bootstraps during an outage waits indefinitely for its previous group
# coordinator. Clients with this property are replaced when they time out instead.
NO_REBOOTSTRAP: Properties = {"metadata.recovery.strategy": "none"}
PRODUCER_DEFAULTS: Properties = {
    "enable.idempotence": True,
    "compression.type": "lz4",
    "partitioner": "murmur2_random",  # Java's, so a key lands where other producers put it
}
CONSUMER_DEFAULTS: Properties = {
    "group.protocol": "classic",  # the other would let a stalled worker keep its partitions
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "fetch.queue.backoff.ms": 10,  # the default, a second, starves a fast consumer
}


class Clients:
    """A client factory.

    The user's `kafka` properties take precedence over a caller's `defaults`, which take precedence
    over this module's.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.last_error: KafkaError | None = None  # of a connection; clients report it in `poll`
        self._properties = {
            name: value.get_secret_value() for name, value in settings.kafka.items()
        }
        secrets = (
            value for name, value in self._properties.items() if SECRET_PROPERTY.search(name)
        )
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        provider = settings.oauth_token_provider
        self._oauth = {"oauth_cb": load_token_callback(provider)} if provider else {}
        self._suppressed_until: dict[tuple[str, int], float] = {}

    def create_producer(self, defaults: Properties | None = None) -> Producer:
        """Create an idempotent producer."""
        return self._build_client(Producer, {**PRODUCER_DEFAULTS, **(defaults or {})})

    def create_consumer(self, defaults: Properties | None = None) -> Consumer:
        """Create a `read_committed` consumer. It joins the group only if it subscribes."""
        group = {"group.id": self.settings.group_id}
        return self._build_client(Consumer, {**CONSUMER_DEFAULTS, **group, **(defaults or {})})

    def create_admin_client(self) -> AdminClient:
        """Create an admin client."""
        return self._build_client(AdminClient, NO_REBOOTSTRAP)

    def format_error(self, error: Exception | KafkaError | str) -> str:
        """Return a client error's message, with secrets redacted."""
        cause = error.args[0] if isinstance(error, KafkaException) else error
        text = cause.str() if isinstance(cause, KafkaError) else str(cause)
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text

    @contextmanager
    def translate_kafka_errors(self) -> Iterator[None]:
        """Convert an unhandled `KafkaException` to `CtxstreamError`."""
        try:
            yield
        except KafkaException as error:
            raise CtxstreamError(f"Kafka failed: {self.format_error(error)}") from None

    def raise_if_fatal(self, error: KafkaError) -> None:
        """Raise `CtxstreamError` if retrying cannot clear `error`."""
        if error.code() in FATAL_ERROR_CODES:
            raise CtxstreamError(f"Kafka refuses: {self.format_error(error)}")

    def log(self, level: int, _format: str, facility: str, _client: str, text: str) -> None:
        """Implement the part of `logging.Logger` that librdkafka calls, with a rate limit."""
        # Every client gets all of the user's properties, and would warn of those for other kinds.
        if facility == "CONFWARN" and "will be ignored" in text:
            return
        if level > logging.DEBUG:
            if time.monotonic() < self._suppressed_until.get((facility, level), 0):
                return
            self._suppressed_until[facility, level] = time.monotonic() + LOG_INTERVAL_SECONDS
        log.log(min(level, logging.WARNING), "kafka: %s", self.format_error(text))

    def _record_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # which carries no cause
            self.last_error = error

    def _build_client[Client](
        self, client_type: Callable[[dict[str, Any]], Client], defaults: Properties
    ) -> Client:
        fixed_properties = {
            "bootstrap.servers": self.settings.bootstrap_servers,
            "logger": self,
            "error_cb": self._record_error,
            **self._oauth,
        }
        try:
            return client_type(
                {**COMMON_DEFAULTS, **defaults, **self._properties, **fixed_properties}
            )
        except (KafkaException, TypeError, ValueError) as error:
            cause = self.format_error(error)
            if isinstance(error, KafkaException) and error.args[0].code() == NO_TOKEN_ERROR_CODE:
                raise CtxstreamError(f"oauth_token_provider gave no token: {cause}") from None
            raise UsageError(f"wrong Kafka property: {cause}") from None
