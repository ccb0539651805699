"""The simulated belt's surroundings: one folder that the rig and the board's processes share."""

import json
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from beltgrade_edge.hardware import Clock
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.wires import LineLock, Transition, Wire

SENSORS = ("enable", "air_ok", "bin_full", "belt_running", "encoder", "marker")


class World:
    """`options` is the config's [simulator] table, plus what the board adds to it."""

    def __init__(self, options: Mapping[str, Any], clock: Clock = time.monotonic_ns) -> None:
        self.options = dict(options)
        self.clock = clock
        self.folder = Path(options.get("folder") or Path(options["state_dir"], "simulator"))
        self.folder.mkdir(parents=True, exist_ok=True)
        pins = options.get("pins", {})
        self._sensors = {pins[name]: name for name in SENSORS if pins.get(name) is not None}
        self._active_low = pins.get("active_low", ())
        self._wires: dict[int, Wire] = {}
        self._changes = self.folder / "changes.jsonl"
        self._changes.touch()
        self._bytes_read = 0
        self._timeline = Timeline(options)
        self._lock = threading.Lock()

    @property
    def timeline(self) -> Timeline:
        """With every change that any process has announced so far."""
        with self._lock:
            if self._changes.stat().st_size > self._bytes_read:
                lines = self._changes.read_bytes().splitlines(keepends=True)
                whole = [line for line in lines if line.endswith(b"\n")]
                # A new object, since another thread may be in the middle of reading the old one.
                self._timeline = Timeline(self.options)
                for change in sorted(map(json.loads, whole), key=lambda change: change[0]):
                    self._timeline.change(*change)
                self._bytes_read = sum(map(len, whole))
            return self._timeline

    def change(self, time_ns: int | None = None, ramp_s: float = 0, **conditions: Any) -> None:
        """Announce new conditions, from now or from a time to come."""
        change = [self.clock() if time_ns is None else time_ns, conditions, ramp_s]
        with self._changes.open("a") as file:
            file.write(json.dumps(change) + "\n")

    def wire(self, pin: int) -> Wire:
        if pin not in self._wires:
            self._wires[pin] = Wire(self.folder, pin)
        return self._wires[pin]

    def claim(self, device: int | str) -> LineLock:
        """Two Pis on a bench share their wires, but each has its own lines."""
        return LineLock(self.folder / f"{self.options.get('host', 'board')}-owns-{device}")

    def level(self, pin: int, pull: bool | None) -> bool:
        """What an input reads: a Pi that drives the wire, else a sensor, else its pull."""
        wire = self.wire(pin)
        if not wire.driven and (sensor := self._sensors.get(pin)):
            return sensed(self.timeline, sensor, self.clock(), self.options) != (
                sensor in self._active_low
            )
        return wire.high if wire.driven or pull is None else pull

    def sensor_edges(self, pin: int, after_ns: int, until_ns: int) -> list[Transition]:
        """The edges that the belt itself makes on a pin: encoder pulses and passing cards."""
        sensor, timeline = self._sensors.get(pin), self.timeline
        if sensor not in ("encoder", "marker") or self.wire(pin).driven:
            return []
        pitch_mm, offset_mm, width_mm = _marks(timeline, sensor, until_ns, self.options)
        inverted = sensor in self._active_low
        return sorted(
            Transition(time_ns, active != inverted)
            for active, shift_mm in ((True, 0.0), (False, width_mm))
            for time_ns in timeline.passes(after_ns, until_ns, pitch_mm, offset_mm + shift_mm)
            if width_mm and (sensor == "marker" or timeline.value("encoder", time_ns) != "silent")
        )


def sensed(timeline: Timeline, sensor: str, time_ns: int, options: Mapping[str, Any]) -> bool:
    """Whether one of the board's sensors is active."""
    if sensor == "belt_running":
        return bool(timeline.value("speed_mm_s", time_ns) > 0)
    if sensor in ("encoder", "marker"):
        pitch_mm, offset_mm, width_mm = _marks(timeline, sensor, time_ns, options)
        return (timeline.odometer_mm(time_ns) - offset_mm) % pitch_mm < width_mm
    return bool(timeline.value(sensor, time_ns))


def _marks(
    timeline: Timeline, sensor: str, time_ns: int, options: Mapping[str, Any]
) -> tuple[float, float, float]:
    """The pitch, offset and width, in mm of odometer, of the pulses that a sensor gives."""
    if sensor == "encoder":
        pitch_mm = options["encoder_mm_per_pulse"]
        return pitch_mm, 0, pitch_mm / 2
    offset_mm = timeline.value("origin_mm", time_ns) + options.get("marker_distance_mm", 300)
    return timeline.value("card_every_mm", time_ns), offset_mm, timeline.value("card_mm", time_ns)
