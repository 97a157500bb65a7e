"""The demo in which one fault, spread over many sparse keys, becomes one incident."""

import textwrap
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import batched
from types import MappingProxyType
from typing import Any

from ctxstream.cli.embedded_demo import fleet
from ctxstream.cli.embedded_demo.console_output import print_line
from ctxstream.cli.embedded_demo.runner import WAIT_SECONDS
from ctxstream.cli.terminal.output_consumer import OutputConsumer
from ctxstream.formatting import to_datetime
from ctxstream.kafka import Clients, Cluster
from ctxstream.serialization import encode
from ctxstream.settings import Settings
from ctxstream.types import Incident, Prediction

MINUTES = 85
BROKEN_MINUTES = range(60, 70)
BATCH_SIZE = 2000  # at most two are in flight: the embedded broker retains only a few megabytes


class IncidentScenario:
    """Sends the generated fleet's events, and prints each incident event."""

    options: Mapping[str, Any] = MappingProxyType({"time_field": "time"})

    def __init__(self) -> None:
        self._events: list[Incident] = []

    def print_introduction(self) -> None:
        """Describe the fleet and the fault."""
        start, end = map(_format_minute, (BROKEN_MINUTES.start, BROKEN_MINUTES.stop))
        print_line(f"{fleet.DEVICE_COUNT:,} generated devices report from five regions.", "bold")
        print_line(f"From {start} to {end}, the {fleet.BROKEN_FIELD} sensors of one region fail.")
        print_line("No single device sends enough events to show it. The worker is not told.\n")

    def run(self, settings: Settings, raise_if_stopped: Callable[[], None]) -> None:
        """Produce all events, and print incidents until the last window is tested."""
        cluster = Cluster(Clients(settings))
        producer = cluster.clients.create_producer()
        predictions = OutputConsumer[Prediction](cluster, settings.predictions_topic, Prediction)
        incidents = OutputConsumer[Incident](cluster, settings.incidents_topic, Incident)
        print_line(f"Replaying {MINUTES} minutes from {_format_minute(0)}...\n", "dim")
        sent_count = processed_count = 0
        with closing(predictions), closing(incidents):
            events = fleet.generate_fleet_events(MINUTES, BROKEN_MINUTES)
            for batch in batched(events, BATCH_SIZE, strict=False):
                for key, event in batch:
                    producer.produce(settings.input_topic, encode(event), key)
                sent_count += len(batch)
                while processed_count < sent_count - BATCH_SIZE:
                    raise_if_stopped()
                    processed_count += len(predictions.read(WAIT_SECONDS))
                    self._print_incidents(incidents.read())
            while not self._events or self._events[-1].status != "resolved":
                raise_if_stopped()
                self._print_incidents(incidents.read(WAIT_SECONDS))
        incident_count = len({event.incident_id for event in self._events})
        print_line(f"\nEvents: {sent_count:,}. Faults: 1. Incidents: {incident_count}.", "bold")
        print_line("\nNext, your own data: ctxstream backtest FILE --time COLUMN", "dim")

    def _print_incidents(self, events: list[Incident]) -> None:
        for event in events:
            heading = f"{_format_time(event.timestamp)}  {event.status:<8}  "
            text = textwrap.fill(heading + event.summary, 80, subsequent_indent=" " * len(heading))
            print_line(text, "green" if event.status == "resolved" else "red")
        self._events += events


def _format_minute(minute: int) -> str:
    return _format_time(fleet.START_TIME + minute * 60_000)


def _format_time(timestamp: int) -> str:
    return f"{to_datetime(timestamp):%H:%M}"
