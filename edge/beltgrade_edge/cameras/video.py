"""A recording, played as a player would show it: turned as it says, and each frame at its time."""

import logging
import statistics
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

import av

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.ffmpeg import PyAvCamera
from beltgrade_edge.hardware import SECOND, Sink

log = logging.getLogger(__name__)

TIMED_FRAMES = 240  # the frame rate is taken from these
LONGEST_GAP_S = 60  # a damaged timestamp can lie days ahead


class VideoCamera(PyAvCamera):
    """Plays at the file's own rate, unless the config gives one."""

    def open(self) -> tuple[int, ...]:
        self._rewind()
        self._own_fps = self._frame_rate()
        if "fps" not in self._config.model_fields_set:
            self.fps = self._own_fps
        self._rewind()
        if (first := next(self._frames(), None)) is None:
            raise BeltgradeError(f"{self._path} has no frame that can be read; correct camera.path")
        matrix = first.side_data.get("DISPLAYMATRIX")
        self._matrix = struct.unpack("9i", bytes(matrix)) if matrix else None
        shape = self._upright(first).shape
        self._rewind()
        return shape

    def _play(self, sink: Sink) -> None:
        start_ns, periods = time.monotonic_ns(), -1.0
        while not self._closing.is_set():
            before, previous_s = periods, None
            for frame in self._frames():
                periods += self._periods_between(previous_s, frame.time)
                previous_s, pixels = frame.time, self._upright(frame)
                exposed_ns = start_ns + round(periods / self.fps * SECOND)
                if self._closing.wait(max(0, exposed_ns - time.monotonic_ns()) / SECOND):
                    return
                sink.deliver(pixels, exposed_ns)
            if not self._config.repeat or periods == before:
                return
            self._rewind()

    def _rewind(self) -> None:
        self._release()  # a bare stream, as a Pi's camera records, cannot be sought
        self._open(metadata_errors="ignore")
        self._stream = self._container.streams.best("video") or self._stream  # not a cover picture
        if self._stream.codec_context is None:
            raise BeltgradeError(f"{self._path} is in a codec that is not read; save it as H.264")

    def _frames(self) -> Iterator[Any]:
        """A damaged frame is left out, and so becomes a gap between its neighbours."""
        try:
            for packet in self._container.demux(self._stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    log.warning("skipped a frame of %s: %s", self._path.name, error.strerror)
                    continue
                yield from (frame for frame in frames if not frame.is_corrupt)
        except av.FFmpegError as error:
            raise BeltgradeError(f"{self._path} broke off ({error.strerror})") from error

    def _frame_rate(self) -> float:
        """The rate between gaps. The stated average is lower if frames are missing."""
        stream, stamps = self._stream, set[int]()
        with suppress(av.FFmpegError):
            for packet in islice(self._container.demux(stream), TIMED_FRAMES):
                stamps |= {packet.pts} - {None}
        steps = [later - earlier for earlier, later in pairwise(sorted(stamps))]
        stated = [stream.codec_context.framerate, stream.guessed_rate, stream.average_rate]
        rates = [float(rate) for rate in stated if rate]
        if not steps:
            return rates[0] if rates else self._config.fps
        longest = 1.5 * statistics.median_low(steps)
        timed = 1 / float(statistics.mean(s for s in steps if s <= longest) * stream.time_base)
        # Timestamps are rounded, often to whole milliseconds, and a stated rate is not.
        return next((rate for rate in rates if abs(rate / timed - 1) < 0.05), timed)

    def _periods_between(self, earlier_s: float | None, later_s: float | None) -> float:
        """Recordings that were joined start their timestamps again, and bare streams have none."""
        if earlier_s is None or later_s is None or later_s <= earlier_s:
            return 1
        if (step_s := later_s - earlier_s) > LONGEST_GAP_S:
            log.warning("a gap of %.0f s is played as %d s", step_s, LONGEST_GAP_S)
        periods = min(step_s, LONGEST_GAP_S) * self._own_fps
        is_rounding = abs(periods - round(periods)) <= self._stream.time_base * self._own_fps
        # With no scale, a frame is one period of belt long, so jitter would leave slivers unseen.
        return (round(periods) or periods) if is_rounding or not self._config.mm_per_px else periods

    def _upright(self, frame: Any) -> Pixels:
        """A phone stores its picture as the sensor lies, with a matrix that turns or mirrors it."""
        pixels = self._pixels(frame)
        if self._matrix is None:
            return pixels
        x_from_x, y_from_x, _, x_from_y, y_from_y = self._matrix[:5]
        if abs(y_from_x) > abs(x_from_x):
            pixels, x_from_x, y_from_y = pixels.swapaxes(0, 1), x_from_y, y_from_x
        return pixels[:: -1 if y_from_y < 0 else 1, :: -1 if x_from_x < 0 else 1]
