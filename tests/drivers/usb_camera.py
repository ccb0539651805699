"""A stand-in for uvcvideo: it answers the ioctls of FFmpeg's V4L2 input, on an ordinary file."""

import ctypes
import errno
import fcntl
import io
import os
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
from PIL import Image

from beltgrade_edge.cameras import v4l2_controls
from beltgrade_edge.hardware import SECOND
from tests.drivers.libraries import failing, redirected

BUFFERS, BUFFER_BYTES = 32, 1 << 18


def scene(number, size):
    """Smooth enough for JPEG, and different for each frame."""
    rows, columns = np.ogrid[: size[1], : size[0]]
    return np.rint(128 + 90 * np.sin(rows / 9 + number) * np.cos(columns / 7)).astype(np.uint8)


def encoded(picture, fourcc):
    if fourcc == b"YUYV":
        luma = np.rint(16 + picture * (219 / 255)).astype(np.uint8)
        return np.dstack([luma, np.full_like(luma, 128)]).tobytes()
    file = io.BytesIO()
    Image.fromarray(picture).convert("RGB").save(file, "JPEG", quality=95, subsampling="4:2:2")
    return file.getvalue()


class UsbCamera:
    def __init__(self, path, modes):
        """`modes` gives each format its sizes, and each of those its frame rate."""
        import videodev2

        self.v4l2, self.modes = videodev2, modes
        path.write_bytes(b"")
        os.truncate(path, BUFFERS * BUFFER_BYTES)
        self.damage = {}  # by frame number: "flagged", or a function of its bytes
        self.silent, self.clock_error_ns = False, 0
        self.faults = {}  # an errno by the name of a request
        self.controls, self.numbers = {}, {}  # the latter by stamp in microseconds
        self.streaming, self.late_calls = False, 0
        named = vars(videodev2)
        self._requests = {
            named[f"VIDIOC_{name.upper()}"] % 2**32: (name, named.get(kind))
            for name, kind in {
                "querycap": "v4l2_capability",
                "g_input": "",
                "enuminput": "",
                "s_fmt": "v4l2_format",
                "g_parm": "v4l2_streamparm",
                "s_parm": "v4l2_streamparm",
                "reqbufs": "v4l2_requestbuffers",
                "querybuf": "v4l2_buffer",
                "qbuf": "v4l2_buffer",
                "dqbuf": "v4l2_buffer",
                "streamon": "",
                "streamoff": "",
            }.items()
        }

    @contextmanager
    def plugged_in(self):
        [library] = Path(av.__file__).parents[1].glob("av.libs/libavdevice*")
        types = ctypes.c_int, ctypes.c_uint, ctypes.c_void_p
        with (
            redirected(library, "ioctl", self._ioctl, *types),
            mock.patch.object(v4l2_controls, "fcntl", SimpleNamespace(ioctl=self._set_control)),
        ):
            yield self

    def _set_control(self, descriptor, request, data):
        assert request == self.v4l2.VIDIOC_S_CTRL % 2**32
        control = self.v4l2.v4l2_control.from_buffer_copy(data)
        self.controls[control.id] = control.value

    def _ioctl(self, descriptor, request, address):
        if request not in self._requests:
            return failing(errno.ENOTTY)
        name, kind = self._requests[request]
        self._descriptor = descriptor
        code = self.faults.get(name) or getattr(self, name)(kind and kind.from_address(address))
        return failing(code) if code else 0

    def querycap(self, answer):
        answer.capabilities = self.v4l2.V4L2_CAP_VIDEO_CAPTURE | self.v4l2.V4L2_CAP_STREAMING

    def g_input(self, _):
        """There is one, with no television standard."""

    enuminput = g_input

    def s_fmt(self, wish):
        """It never refuses: an unknown format becomes the first, and a size the nearest."""
        picture = wish.fmt.pix
        asked = picture.pixelformat.to_bytes(4, "little")
        self.fourcc = asked if asked in self.modes else next(iter(self.modes))
        sizes = self.modes[self.fourcc]
        self.size = min(sizes, key=lambda s: abs(s[0] - picture.width) + abs(s[1] - picture.height))
        self.fps = sizes[self.size]
        picture.pixelformat = int.from_bytes(self.fourcc, "little")
        picture.width, picture.height = self.size

    def g_parm(self, answer):
        capture = answer.parm.capture
        capture.capability = self.v4l2.V4L2_CAP_TIMEPERFRAME
        capture.timeperframe.numerator, capture.timeperframe.denominator = 1, self.fps

    s_parm = g_parm

    def reqbufs(self, wish):
        wish.count, self._queued, self._number = BUFFERS, deque(), -1

    def querybuf(self, buffer):
        buffer.length, buffer.m.offset = BUFFER_BYTES, buffer.index * BUFFER_BYTES

    def qbuf(self, buffer):
        self.late_calls += self._number >= 0 and not self.streaming
        self._queued.append((buffer.index, time.monotonic_ns()))

    def streamon(self, _):
        self.streaming, self._start_ns = True, time.monotonic_ns()

    def streamoff(self, _):
        self.streaming = False

    def dqbuf(self, buffer):
        """A buffer holds the first frame that began after it was queued."""
        index, queued_ns = self._queued[0]
        period_ns = SECOND // self.fps
        number = max(self._number + 1, (queued_ns - self._start_ns) // period_ns)
        stamp_ns = self._start_ns + (number + 1) * period_ns
        while self.silent or time.monotonic_ns() < stamp_ns:
            time.sleep(0.001)
            if fcntl.fcntl(self._descriptor, fcntl.F_GETFL) & os.O_NONBLOCK:
                return errno.EAGAIN
        self._queued.popleft()
        self._number, data = number, encoded(scene(number, self.size), self.fourcc)
        if (damage := self.damage.get(number)) == "flagged":
            buffer.flags = self.v4l2.V4L2_BUF_FLAG_ERROR
        elif damage:
            data = damage(data)
        buffer.index = index
        buffer.bytesused = os.pwrite(self._descriptor, data, index * BUFFER_BYTES)
        stamp_us = (stamp_ns + self.clock_error_ns) // 1000
        buffer.timestamp.tv_sec, buffer.timestamp.tv_usec = divmod(stamp_us, 10**6)
        self.numbers[stamp_us] = number
        return 0
