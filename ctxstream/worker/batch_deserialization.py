"""Deserializes a batch of Kafka messages to instances."""

from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property
from typing import cast

from confluent_kafka import Message

from ctxstream.engine import Engine, NumericBatch
from ctxstream.serialization import Decoder, RegistryUnavailableError, format_key
from ctxstream.state.changelog_format import Checkpoint
from ctxstream.types import Instance, InvalidRecordError
from ctxstream.worker.dead_letters import DeadLetter, read_headers

# A model grows for new features only after its batch is read, so input bytes count in advance.
STATE_BYTES_PER_INPUT_BYTE = 16
MIN_SPECIALIZED_BATCH = 32  # messages; fewer would not repay the sampling
SAMPLE_COUNT = 8  # roughly the most that are read; late labels have no features
MAX_MISS_SHARE = 0.125  # of a batch; a message that the specialized decoder misses is parsed twice


class BatchDeserializer:
    """A single-use iterator of instances that collects dead letters.

    Each instance's features are released when the next is requested, so that a batch reuses
    memory that is already in the CPU cache.

    Args:
        decoder: Deserializes one message.
        messages: The batch.
        skipped_offsets: Messages at these offsets are consumed without any effect.
        engine: The consumer of the instances.
        free_bytes: Iteration stops once the keys of `engine` have grown by this much.

    Attributes:
        message_count: After iteration, the number of messages consumed.
        outage: The registry error that stopped iteration, if any.
    """

    def __init__(
        self,
        decoder: Decoder,
        messages: Sequence[Message],
        skipped_offsets: Set[int],
        engine: Engine,
        free_bytes: float,
    ) -> None:
        self._decoder, self._messages, self._skipped_offsets = decoder, messages, skipped_offsets
        self._engine, self._max_bytes = engine, engine.nbytes + free_bytes
        self.message_count = len(messages)
        self.dead_letters: list[DeadLetter] = []
        self.outage: RegistryUnavailableError | None = None

    def __iter__(self) -> Iterator[Instance]:
        max_misses = int(MAX_MISS_SHARE * len(self._messages))
        decode = self._decoder.specialize(self._common_names, max_misses)
        skipped_offsets, needs_headers = self._skipped_offsets, self._decoder.needs_headers
        engine, max_bytes = self._engine, int(min(self._max_bytes, 2**62))
        for message in self._messages:
            offset = message.offset()
            if skipped_offsets and offset in skipped_offsets:
                continue
            headers = read_headers(message) if needs_headers else None
            try:
                instance = decode(
                    message.key(), message.value(), offset, message.timestamp()[1], headers
                )
            except InvalidRecordError as rejection:
                self.dead_letters.append(DeadLetter.from_rejection(message, rejection))
                continue
            except RegistryUnavailableError as outage:  # the engine must finish its batch
                self.message_count, self.outage = self._messages.index(message), outage
                return
            yield instance
            instance.features = None
            max_bytes -= STATE_BYTES_PER_INPUT_BYTE * len(message)
            if engine.nbytes > max_bytes:
                self.message_count = self._messages.index(message) + 1
                return

    def read_numeric_batch(self) -> NumericBatch | None:
        """Return all messages in columns, or None unless they are numeric events of loaded keys."""
        if self._skipped_offsets or not self._common_names:
            return None
        # Most batches that do not qualify show it at once.
        return self._read_columns(self._messages[:1]) and self._read_columns(self._messages)

    def _read_columns(self, messages: Sequence[Message]) -> NumericBatch | None:
        try:
            keys = list(map(format_key, map(Message.key, messages)))
        except InvalidRecordError:
            return None
        if not all(map(self._engine.keys.__contains__, keys)):
            return None
        events = self._decoder.decode_numeric(
            list(map(Message.value, messages)), self._common_names
        )
        if events is None:
            return None
        offsets = cast("list[int]", list(map(Message.offset, messages)))
        timestamps = [message.timestamp()[1] for message in messages]
        return NumericBatch(*events, keys, offsets, timestamps)

    @cached_property
    def _common_names(self) -> tuple[str, ...]:
        if (count := len(self._messages)) < MIN_SPECIALIZED_BATCH:
            return ()
        step = count // SAMPLE_COUNT | 1  # odd, since instances and labels may alternate
        return self._decoder.find_common_names(map(Message.value, self._messages[::step]))


def filter_replayed(
    instances: Iterable[Instance], checkpoint: Checkpoint, engine: Engine, only_key: str | None
) -> Iterable[Instance]:
    """Drop the instances of keys that were reset later and, with `only_key`, of other keys.

    A dropped instance still advances the stream time of `engine`.
    """
    reset_offsets = checkpoint.reset_offsets

    def is_replayed(instance: Instance) -> bool:
        key = instance.key
        if only_key in (None, key) and (instance.offset or 0) >= reset_offsets.get(key, 0):
            return True
        if instance.timestamp is not None:
            engine.advance_time(instance.timestamp)
        return False

    return filter(is_replayed, instances) if reset_offsets or only_key is not None else instances
