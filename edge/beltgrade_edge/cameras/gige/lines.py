"""Frames from a line-scan camera's lines. Every row is the same length of belt, at any speed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Pixels
from beltgrade_edge.config.schema import MOST_ROWS_PER_LINE
from beltgrade_edge.config.view import GAP_SHARE
from beltgrade_edge.hardware import MS
from beltgrade_edge.nozzle.odometer import Track

KNOT_NS = 5 * MS  # the odometer reports half as often
SLACK_MM = 2.0  # by which the odometer may be out for a moment, while the belt changes speed


class Strip(NamedTuple):
    pixels: Pixels  # the newest row first, as product enters an area camera's picture
    middle_mm: float


class Rows:
    """An unbroken length of belt. Each row takes the nearest line: blending two would blur some
    rows and not others, and models read fine texture."""

    def __init__(self, shape: tuple[int, ...], mm_per_px: float) -> None:
        self._ring, self._mm_per_px = np.empty(shape, np.uint8), mm_per_px
        self._origin_mm: float | None = None  # of row 0
        self._count = self._sent = self._oldest = 0  # row numbers

    def add(self, lines: Pixels, lines_mm: Floats) -> Iterator[Strip]:
        """`lines_mm` must not fall, though it may begin behind the last lines."""
        if self._origin_mm is None:
            self._origin_mm = float(lines_mm[0])
        places, height = (lines_mm - self._origin_mm) / self._mm_per_px, len(self._ring)
        # The odometer takes back what it coasted when the belt stopped. That belt is yet to come.
        self._count = min(self._count, math.floor(places[0]) + 2)
        self._sent, self._oldest = min(self._sent, self._count), min(self._oldest, self._count)
        end = math.floor(places[-1] + (places[-1] - places[0]) / max(len(places) - 1, 1) / 2) + 1
        borders = (places[1:] + places[:-1]) / 2
        while self._count < end:
            rows = np.arange(self._count, min(end, self._sent + height))
            self._ring[rows % height] = lines[np.searchsorted(borders, rows)]
            self._count += len(rows)
            self._oldest = max(self._oldest, self._count - height)
            if self._count == self._sent + height:
                yield self._strip()

    def cut(self) -> Iterator[Strip]:
        """End this length. Rows that were waiting go out in a frame that overlaps the last."""
        if self._count > self._sent and self._count - self._oldest == len(self._ring):
            yield self._strip()
        self._origin_mm, self._count, self._sent, self._oldest = None, 0, 0, 0

    def _strip(self) -> Strip:
        assert self._origin_mm is not None
        height, self._sent = len(self._ring), self._count
        pixels = self._ring[(self._count - 1 - np.arange(height)) % height]
        return Strip(pixels, self._origin_mm + (self._count - (height + 1) / 2) * self._mm_per_px)


class TimedLines:
    """A free-running camera's lines lie where the odometer was when each was exposed."""

    def __init__(self, rows: Rows, track: Track, mm_per_px: float, line_ns: float) -> None:
        self._rows, self._track, self._line_ns = rows, track, line_ns
        self._most_mm = MOST_ROWS_PER_LINE * mm_per_px
        self._last_mm: float | None = None

    def add(self, lines: Pixels, first_ns: int) -> Iterator[Strip]:
        count = len(lines)
        knots = np.linspace(-1, count - 1, 1 + math.ceil(count * self._line_ns / KNOT_NS))
        knots_mm = [self._track.position_mm(first_ns + round(k * self._line_ns)) for k in knots]
        # The last line's place was a forecast. Going on from it leaves no seam.
        if self._last_mm is not None:
            knots_mm[0] = self._last_mm
        if knots_mm[-1] - knots_mm[0] > count * self._most_mm + SLACK_MM:
            yield from self.cut()
            return
        self._last_mm = knots_mm[-1]
        lines_mm = np.interp(np.arange(count), knots, knots_mm)
        yield from self._rows.add(lines, np.minimum.accumulate(lines_mm[::-1])[::-1])

    def cut(self) -> Iterator[Strip]:
        self._last_mm = None
        return self._rows.cut()


class CountedLines:
    """Triggered lines are a fixed length apart, so counting places them better than the odometer
    could. The odometer only says where the count began, and keeps it from wandering.

    A block is held until the next one's time has shown that no trigger was missed in it.
    """

    def __init__(self, rows: Rows, track: Track | None, line_mm: float) -> None:
        self._rows, self._track, self._line_mm = rows, track, line_mm
        self._held: Pixels | None = None
        self._count = 0  # lines before those held
        self._start_mm = 0.0

    def add(self, lines: Pixels, first_ns: int) -> Iterator[Strip]:
        counted_mm = (self._count + len(lines)) * self._line_mm
        first_mm = self._track.position_mm(first_ns) if self._track else counted_mm
        error_mm = first_mm - self._start_mm - counted_mm if self._track else 0
        if error_mm > SLACK_MM:
            self._held = None  # belt is missing somewhere among its lines
            yield from self.cut()
        if self._held is None:
            self._start_mm = first_mm
        else:
            yield from self._release()
            most_mm = GAP_SHARE / 2 * len(lines) * self._line_mm  # so that frames still meet
            gentle_mm = min(max(error_mm, -most_mm), most_mm)
            self._start_mm += gentle_mm if error_mm >= -SLACK_MM else error_mm
        self._held = lines.copy()

    def cut(self) -> Iterator[Strip]:
        yield from self._release()
        self._count = 0
        yield from self._placed(self._rows.cut())

    def _release(self) -> Iterator[Strip]:
        lines, self._held = self._held, None
        if lines is not None:
            lines_mm = (self._count + np.arange(len(lines), dtype=np.float64)) * self._line_mm
            self._count += len(lines)
            yield from self._placed(self._rows.add(lines, lines_mm))

    def _placed(self, strips: Iterator[Strip]) -> Iterator[Strip]:
        return (Strip(pixels, self._start_mm + middle_mm) for pixels, middle_mm in strips)
