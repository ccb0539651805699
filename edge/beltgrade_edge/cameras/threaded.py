"""The part that cameras share when they need a thread of ours to read them."""

import threading
from abc import ABC, abstractmethod
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.hardware import Sink

JOIN_S = 2.0


class ThreadedCamera(ABC):
    def __init__(self, config: CameraConfig) -> None:
        self._config, self.fps = config, config.fps
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    @property
    def _path(self) -> Path:
        assert self._config.path, "its entry in SOURCES needs an example_path"
        return self._config.path

    @abstractmethod
    def open(self) -> tuple[int, ...]:
        """Claim and configure the device, and return the shape of its pictures."""

    @abstractmethod
    def _play(self, sink: Sink) -> None:
        """Deliver pictures until there are no more or `_closing` is set."""

    def _release(self) -> None:  # noqa: B027 - not every camera holds anything
        """Undo `open`, however far that came."""

    def start(self, sink: Sink) -> None:
        self._closing.clear()
        self._thread = threading.Thread(target=self._run, args=(sink,), name="camera", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._closing.set()
            self._thread.join(JOIN_S)
            if self._thread.is_alive():
                # Releasing the device under a blocked read would crash the process.
                raise BeltgradeError("the camera is stuck in a read")
            self._thread = None
        self._release()

    def _run(self, sink: Sink) -> None:
        try:
            self._play(sink)
        except Exception as error:  # noqa: BLE001 - the feed reports it or restarts the camera
            sink.finish(error)
        else:
            sink.finish()
