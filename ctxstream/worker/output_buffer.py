"""The outputs that a task publishes at its next commit."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from ctxstream.kafka.transactional_producer import TransactionalProducer
from ctxstream.serialization import BINARY_KEY_PREFIX, encode, encode_lines, parse_key
from ctxstream.settings import Settings
from ctxstream.types import BatchResult, Change, Identified
from ctxstream.worker.dead_letters import DeadLetter
from ctxstream.worker.topics import Topics


class OutputBuffer:
    """Holds outputs until they are committed. After an abort they are sent again unchanged."""

    def __init__(self) -> None:
        self.record_count = 0  # of the input
        self.results: list[BatchResult] = []  # without their predictions and rows
        self.dead_letters: list[DeadLetter] = []
        self.skipped_offsets: set[int] = set()  # for `SkippedOffsets`
        self.byte_count = 0  # of the predictions and dead letters, uncompressed
        self._predictions: list[
            tuple[list[str | bytes], bytes]
        ] = []  # by batch: keys, and a line each

    def add(self, record_count: int, result: BatchResult, dead_letters: list[DeadLetter]) -> None:
        """Add a batch's outputs. Predictions are encoded at once, while in the CPU cache."""
        keys: list[Any] = result.rows.keys if result.predictions else []
        if BINARY_KEY_PREFIX in "".join(keys):  # other names are their own message keys
            keys = list(map(parse_key, keys))
        lines = encode_lines(result.predictions)
        self._predictions.append((keys, lines))
        self.byte_count += len(lines) + sum(len(letter.message) for letter in dead_letters)
        self.record_count += record_count
        self.results.append(replace(result, predictions=[], rows=None))
        self.dead_letters += sorted(dead_letters, key=attrgetter("offset"))

    def extend(self, other: OutputBuffer) -> None:
        """Add the outputs of `other`, which follow these."""
        self._predictions += other._predictions
        self.byte_count += other.byte_count
        self.record_count += other.record_count
        self.results += other.results
        self.dead_letters += other.dead_letters
        self.skipped_offsets |= other.skipped_offsets

    @property
    def events(self) -> list[Change | Identified]:
        return [event for result in self.results for event in result.events]

    def iter_predictions(self) -> Iterator[Iterator[tuple[str | bytes, bytes]]]:
        """Yield each batch's encoded (key, value) pairs."""
        for keys, lines in self._predictions:
            yield zip(keys, lines.split(b"\n"), strict=False)  # the last line ends too

    def send(self, producer: TransactionalProducer, settings: Settings, topics: Topics) -> None:
        """Send every output in the open transaction of `producer`."""
        for batch in self.iter_predictions():
            producer.send_all(settings.predictions_topic, batch)
        producer.send_all(
            settings.changes_topic, ((parse_key(e.key), encode(e)) for e in self.events)
        )
        for letter in self.dead_letters:
            for key, value, headers in letter.split_records(topics.dead_letter_bytes):
                producer.send(settings.dead_letter_topic, key, value, headers=headers)
