"""The life cycle of incidents: one incident for all alarms of one fault."""

from collections.abc import Callable
from typing import Literal

import msgspec
import numpy as np

from ctxstream.dictionary_encoding import Float64Array, Mask
from ctxstream.incidents.attribution import Finding, build_findings
from ctxstream.incidents.baseline import HOURS_PER_DAY
from ctxstream.incidents.description import MAX_SIGNALS, Describer
from ctxstream.incidents.durations import HOUR, NEW_NORMAL_AFTER
from ctxstream.incidents.kernels import COUNT, SUM
from ctxstream.incidents.recovery import RecoveryTest
from ctxstream.incidents.signals import describe_resolution
from ctxstream.incidents.state import DetectorState, OpenIncident
from ctxstream.incidents.statistics import (
    EVENT_RATE,
    TEST_PARAMETERS,
    WHOLE_STREAM,
    Kind,
)
from ctxstream.incidents.time_scale import HOURLY, TimeScale
from ctxstream.types import Incident

MAX_OPEN_INCIDENTS = 16  # further alarms join the latest incident
_SAME_FAULT_STEPS = 24  # for this long, an alarm that began before an incident opened joins it


class IncidentTracker:
    """Opens, updates and resolves the incidents in a detector's state."""

    def __init__(self, state: DetectorState) -> None:
        self._state = state

    def find_affected_statistics(self, incidents: list[OpenIncident] | None = None) -> Mask:
        """Return which statistics `incidents` may move; by default, those that are open."""
        incidents = self._state.incidents if incidents is None else incidents
        statistics = self._state.layout.statistics
        if not incidents:
            return np.zeros(len(statistics), bool)
        alarmed = {statistic for incident in incidents for statistic in incident.statistics}
        field_ids = {statistic.field_id for statistic in alarmed} - {0}
        return np.array([each.field_id in field_ids or each in alarmed for each in statistics])

    def handle_alarms(
        self, scale: TimeScale, time: int, build_describer: Callable[[], Describer]
    ) -> list[Incident]:
        """Add each alarm of `scale` to the incident that explains it, or open an incident."""
        events, unexplained = [], []
        for finding in build_findings(scale, self._state.layout, time):
            if self._is_daily_pattern(finding, scale, time):
                continue
            incident = self._find_explanation(finding, scale, time)
            if incident is None:
                unexplained.append(finding)
                continue
            if (
                not finding.segment_index
                and finding.statistic not in incident.whole_stream_statistics
            ):
                incident.whole_stream_statistics.append(finding.statistic)
            if finding.is_alarm and finding.statistic not in incident.statistics:
                events += self._update_incident(incident, finding, scale, time, build_describer)
        if any(finding.is_alarm for finding in unexplained):
            strongest = max(unexplained, key=lambda each: abs(each.score))
            findings = [
                each for each in unexplained if each.is_alarm or _can_cause(each, strongest)
            ]
            events.append(self._open_incident(findings, scale, time, build_describer()))
        return list({event.incident_id: event for event in events}.values())

    def resolve_recovered(
        self, scale: TimeScale, time: int, totals: Float64Array, expected: Float64Array
    ) -> list[Incident]:
        """Resolve the incidents of `scale` whose first statistic is normal again."""
        layout, events = self._state.layout, []
        for incident in [each for each in self._state.incidents if each.scale == scale.index]:
            if incident.segment in layout.segments and incident.statistics[0] in layout.statistics:
                series = (
                    layout.segments.index(incident.segment),
                    layout.statistics.index(incident.statistics[0]),
                )
                count = float(totals[COUNT][series])
                sums = float(totals[SUM][series]), count * float(expected[series])
                if incident.recovery.update(*sums, count):
                    self._state.excluded_intervals.append((incident.event.onset_timestamp, time))
                    events.append(self._resolve_incident(incident, time, "recovered"))
        return events

    def resolve_lasting(self, time: int) -> tuple[int | None, list[Incident]]:
        """Resolve the incidents that are now the new normal, and return their latest onset too."""
        lasting = [i for i in self._state.incidents if time >= i.opening_time + NEW_NORMAL_AFTER]
        onset = max((incident.event.onset_timestamp for incident in lasting), default=None)
        return onset, [self._resolve_incident(each, time, "new_normal") for each in lasting]

    def _is_daily_pattern(self, finding: Finding, scale: TimeScale, time: int) -> bool:
        """Whether a short scale's finding is usual around this hour of the day."""
        if scale.index == HOURLY or not TEST_PARAMETERS[finding.statistic.kind].needs_full_cycle:
            return False
        series = finding.segment_index, self._state.layout.statistics.index(finding.statistic)
        baseline = self._state.scales[HOURLY].baseline
        midpoint = (finding.observed + finding.expected) / 2 / finding.weight
        if series == (0, EVENT_RATE):
            midpoint *= HOUR / scale.step
        return self._state.scales[HOURLY].step_count >= HOURS_PER_DAY and any(
            (baseline.compute_expected(time + offset)[series] - midpoint) * finding.score > 0
            for offset in (-scale.step, HOUR // 2)
        )

    def _find_explanation(
        self, finding: Finding, scale: TimeScale, time: int
    ) -> OpenIncident | None:
        """Return the open incident that began with `finding`, or whose fault may cause it."""
        incidents, segments = self._state.incidents, self._state.layout.segments
        statistic, segment = finding.statistic, segments[finding.segment_index]
        # A segment also loses events when its field takes other values.
        field_id = segment.field_id if statistic.kind == Kind.EVENT_RATE else statistic.field_id
        for incident in incidents:
            if segment.field_id == incident.segment.field_id and segment != incident.segment:
                continue
            # Lost events change the mix of the others, and so their distributions.
            is_mix_effect = (
                incident.statistics[0].kind == Kind.EVENT_RATE
                and TEST_PARAMETERS[statistic.kind].needs_full_cycle
            )
            is_related = statistic.is_consequence or any(
                other == statistic or other.field_id == field_id != 0
                for other in incident.statistics
            )
            is_recent = time - incident.opening_time <= _SAME_FAULT_STEPS * scale.step
            is_simultaneous = finding.onset <= incident.opening_time + scale.step
            is_inside = incident.segment in (WHOLE_STREAM, segment) or (
                incident.segment in segments
                and finding.is_confined[segments.index(incident.segment)]
            )
            if (
                statistic in incident.whole_stream_statistics
                or (is_related and is_inside)
                or (is_simultaneous and (is_recent or is_related or is_mix_effect))
            ):
                return incident
        return incidents[-1] if len(incidents) >= MAX_OPEN_INCIDENTS else None

    def _open_incident(
        self, findings: list[Finding], scale: TimeScale, time: int, describer: Describer
    ) -> Incident:
        state, cause = self._state, findings[0]
        strongest = max(
            (each for each in findings if each.statistic.field_id == cause.statistic.field_id),
            key=lambda each: abs(each.score),
        )
        segment = state.layout.segments[strongest.segment_index]
        state.incident_count += 1
        scale.budget.record_incident({finding.alarm_kind for finding in findings})
        named_segment = segment
        if segment == WHOLE_STREAM:
            named_segment = describer.find_unmonitored_segment(strongest, state.layout)
        event = describer.build_event(
            f"{time}-{state.incident_count}",
            time,
            findings,
            named_segment,
            strongest.onset,
            scale.step,
        )
        statistics = [strongest.statistic, *(f.statistic for f in findings if f is not strongest)]
        recovery = RecoveryTest.create(strongest, scale.index)
        state.incidents.append(
            OpenIncident(event, time, scale.index, segment, statistics, recovery)
        )
        return event

    def _update_incident(
        self,
        incident: OpenIncident,
        finding: Finding,
        scale: TimeScale,
        time: int,
        build_describer: Callable[[], Describer],
    ) -> list[Incident]:
        """Add a statistic to `incident`. Only a field that it did not name gives an event."""
        event, field_id = incident.event, finding.statistic.field_id
        is_named = field_id and any(each.field_id == field_id for each in incident.statistics)
        incident.statistics.append(finding.statistic)
        if is_named or len(event.signals) >= MAX_SIGNALS:
            return []
        signal = (
            build_describer()
            .describe_finding(finding, incident.segment, event.onset_timestamp, scale.step)
            .signal
        )
        incident.event = msgspec.structs.replace(
            event, status="updated", timestamp=time, signals=[*event.signals, signal]
        )
        return [incident.event]

    def _resolve_incident(
        self, incident: OpenIncident, time: int, resolution: Literal["recovered", "new_normal"]
    ) -> Incident:
        self._state.incidents = [each for each in self._state.incidents if each is not incident]
        is_affected = self.find_affected_statistics([incident])
        is_affected |= [each.is_consequence for each in self._state.layout.statistics]
        segment_fields = {segment.field_id for segment in self._state.layout.segments[1:]}
        moved_segments = any(each.field_id in segment_fields for each in incident.statistics)
        for scale in self._state.scales:
            scale.reset_charts(is_affected)
            if moved_segments and (scale.index != HOURLY or resolution == "new_normal"):
                scale.restart_statistics(np.arange(len(is_affected)) == EVENT_RATE)
            if resolution == "new_normal":
                scale.restart_statistics(is_affected)
            if scale.index > incident.scale:  # its current step contains the fault
                scale.is_step_excluded |= is_affected
        return msgspec.structs.replace(
            incident.event,
            status="resolved",
            timestamp=time,
            summary=describe_resolution(incident.event.summary, resolution),
            resolution=resolution,
        )


def _can_cause(finding: Finding, alarm: Finding) -> bool:
    """Whether `finding`, which is below its limit, is a likely cause of `alarm`."""
    if alarm.statistic.kind == Kind.SHARE and finding.statistic.kind == Kind.EVENT_RATE:
        return True
    return alarm.statistic.is_consequence and finding.segment_index in (0, alarm.segment_index)
