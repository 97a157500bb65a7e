"""The sequential test that ends an incident."""

import math

from msgspec import Struct

from ctxstream.incidents.attribution import Finding
from ctxstream.incidents.statistics import COUNT_STATISTICS
from ctxstream.incidents.time_scale import HOURLY

_RECOVERED_FRACTION = 0.4  # of the fault's effect: a smaller deviation counts as normal
_MIN_HOURLY_STEPS, _MIN_SHORT_STEPS = 3, 10


class RecoveryTest(Struct):
    """A CUSUM test for the return of a series from its faulty level to its expected one.

    Exposure is the number of events for a mean, and the expected count for a count that fell.

    Attributes:
        fault_deviation: The sum of observed minus expected values during the fault.
        fault_exposure: The exposure during the fault.
        required_exposure: The exposure that it takes to detect the fault, and so its absence.
        run: The deviation, exposure and step count since the CUSUM statistic was last zero.

    References:
        Page, "Continuous inspection schemes", Biometrika 41, 1954.
    """

    is_count: bool
    min_step_count: int
    fault_deviation: float
    fault_exposure: float
    required_exposure: float
    run: tuple[float, float, int] = (0.0, 0.0, 0)

    @classmethod
    def create(cls, finding: Finding, scale_index: int) -> RecoveryTest:
        is_count = finding.statistic in COUNT_STATISTICS and finding.score < 0
        exposure = _get_exposure(is_count, finding.expected, finding.weight)
        return cls(
            is_count,
            _MIN_HOURLY_STEPS if scale_index == HOURLY else _MIN_SHORT_STEPS,
            finding.observed - finding.expected,
            exposure,
            exposure / finding.score**2,
        )

    def update(self, observed: float, expected: float, count: float) -> bool:
        """Add one step's sums over `count` events, and return whether the series has recovered."""
        exposure = _get_exposure(self.is_count, expected, count)
        if not exposure > 0 or math.isnan(expected):
            return False
        deviation, exposure = self.run[0] + observed - expected, self.run[1] + exposure
        self.run = deviation, exposure, self.run[2] + 1
        effect = self.fault_deviation / self.fault_exposure
        cusum = exposure - deviation / (_RECOVERED_FRACTION * effect) if effect else exposure
        if cusum <= 0:
            self.fault_deviation += deviation
            self.fault_exposure += exposure
            self.run = 0.0, 0.0, 0
        return cusum >= self.required_exposure and self.run[2] >= self.min_step_count


def _get_exposure(is_count: bool, expected: float, count: float) -> float:
    return expected if is_count else count
