"""Puts one board together and turns its loop."""

import ctypes
import gc
import logging
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.feed import Feed, camera_for
from beltgrade_edge.cameras.folder import FolderCamera
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.locking import sole_use
from beltgrade_edge.config.schema import Config
from beltgrade_edge.config.view import View
from beltgrade_edge.health.console import summary
from beltgrade_edge.health.control_socket import ControlServer
from beltgrade_edge.health.systemd import Notifier
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_edge.vision.inspector import Inspector
from beltgrade_edge.vision.observer import Observer

log = logging.getLogger(__name__)

TICK_S = 0.02
SWITCH_INTERVAL_S = 0.001  # how long a Python thread may keep the guard and the camera waiting


def _return_free_memory() -> None:
    """Loading kernels and models leaves holes in the heap, which glibc would keep for ever."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Board:
    def __init__(self, config: Config, calibration: Calibration) -> None:
        self._config, self._calibration = config, calibration
        self._guard = NozzleGuard(plan_for(config))
        self._stopping = False

    def process_ids(self) -> dict[str, int]:
        return {"pid": os.getpid(), "nozzle_pid": self._guard.pid}

    def stop(self) -> None:
        """Safe in a signal handler."""
        self._stopping = True

    def run(
        self,
        observers: Sequence[Observer],
        arm: bool | None = None,
        recipe: str | None = None,
        seconds: float | None = None,
        frames: int | None = None,
    ) -> dict[str, Any]:
        """Sort until stopped, or until the frames end and pass the nozzles. Returns the totals."""
        config, guard = self._config, self._guard
        if config.fleet is None and not any(r.model for r in config.all_recipes.values()):
            raise BeltgradeError(
                'the config names no model; add a line such as model = "rice.model"'
            )
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        # Taken out, so that our child processes cannot speak for us.
        systemd = os.environ.pop("NOTIFY_SOCKET", None)
        with ExitStack() as stack:
            stack.enter_context(sole_use(config.state_dir))
            feed = stack.enter_context(closing(Feed(camera_for(config), config.camera)))
            view = View.of(config, feed.shape, feed.fps)
            # Entered last, so left first: the valves are shut before anything that could stall.
            with guard:
                controls = Controls(config, view, self._calibration, guard.test_pulse)
                listeners = [*observers, *self._services(controls, stack)]
                if systemd:
                    notifier = Notifier(systemd, config.camera)
                    listeners.append(stack.enter_context(closing(notifier)))
                if recipe is not None:
                    controls.select_recipe(recipe)
                if arm is not None:
                    controls.arm(arm)
                inspector = Inspector(
                    controls, guard.track, guard.send, listeners, time.monotonic_ns
                )
                if isinstance(feed.camera, FolderCamera):
                    feed.camera.follow(guard.track, view.length_mm)
                _return_free_memory()
                gc.freeze()  # or a full collection would walk everything that numba has imported
                feed.start(guard.track)
                busy_s = self._turn(feed, inspector, seconds, frames)
            while guard.outcomes:
                inspector.hear(guard.outcomes.popleft())
            health = inspector.close(guard.status)
        pins = "simulated" if config.pins.driver == "simulated" else "real"
        return summary(health, inspector.monitor, busy_s) | {"pins": pins}

    def _services(self, controls: Controls, stack: ExitStack) -> Iterator[Observer]:
        """Imported only where configured, to keep the start quick."""
        config = self._config
        try:
            yield stack.enter_context(closing(ControlServer(config.state_dir, controls)))
        except OSError as error:
            log.error("`beltgrade control` will not reach this board: %s", error)
        if config.modbus:
            from beltgrade_edge.health.modbus import ModbusServer

            yield stack.enter_context(closing(ModbusServer(config.modbus)))
        if config.fleet:
            from beltgrade_edge.outbox.fleet_link import Link

            yield stack.enter_context(closing(Link(config, controls)))
            controls.check_recipe()  # the link has now put its models back

    def _turn(
        self, feed: Feed, inspector: Inspector, seconds: float | None, frames: int | None
    ) -> float:
        """Returns the seconds for which frames were taken."""
        guard, counters = self._guard, inspector.monitor.counters
        start_s, end_s = time.monotonic(), None
        while not (self._stopping or inspector.drained):
            if not guard.watching:
                raise BeltgradeError("the nozzle process can no longer be watched; see the log")
            if end_s is not None:
                time.sleep(TICK_S)
                if not guard.status.speed_mm_s and time.monotonic() > end_s + 1:
                    break  # a standing belt will never bring the rest to the nozzles
            elif frame := feed.read(TICK_S):
                inspector.see(frame, backlog=feed.waiting > 0)
            if end_s is None and feed.latest_pause:
                inspector.wait(feed.latest_pause)
            if end_s is None and (
                feed.ended
                or counters.frames >= (frames or math.inf)
                or (seconds is not None and time.monotonic() - start_s >= seconds)
            ):
                end_s = time.monotonic()
                inspector.finish()
            # Read first, since the air of a lost process is queued just before this falls.
            running = guard.running
            while guard.outcomes:
                inspector.hear(guard.outcomes.popleft(), backlog=feed.waiting > 0)
            counters.camera_restarts, counters.nozzle_restarts = feed.restarts, guard.restarts
            inspector.tick(guard.status, running)
            guard.intend(inspector.intent)
            if inspector.camera_frozen:
                feed.restart()
        return (end_s or time.monotonic()) - start_s
