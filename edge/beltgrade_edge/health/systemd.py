"""Telling systemd that the board is up, and that it is still getting somewhere."""

import socket
from contextlib import suppress

from beltgrade_edge.config.schema import CameraConfig
from beltgrade_edge.health.console import headline
from beltgrade_edge.vision.observer import Health, Observer


class Notifier(Observer):
    """Health comes from the loop itself, so a stuck loop stops the pings. So does a camera or a
    nozzle process that our own restarts do not bring back: a fresh process may do better."""

    def __init__(self, address: str, camera: CameraConfig) -> None:
        self._camera = camera
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._frames = 0

    def health(self, health: Health) -> None:
        if health.state == "stopped":
            self._send("STOPPING=1")
            return
        codes = [alarm.code for alarm in health.alarms]
        lines = [f"STATUS={'; '.join([headline(health), *codes])}"]
        frames, broken = health.counters.frames, {"camera_hung", "camera_frozen", "nozzle_process"}
        # A folder paced by a standing belt has no frames to show, and is none the worse for it.
        progress = frames > self._frames or not (self._camera.live or health.speed_mm_s)
        # A camera that follows the belt gives other signs of life, and is hung without them.
        progress |= self._camera.follows_belt and health.state != "starting"
        if progress and broken.isdisjoint(codes):
            lines += ["READY=1", "WATCHDOG=1"]
        self._frames = frames
        self._send("\n".join(lines))

    def close(self) -> None:
        self._socket.close()

    def _send(self, text: str) -> None:
        with suppress(OSError):  # the next report says it again
            self._socket.sendto(text.encode(), self._address)
