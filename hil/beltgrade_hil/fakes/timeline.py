"""What happens to a simulated belt and when. Everything is a function of monotonic time."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import Any

from beltgrade_edge.hardware import SECOND

# `conditions.Conditions` explains and checks these.
NORMAL: dict[str, Any] = {
    "speed_mm_s": 500.0,
    "origin_mm": 0.0,
    "brightness": 1.0,
    "blur_px": 0.0,
    "camera": "ok",
    "drop_every": 0,
    "encoder": "ok",
    "enable": True,
    "air_ok": True,
    "bin_full": False,
    "card_mm": 0.0,
    "card_every_mm": 1000.0,
    "wall_clock_s": 0.0,
}
RAMPED = ("speed_mm_s", "brightness", "blur_px")


class Timeline:
    def __init__(self, initial: Mapping[str, Any]) -> None:
        self._times_ns = {name: [0] for name in NORMAL}
        self._values = {name: [initial.get(name, normal)] for name, normal in NORMAL.items()}
        self._odometer_mm = [0.0]  # at each of the speed's times

    def change(self, time_ns: int, conditions: Mapping[str, Any], ramp_s: float = 0) -> None:
        """Set conditions from `time_ns` on, in place of whatever was to follow for them."""
        for name, new in conditions.items():
            times_ns, values = self._times_ns[name], self._values[name]
            old, kept = self.value(name, time_ns), bisect_right(times_ns, time_ns)
            times_ns[kept:] = time_ns, time_ns + round(ramp_s * SECOND) * (name in RAMPED)
            values[kept:] = old, new
        times_ns, speeds = self._times_ns["speed_mm_s"], self._values["speed_mm_s"]
        odometer_mm = [0.0]
        for knot in range(1, len(speeds)):
            span_s = (times_ns[knot] - times_ns[knot - 1]) / SECOND
            odometer_mm.append(odometer_mm[-1] + span_s * (speeds[knot - 1] + speeds[knot]) / 2)
        self._odometer_mm = odometer_mm

    def value(self, name: str, time_ns: int) -> Any:
        times_ns, values = self._times_ns[name], self._values[name]
        knot = bisect_right(times_ns, time_ns) - 1
        if name not in RAMPED or knot + 1 == len(values):
            return values[knot]
        share = (time_ns - times_ns[knot]) / (times_ns[knot + 1] - times_ns[knot])
        return values[knot] + share * (values[knot + 1] - values[knot])

    def odometer_mm(self, time_ns: int) -> float:
        """How far the belt has run since time 0."""
        times_ns = self._times_ns["speed_mm_s"]
        knot = bisect_right(times_ns, time_ns) - 1
        mean_mm_s = float(self._values["speed_mm_s"][knot] + self.value("speed_mm_s", time_ns)) / 2
        return self._odometer_mm[knot] + mean_mm_s * (time_ns - times_ns[knot]) / SECOND

    def position_mm(self, time_ns: int) -> float:
        """The belt position that is under the middle row of the picture."""
        return self.odometer_mm(time_ns) - float(self.value("origin_mm", time_ns))

    def reaches_ns(self, odometer_mm: float) -> int | None:
        """When the odometer first reads so much. None if the belt stops short of it."""
        times_ns, speeds = self._times_ns["speed_mm_s"], self._values["speed_mm_s"]
        knot = max(bisect_left(self._odometer_mm, odometer_mm) - 1, 0)
        left_mm, speed = odometer_mm - self._odometer_mm[knot], speeds[knot]
        final = speed
        if knot + 1 < len(speeds) and left_mm > 0:
            share = left_mm / (self._odometer_mm[knot + 1] - self._odometer_mm[knot])
            final = math.sqrt(speed**2 + share * (speeds[knot + 1] ** 2 - speed**2))
        if not speed + final:
            return None
        return times_ns[knot] + round(2 * left_mm / float(speed + final) * SECOND)

    def passes(self, after_ns: int, until_ns: int, pitch_mm: float, offset_mm: float) -> list[int]:
        """The times at which the odometer passes `offset_mm` plus a whole number of pitches."""
        first, last = (
            math.floor((self.odometer_mm(time_ns) - offset_mm) / pitch_mm)
            for time_ns in (after_ns, until_ns)
        )
        marks_mm = (offset_mm + mark * pitch_mm for mark in range(first + 1, last + 1))
        return [self.reaches_ns(mark_mm) or until_ns for mark_mm in marks_mm]
