"""Playing a scenario to the board's logic on a simulated clock, so that every run is the same.

The logic of both processes runs here in turns, on the real pin drivers and the fakes. Grading takes
no time. Whatever needs real processes or threads is left to `real_time`.
"""

import json
import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from beltgrade_edge.cameras.feed import Frame, cut_out, patience_ns
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import Config
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.health.console import JsonLines, LineWriter, summary
from beltgrade_edge.nozzle.controller import BEAT_NS, Controller
from beltgrade_edge.nozzle.gpio import claim_lines
from beltgrade_edge.nozzle.messages import Beat, Plan, Report, Status, ValveReport
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.nozzle.wiring import plan_for, simulator_options
from beltgrade_edge.vision.inspector import Inspector
from beltgrade_hil.fakes.sensor import drops, photograph
from beltgrade_hil.fakes.world import World
from beltgrade_hil.rig.board import OutputLine
from beltgrade_hil.rig.preparation import schedule_conditions, set_up
from beltgrade_hil.rig.recording import Recording
from beltgrade_hil.rig.scenario import Scenario
from beltgrade_hil.simulator.belt import Belt
from beltgrade_hil.simulator.plugin import pin_modules

BOOT_NS = 100 * SECOND
WARM_UP_NS = SECOND
READOUT_NS = 2 * MS


class SimulatedClock:
    now_ns = BOOT_NS

    def __call__(self) -> int:
        return self.now_ns


def unplayable(scenario: Scenario) -> str | None:
    if any(event.action not in (None, "stall") or event.wall_clock_s for event in scenario.events):
        return "It acts on the board's processes, and a simulated clock runs none."
    return None


def play(scenario: Scenario, folder: Path) -> Recording:
    config, belt = set_up(scenario.board_table, folder)
    plan, clock = plan_for(config), SimulatedClock()
    world = World(simulator_options(config), clock)
    start_ns = BOOT_NS + WARM_UP_NS
    end_ns = start_ns + round(scenario.seconds * SECOND)
    schedule_conditions(scenario, world, start_ns)
    camera, transcript = _Camera(config, belt, world), _Transcript(clock)
    with ExitStack() as claimed:
        nozzles = _Nozzles(plan, world, claimed)
        view = View.of(config, camera.shape, config.camera.fps)
        controls = Controls(config, view, Calibration(), lambda nozzle, ms: None)
        controls.arm(True)
        observers = [JsonLines(transcript, dict)]
        inspector = Inspector(controls, nozzles.track, nozzles.tell, observers, clock)
        beat_ns, stalls = clock(), deque(scenario.actions)
        while clock() < end_ns:
            frame = camera.read()
            if frame:
                inspector.see(frame)
            if frame or clock() >= beat_ns:
                while nozzles.outcomes:
                    inspector.hear(nozzles.outcomes.popleft())
                inspector.tick(nozzles.status)
                nozzles.tell(Beat(clock(), inspector.intent))
                beat_ns = clock() + BEAT_NS
            clock.now_ns = max(clock() + 1, min(nozzles.step(), beat_ns, camera.due_ns))
            if stalls and clock() >= (stalled_ns := start_ns + round(stalls[0].at_s * SECOND)):
                clock.now_ns = max(clock(), stalled_ns + round(stalls.popleft().stall_ms * MS))
    while nozzles.outcomes:
        inspector.hear(nozzles.outcomes.popleft())
    health = inspector.close(nozzles.status)
    transcript.write(json.dumps(summary(health, inspector.monitor, scenario.seconds)))
    edges = {pin: world.wire(pin).edges() for pin in plan.output_pins}
    return Recording(
        scenario, config, belt, world.timeline, start_ns, end_ns, edges, transcript.output
    )


class _Transcript(LineWriter):
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self.output: list[OutputLine] = []

    def write(self, line: str) -> None:
        self.output.append(OutputLine(self._clock(), 0, json.loads(line)))


class _Nozzles:
    """The nozzle process's logic, and the vision process's view of it."""

    status: Status

    def __init__(self, plan: Plan, world: World, claimed: ExitStack) -> None:
        self.track = Track()
        self.outcomes: deque[ValveReport] = deque()
        with patch.dict(sys.modules, pin_modules(world)):
            pins, encoder = claim_lines(plan, claimed)
        controller = Controller(plan, pins, encoder, self._hear, world.clock)
        self.tell, self.step = controller.hear, controller.step
        self.step()

    def _hear(self, report: Report) -> None:
        if isinstance(report, Status):
            self.status = report
            self.track.add(report)
        elif isinstance(report, ValveReport):
            self.outcomes.append(report)


class _Camera:
    """Frames as the board's feed would give them. A hang lasts until the feed would reopen it."""

    def __init__(self, config: Config, belt: Belt, world: World) -> None:
        self._config, self._belt, self._world = config.camera, belt, world
        self._period_ns = round(SECOND / config.camera.fps)
        self._pixels = cut_out(belt.frame(0), config.camera)
        self._index = self._reopened_ns = 0
        self.shape = self._pixels.shape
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
        self._index += 1
        return Frame(self._index - 1, exposed_ns, self._pixels)
