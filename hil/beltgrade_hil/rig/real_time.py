"""Playing a scenario in real time, to `beltgrade run` on simulated hardware."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from beltgrade_edge.hardware import MS
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_hil.rig import timer
from beltgrade_hil.rig.actions import ActionRunner, environment_for
from beltgrade_hil.rig.board import BoardProcess, Host, world_of
from beltgrade_hil.rig.preparation import schedule_conditions, set_up
from beltgrade_hil.rig.recording import Recording
from beltgrade_hil.rig.scenario import Scenario, merged

NOTICE_NS = 200 * MS  # so that no frame is drawn before the board's processes know what is to come


def play(scenario: Scenario, folder: Path) -> Recording:
    # In memory, since a real pin never waits for a busy disk.
    with tempfile.TemporaryDirectory(prefix="beltgrade-wires-", dir="/dev/shm") as wires:
        simulator: dict[str, object] = {"folder": wires}
        if any(event.wall_clock_s for event in scenario.events):
            simulator["wall_clock_s"] = 0
        return _play(scenario, merged({"simulator": simulator}, scenario.board_table), folder)


def _play(scenario: Scenario, table: dict[str, Any], folder: Path) -> Recording:
    config, belt = set_up(table, folder)
    world = world_of(config)
    wires = {pin: world.wire(pin) for pin in plan_for(config).output_pins}

    def valve_is_open() -> bool:
        return any(wires[nozzle.pin].high for nozzle in config.nozzles)

    with (
        BoardProcess(Host(folder), environment_for(scenario)) as board,
        closing(ActionRunner(board, valve_is_open)) as runner,
    ):
        board.start("--arm")
        board.wait_ready()
        with _bare_timer(board.health["nozzle_pid"]) as timer_errors_ms:
            start_ns = time.monotonic_ns() + NOTICE_NS
            schedule_conditions(scenario, world, start_ns)
            end_ns = runner.run(scenario, start_ns)
        exit_status = board.stop()
    return Recording(
        scenario,
        config,
        belt,
        world.timeline,
        start_ns,
        end_ns,
        edges={pin: wire.edges() for pin, wire in wires.items()},
        output=board.output,
        exit_status=exit_status,
        actions=runner.actions,
        started_ns=board.started_ns,
        pings_ns=[time_ns for time_ns, notice in board.notices if notice == "WATCHDOG=1"],
        timer_errors_ms=timer_errors_ms,
        log="".join(board.log),
    )


@contextmanager
def _bare_timer(nozzle_pid: int) -> Iterator[list[float]]:
    """Run the timer at the nozzle process's priority. The list is filled at the end."""
    errors_ms: list[float] = []
    command = [sys.executable, "-m", timer.__name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    ) as process:
        policy = os.sched_getscheduler(nozzle_pid), os.sched_getparam(nozzle_pid)
        os.sched_setscheduler(process.pid, *policy)
        try:
            yield errors_ms
        finally:
            errors_ms += json.loads(process.communicate()[0])
