"""Patches one fault into the worker, then runs the real command line.

usage: python fault_injection.py FAULT [ARGUMENT ...] -- run [--drain]
"""

import itertools
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from ctxstream import cli
from ctxstream.kafka import clients
from ctxstream.kafka.partition_reader import PartitionReader
from ctxstream.kafka.transactional_producer import TransactionalProducer
from ctxstream.serialization import Decoder, RegistryUnavailableError
from ctxstream.state.changelog_format import CorruptStateError
from ctxstream.state.sqlite_store import SqliteStore
from ctxstream.types import InvalidRecordError
from ctxstream.worker import assignment, commit, commit_size, partition_scheduler, task
from ctxstream.worker import snapshot_scheduler as snapshots
from ctxstream.worker.poll_loop import Worker
from ctxstream.worker.restore import StateRestorer


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def force_small_commits() -> None:
    """Make a short input take many commits, and a checkpoint cycle several."""
    assignment.MAX_BATCH = assignment.BULK_BATCH = 50
    commit.MAX_CYCLE_BYTES_PER_COMMIT = 1
    snapshots.MIN_CYCLE_RECORDS, snapshots.BYTES_PER_RECORD = 120, 1e9
    os.environ["CTXSTREAM_COMMIT_SECONDS"] = "0.001"

    wrap(
        Worker,
        "_is_commit_full",
        lambda is_full, worker: (
            is_full(worker) or any(each.output_buffer.record_count for each in worker._tasks)
        ),
    )


def force_time_slices(record_count: str) -> None:
    """Let a short input count as a backlog, and slice it every `record_count` records."""
    force_small_commits()
    task.MIN_BACKLOG_RECORDS = 100
    partition_scheduler.MIN_SLICE_RECORDS = partition_scheduler.MAX_SLICE_RECORDS = int(
        record_count
    )


def count_records_read_ahead(read_ahead: Callable[..., Any], owner: Any) -> int:
    """Call `Assignment.read_ahead`, and return the number of records that it processed."""
    before = sum(each.position.record_count for each in owner.tasks.values())
    read_ahead(owner)
    return sum(each.position.record_count for each in owner.tasks.values()) - before


def signal_at_step(signal_name: str, step: str, moment: str) -> None:
    """Signal this process at a step of a commit, within a checkpoint cycle or at its end."""
    force_small_commits()
    triggered = signal_sent = False

    def update_trigger(prepare: Callable[..., Any], *args: Any) -> Any:
        nonlocal triggered
        prepared = prepare(*args)
        triggered = any(
            owner.output_buffer.results
            and plan.saved_keys
            and (plan.position != owner.checkpoint.snapshot_position) == (moment == "cycle-end")
            for owner, plan, _ in prepared
        )
        return prepared

    def send_signal(transactions: TransactionalProducer | None = None) -> None:
        nonlocal signal_sent
        if triggered and not signal_sent:
            signal_sent = True
            if transactions:
                transactions._producer.flush()  # so that the broker has all that was sent
            print("signal injected", flush=True)
            os.kill(os.getpid(), signal.Signals[signal_name])

    def inject_before(call: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any) -> Any:
        send_signal(owner if isinstance(owner, TransactionalProducer) else None)
        return call(owner, *args, **kwargs)

    def inject_after(call: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(owner, *args, **kwargs)
        send_signal(owner if isinstance(owner, TransactionalProducer) else None)
        return result

    def inject_before_checkpoint(
        send: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if args[1] == b"checkpoint":
            send_signal(owner)
        return send(owner, *args, **kwargs)

    def inject_during_disk_write(
        write: Callable[..., Any], store: SqliteStore, *args: Any, **kwargs: Any
    ) -> Any:
        store._commit_due_at = 0  # or this write would wait for a group of others
        store._connection.set_trace_callback(lambda sql: sql == "COMMIT" and send_signal())
        return write(store, *args, **kwargs)

    def inject_after_read_ahead(read_ahead: Callable[..., Any], owner: Any) -> None:
        if count_records_read_ahead(read_ahead, owner):
            send_signal()

    def commit_with_read_ahead(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs | {"may_read_ahead": True})

    if step == "read-ahead":  # or only every second small commit would reach it
        wrap(Worker, "_commit", commit_with_read_ahead)
    wrap(commit.Committer, "_prepare", update_trigger)
    wrap(
        *{
            "snapshots-taken": (TransactionalProducer, "open_transaction", inject_before),
            "outputs-sent": (TransactionalProducer, "send_in_order", inject_before),
            "snapshots-sent": (TransactionalProducer, "send", inject_before_checkpoint),
            "checkpoint-sent": (TransactionalProducer, "send_offsets", inject_before),
            "offsets-sent": (TransactionalProducer, "send_offsets", inject_after),
            "read-ahead": (assignment.Assignment, "read_ahead", inject_after_read_ahead),
            "committed": (SqliteStore, "write", inject_before),
            "disk-half-written": (SqliteStore, "write", inject_during_disk_write),
            "disk-written": (SqliteStore, "write", inject_after),
        }[step]
    )


def kill_before_commit(commit_number: str) -> None:
    """Kill this process with its nth transaction sent and open. A worker saves one key in each."""
    commit_size.CommitSizeLimit.update = lambda *_: None
    commit_size.CommitSizeLimit.__init__ = lambda limit, _: setattr(limit, "max_bytes", 1)
    numbers = itertools.count(1)

    class KilledProducer(Producer):
        def commit_transaction(self, timeout: float) -> None:
            if next(numbers) == int(commit_number):
                self.flush()
                os.kill(os.getpid(), signal.SIGKILL)
            super().commit_transaction(timeout)

    clients.Producer = KilledProducer


def inject_commit_failures(outcome: str, every: str = "7") -> None:
    """Make one commit in `every` end as the client reports this outcome."""
    force_small_commits()
    commits = 0

    class FailingProducer(Producer):
        broken = False

        def commit_transaction(self, timeout: float) -> None:
            nonlocal commits
            commits += 1
            if commits % int(every):
                return super().commit_transaction(timeout)
            print("failing a commit", flush=True)
            self.flush()
            if outcome == "unknown":
                super().commit_transaction(30)
            self.broken = outcome in ("fatal", "unknown")
            retriable, abortable = outcome == "retriable", outcome == "abortable"
            raise KafkaException(
                KafkaError(KafkaError._FAIL, "injected", self.broken, retriable, abortable)
            )

        def abort_transaction(self, timeout: float) -> None:
            if self.broken:
                raise KafkaException(KafkaError(KafkaError._FATAL, "injected", fatal=True))
            super().abort_transaction(timeout)

    clients.Producer = FailingProducer


def inject_read_ahead_failure(failure: str) -> None:
    """Fail once in a batch that is processed during a commit, or in the fetch of that batch."""
    force_small_commits()
    is_reading_ahead = has_failed = False

    def read_ahead(original: Callable[..., Any], owner: Any) -> None:
        nonlocal is_reading_ahead
        is_reading_ahead = True
        original(owner)
        is_reading_ahead = False

    def inject_failure(original: Callable[..., Any], *args: Any) -> Any:
        nonlocal has_failed
        result = original(*args)
        if is_reading_ahead and result and not has_failed:
            has_failed = True
            print("failing a read ahead", flush=True)
            if failure == "corruption":
                raise CorruptStateError("injected")
            next(iter(result.values())).error = KafkaError(KafkaError._TRANSPORT, "injected")
        return result

    wrap(assignment.Assignment, "read_ahead", read_ahead)
    if failure == "corruption":
        wrap(snapshots.SnapshotScheduler, "process", inject_failure)
    else:
        wrap(PartitionReader, "read", inject_failure)


def inject_slow_engine(per_second: str) -> None:
    def process(original: Callable[..., Any], *args: Any) -> Any:
        outcome = original(*args)
        time.sleep(outcome.trials / int(per_second))
        return outcome

    wrap(snapshots.SnapshotScheduler, "process", process)


def inject_reader_stall() -> None:
    """After its first read, each reader returns no records and no errors."""
    stalled = set()

    def read(original: Callable[..., Any], reader: PartitionReader, *args: Any) -> Any:
        found = original(reader, *args)
        if reader in stalled:
            return {}
        if found:
            stalled.add(reader)
        return found

    wrap(PartitionReader, "read", read)


def skip_replay() -> None:
    """Break restores: the input since the last snapshots is not learned again."""
    task.filter_replayed = lambda *_: []


def wrap_decode(wrapper: Callable[..., Any]) -> None:
    """Pass every message through `Decoder.decode`, as a schema registry does, and wrap it."""
    wrap(Decoder, "find_common_names", lambda *_: ())
    wrap(Decoder, "decode", wrapper)


def inject_registry_outage(path: str) -> None:
    def decode(original: Callable[..., Any], *args: Any) -> Any:
        if os.access(path, os.F_OK):
            raise RegistryUnavailableError("the schema registry is down")
        return original(*args)

    wrap_decode(decode)


def inject_missing_schema(marker: str) -> None:
    """Reject the messages that contain `marker`, as if the registry lacked their schema."""

    def decode(
        original: Callable[..., Any], decoder: Decoder, key: bytes, value: bytes, *args: Any
    ) -> Any:
        if marker.encode() in value:
            raise InvalidRecordError("schema", "the registry has no such schema")
        return original(decoder, key, value, *args)

    wrap_decode(decode)


def fill_disk(pages: str) -> None:
    def open_small(original: Callable[..., Any], store: SqliteStore) -> None:
        original(store)
        store._connection.execute(f"PRAGMA max_page_count = {pages}")

    wrap(SqliteStore, "open", open_small)


def stall_restore_while(path: str) -> None:
    """Take only a part of the state topic while `path` exists."""

    def process_fetch(original: Callable[..., Any], restore: StateRestorer, fetched: Any) -> None:
        if os.access(path, os.F_OK):
            if not restore.store.position:
                half = fetched.messages[: len(fetched.messages) // 2 + 1]
                original(restore, type(fetched)(half, half[-1].offset() + 1))
                print("half restored", flush=True)
            restore._context.reader.unassign(restore.partition_id)
        else:
            original(restore, fetched)

    wrap(StateRestorer, "process_fetch", process_fetch)


if __name__ == "__main__":
    split = sys.argv.index("--")
    globals()[sys.argv[1]](*sys.argv[2:split])
    del sys.argv[1 : split + 1]
    cli.main()
