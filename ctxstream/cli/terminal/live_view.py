"""The loop behind `ctxstream watch`."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from confluent_kafka import KafkaException
from rich.console import Console
from rich.live import Live

from ctxstream.cli.terminal import rendering
from ctxstream.cli.terminal.key_statistics import KeyTable
from ctxstream.cli.terminal.output_consumer import OutputConsumer
from ctxstream.errors import CtxstreamError
from ctxstream.kafka import Clients, Cluster
from ctxstream.settings.kafka import KafkaSettings
from ctxstream.types import Change, Identified, Incident, Prediction

log = logging.getLogger(__name__)

# Offsets of history read from each partition, so that the first screen is not empty.
RECENT_EVENTS = 200
RECENT_PREDICTIONS = 10_000
# Workers can publish faster than one consumer reads. It then skips predictions, never changes.
MAX_LAG = 200_000
FRAME_SECONDS = 0.25


def watch_outputs(
    settings: KafkaSettings, key: str | None, from_beginning: bool, drain: bool
) -> None:
    """Show changes until interrupted or, with `drain`, until all that is there has been read."""
    table, console = KeyTable(), Console()
    batches = _consume_outputs(Clients(settings), table, key, from_beginning, drain)
    if not sys.stdout.isatty():
        for events in batches:
            for event in events:
                print(rendering.format_event(event), flush=True)
        for statistics in table.keys.values():
            print(rendering.format_key(statistics))
        return

    with Live(console=console, auto_refresh=False) as live:
        next_frame = 0.0
        for _ in batches:
            if time.monotonic() >= next_frame:
                live.update(
                    rendering.render_screen(table, settings.group_id, console.height), refresh=True
                )
                next_frame = time.monotonic() + FRAME_SECONDS
        live.update(rendering.render_screen(table, settings.group_id, console.height))


def _consume_outputs(
    clients: Clients, table: KeyTable, key: str | None, from_beginning: bool, drain: bool
) -> Iterator[list[Change | Identified | Incident]]:
    """Keep `table` up to date, yielding each batch of events, which may be empty."""
    settings = clients.settings
    event_history, history = (None, None) if from_beginning else (RECENT_EVENTS, RECENT_PREDICTIONS)
    with clients.translate_kafka_errors(), ExitStack() as stack:
        cluster = Cluster(clients)
        changes: OutputConsumer[Change | Identified] = OutputConsumer(
            cluster, settings.changes_topic, Change | Identified, event_history, key
        )
        stack.callback(changes.close)
        predictions: OutputConsumer[Prediction] = OutputConsumer(
            cluster, settings.predictions_topic, Prediction, history, key
        )
        stack.callback(predictions.close)
        consumers: list[OutputConsumer[Any]] = [changes, predictions]
        if incidents := _open_incidents_topic(cluster, event_history):
            stack.callback(incidents.close)
            consumers.append(incidents)
        while not (drain and all(consumer.is_caught_up for consumer in consumers)):
            table.add_predictions(
                predictions.read(0.1, max_lag=None if from_beginning else MAX_LAG)
            )
            events = changes.read()
            # History arrives one partition at a time, so read all of it before sorting.
            while not (from_beginning or changes.is_caught_up):
                events += changes.read(0.1)
            events.sort(key=lambda event: event.timestamp or 0)
            for event in events:
                table.add_event(event)
            incident_events = incidents.read() if incidents else []
            if key is not None:
                incident_events = [
                    each
                    for each in incident_events
                    if key in each.example_keys or each.incident_id in table.open_incidents
                ]
            for incident in incident_events:
                table.add_incident(incident)
            yield [*events, *incident_events]
            if error := clients.last_error:
                clients.last_error = None
                log.warning("waiting for Kafka: %s", clients.format_error(error))


def _open_incidents_topic(cluster: Cluster, history: int | None) -> OutputConsumer[Incident] | None:
    """Return None, with a warning, if the topic is missing or the ACLs do not allow reading it."""
    topic = cluster.clients.settings.incidents_topic
    try:
        return OutputConsumer(cluster, topic, Incident, history)
    except (CtxstreamError, KafkaException) as error:
        log.warning("not showing incidents from %s: %s", topic, cluster.clients.format_error(error))
        return None
