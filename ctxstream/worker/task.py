"""One input partition's task: processes records, and buffers outputs until they are committed."""

import math
import time
from bisect import bisect_left

from confluent_kafka import Message

from ctxstream.errors import CtxstreamError
from ctxstream.kafka.partition_reader import FetchResult, get_offset
from ctxstream.serialization import Decoder
from ctxstream.state.changelog_format import (
    CHECKPOINT,
    Checkpoint,
    PartitionPosition,
    Record,
    encode_json_record,
)
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.worker.batch_deserialization import BatchDeserializer, filter_replayed
from ctxstream.worker.dead_letters import DeadLetter
from ctxstream.worker.output_buffer import OutputBuffer
from ctxstream.worker.resume_validation import build_input_lost_error
from ctxstream.worker.skipped_offsets import SkippedOffsets
from ctxstream.worker.snapshot_scheduler import SnapshotPlan, SnapshotScheduler
from ctxstream.worker.stages.base import Stage

MIN_BACKLOG_RECORDS = 20_000


class PartitionTask:
    """First replays the input between its snapshots and its last commit, with outputs suppressed.

    Args:
        partition_id: The input partition.
        store: Its restored changelog.
        snapshots: The owner of its engine.
        decoder: Deserializes its messages.
        start: The checkpoint in `store`.
        only_key: If set, replay trains no other key.

    Attributes:
        has_skip_records: Every message that failed to deserialize is in `skipped`, so replay
            must deserialize all others. False for the state of algorithm version 1.
        manifest_records: Committed with the next checkpoint, even if no input comes.
        is_migrating: The task runs under the stored settings, which differ from the worker's. It
            only replays and snapshots, and then commits `manifest_records` and must be restarted.
    """

    def __init__(
        self,
        partition_id: int,
        store: SqliteStore,
        snapshots: SnapshotScheduler,
        decoder: Decoder,
        start: Checkpoint,
        only_key: str | None = None,
    ) -> None:
        self.partition_id, self.store, self.snapshots = partition_id, store, snapshots
        self.engine = snapshots.engine
        self.checkpoint = start
        self.offset = self.end_offset = start.snapshot_position.offset  # next to read; log end
        self.at_eof = self.paused = self.has_time_slice = self.is_migrating = False
        self.has_skip_records = True
        self.manifest_records: list[Record] = []
        self.output_buffer = OutputBuffer()
        self._next_buffer: OutputBuffer | None = None  # while `output_buffer` is sealed
        self.stages: list[Stage] = []
        self.skipped = SkippedOffsets(store)
        self._decoder, self._only_key = decoder, only_key
        self._record_count = start.snapshot_position.record_count

    @property
    def replaying(self) -> bool:
        """Whether the task is behind its last commit."""
        return self.offset < self.checkpoint.committed_position.offset

    @property
    def has_backlog(self) -> bool:
        """Whether the task is so far behind that throughput matters more than latency."""
        return self.end_offset - self.offset >= MIN_BACKLOG_RECORDS

    @property
    def output_byte_count(self) -> int:
        """The size of the uncommitted outputs, those of the stages included."""
        return self.output_buffer.byte_count + sum(stage.byte_count for stage in self.stages)

    @property
    def needs_input(self) -> bool:
        """False while a migrating task saves its keys."""
        return self.replaying or not self.is_migrating

    @property
    def position(self) -> PartitionPosition:
        """The position after the last processed record."""
        return self.snapshots.build_position(self.offset, self._record_count)

    @property
    def is_fully_saved(self) -> bool:
        """Whether the next owner would have no work to repeat."""
        return self.checkpoint.snapshot_position.offset == self.offset and all(
            stage.is_fully_saved for stage in self.stages
        )

    def process_fetch(self, fetched: FetchResult, free_bytes: float = math.inf) -> list[Message]:
        """Process messages until the keys grow by `free_bytes`, and return the remaining ones.

        After `RegistryUnavailableError`, read again from `offset`.
        """
        self.at_eof, remaining = False, fetched.messages
        if self.replaying:
            committed = self.checkpoint.committed_position
            replayed = remaining[: bisect_left(remaining, committed.offset, key=get_offset)]
            count = self._process_batch(replayed, free_bytes)
            remaining = remaining[count:]
            if count < len(replayed):
                return remaining
            self.offset = min(max(self.offset, fetched.next_offset), committed.offset)
            if not self.replaying:
                self._finish_replay()
        if self.is_migrating:
            return []
        if remaining and (remaining := remaining[self._process_batch(remaining, free_bytes) :]):
            return remaining
        self.offset, self.at_eof = max(self.offset, fetched.next_offset), fetched.at_eof
        return []

    def process_ahead(self, messages: list[Message]) -> None:
        """Process unread `messages` out of sequence, and skip them when the input reaches them.

        The next commit must snapshot every key, since replay cannot repeat this.
        """
        position = self.position
        self._process_batch(messages, math.inf)
        self.output_buffer.skipped_offsets.update(map(get_offset, messages))
        self.offset, self._record_count = position.offset, position.record_count
        self.snapshots.set_stream_time(position)

    def prepare(
        self, plan: SnapshotPlan, revoking: bool = False
    ) -> tuple[SnapshotPlan, Checkpoint] | None:
        """Complete `plan` with the other changelog records. None if there is nothing to commit."""
        last, snapshot_offset = self.checkpoint, plan.position.offset
        checkpoint = Checkpoint(
            last.committed_position if self.replaying else self.position,
            plan.position,
            plan.key_count,
            {key: end for key, end in last.reset_offsets.items() if end > snapshot_offset},
        )
        is_drained = last.snapshot_position.offset == last.committed_position.offset
        # The new settings apply once no replay and no purge under the stored ones remains.
        if not self.is_migrating or (is_drained and not plan.records):
            plan.records += self.manifest_records
            plan.has_manifest = True
        skipped_offsets = self.output_buffer.skipped_offsets
        plan.records += self.skipped.build_records(skipped_offsets, snapshot_offset)
        for stage in self.stages:
            plan.records += stage.prepare(self.at_eof, revoking)
        has_stage_output = any(stage.has_output for stage in self.stages)
        if checkpoint == last and not (plan.records or has_stage_output):
            self.snapshots.on_commit(plan)  # keys that are already saved spill without a commit
            return None
        plan.records.append(encode_json_record(CHECKPOINT, checkpoint))
        return plan, checkpoint

    def seal_outputs(self) -> None:
        """Keep the outputs of further input out of the prepared commit, until `on_commit`."""
        self._next_buffer = OutputBuffer()

    def unseal_outputs(self) -> None:
        """Undo `seal_outputs` after an abort: the next commit has all outputs."""
        if self._next_buffer:
            self.output_buffer.extend(self._next_buffer)
        self._next_buffer = None

    def on_commit(self, plan: SnapshotPlan, checkpoint: Checkpoint) -> None:
        """Apply the committed result of `prepare`, and discard the committed outputs."""
        next_buffer = self._next_buffer or OutputBuffer()
        self.snapshots.on_commit(plan, next_buffer.results)
        self.skipped.on_commit(plan.records)
        for stage in self.stages:
            stage.on_commit()
        self.checkpoint, self.output_buffer, self._next_buffer = checkpoint, next_buffer, None
        if plan.has_manifest:
            self.manifest_records = []

    def _process_batch(self, messages: list[Message], free_bytes: float) -> int:
        """Process a prefix of `messages`, and return its length."""
        if not messages:
            return 0
        batch = BatchDeserializer(
            self._decoder, messages, self.skipped.offsets, self.engine, free_bytes
        )
        age_seconds = time.time() - messages[0].timestamp()[1] / 1000
        if self.replaying:
            instances = filter_replayed(batch, self.checkpoint, self.engine, self._only_key)
            self._decoder.wait_for_schemas = self.has_skip_records
            try:
                self.snapshots.process(instances, age_seconds)
            finally:  # other tasks and stages share the decoder
                self._decoder.wait_for_schemas = False
            if batch.dead_letters and self.has_skip_records and not self._decoder.needs_headers:
                raise CtxstreamError(
                    f"recovery cannot read offset {batch.dead_letters[0].offset} of partition "
                    f"{self.partition_id}, which was valid before: set schema_registry_url back"
                )
        else:
            result = self.snapshots.process(batch, age_seconds, batch.read_numeric_batch())
            for stage in self.stages:
                stage.observe(result)
            buffer = self._next_buffer or self.output_buffer
            # The engine's rejections are repeatable, and move stream time, so they are replayed.
            buffer.skipped_offsets.update(each.offset for each in batch.dead_letters)
            for instance, rejection in result.rejected:
                message = messages[bisect_left(messages, instance.offset or 0, key=get_offset)]
                batch.dead_letters.append(DeadLetter.from_rejection(message, rejection))
            buffer.add(batch.message_count, result, batch.dead_letters)
        if batch.message_count:
            self._record_count += batch.message_count
            self.offset = get_offset(messages[batch.message_count - 1]) + 1
        if batch.outage:
            raise batch.outage
        return batch.message_count

    def _finish_replay(self) -> None:
        committed = self.checkpoint.committed_position
        if missing_count := committed.record_count - self._record_count:
            cause = f"{missing_count} records were compacted away"
            raise build_input_lost_error(self.partition_id, cause)
        self.snapshots.set_stream_time(committed)  # differs if an older algorithm computed it
