"""Playing a scenario to the board's logic on a simulated clock, so that every run is the same.

Whatever needs real processes or threads is left to `real_time`.
"""

import json
from collections import deque
from collections.abc import Callable
from pathlib import Path

from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.health.console import JsonLines, LineWriter, summary
from beltgrade_edge.nozzle.wiring import plan_for, simulator_options
from beltgrade_hil.fakes.world import World
from beltgrade_hil.rig.board import OutputLine
from beltgrade_hil.rig.preparation import schedule_conditions, set_up
from beltgrade_hil.rig.recording import Recording
from beltgrade_hil.rig.scenario import Scenario
from beltgrade_hil.rig.simulated_board import BOOT_NS, SimulatedBoard, SimulatedClock

WARM_UP_NS = SECOND


def unplayable(scenario: Scenario) -> str | None:
    if any(event.action not in (None, "stall") or event.wall_clock_s for event in scenario.events):
        return "It acts on the board's processes, and a simulated clock runs none."
    return None


def play(scenario: Scenario, folder: Path) -> Recording:
    config, belt = set_up(scenario.board_table, folder)
    clock = SimulatedClock()
    world = World(simulator_options(config), clock)
    start_ns = BOOT_NS + WARM_UP_NS
    end_ns = start_ns + round(scenario.seconds * SECOND)
    schedule_conditions(scenario, world, start_ns)
    board, transcript = SimulatedBoard(config, belt, world), _Transcript(clock)
    board.controls.arm(True)
    board.start([JsonLines(transcript, dict)])
    stalls = deque(scenario.actions)
    while clock() < end_ns:
        clock.now_ns = board.step()
        if stalls and clock() >= (stalled_ns := start_ns + round(stalls[0].at_s * SECOND)):
            clock.now_ns = max(clock(), stalled_ns + round(stalls.popleft().stall_ms * MS))
    transcript.write(json.dumps(summary(board.stop(), board.inspector.monitor, scenario.seconds)))
    edges = {pin: world.wire(pin).edges() for pin in plan_for(config).output_pins}
    return Recording(
        scenario, config, belt, world.timeline, start_ns, end_ns, edges, transcript.output
    )


class _Transcript(LineWriter):
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self.output: list[OutputLine] = []

    def write(self, line: str) -> None:
        self.output.append(OutputLine(self._clock(), 0, json.loads(line)))
