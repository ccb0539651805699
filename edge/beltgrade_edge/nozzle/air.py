"""What became of a stretch of belt, going by where air really flowed and not by what was meant."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.messages import AirPulse, Plan, Status, ValveReport

EPSILON_MM = 1e-6
SLACK_MM = 3.0  # a jet is wider than this, so an edge that is off by less changes nothing


@dataclass(slots=True)
class BeltPiece:
    lane: int
    start_mm: float
    end_mm: float
    order: int | None
    nozzle: int | None
    blind: bool = False
    reason: str | None = None  # what kept its valve shut
    hit: bool = False  # a pulse was begun for it
    done: bool = False
    lost: bool = False  # nobody knows just where it is, so no air can be said to have hit it

    def outcomes(
        self, air: Iterable[AirPulse], margin_mm: float, late_mm: float
    ) -> Iterator[ValveReport]:
        """A reject has one. Belt that was to pass is cut where air hit it all the same.

        `late_mm` is the travel during a delay that is still on time.
        """
        air = sorted(pulse for pulse in air if pulse.lane == self.lane)
        if self.nozzle is None:
            reports = self._passing(air, margin_mm)
        else:
            reports = iter([self._ejected(air, late_mm)])
        for report in reports:
            start_mm, end_mm = report.start_mm, report.end_mm
            hits = tuple(
                AirPulse(max(x.start_mm, start_mm), min(x.end_mm, end_mm), x.lane, x.nozzle)
                for x in air
                if x.start_mm < end_mm and start_mm < x.end_mm
            )
            yield report._replace(air=hits) if hits else report

    def _ejected(self, air: list[AirPulse], late_mm: float) -> ValveReport:
        where = (self.lane, self.start_mm, self.end_mm, self.order, self.nozzle)
        if not self.lost and self._blown(
            air, 0 if self.reason else min(SLACK_MM, self._half_mm + late_mm)
        ):
            return ValveReport(*where, "fired", None)
        return ValveReport(*where, "suppressed", self.reason or "late")

    @property
    def _half_mm(self) -> float:
        return (self.end_mm - self.start_mm) / 2

    def _blown(self, air: list[AirPulse], slack_mm: float) -> bool:
        reached_mm = self.start_mm
        for pulse in air:
            if pulse.nozzle == self.nozzle and pulse.start_mm <= reached_mm + slack_mm + 1e-3:
                reached_mm = max(reached_mm, pulse.end_mm)
        return reached_mm > self.start_mm and reached_mm >= self.end_mm - EPSILON_MM

    def _passing(self, air: list[AirPulse], margin_mm: float) -> Iterator[ValveReport]:
        lane, order, at_mm = self.lane, self.order, self.start_mm
        for pulse in air:
            # The margins belong to the reject that the pulse was for.
            start_mm = max(at_mm, pulse.start_mm + margin_mm)
            end_mm = min(self.end_mm, pulse.end_mm - margin_mm)
            if end_mm - start_mm > min(SLACK_MM, self._half_mm):
                if start_mm > at_mm:
                    yield ValveReport(lane, at_mm, start_mm, order, None, "passed", None)
                yield ValveReport(lane, start_mm, end_mm, order, pulse.nozzle, "fired", None, True)
                at_mm = end_mm
        if at_mm < self.end_mm:
            yield ValveReport(lane, at_mm, self.end_mm, order, None, "passed", None)


def air_left(plan: Plan, last: Status, shut_ns: int) -> Iterator[AirPulse]:
    """The air of a lost nozzle process, whose open valves blew until the guard shut them."""
    for pulse in last.air:
        nozzle = plan.nozzles[pulse.nozzle]
        travel_mm = last.speed_mm_s * (shut_ns + nozzle.lead_ns - last.time_ns) / SECOND
        shut_mm = last.position_mm + travel_mm - nozzle.distance_mm
        yield pulse._replace(end_mm=shut_mm) if pulse.end_mm == math.inf else pulse
