"""A stand-in for libcamera's Python bindings, as far as picamera2 uses them.

As in the real ones, errors are RuntimeErrors; the one manager lives as long as anything from it
does, and reads the tuning file only as it starts; and the controls' limits are those of the sensor
mode only after `configure`. What lies below them is in pi_camera.py.
"""

import json
import os
import sys
import threading
import weakref
from collections import deque
from enum import Enum, IntEnum
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

_libcamera = sys.modules[__name__]
hardware = None  # the PiCameraHardware that is plugged in

StreamRole = Enum("StreamRole", "StillCapture Raw VideoRecording Viewfinder")
ControlType = Enum("ControlType", "Number Rectangle Size")
Orientation = Enum(
    "Orientation",
    [f"Rotate{turn}{mirror}" for turn in (0, 90, 180, 270) for mirror in ("", "Mirror")],
)
PixelFormat = str
SensorConfiguration = SimpleNamespace
FrameMetadata = SimpleNamespace(Status=Enum("Status", "Success Error Cancelled Startup"))


class ControlId(NamedTuple):
    name: str
    type: ControlType = ControlType.Number


_Denoising = IntEnum("Denoising", "Off Fast HighQuality Minimal", start=0)


class _Controls:
    draft = SimpleNamespace(NoiseReductionModeEnum=_Denoising)

    def __getattr__(self, name):
        return ControlId(name)


controls = _Controls()


class Size:
    def __init__(self, width, height):
        self.width, self.height = width, height


class Rectangle:
    """picamera2 only asks whether a value is one."""


class _Printable:
    def __str__(self):  # picamera2 makes this their repr
        return str(vars(self))


class Transform(_Printable):
    def __init__(self, other=None, hflip=0, vflip=0, transpose=0):
        self.hflip, self.vflip, self.transpose = hflip, vflip, transpose
        vars(self).update(vars(other) if other else {})


class ColorSpace(_Printable):
    Range = Enum("Range", "Full Limited")
    YcbcrEncoding = Enum("YcbcrEncoding", "Null Rec601 Rec709")

    def __init__(self, other=None, primaries="", transfer="", encoding="Null", levels="Full"):
        self.primaries, self.transferFunction = primaries, transfer
        self.ycbcrEncoding, self.range = self.YcbcrEncoding[encoding], self.Range[levels]
        vars(self).update(vars(other) if other else {})

    Raw = classmethod(lambda cls: cls(None, "Raw", "Linear"))
    Sycc = classmethod(lambda cls: cls(None, "Rec709", "Srgb", "Rec601"))
    Smpte170m = classmethod(lambda cls: cls(None, "Smpte170m", "Rec709", "Rec601", "Limited"))
    Rec709 = classmethod(lambda cls: cls(None, "Rec709", "Rec709", "Rec709", "Limited"))


class FrameBuffer:
    Plane = SimpleNamespace

    def __init__(self, planes):
        self.planes, self.metadata = planes, SimpleNamespace(status=None)


class Request:
    Status = Enum("Status", "Pending Complete Cancelled")

    def __init__(self, cookie):
        self.cookie, self.buffers = cookie, {}
        self.reuse()

    def add_buffer(self, stream, buffer):
        self.buffers[stream] = buffer

    def reuse(self):
        self.status, self.metadata = self.Status.Pending, {}


class Stream:
    def __init__(self, camera):
        self._camera = camera  # which keeps the manager alive


class CameraConfiguration(list):
    Status = Enum("Status", "Valid Adjusted Invalid")
    sensor_config = None
    at = list.__getitem__

    def validate(self):
        for stream in self:
            pixel_bytes = {"YUV420": 1, "BGR888": 3, "RGB888": 3}.get(stream.pixel_format, 2)
            step = hardware.row_alignment
            stream.stride = -(-stream.size.width * pixel_bytes // step) * step
            rows = stream.size.height * (3 if stream.pixel_format == "YUV420" else 2) // 2
            stream.frame_size = stream.stride * rows
        return self.Status.Adjusted


class Camera:
    def __init__(self, manager):
        self._manager, self.id = manager, hardware.id
        self.properties = {
            controls.Model: hardware.model,
            controls.ColorFilterArrangement: 5 if hardware.sensor.mono else 0,
        }

    def __eq__(self, other):
        return self.id == other.id

    @property
    def controls(self):
        return {
            ControlId(name): SimpleNamespace(min=low, max=high, default=None)
            for name, (low, high) in hardware.limits().items()
        }

    def acquire(self):
        hardware.call("acquire")
        hardware.acquire()

    def release(self):
        hardware.release()

    def generate_configuration(self, roles):
        sizes = {}
        for mode in hardware.sensor.modes:
            name = f"{'R' if hardware.sensor.mono else 'SRGGB'}{mode.bit_depth}"
            sizes.setdefault(name, []).append(Size(*mode.size))
        formats = SimpleNamespace(pixel_formats=list(sizes), sizes=sizes.get)
        return CameraConfiguration(
            SimpleNamespace(formats=formats, stream=Stream(self)) for _ in roles
        )

    def configure(self, configuration):
        hardware.call("configure")
        main, sensor = configuration.at(0), configuration.sensor_config
        self._main = weakref.ref(main.stream)
        hardware.configure(
            mode=(sensor.output_size.to_tuple(), sensor.bit_depth),
            size=main.size.to_tuple(),
            layout=main.pixel_format,
            stride=main.stride,
            full_range=main.color_space.range == ColorSpace.Range.Full,
        )

    def create_request(self, cookie):
        return Request(cookie)

    def start(self, settings):
        hardware.call("start")
        self._queued, self._stopping = deque(), threading.Event()
        named = {control.name: value for control, value in settings.items()}
        self._thread = threading.Thread(target=self._stream, args=[named], daemon=True)
        self._thread.start()

    def queue_request(self, request):
        hardware.call("queue_request")
        self._queued.append(request)

    def stop(self):
        hardware.call("stop")
        self._stopping.set()
        self._thread.join()

    def _stream(self, settings):
        for data, metadata in hardware.frames(self._manager.tuning, settings, self._stopping):
            if self._queued:  # or the frame is lost
                request = self._queued.popleft()
                os.pwrite(request.buffers[self._main()].planes[0].fd, data, 0)
                for buffer in request.buffers.values():
                    buffer.metadata.status = FrameMetadata.Status.Success
                request.metadata = {ControlId(name): value for name, value in metadata.items()}
                self._manager.finish(request, Request.Status.Complete)
        while self._queued:
            self._manager.finish(self._queued.popleft(), Request.Status.Cancelled)


_managers = weakref.WeakValueDictionary()  # by hardware, so that each test starts afresh


class CameraManager:
    @classmethod
    def singleton(cls):
        return _managers.get(hardware) or _managers.setdefault(hardware, cls())

    def __init__(self):
        chosen = os.environ.get("LIBCAMERA_RPI_TUNING_FILE")
        self.tuning = hardware.stock_tuning
        if chosen:
            self.tuning = Path(chosen).exists() and json.loads(Path(chosen).read_text())
        self.event_fd = os.eventfd(0, os.EFD_NONBLOCK)
        weakref.finalize(self, os.close, self.event_fd)
        self._ready = deque()

    @property
    def cameras(self):
        return [Camera(self)] if hardware.id and self.tuning else []

    def finish(self, request, status):
        request.status = status
        self._ready.append(request)
        os.eventfd_write(self.event_fd, 1)

    def get_ready_requests(self):
        try:
            os.eventfd_read(self.event_fd)
        except BlockingIOError:
            return []
        return [self._ready.popleft() for _ in range(len(self._ready))]
