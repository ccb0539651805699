"""How far the belt has travelled: from a fixed speed, or from encoder edges."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from beltgrade_edge.hardware import MS, SECOND, Edge
from beltgrade_edge.nozzle.messages import Status

# Speed is averaged over this long: enough to smooth edge jitter, short enough to follow a ramp.
SPEED_WINDOW_NS = 30 * MS
# A belt that gives a pulse at least this often cannot stop between two pulses, so a short silence
# is pulses lost on the wire, and the belt is taken to have carried on.
BRISK_PERIOD_NS = 10 * MS
COAST_NS = 60 * MS
# While `belt_running` vouches for it, the belt is taken to carry on for this long.
BRIDGE_NS = SECOND
MOST_BRIDGE_ERROR_MM = 5.0
# Without an encoder, nothing measures a belt that slows down, or speeds up for this long.
RAMP_NS = 2 * SECOND
# A crawl slower than one pulse in this time counts as standing.
STANDING_NS = SECOND


class Odometer(ABC):
    position_mm: float
    speed_mm_s = 0.0  # 0 while it is not known
    moving = False
    missed = 0  # pulses
    unconfirmed = False  # the position rests on a guess that has yet to be checked
    miscounted: str | None = None  # why the belt on its way may not be where it is reckoned

    @abstractmethod
    def update(self, now_ns: int, edges: Sequence[Edge], running: bool | None) -> None:
        """`running` is what the other sensors say of the belt; None if they do not know."""

    def slip(self, length_mm: float) -> None:
        self.position_mm += length_mm


class FixedSpeed(Odometer):
    def __init__(self, speed_mm_s: float, position_mm: float, now_ns: int) -> None:
        self._full_speed_mm_s = speed_mm_s
        self._time_ns = self._steady_ns = now_ns
        self.position_mm = position_mm

    def update(self, now_ns: int, edges: Sequence[Edge], running: bool | None) -> None:
        self.position_mm += self.speed_mm_s * (now_ns - self._time_ns) / SECOND
        self.moving, self._time_ns = running is not False, now_ns
        self.speed_mm_s = self._full_speed_mm_s if self.moving else 0.0
        if not self.moving:
            self._steady_ns = now_ns + RAMP_NS
        self.miscounted = "belt_ramp" if now_ns < self._steady_ns else None


class _Bridge(NamedTuple):
    """A long silence of the encoder, over which the belt is taken to keep its speed."""

    start_ns: int
    period_ns: float
    end_ns: int | None = None


class EncoderWheel(Odometer):
    def __init__(self, mm_per_pulse: float, top_speed_mm_s: float, position_mm: float) -> None:
        self._mm_per_pulse = mm_per_pulse
        self._shortest_ns = mm_per_pulse / top_speed_mm_s * SECOND
        self._origin_mm = position_mm
        self._pulses = 0
        self._owed = self._owed_ns = 0
        self._last: Edge | None = None
        self._recent: deque[tuple[int, int]] = deque()  # (time, pulses so far)
        self._period_ns = 0.0  # 0 while unknown
        self._bridge: _Bridge | None = None
        self.position_mm = position_mm

    def slip(self, length_mm: float) -> None:
        self._origin_mm += length_mm

    def update(self, now_ns: int, edges: Sequence[Edge], running: bool | None) -> None:
        for edge in edges:
            self._count(edge)
        self._follow_bridge(now_ns, running)
        ahead, self.speed_mm_s = 0.0, 0.0
        if self._last and self._period_ns:
            # Negative if we were held up between reading the clock and reading the edges.
            silence_ns = now_ns - self._last.time_ns
            ahead = silence_ns / self._period_ns
            coast_ns = self._coast_ns if self._bridge or running is not False else 0
            if not (self._brisk and silence_ns <= coast_ns):
                ahead = min(ahead, 1.0)
            if silence_ns <= min(max(coast_ns, 2 * self._period_ns), STANDING_NS):
                self.speed_mm_s = self._mm_per_pulse * SECOND / self._period_ns
        self.position_mm = self._origin_mm + (self._pulses + ahead) * self._mm_per_pulse
        # A belt that sets off needs air from its first pulse, though a speed takes two.
        setting_off = self._last is not None and now_ns - self._last.time_ns <= COAST_NS
        self.moving = setting_off or self.speed_mm_s > 0

    @property
    def _brisk(self) -> bool:
        return 0 < self._period_ns <= BRISK_PERIOD_NS

    @property
    def _coast_ns(self) -> int:
        return BRIDGE_NS if self._bridge and self._bridge.end_ns is None else COAST_NS

    def _follow_bridge(self, now_ns: int, running: bool | None) -> None:
        """A bridge was right if the pulses come back in time, and at the rate that they had."""
        bridge, last, self.miscounted = self._bridge, self._last, None
        if last is None:
            return
        silence_ns = now_ns - last.time_ns
        if bridge is None:
            just_silent = COAST_NS < silence_ns <= 2 * COAST_NS and self.speed_mm_s > 0
            if just_silent and running and self._brisk and self._steady:
                self._bridge = _Bridge(last.time_ns, self._period_ns)
        elif bridge.end_ns is None:
            if not running or silence_ns > BRIDGE_NS:
                # The belt has been accounted for this far, so the odometer must not go back.
                self.slip(self._mm_per_pulse * (silence_ns / bridge.period_ns - 1))
                self._bridge, self.miscounted = None, "encoder"
        elif now_ns - bridge.end_ns >= COAST_NS:
            # At an even change of speed, the count is off by half of the difference.
            rate = 1 / max(self._period_ns, silence_ns / 2, 1)
            error = abs(rate - 1 / bridge.period_ns) * (bridge.end_ns - bridge.start_ns) / 2
            wrong = error * self._mm_per_pulse > MOST_BRIDGE_ERROR_MM
            self._bridge, self.miscounted = None, "encoder" if wrong else None
        self.unconfirmed = self._bridge is not None

    def _count(self, edge: Edge) -> None:
        pulses = 1
        if self._last:
            # The kernel numbers its events, so those lost from a full buffer still count.
            pulses = edge.number - self._last.number
            silence_ns = edge.time_ns - self._last.time_ns
            if self._brisk and silence_ns <= self._coast_ns and self._steady:
                pulses += self._made_up(silence_ns / self._period_ns - pulses, edge.time_ns)
            if self._bridge and self._bridge.end_ns is None:
                self._bridge = self._bridge._replace(end_ns=edge.time_ns)
            self.missed += pulses - 1
            pause_ns = max(COAST_NS, 3 * self._period_ns) if self._period_ns else STANDING_NS
            if pulses == 1 and silence_ns > pause_ns:
                self._recent.clear()  # setting off again: the pause says nothing about the speed
        self._last = edge
        self._pulses += pulses
        recent = self._recent
        recent.append((edge.time_ns, self._pulses))
        while len(recent) > 2 and edge.time_ns - recent[1][0] >= SPEED_WINDOW_NS:
            recent.popleft()
        first_ns, first_pulses = recent[0]
        self._period_ns = (edge.time_ns - first_ns) / max(1, self._pulses - first_pulses)
        if self._period_ns and not self._steady:
            # A bouncing contact, or edges that were held up, would throw the aim far ahead.
            self._period_ns = max(self._period_ns, self._shortest_ns)

    def _made_up(self, lateness: float, time_ns: int) -> int:
        """Pulses to add for an edge that is so many periods late.

        Edges that seemed lost may only have been held up. They then come in a burst, and each takes
        back one that was made up.
        """
        if time_ns - self._owed_ns > COAST_NS:
            self._owed = 0
        if lateness > 0.8:
            self._owed, self._owed_ns = self._owed + round(lateness), time_ns
            return round(lateness)
        if lateness < -0.5 and self._owed:
            self._owed -= 1
            return -1
        return 0

    @property
    def _steady(self) -> bool:
        """Whether the speed rests on a whole window, rather than on two bouncing edges."""
        return self._recent[-1][0] - self._recent[0][0] >= SPEED_WINDOW_NS


class _Fix(NamedTuple):
    """Of a status, only this is kept: thousands of whole ones would take megabytes."""

    time_ns: int
    position_mm: float
    speed_mm_s: float


class Track:
    """The vision process's copy of the odometer, kept from the nozzle process's reports.

    One thread may add while others read.
    """

    KEPT = 1000  # about ten seconds

    def __init__(self) -> None:
        self._fixes: list[_Fix] = []

    def add(self, status: Status) -> None:
        if len(self._fixes) >= 2 * self.KEPT:
            self._fixes = self._fixes[-self.KEPT :]
        self._fixes.append(_Fix(status.time_ns, status.position_mm, status.speed_mm_s))

    @property
    def speed_mm_s(self) -> float:
        return self._fixes[-1].speed_mm_s

    def position_mm(self, time_ns: int) -> float:
        before, after = self._around(time_ns, "time_ns")
        if after is None:
            return before.position_mm + before.speed_mm_s * (time_ns - before.time_ns) / SECOND
        share = (time_ns - before.time_ns) / (after.time_ns - before.time_ns)
        return before.position_mm + share * (after.position_mm - before.position_mm)

    def time_ns(self, position_mm: float) -> int:
        """When the odometer read, or at this speed will read, a position."""
        before, after = self._around(position_mm, "position_mm")
        to_go_mm = position_mm - before.position_mm
        if after is not None:
            share = to_go_mm / (after.position_mm - before.position_mm)
            return before.time_ns + round(share * (after.time_ns - before.time_ns))
        if before.speed_mm_s:
            return before.time_ns + round(to_go_mm / before.speed_mm_s * SECOND)
        return before.time_ns

    def _around(self, value: float, field: str) -> tuple[_Fix, _Fix | None]:
        """The two reports on either side of a value, or just the nearest one."""
        fixes = self._fixes
        count = len(fixes)
        index = bisect_right(fixes, value, hi=count, key=attrgetter(field))
        if 0 < index < count:
            return fixes[index - 1], fixes[index]
        return fixes[max(0, index - 1)], None
