"""USB (V4L2) cameras, and what they share with video files: both are read by PyAV."""

import time
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, cast

import av

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras import v4l2_controls
from beltgrade_edge.cameras.threaded import ThreadedCamera
from beltgrade_edge.hardware import SECOND, Sink


class PyAvCamera(ThreadedCamera):
    _container: Any = None

    def _open(self, **arguments: Any) -> None:
        try:
            self._container = av.open(str(self._path), **arguments)
        except av.FFmpegError as error:
            raise BeltgradeError(
                f"{self._path} cannot be read as video ({error.strerror}); correct camera.path"
            ) from error
        if not self._container.streams.video:
            raise BeltgradeError(f"{self._path} holds no video; correct camera.path")
        self._stream = self._container.streams.video[0]

    def _pixels(self, frame: Any) -> Pixels:
        return cast(Pixels, frame.to_ndarray(format="rgb24" if self._config.colour else "gray"))

    def _release(self) -> None:
        if self._container is not None:
            self._container.close()
            self._container = None


class V4l2Camera(PyAvCamera):
    def open(self) -> tuple[int, ...]:
        config = self._config
        v4l2_controls.lock(self._path, config.exposure_us)
        size = "{}x{}".format(*config.size_px)
        # "default" leaves the kernel's stamps alone; they are on the monotonic clock.
        options = {"video_size": size, "framerate": f"{config.fps:g}", "timestamps": "default"}
        self._open(format="v4l2", options=options)
        shape = self._stream.height, self._stream.width, *[3] * config.colour
        # A driver picks its nearest mode without complaint.
        rate = float(self._stream.average_rate or config.fps)
        if shape[1::-1] != config.size_px or abs(rate / config.fps - 1) > 0.02:
            raise BeltgradeError(
                f"{self._path} gives {shape[1]}x{shape[0]} at {rate:g} frames/s, not {size} at "
                f"{config.fps:g}; set camera.size_px and camera.fps to one of its modes "
                "(`v4l2-ctl --list-formats-ext`)"
            )
        return shape

    def _frames(self) -> Iterator[Any]:
        try:
            yield from takewhile(
                lambda _: not self._closing.is_set(), self._container.decode(self._stream)
            )
        except av.FFmpegError as error:
            raise BeltgradeError(f"{self._path} broke off ({error.strerror})") from error

    def _play(self, sink: Sink) -> None:
        for frame in self._frames():
            stamp_ns = int(frame.pts * frame.time_base * SECOND)
            if abs(time.monotonic_ns() - stamp_ns) > 60 * SECOND:
                raise BeltgradeError(
                    f"{self._path} does not stamp frames on the monotonic clock, so shots cannot "
                    "be timed; load uvcvideo with clock=CLOCK_MONOTONIC"
                )
            sink.deliver(self._pixels(frame), stamp_ns - self._config.exposure_us * 500)
