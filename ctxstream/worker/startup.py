"""Builds a worker and runs it until it receives a stop signal."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

from ctxstream.engine import compile_kernels
from ctxstream.incidents import compile_incident_kernels
from ctxstream.kafka import Clients, Cluster
from ctxstream.kafka.partition_reader import PartitionReader
from ctxstream.models.prior_file import pin_prior
from ctxstream.serialization import Decoder
from ctxstream.settings import Settings
from ctxstream.state.directory import StateDirectory
from ctxstream.telemetry import Health, Metrics, serve_metrics
from ctxstream.worker.context import WorkerContext
from ctxstream.worker.failure_timeout import FailureTimeout
from ctxstream.worker.poll_loop import Worker
from ctxstream.worker.restore import check_new_partitions
from ctxstream.worker.topics import Topics

log = logging.getLogger(__name__)


def run_worker(settings: Settings, drain: bool) -> None:
    """Run a worker, with `drain` until it has no lag. Sets signal handlers, and tunes Python."""
    # Until there is work to finish. `sys.exit` would be ignored inside one of LLVM's callbacks.
    _on_stop_signal(lambda: os._exit(0))
    settings = pin_prior(settings)
    clients, decoder = Clients(settings), Decoder(settings)
    health = Health(settings.stall_seconds)
    metrics = Metrics(settings.group_id, settings, settings, health)

    with clients.translate_kafka_errors(), ExitStack() as stack:
        stack.enter_context(serve_metrics(settings, metrics, health))
        cluster = Cluster(clients)
        topics = Topics.prepare(cluster)
        source = (cluster.id, topics.state.name, topics.state.id)
        directory = stack.enter_context(closing(StateDirectory(settings.state_dir, *source)))
        log.info("loading the learners; the first run on a machine compiles them")
        compile_kernels(settings)  # before joining, since the group would not wait for it
        compile_incident_kernels()
        # A batch allocates many objects and no cycles; the defaults would scan every key for them.
        gc.freeze()
        gc.set_threshold(200_000, 50, 50)
        # The thread that commits needs the GIL for each delivery report, while a batch holds it.
        sys.setswitchinterval(0.0002)

        background = ThreadPoolExecutor(4)
        stack.callback(background.shutdown, cancel_futures=True)
        reader = stack.enter_context(
            closing(PartitionReader(clients, (settings.task_topic, settings.state_topic)))
        )
        stage_readers = {
            topic.name: stack.enter_context(closing(PartitionReader(clients, [topic.name])))
            for topic in (topics.summaries, *topics.sources)
        }
        failure_timeout = FailureTimeout(settings.outage_seconds)
        context = WorkerContext(
            settings, cluster, topics, reader, decoder, failure_timeout, background, stage_readers
        )
        check_new_partitions(context)
        stop = Event()
        _on_stop_signal(stop.set)
        log.info(
            "worker started",
            extra={
                "group": settings.group_id,
                "input": ",".join(settings.source_topics),
                "preset": settings.preset,
            },
        )
        Worker(context, directory, metrics, health, stop).run(drain)
    log.info("worker stopped")


def _on_stop_signal(action: Callable[[], None]) -> None:
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: action())
