"""One start of a board's logic on a simulated clock.

The logic of both processes runs here in turns, on the real pin drivers and the fakes. Grading takes
no time.
"""

import sys
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from unittest.mock import patch

from beltgrade_edge.cameras.feed import Frame, cut_out, patience_ns
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import Config
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.air import air_left
from beltgrade_edge.nozzle.controller import BEAT_NS, Controller
from beltgrade_edge.nozzle.gpio import claim_lines
from beltgrade_edge.nozzle.messages import (
    AirPulse,
    Beat,
    Plan,
    Report,
    Request,
    Status,
    ValveReport,
)
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_edge.vision.inspector import Inspector
from beltgrade_edge.vision.observer import Health, Observer
from beltgrade_hil.fakes.sensor import drops, photograph
from beltgrade_hil.fakes.world import World
from beltgrade_hil.simulator.belt import Belt
from beltgrade_hil.simulator.plugin import pin_modules

BOOT_NS = 100 * SECOND
READOUT_NS = 2 * MS


class SimulatedClock:
    now_ns = BOOT_NS

    def __call__(self) -> int:
        return self.now_ns


class SimulatedBoard:
    """Call `start`, and then `step` whenever it asks for it."""

    inspector: Inspector

    def __init__(self, config: Config, belt: Belt, world: World, beat_ns: int = BEAT_NS) -> None:
        self._clock, self._beat_ns, self._next_beat_ns = world.clock, beat_ns, 0
        self.camera = SimulatedCamera(config, belt, world)
        self.nozzles = SimulatedNozzleProcess(plan_for(config), world)
        view = View.of(config, self.camera.shape, config.camera.fps)
        self.controls = Controls(config, view, Calibration(), lambda nozzle, ms: None)

    def start(self, observers: Sequence[Observer]) -> None:
        nozzles = self.nozzles
        self.inspector = Inspector(
            self.controls, nozzles.track, nozzles.send, observers, self._clock
        )

    def step(self) -> int:
        """Returns the time by which to step again."""
        now_ns, nozzles = self._clock(), self.nozzles
        if frame := self.camera.read():
            self.inspector.see(frame)
        if frame or now_ns >= self._next_beat_ns:
            self._settle()
            self.inspector.tick(nozzles.status, nozzles.controller is not None)
            nozzles.send(Beat(now_ns, self.inspector.intent))
            self._next_beat_ns = now_ns + self._beat_ns
        due_ns = min(self._next_beat_ns, self.camera.due_ns)
        if nozzles.controller:
            due_ns = min(due_ns, nozzles.controller.step())
        return max(now_ns + 1, due_ns)

    def stop(self) -> Health:
        self.nozzles.release()
        self._settle()
        return self.inspector.close(self.nozzles.status)

    def _settle(self) -> None:
        while self.nozzles.outcomes:
            self.inspector.hear(self.nozzles.outcomes.popleft())


class SimulatedNozzleProcess:
    """The nozzle process's logic, and what its guard in the vision process keeps of it."""

    status: Status

    def __init__(self, plan: Plan, world: World) -> None:
        self._plan, self._world, self._lines = plan, world, ExitStack()
        self.track = Track()
        self.outcomes: deque[ValveReport | AirPulse] = deque()
        self.controller: Controller | None = None
        self._launch(None)

    def send(self, request: Request) -> None:
        if self.controller:
            self.controller.hear(request)

    def kill(self) -> None:
        if self.controller:
            self.outcomes += air_left(self._plan, self.status, self._world.clock())
        self.release()

    def restart(self) -> None:
        if not self.controller:
            self._launch(self.status)

    def release(self) -> None:
        """End it, and drive its pins low."""
        self._lines.close()
        self.controller = None

    def _launch(self, previous: Status | None) -> None:
        with patch.dict(sys.modules, pin_modules(self._world)):
            pins, encoder = claim_lines(self._plan, self._lines)
        clock = self._world.clock
        self.controller = Controller(self._plan, pins, encoder, self._receive, clock, previous)
        self.controller.step()

    def _receive(self, report: Report) -> None:
        if isinstance(report, Status):
            self.status = report
            self.track.add(report)
        elif isinstance(report, ValveReport):
            self.outcomes.append(report)


class SimulatedCamera:
    """Frames as the board's feed would give them. A hang lasts until the feed would reopen it."""

    def __init__(self, config: Config, belt: Belt, world: World) -> None:
        self._config, self._belt, self._world = config.camera, belt, world
        self._period_ns = round(SECOND / config.camera.fps)
        self._pixels = cut_out(belt.frame(0), config.camera)
        self._index = self._reopened_ns = 0
        self.shape = self._pixels.shape
        self.exposures_ns: list[int] = []  # of the new pictures that it has given
        self.due_ns = world.clock() + 100 * MS

    def read(self) -> Frame | None:
        if self._world.clock() < self.due_ns:
            return None
        timeline, exposed_ns = self._world.timeline, self.due_ns - READOUT_NS
        self.due_ns += self._period_ns
        state = timeline.value("camera", exposed_ns)
        if state == "hung":
            self._reopened_ns = exposed_ns + patience_ns(self._config.fps)
        lost = drops(timeline, exposed_ns, self._period_ns)
        if lost or state == "silent" or exposed_ns < self._reopened_ns:
            return None
        if state != "frozen":
            self._pixels = cut_out(photograph(self._belt, timeline, exposed_ns), self._config)
            self.exposures_ns.append(exposed_ns)
        self._index += 1
        return Frame(self._index - 1, exposed_ns, self._pixels)
