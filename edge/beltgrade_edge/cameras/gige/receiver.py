"""From a camera's whole buffers to frames, each with its time and its place on the belt."""

import math
from collections import deque
from collections.abc import Iterable

from beltgrade.arrays import Pixels
from beltgrade_edge.cameras.gige.clock import CameraClock
from beltgrade_edge.cameras.gige.lines import SLACK_MM, CountedLines, Rows, Strip, TimedLines
from beltgrade_edge.cameras.gige.settings import Mode
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.config.view import GAP_SHARE
from beltgrade_edge.hardware import MS, SECOND, Sink

PAUSE_NS = 50 * MS  # between two signs of life while there is no frame
TRANSFER_NS = 100 * MS
ID_CYCLE = 65535  # buffers are numbered from 1 to this, or without end


def frame_shape(config: CameraConfig) -> tuple[int, ...]:
    width, height = config.size_px
    return (height, width, 3) if config.colour else (height, width)


class Receiver:
    """It never waits, and is told the time."""

    def __init__(
        self, config: CameraConfig, mode: Mode, sink: Sink, triggers_mm: deque[float]
    ) -> None:
        self._config, self._mode, self._sink, self._triggers_mm = config, mode, sink, triggers_mm
        self._exposures = mode.rows if config.line_scan else 1  # in a buffer
        self._period_ns = SECOND / mode.rate_hz
        self._lines: TimedLines | CountedLines | None = None
        if config.line_scan:
            assert config.mm_per_px
            rows = Rows(frame_shape(config), config.mm_per_px)
            if sink.track and not config.trigger:
                self._lines = TimedLines(rows, sink.track, config.mm_per_px, self._period_ns)
            else:
                # With no odometer, as on a card held still, the belt is taken to be at top speed.
                line_mm = config.pitch_mm * config.exposures_per_s / mode.rate_hz
                self._lines = CountedLines(rows, sink.track, line_mm)
        self._last: tuple[int, int] | None = None  # a buffer's number and the camera's time
        self._last_mm: float | None = None
        self._exposed_ns = self._said_ns = 0
        self.clock = CameraClock()

    def take(self, number: int, camera_ns: int, pixels: Pixels, now_ns: int) -> None:
        mode, sink = self._mode, self._sink
        if self._last and camera_ns < self._last[1]:
            self.clock = CameraClock()  # the camera's has been set back
        span_ns = round((self._exposures - 1) * self._period_ns)
        self.clock.observe(camera_ns + span_ns + mode.exposure_ns, now_ns)
        first_ns = self.clock.monotonic_ns(camera_ns) + mode.exposure_ns // 2
        if first_ns + span_ns <= self._exposed_ns:
            return  # the clocks have just been matched anew, and time must not run backwards
        if lost := self._lost_before(number, camera_ns):
            if self._lines:
                self._send(self._lines.cut(), now_ns)
            if self._config.follows_belt:
                sink.lose(math.ceil(lost * mode.rows / self._config.size_px[1]))
        if self._config.trigger and sink.track:
            before_mm, self._last_mm = self._last_mm, sink.track.position_mm(first_ns)
            if self._last and before_mm is not None and not lost:
                self._triggers_mm.append((self._last_mm - before_mm) / self._exposures)
        self._last, self._exposed_ns = (number, camera_ns), first_ns + span_ns
        if self._lines:
            self._send(self._lines.add(pixels, first_ns), now_ns)
            self._pause(now_ns, pixels[-1])
        else:
            sink.deliver(pixels, first_ns)
            self._said_ns = now_ns

    def wait(self, now_ns: int) -> None:
        """No buffer has come. That is as it should be, if the belt has given too few triggers."""
        if not (self._config.trigger and (track := self._sink.track)):
            return
        position_mm = track.position_mm(now_ns - TRANSFER_NS)
        if self._last_mm is None:
            self._last_mm = position_mm
        # From the first line of one buffer to the last of the next, with room for one more.
        due_mm = self._last_mm + 3 * self._exposures * self._config.pitch_mm + SLACK_MM
        if position_mm <= due_mm or not track.speed_mm_s:
            self._pause(now_ns, None)

    def _lost_before(self, number: int, camera_ns: int) -> int:
        if self._last is None:
            return 0
        lost = (number - self._last[0] - 1) % ID_CYCLE
        if self._lines and not self._config.trigger:
            # A camera whose own memory is full leaves lines out, and goes on counting.
            idle_lines = (camera_ns - self._last[1]) / self._period_ns - self._exposures
            return lost or int(abs(idle_lines) > max(GAP_SHARE * self._config.size_px[1], 1))
        return lost

    def _send(self, strips: Iterable[Strip], now_ns: int) -> None:
        for pixels, middle_mm in strips:
            self._sink.deliver(pixels, self._exposed_ns, position_mm=middle_mm)
            self._said_ns = now_ns

    def _pause(self, now_ns: int, line: Pixels | None) -> None:
        if now_ns - self._said_ns >= PAUSE_NS:
            self._said_ns = now_ns
            self._sink.pause(now_ns, line)
