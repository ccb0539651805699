"""Video files and USB (V4L2) cameras, both read by PyAV."""

import time
from collections.abc import Iterator
from typing import Any, cast

import av

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras import v4l2_controls
from beltgrade_edge.cameras.threaded import ThreadedCamera
from beltgrade_edge.hardware import SECOND, Sink


class _PyAvCamera(ThreadedCamera):
    _container: Any = None

    def _open(self, **arguments: Any) -> tuple[int, ...]:
        try:
            self._container = av.open(str(self._path), **arguments)
        except av.FFmpegError as error:
            raise BeltgradeError(
                f"{self._path} cannot be read as video ({error.strerror}); correct camera.path"
            ) from error
        if not self._container.streams.video:
            raise BeltgradeError(f"{self._path} holds no video; correct camera.path")
        self._stream = self._container.streams.video[0]
        size = self._stream.height, self._stream.width
        return (*size, 3) if self._config.colour else size

    def _pictures(self) -> Iterator[tuple[Pixels, Any]]:
        layout = "rgb24" if self._config.colour else "gray"
        try:
            for frame in self._container.decode(self._stream):
                if self._closing.is_set():
                    return
                yield cast(Pixels, frame.to_ndarray(format=layout)), frame
        except av.FFmpegError as error:
            raise BeltgradeError(f"{self._path} broke off ({error.strerror})") from error

    def _release(self) -> None:
        if self._container is not None:
            self._container.close()
            self._container = None


class VideoCamera(_PyAvCamera):
    """Plays at the file's own rate, unless the config gives one."""

    def open(self) -> tuple[int, ...]:
        shape = self._open()
        if "fps" not in self._config.model_fields_set and self._stream.average_rate:
            self.fps = float(self._stream.average_rate)
        return shape

    def _play(self, sink: Sink) -> None:
        start_ns, count = time.monotonic_ns(), 0
        while not self._closing.is_set():
            for pixels, _ in self._pictures():
                exposed_ns = start_ns + round(count / self.fps * SECOND)
                self._closing.wait(max(0, exposed_ns - time.monotonic_ns()) / SECOND)
                sink.deliver(pixels, exposed_ns)
                count += 1
            if not (self._config.repeat and count):
                return
            self._release()
            self._open()


class V4l2Camera(_PyAvCamera):
    def open(self) -> tuple[int, ...]:
        config = self._config
        v4l2_controls.lock(self._path, config.exposure_us)
        size = "{}x{}".format(*config.size_px)
        # "default" leaves the kernel's stamps alone; they are on the monotonic clock.
        options = {"video_size": size, "framerate": f"{config.fps:g}", "timestamps": "default"}
        shape = self._open(format="v4l2", options=options)
        # A driver picks its nearest mode without complaint.
        rate = float(self._stream.average_rate or config.fps)
        if shape[1::-1] != config.size_px or abs(rate / config.fps - 1) > 0.02:
            raise BeltgradeError(
                f"{self._path} gives {shape[1]}x{shape[0]} at {rate:g} frames/s, not {size} at "
                f"{config.fps:g}; set camera.size_px and camera.fps to one of its modes "
                "(`v4l2-ctl --list-formats-ext`)"
            )
        return shape

    def _play(self, sink: Sink) -> None:
        for pixels, frame in self._pictures():
            stamp_ns = int(frame.pts * frame.time_base * SECOND)
            if abs(time.monotonic_ns() - stamp_ns) > 60 * SECOND:
                raise BeltgradeError(
                    f"{self._path} does not stamp frames on the monotonic clock, so shots cannot "
                    "be timed; load uvcvideo with clock=CLOCK_MONOTONIC"
                )
            sink.deliver(pixels, stamp_ns - self._config.exposure_us * 500)
