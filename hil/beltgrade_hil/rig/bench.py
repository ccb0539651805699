"""Playing a scenario to a real board, from a second Pi that is wired to it pin for pin.

The board replays the scenario's frames from a folder, paced by the encoder pulses that the rig
drives. The rig's kernel timestamps the board's outputs.
"""

import io
import math
import secrets
import shlex
import subprocess
import tarfile
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import Field

from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade.io.config_files import Section
from beltgrade_edge.config.schema import Config
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.gpio import header_chip, use_simulator
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_hil.fakes.sensor import photograph
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.wires import Transition
from beltgrade_hil.rig.actions import ActionRunner, environment_for
from beltgrade_hil.rig.board import BoardProcess, Host, write_config
from beltgrade_hil.rig.input_driver import InputDriver
from beltgrade_hil.rig.preparation import set_up
from beltgrade_hil.rig.recording import Recording
from beltgrade_hil.rig.scenario import Scenario, merged
from beltgrade_hil.simulator.belt import Belt

ENCODER_PIN = 25
PULSES_A_FRAME = 8
MOST_FRAMES = 10_000
SPARE_S = 10  # of frames, for a scenario that waits for the board to recover


class Bench(Section):
    version: int = 1
    shell: tuple[str, ...] = Field(min_length=1)  # runs one command line on the board
    folder: Path = Path("/var/tmp/beltgrade-bench")  # on the board; each run gets a subfolder
    beltgrade: tuple[str, ...] = Field(("beltgrade",), min_length=1)
    simulated_wires: Path | None = None  # a folder: both Pis then use simulated pins


def unplayable(scenario: Scenario) -> str | None:
    """Why a bench cannot play a scenario, if it cannot."""
    for event in scenario.events:
        if event.camera not in (None, "ok") or event.drop_every:
            return "A bench replays frames from a folder, so it has no camera to fail."
        if event.encoder == "lossy":
            return "A bench cannot make the board's kernel lose events."
        if event.wall_clock_s:
            return "The rig does not set a real board's clock."
    if any(alarm.code == "encoder" for alarm in scenario.expect.alarms):
        return "A bench paces its frames by the encoder, so a dead one would lose their place."
    if scenario.seconds * float(scenario.board_table["camera"]["fps"]) > MOST_FRAMES:
        return f"A bench replays at most {MOST_FRAMES} frames."
    return None


def play(scenario: Scenario, folder: Path, bench: Bench) -> Recording:
    table = scenario.board_table
    config, belt = set_up(table, folder)
    start_mm_s = config.simulator.get("speed_mm_s", config.belt.speed_mm_s)
    _render(belt, _timeline(scenario, 0, start_mm_s), scenario.seconds + SPARE_S, folder / "frames")
    config = write_config(folder, _replaying(table, config, belt, bench))
    host = Host(bench.folder / secrets.token_hex(4), bench.shell, bench.beltgrade)
    wires, plan = bench.simulated_wires, plan_for(config)
    simulator = {"folder": str(wires), "host": "rig"} if wires else None
    use_simulator(simulator)
    _upload(folder, host)
    try:
        with (
            closing(InputDriver(plan, simulator)) as inputs,
            closing(EdgeRecorder(plan.output_pins)) as recorder,
            BoardProcess(host, environment_for(scenario)) as board,
            closing(
                ActionRunner(board, lambda: recorder.any_high(n.pin for n in config.nozzles))
            ) as runner,
        ):
            board.start("--arm")
            board.wait_until(lambda: board.health, "it reported its health")
            start_ns = time.monotonic_ns() + 100 * MS
            inputs.follow(timeline := _timeline(scenario, start_ns, start_mm_s))
            end_ns = runner.run(scenario, start_ns)
            exit_status = board.stop()
    finally:
        subprocess.run([*host.shell, f"rm -r {shlex.quote(str(host.folder))}"], check=False)
    return Recording(
        scenario,
        config,
        belt,
        timeline,
        start_ns,
        end_ns,
        recorder.edges,
        board.output,
        exit_status,
        runner.actions,
        board.started_ns,
        on_bench=True,
        log="".join(board.log),
    )


class EdgeRecorder:
    """Records both edges of the board's outputs."""

    def __init__(self, pins: Iterable[int]) -> None:
        self.edges: dict[int, list[Transition]] = {pin: [] for pin in pins}
        gpiod, line = import_module("gpiod"), import_module("gpiod.line")
        settings = gpiod.LineSettings(edge_detection=line.Edge.BOTH, bias=line.Bias.PULL_DOWN)
        self._rising = gpiod.EdgeEvent.Type.RISING_EDGE
        self._request = gpiod.request_lines(
            header_chip(gpiod), {tuple(self.edges): settings}, "beltgrade rig", 1024
        )
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._record, daemon=True)
        self._thread.start()

    def any_high(self, pins: Iterable[int]) -> bool:
        return any(edge.high for pin in pins for edge in self.edges[pin][-1:])

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._request.release()

    def _record(self) -> None:
        while (waiting := self._request.wait_edge_events(0.1)) or not self._closing.is_set():
            for event in self._request.read_edge_events() if waiting else ():
                edge = Transition(event.timestamp_ns, event.event_type == self._rising)
                self.edges[event.line_offset].append(edge)


def _timeline(scenario: Scenario, start_ns: int, speed_mm_s: float) -> Timeline:
    timeline = Timeline({"speed_mm_s": 0})
    timeline.change(start_ns, {"speed_mm_s": speed_mm_s})
    for event in sorted(scenario.events, key=lambda event: event.at_s):
        timeline.change(start_ns + round(event.at_s * SECOND), event.conditions, event.ramp_s)
    return timeline


def _render(belt: Belt, timeline: Timeline, seconds: float, folder: Path) -> None:
    """One photo for each frame length of belt, lit as it will be when its turn comes."""
    folder.mkdir()
    frame_mm = belt.spec.frame_mm
    for index in range(math.floor(timeline.odometer_mm(round(seconds * SECOND)) / frame_mm)):
        pixels = photograph(belt, timeline, timeline.reaches_ns((index + 0.5) * frame_mm) or 0)
        (folder / f"{index:06d}.png").write_bytes(encode_png(pixels))


def _replaying(table: dict[str, Any], config: Config, belt: Belt, bench: Bench) -> dict[str, Any]:
    pitch_mm = belt.spec.frame_mm / PULSES_A_FRAME
    table = merged(
        {"pins": {"encoder": ENCODER_PIN}, "belt": {"encoder_mm_per_pulse": pitch_mm}}, table
    )
    table["camera"] = {
        "source": "folder",
        "path": "frames",
        "repeat": True,
        "fps": config.camera.fps,
        "mm_per_px": belt.spec.mm_per_px,
    }
    wires = bench.simulated_wires
    table["pins"]["driver"] = "simulated" if wires else "gpio"
    table["simulator"] = {"folder": str(wires)} if wires else {}
    return table


def _upload(folder: Path, host: Host) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(folder, ".")
    target = shlex.quote(str(host.folder))
    command = [*host.shell, f"mkdir -p {target} && tar -xmf - -C {target}"]
    done = subprocess.run(command, input=packed.getvalue(), capture_output=True, check=False)
    if done.returncode:
        cause = " ".join(done.stderr.decode(errors="replace").split())
        raise BeltgradeError(f"the frames cannot be copied to the board ({cause}); check its shell")
