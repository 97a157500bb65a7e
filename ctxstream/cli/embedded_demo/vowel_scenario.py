"""The Vowel demo, in 80 columns. It has the true speakers, which the worker never gets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import MappingProxyType
from typing import Any

from ctxstream.backtesting.detection_metrics import match_alarms, score_detection
from ctxstream.cli.embedded_demo.console_output import print_line
from ctxstream.cli.embedded_demo.runner import WAIT_SECONDS
from ctxstream.cli.terminal.output_consumer import OutputConsumer
from ctxstream.datasets.vowel import load_vowel
from ctxstream.formatting import describe_reason
from ctxstream.kafka import Clients, Cluster
from ctxstream.readers.file_source import Source
from ctxstream.replay import replay
from ctxstream.settings import Settings
from ctxstream.types import Change, Identified, Prediction

ROW = "{:>5}  {:>5}  {:<19}  {}"
WIDTH = 80
ROWS_PER_SECOND = 500  # slow enough to see the changes come one by one


class VowelScenario:
    """Replays Vowel, and prints each change beside the true speaker change."""

    options: Mapping[str, Any] = MappingProxyType({})

    def __init__(self) -> None:
        speakers = load_vowel().speakers
        self._speaker_from = {
            row + 1: speakers[row]
            for row in range(1, len(speakers))
            if speakers[row] != speakers[row - 1]
        }
        self._onsets = list(self._speaker_from)
        self._alarms: list[int] = []

    def print_introduction(self) -> None:
        """Describe the data and the task."""
        print_line("Fifteen people take turns to say eleven vowels.", style="bold")
        print_line("A worker learns to tell the vowels apart, from a Kafka topic. Nobody tells it")
        print_line("when the speaker changes.\n")

    def run(self, settings: Settings, raise_if_stopped: Callable[[], None]) -> None:
        """Replay Vowel, and print changes until every row has its prediction."""
        cluster = Cluster(Clients(settings))
        outputs = OutputConsumer[Prediction](cluster, settings.predictions_topic, Prediction)
        events = OutputConsumer[Change | Identified](
            cluster, settings.changes_topic, Change | Identified
        )
        predictions: list[Prediction] = []
        print_line()
        print_line(ROW.format("trial", "onset", "in truth", "why"), style="bold")
        with closing(outputs), closing(events), ThreadPoolExecutor(1) as threads:
            sent = threads.submit(replay, Source(None, settings), rate=ROWS_PER_SECOND)
            while not (sent.done() and len(predictions) >= sent.result()):
                raise_if_stopped()
                predictions += outputs.read(WAIT_SECONDS)
                self._print_events(events.read())
            events.refresh_end_offsets()
            while not events.is_caught_up:
                self._print_events(events.read(WAIT_SECONDS))
        self._print_summary(predictions)

    def _print_events(self, events: Iterable[Change | Identified]) -> None:
        """Print one row for each change in `events`."""
        for change in (event for event in events if isinstance(event, Change)):
            self._alarms.append(change.trial)
            caught = {
                alarm: onset for onset, alarm in match_alarms(self._onsets, self._alarms).items()
            }
            onset = caught.get(change.trial)
            truth = f"speaker {self._speaker_from[onset]} from {onset}" if onset else "false alarm"
            row = ROW.format(change.trial, change.onset, truth, describe_reason(change))
            if len(row) > WIDTH:  # the first clause names the feature that moved most
                row = row.partition(";")[0][:WIDTH]
            print_line(row, style="green" if onset else "yellow")

    def _print_summary(self, predictions: Sequence[Prediction]) -> None:
        """Print the detection and prediction scores."""
        found = score_detection([(self._onsets, self._alarms)])
        correct = sum(bool(prediction.correct) for prediction in predictions)
        print_line(
            f"\nFound {found.caught} of {found.true_changes} speaker changes. "
            f"False alarms: {found.false_alarms}. Median delay: {found.median_delay:g} trials.",
            style="bold",
        )
        print_line(
            f"Predicted {correct} of {len(predictions)} vowels correctly "
            f"({correct / len(predictions):.1%}), each before seeing its label."
        )
        print_line("\nNext, your own data: ctxstream backtest FILE --label COLUMN", style="dim")
