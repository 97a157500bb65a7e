"""What a worker's Prometheus collectors have in common."""

from collections.abc import Callable
from typing import NamedTuple

from ctxstream.telemetry.metric_definitions import MetricDefinitions


class CollectorContext(NamedTuple):
    """The first argument of each collector.

    Attributes:
        definitions: The metric families.
        group: The value of the label `group`.
        is_redacted: Leave out class names and incident summaries, which hold the user's data.
        clock: Returns monotonic time in seconds.
    """

    definitions: MetricDefinitions
    group: str
    is_redacted: bool
    clock: Callable[[], float]
