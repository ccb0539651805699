"""One lane between camera and nozzles: which stretches are on their way, and when to fire.

Everything is kept in millimetres of belt and turned into time only at the last moment, so a belt
that speeds up, slows down or stops needs no rescheduling.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.air import EPSILON_MM, BeltPiece
from beltgrade_edge.nozzle.messages import AirPulse, Nozzle, Order, Plan, Status, ValveReport
from beltgrade_edge.nozzle.odometer import Odometer
from beltgrade_edge.nozzle.valve import Valve

LATE_NS = 2 * MS  # a pulse that starts or ends later than this is counted as late
OVERDUE_STEP_NS = 5 * MS  # belt without an order is given up on in steps of this much travel
MAX_OVERDUE_MM = 100  # and reported in stretches of at most about this length
# Inspected belt pays off uninspected belt at this rate, so losing over a fifth for long is a fault.
FORGIVENESS = 0.25
RECOVERY_NS = 250 * MS


@dataclass(slots=True)
class Jet:
    """A nozzle at work."""

    nozzle: Nozzle
    valve: Valve
    targets: deque[BeltPiece] = field(default_factory=deque)
    aim_mm: float = 0  # the belt that air would hit if the valve were switched now
    blowing_from_mm: float | None = None  # where the pin went high
    open_by_mm: float = math.inf  # an edge that comes after its limit is late
    shut_by_mm: float = math.inf
    test_until_ns: int = 0
    late_pulses: int = 0


class Lane:
    def __init__(self, plan: Plan, index: int, before: Status, now_ns: int) -> None:
        self._plan = plan
        self._index = index
        self._stretches: deque[BeltPiece] = deque()
        self._blasts: list[AirPulse] = []
        self._covered_mm: float | None = None  # until the first order, belt is left alone
        self._due_mm = 0.0  # belt up to here needs its order by now
        self._speed_mm_s = 0.0
        self._moving = False
        self._blind_mm = 0.0
        self._blind_ns = 0
        self._finished = False
        self.too_blind = "uninspected" in before.faults
        self.jets = {
            number: Jet(nozzle, Valve(plan, before.duty[number] if before.duty else (), now_ns))
            for number, nozzle in enumerate(plan.nozzles)
            if nozzle.lane == index
        }

    @property
    def air(self) -> list[AirPulse]:
        return self._blasts + [
            AirPulse(jet.blowing_from_mm, math.inf, self._index, number)
            for number, jet in self.jets.items()
            if jet.blowing_from_mm is not None
        ]

    def take(self, order: Order, now_ns: int) -> None:
        """Queue whatever part of an order has not been decided yet."""
        if self._covered_mm is None:
            self._covered_mm = order.start_mm
        elif order.start_mm > self._covered_mm + EPSILON_MM:
            self._add(order.start_mm, None, self._plan.fallbacks[self._index], blind=True)
        if order.end_mm > self._covered_mm:
            self._add(order.end_mm, order.number, order.nozzle, order.blind)
        if order.blind:
            self._blind_ns = now_ns
        elif self.too_blind and now_ns - self._blind_ns >= RECOVERY_NS:
            # A belt that stopped because of the fault cannot carry the rest away first.
            ahead = any(s.blind and s.end_mm > self._due_mm for s in self._stretches)
            if not ahead or not self._speed_mm_s:
                self.too_blind, self._blind_mm = False, 0.0

    def advance(self, now_ns: int, odometer: Odometer, finished: bool) -> None:
        """Move the belt, and give up on whatever has reached the nozzles without an order."""
        self._speed_mm_s, self._moving = odometer.speed_mm_s, odometer.moving
        self._finished = finished
        for jet in self.jets.values():
            lead_mm = self._travel_mm(jet.nozzle.lead_ns)
            jet.aim_mm = odometer.position_mm + lead_mm - jet.nozzle.distance_mm + EPSILON_MM
        before_mm = self._due_mm
        self._due_mm = max(jet.aim_mm for jet in self.jets.values()) + self._plan.margin_mm
        if self._covered_mm is None or finished:
            return
        if self._due_mm >= self._covered_mm and self._speed_mm_s:
            self._give_up(self._due_mm + self._travel_mm(OVERDUE_STEP_NS))
            self._blind_ns = now_ns
        for stretch in self._stretches:
            if stretch.start_mm >= self._due_mm:
                break
            gone_mm = max(0, min(stretch.end_mm, self._due_mm) - max(stretch.start_mm, before_mm))
            self._blind_mm = max(0, self._blind_mm + gone_mm * (stretch.blind or -FORGIVENESS))
        if self._blind_mm > self._plan.max_uninspected_mm:
            self.too_blind = True

    def fire(self, now_ns: int, block: str | None, test_block: str | None) -> None:
        """Set the valves. A block is the reason why they must stay shut."""
        for jet in self.jets.values():
            if test_block:
                jet.test_until_ns = 0
            self._fire(jet, now_ns, block)

    def lose_aim(self, reason: str) -> None:
        """The odometer has miscounted. Rejects on their way still get air, but it may miss."""
        for stretch in self._stretches:
            if not (stretch.nozzle is None or stretch.order is None or stretch.lost):
                stretch.lost, stretch.reason = True, reason

    def switched(self, number: int, delay_ns: int) -> None:
        """A valve's pin has followed it, so long after the belt was last moved."""
        jet = self.jets[number]
        at_mm = jet.aim_mm + self._travel_mm(delay_ns)
        if jet.blowing_from_mm is None:
            jet.late_pulses += at_mm > jet.open_by_mm
            jet.blowing_from_mm = at_mm
        else:
            jet.late_pulses += at_mm > jet.shut_by_mm
            self._blasts.append(AirPulse(jet.blowing_from_mm, at_mm, self._index, number))
            jet.blowing_from_mm = None

    def settle(self) -> Iterator[ValveReport]:
        """Report, in order, the stretches that have passed all of the lane's nozzles."""
        passed_mm = min(jet.aim_mm for jet in self.jets.values())
        while self._stretches and (first := self._stretches[0]).done and first.end_mm <= passed_mm:
            self._stretches.popleft()
            yield from first.outcomes(self.air, self._plan.margin_mm, self._travel_mm(LATE_NS))
        open_from_mm = self._stretches[0].start_mm if self._stretches else passed_mm
        self._blasts = [pulse for pulse in self._blasts if pulse.end_mm > open_from_mm]

    def changes_ns(self, now_ns: int) -> Iterator[int]:
        """The times at which a valve may next have to move."""
        margin_mm = self._plan.margin_mm
        to_go_mm = []
        if self._covered_mm is not None and not self._finished:
            to_go_mm.append(self._covered_mm - self._due_mm)
        for jet in self.jets.values():
            if (change_ns := jet.valve.next_change_ns(now_ns)) is not None:
                yield change_ns
            if jet.test_until_ns > now_ns:
                yield jet.test_until_ns
            for target in jet.targets:
                to_go_mm.append(target.start_mm - margin_mm - jet.aim_mm)
                if to_go_mm[-1] > 0:
                    break
                to_go_mm.append(target.end_mm + margin_mm - jet.aim_mm)
                if not self._speed_mm_s:
                    yield now_ns + LATE_NS  # a reject stands under the nozzle, and may set off
        if self._speed_mm_s:
            for distance_mm in to_go_mm:
                if distance_mm > 0:
                    yield now_ns + int(distance_mm / self._speed_mm_s * SECOND) + 1

    def fires_within(self, time_ns: int) -> bool:
        reach_mm = self._plan.margin_mm + self._travel_mm(time_ns)
        return bool(self._speed_mm_s) and any(
            jet.targets and jet.targets[0].start_mm <= jet.aim_mm + reach_mm
            for jet in self.jets.values()
        )

    def _travel_mm(self, time_ns: int) -> float:
        return self._speed_mm_s * time_ns / SECOND

    def _add(self, end_mm: float, order: int | None, nozzle: int | None, blind: bool) -> None:
        assert self._covered_mm is not None
        stretch = BeltPiece(
            self._index, self._covered_mm, end_mm, order, nozzle, blind, done=nozzle is None
        )
        self._covered_mm = end_mm
        self._stretches.append(stretch)
        if nozzle is not None:
            self.jets[nozzle].targets.append(stretch)

    def _give_up(self, end_mm: float) -> None:
        last = self._stretches[-1] if self._stretches else None
        if (
            last is not None
            and last.order is None
            and last.end_mm - last.start_mm < MAX_OVERDUE_MM
            and (last.nozzle is None or not (last.done or self._splits(last)))
        ):
            last.end_mm = self._covered_mm = end_mm
        else:
            self._add(end_mm, None, self._plan.fallbacks[self._index], blind=True)

    def _splits(self, last: BeltPiece) -> bool:
        """Whether more belt would fare differently from a stretch, and so needs its own record."""
        assert last.nozzle is not None
        return last.reason is not None and (last.hit or self.jets[last.nozzle].valve.is_open)

    def _fire(self, jet: Jet, now_ns: int, block: str | None) -> None:
        margin_mm, valve, aim_mm = self._plan.margin_mm, jet.valve, jet.aim_mm
        late_mm = self._travel_mm(LATE_NS)
        # A gap too short for the valve to shut in joins two rejects into one pulse.
        reach_mm = aim_mm + margin_mm + valve.is_open * self._travel_mm(self._plan.min_pulse_ns)
        wanted = []
        for target in jet.targets:
            if target.start_mm > reach_mm:
                break
            target.hit |= valve.is_open and target.start_mm - margin_mm <= aim_mm
            grace_mm = 0 if target.hit or target.reason else late_mm
            target.done = aim_mm >= target.end_mm + margin_mm + grace_mm
            if not target.done and self._moving:
                wanted.append(target)
            elif target.done and not target.hit:
                target.reason = target.reason or block
        while jet.targets and jet.targets[0].done:
            jet.targets.popleft()

        testing = now_ns < jet.test_until_ns
        if block and not testing:
            valve.shut(now_ns)
        refusal = valve.drive(now_ns, testing or (bool(wanted) and not block))
        if refusal:
            jet.test_until_ns = 0
        if valve.is_open:
            fresh = wanted and not (wanted[0].hit or wanted[0].reason)
            jet.open_by_mm = wanted[0].start_mm - margin_mm + late_mm if fresh else math.inf
            # On a belt that speeds up, the odometer itself jumps by up to an encoder pulse.
            slack_mm = max(late_mm, self._plan.mm_per_pulse or 0)
            jet.shut_by_mm = wanted[-1].end_mm + margin_mm + slack_mm if wanted else math.inf
        for target in wanted:
            if block or refusal:
                target.reason = target.reason if target.lost else block or refusal
            else:
                target.hit |= target.start_mm - margin_mm <= aim_mm
