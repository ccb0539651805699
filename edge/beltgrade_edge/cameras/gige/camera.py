"""A GigE Vision camera at a known address: area or line-scan, free-running or triggered."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.gige.aravis import AravisError, Device
from beltgrade_edge.cameras.gige.receiver import PAUSE_NS, Receiver, frame_shape
from beltgrade_edge.cameras.gige.settings import COLOUR_FORMATS, configure
from beltgrade_edge.cameras.threaded import ThreadedCamera
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.hardware import SECOND, Sink

log = logging.getLogger(__name__)

LATCH_S = 0.25
CLOSE_S = 1.5  # a camera that answers is let go well within this
BUFFERED_S, MOST_BUFFERED_BYTES, LEAST_BUFFERS = 0.25, 16 << 20, 4


class GigeCamera(ThreadedCamera):
    _device: Device | None = None
    _control: tuple[threading.Thread, threading.Event] | None = None

    def __init__(self, config: CameraConfig) -> None:
        super().__init__(config)
        self.incomplete = 0  # buffers
        self.triggers_mm: deque[float] = deque(maxlen=200)  # the odometer's travel for each

    def open(self) -> tuple[int, ...]:
        config = self._config
        assert config.address
        self._device = Device(config.address)
        with self._explained():
            self._mode = configure(self._device, config)
        if not config.follows_belt:
            self.fps = self._mode.rate_hz
        return frame_shape(config)

    def start(self, sink: Sink) -> None:
        device, config, mode = self._device, self._config, self._mode
        assert device
        self._receiver = Receiver(config, mode, sink, self.triggers_mm)
        self._row_bytes = config.size_px[0] * (3 if mode.layout in COLOUR_FORMATS.values() else 1)
        per_s = mode.rate_hz / (mode.rows if config.line_scan else 1)
        buffers = min(BUFFERED_S * per_s, MOST_BUFFERED_BYTES / (mode.rows * self._row_bytes))
        with self._explained():
            device.start(
                max(int(buffers), LEAST_BUFFERS), config.line_scan and bool(config.trigger)
            )
        done = threading.Event()
        thread = threading.Thread(
            target=_control, args=(device, self._receiver, done), name="camera control", daemon=True
        )
        self._control = thread, done
        thread.start()
        super().start(sink)

    def _play(self, sink: Sink) -> None:
        device, receiver = self._device, self._receiver
        assert device
        while not self._closing.is_set():
            with device.next_buffer(self._mode.rows, self._row_bytes, PAUSE_NS / SECOND) as buffer:
                now_ns = time.monotonic_ns()
                if buffer is None:
                    if not device.in_control:
                        raise BeltgradeError("it has stopped answering, or has been restarted")
                    receiver.wait(now_ns)
                elif buffer.rows is not None:
                    pixels = decoded(buffer.rows, self._mode.layout)
                    receiver.take(buffer.number, buffer.camera_ns, pixels, now_ns)
                else:
                    self.incomplete += 1
                    if self.incomplete == 1:
                        log.warning("camera: packets are being lost; run `beltgrade doctor`")

    def _release(self) -> None:
        """Letting go of a camera that has gone takes a time-out for each step, so nobody waits."""
        device, control, self._device, self._control = self._device, self._control, None, None
        if control:
            thread, done = control
            done.set()
        elif device:
            thread = threading.Thread(target=device.close, name="camera control", daemon=True)
            thread.start()
        else:
            return
        thread.join(CLOSE_S)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except AravisError as error:
            raise BeltgradeError(
                f"the camera at {self._config.address} cannot be set up ({error}); check its "
                "cable, and the [camera] table against its manual"
            ) from error


def _control(device: Device, receiver: Receiver, done: threading.Event) -> None:
    """Everything that waits for the camera's answers: reading its clock, and letting it go."""
    tick_hz = 0
    while True:
        with suppress(AravisError):  # frames then set the clock, or their lack is noticed
            if tick_hz := tick_hz or device.tick_hz():
                clock = receiver.clock
                device.latch()
                by_ns = time.monotonic_ns()
                if ticks := device.latched_ticks():
                    clock.observe(ticks * SECOND // tick_hz, by_ns)
        if done.wait(LATCH_S):
            device.close()
            return


def decoded(rows: Pixels, layout: str) -> Pixels:
    """Grey, or red first."""
    if layout == "gray":
        return rows
    if layout in COLOUR_FORMATS.values():
        return rows.reshape(len(rows), -1, 3)[..., :: 1 if layout == "rgb24" else -1]
    import av  # 30 MB that only a mosaic needs

    mosaic = av.VideoFrame.from_ndarray(np.ascontiguousarray(rows), format=layout)
    return cast(Pixels, mosaic.to_ndarray(format="rgb24"))
