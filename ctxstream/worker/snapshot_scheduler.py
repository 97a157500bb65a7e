"""Selects the keys that a commit snapshots, spills from memory, or purges.

Snapshots are taken in checkpoint cycles. A cycle starts at an input position and snapshots, a few
at each commit, the keys that had changed by then. Once it ends, replay starts at that position.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from ctxstream.engine import Engine, NumericBatch
from ctxstream.engine.state_format import Parts
from ctxstream.settings import Settings
from ctxstream.state.changelog_format import Checkpoint, PartitionPosition, Record
from ctxstream.state.snapshot_format import read_snapshot
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.types import BatchResult, Instance
from ctxstream.worker.eviction_policy import EvictionPolicy
from ctxstream.worker.key_snapshots import encode_key

# A cycle starts after one input record for this many bytes of changed keys. Snapshots then cost
# a small, fixed share of the time that processing, or replaying, those records takes.
BYTES_PER_RECORD = 128
MIN_CYCLE_RECORDS = 20_000
MAX_CYCLE_RECORDS = 100_000  # bounds the replay after a crash, whatever the snapshots cost
KEY_COST_BYTES = 4096  # the fixed cost of a snapshot, as the bytes that take as long
PURGES_PER_COMMIT = 500
# Unsaved input must stay in the topic through an outage, so it may use only part of the retention.
RETENTION_SHARE = 0.25
MIN_UNSAVED_SECONDS = 60


@dataclass
class SnapshotPlan:
    """One transaction's changes to a partition's state. They apply only once it commits."""

    position: PartitionPosition  # where replay will start
    key_count: int  # keys that will have a snapshot
    records: list[Record] = field(default_factory=list)
    byte_count: int = 0  # of the snapshots among `records`
    has_manifest: bool = False
    saved_keys: set[str] = field(default_factory=set)
    evicted_keys: set[str] = field(default_factory=set)
    removes_keys: bool = False  # from memory or from the store


class SnapshotScheduler:
    """Owns a partition's engine, and tracks every key that the engine loads or changes.

    Args:
        settings: The settings of the engine.
        partition_id: The input partition.
        store: The partition's committed snapshots.
        start: The checkpoint that `store` holds.
        record_bytes: The state topic's record size limit.
        retention_seconds: The input topic's retention time, or 0 if it is unknown.
    """

    def __init__(
        self,
        settings: Settings,
        partition_id: int,
        store: SqliteStore,
        start: Checkpoint,
        record_bytes: int,
        retention_seconds: float = 0,
    ) -> None:
        self.engine = Engine(settings, partition_id, self._load_key)
        self.set_stream_time(start.snapshot_position)
        self.processed_at = 0.0
        self.has_new_keys = False  # since the committer last checked the partition count
        self.settings, self._store, self._retention_seconds = settings, store, retention_seconds
        self._encode_key = partial(encode_key, self.engine, store, record_bytes)
        self._position, self._stored_key_count = start.snapshot_position, start.key_count
        self._changed_keys: set[str] = set()  # since their snapshots or the cycle's start
        self._unstored_keys: set[str] = set()  # in memory, with no snapshot yet
        self._cycle_keys: set[str] = set()
        self._cycle_position: PartitionPosition | None = None
        self._cycle_due_at = math.inf
        self._eviction = EvictionPolicy(self.engine.keys, partition_id)

    @property
    def key_count(self) -> int:
        """The number of keys in memory or on disk."""
        return self._stored_key_count + len(self._unstored_keys)

    @property
    def in_cycle(self) -> bool:
        """Whether a checkpoint cycle is in progress."""
        return self._cycle_position is not None

    def build_position(self, offset: int, record_count: int) -> PartitionPosition:
        """Return the position at `offset`, with the engine's current stream time."""
        unconfirmed = tuple(self.engine.unconfirmed_timestamps)
        return PartitionPosition(offset, record_count, self.engine.stream_time, unconfirmed)

    def set_stream_time(self, position: PartitionPosition) -> None:
        """Set the engine's stream time to that of `position`."""
        self.engine.stream_time = position.stream_time
        self.engine.unconfirmed_timestamps = list(position.unconfirmed_timestamps)

    def process(
        self,
        instances: Iterable[Instance],
        age_seconds: float = 0,
        columns: NumericBatch | None = None,
    ) -> BatchResult:
        """Run the engine on `instances`, whose first record's timestamp is `age_seconds` old.

        `columns` holds the same instances. If the engine accepts it, `instances` is not read.
        """
        safe_seconds = RETENTION_SHARE * self._retention_seconds - max(age_seconds, 0)
        seconds = min(max(safe_seconds, MIN_UNSAVED_SECONDS), self.settings.snapshot_seconds)
        self.processed_at = time.monotonic()
        self._cycle_due_at = min(self._cycle_due_at, self.processed_at + seconds)
        result = (columns and self.engine.process_numeric(columns)) or self.engine.process(
            instances
        )
        self._changed_keys |= result.keys
        for instance, _ in result.rejected:
            if instance.key not in self.engine.keys:
                self._unstored_keys.discard(instance.key)
        return result

    def start_cycle_if_due(self, now: PartitionPosition, urgent: bool) -> None:
        """Start a cycle at `now` if one is due. An `urgent` one extends a cycle in progress."""
        if now.offset > self._position.offset and (
            urgent or (not self.in_cycle and self._is_cycle_due(now))
        ):
            self._cycle_keys |= self._changed_keys
            self._changed_keys, self._cycle_position, self._cycle_due_at = set(), now, math.inf

    def build_plan(
        self, cycle_bytes: float, spill_bytes: float, max_bytes: float = math.inf
    ) -> SnapshotPlan:
        """Encode the next commit's snapshots and tombstones.

        Args:
            cycle_bytes: The memory size of the keys to snapshot for the current cycle.
            spill_bytes: The memory size of the keys to evict.
            max_bytes: The encoded size at which to stop, even if less than that is done.
        """
        plan = SnapshotPlan(self._position, self._stored_key_count)
        for key in self._eviction.select_keys(spill_bytes):
            if self._is_unsaved(key):
                if plan.byte_count >= max_bytes:
                    break
                self._add_snapshot(key, plan)
            plan.evicted_keys.add(key)
            plan.removes_keys = True
        for key in self._cycle_keys:
            if key not in plan.saved_keys:
                if cycle_bytes <= 0 or plan.byte_count >= max_bytes:
                    break
                cycle_bytes -= KEY_COST_BYTES + self.engine.keys[key].nbytes
                self._add_snapshot(key, plan)
        else:
            plan.position = self._cycle_position or self._position
        self._purge_expired_keys(plan)
        return plan

    def on_commit(self, plan: SnapshotPlan, later_results: Iterable[BatchResult] = ()) -> None:
        """Apply a committed `plan`. `later_results` are those of `process` since it was built."""
        for keys in (self._changed_keys, self._cycle_keys, self._unstored_keys):
            keys -= plan.saved_keys
        for result in later_results:
            self._changed_keys |= result.keys
        for key in plan.evicted_keys:
            self.engine.evict(key)
        if plan.position is self._cycle_position:
            self._cycle_position = None
        self._position, self._stored_key_count = plan.position, plan.key_count

    def _load_key(self, key: str) -> bytes | Parts | None:
        self._eviction.arrivals.append(key)
        dump = read_snapshot(self._store.get, key)
        if dump is None:
            self._unstored_keys.add(key)
            self.has_new_keys = True
        return dump

    def _is_unsaved(self, key: str) -> bool:
        return key in self._changed_keys or key in self._cycle_keys

    def _is_cycle_due(self, now: PartitionPosition) -> bool:
        if not self._changed_keys or time.monotonic() >= self._cycle_due_at:
            return True
        key_bytes = KEY_COST_BYTES + self.engine.nbytes / len(self.engine.keys)
        threshold = len(self._changed_keys) * key_bytes / BYTES_PER_RECORD
        threshold = min(max(MIN_CYCLE_RECORDS, threshold), MAX_CYCLE_RECORDS)
        return now.record_count - self._position.record_count >= threshold

    def _add_snapshot(self, key: str, plan: SnapshotPlan) -> None:
        is_new = key in self._unstored_keys
        records = self._encode_key(key, is_new)
        plan.records += records
        for name, value in records:
            plan.byte_count += len(value or name)
        plan.key_count += is_new
        plan.saved_keys.add(key)

    def _purge_expired_keys(self, plan: SnapshotPlan) -> None:
        """Delete keys that had expired at the plan's position, so that no replay needs them."""
        if expiry_seconds := self.settings.key_expiry_seconds:
            before_time = plan.position.stream_time - expiry_seconds * 1000
            for key in self._store.list_idle_keys(before_time, PURGES_PER_COMMIT):
                if not self._is_unsaved(key):
                    plan.records += self._store.build_tombstones(key)
                    plan.key_count -= 1
                    plan.removes_keys = True
                    if key in self.engine.keys:
                        plan.evicted_keys.add(key)
