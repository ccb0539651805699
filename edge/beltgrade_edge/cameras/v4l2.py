"""A USB camera, through FFmpeg's V4L2 input."""

import time
from typing import Any

import av

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras import v4l2_controls
from beltgrade_edge.cameras.ffmpeg import PyAvCamera
from beltgrade_edge.hardware import SECOND, Sink

# Left to itself, FFmpeg takes an uncompressed format even where that lacks the size or the rate.
FORMATS: tuple[dict[str, str], ...] = ({}, {"input_format": "mjpeg"})
# AVFMT_FLAG_NONBLOCK, which has no name as an option. A blocked read could never be given up.
NONBLOCK = "+4"
POLL_S = 0.002
FIRST_FRAME_S = 5.0
OTHER_CLOCK_NS = 60 * SECOND


class V4l2Camera(PyAvCamera):
    def open(self) -> tuple[int, ...]:
        config, nearest = self._config, []
        v4l2_controls.lock(self._path, config.exposure_us)
        self._opened_ns = time.monotonic_ns()
        for choice in FORMATS:
            if not self._open_device(choice):
                continue
            # A driver picks its nearest mode without complaint.
            size_px = self._stream.width, self._stream.height
            rate = float(self._stream.average_rate or config.fps)
            if size_px == config.size_px and abs(rate / config.fps - 1) <= 0.02:
                # Or the decoder would fill in what a JPEG lacks from the frame before.
                self._stream.codec_context.options = {"err_detect": "explode"}
                return *size_px[::-1], *[3] * config.colour
            nearest.append("{}x{} at {:g} frames/s".format(*size_px, rate))
            self._release()
        raise BeltgradeError(
            f"{self._path} gives {' or '.join(dict.fromkeys(nearest)) or 'no video'}, not "
            "{}x{} at {:g}; ".format(*config.size_px, config.fps)
            + "set camera.size_px and camera.fps to one of its modes "
            "(`v4l2-ctl --list-formats-ext`)"
        )

    def _open_device(self, choice: dict[str, str]) -> bool:
        """Returns False if the camera lacks the format."""
        options = choice | {
            "video_size": "{}x{}".format(*self._config.size_px),
            "framerate": f"{self._config.fps:g}",
            "timestamps": "default",  # the kernel's, which are on the monotonic clock
            # Frames kept from probing would be given back to the device after it has been closed.
            "fflags": f"{NONBLOCK}+nobuffer",
        }
        timeout_s = FIRST_FRAME_S + 1 / self.fps
        try:
            self._container = av.open(
                str(self._path), format="v4l2", container_options=options, timeout=timeout_s
            )
        except av.ArgumentError:
            return False
        except av.ExitError as error:
            raise BeltgradeError(f"{self._path} sends no frames; check its cable") from error
        except av.FFmpegError as error:
            raise BeltgradeError(
                f"{self._path} cannot be read as a camera ({error.strerror}); stop any program "
                "that uses it, and check camera.path with `v4l2-ctl --list-devices`"
            ) from error
        self._stream = self._container.streams.video[0]
        return True

    def _play(self, sink: Sink) -> None:
        started_ns = time.monotonic_ns()
        while not self._closing.is_set():
            try:
                data, stamp_ns = self._read()
            except av.BlockingIOError:
                self._closing.wait(POLL_S)
                continue
            except av.FFmpegError as error:
                raise BeltgradeError(f"{self._path} broke off ({error.strerror})") from error
            # The camera has been filling its buffers since it was opened, with belt long gone.
            if (frame := self._decode(data)) and self._checked(stamp_ns) >= started_ns:
                sink.deliver(self._pixels(frame), stamp_ns - self._config.exposure_us * 500)

    def _read(self) -> tuple[bytes, int]:
        """A copy, since a packet that outlived the device would write to freed memory."""
        packet = next(self._container.demux(self._stream))
        return bytes(packet), int((packet.pts or 0) * packet.time_base * SECOND)

    def _decode(self, data: bytes) -> Any:
        """A damaged frame is left out, and so counts as dropped."""
        if not data:  # how FFmpeg hands one over; its decoder would take it for the end
            return None
        try:
            frames = self._stream.codec_context.decode(av.Packet(data))
        except av.FFmpegError:
            return None
        return next((f for f in frames if (f.width, f.height) == self._config.size_px), None)

    def _checked(self, stamp_ns: int) -> int:
        if not self._opened_ns - OTHER_CLOCK_NS < stamp_ns < time.monotonic_ns() + OTHER_CLOCK_NS:
            raise BeltgradeError(
                f"{self._path} does not stamp frames on the monotonic clock, so shots cannot "
                "be timed; load uvcvideo with clock=CLOCK_MONOTONIC"
            )
        return stamp_ns
