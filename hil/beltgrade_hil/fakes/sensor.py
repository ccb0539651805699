"""Simulated image sensors: their modes, when their frames come, and what those show."""

import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_edge.hardware import SECOND
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.fakes.world import World
from beltgrade_hil.simulator.belt import Belt, BeltSpec, Lighting

NOMINAL_EXPOSURE_US = 200  # at a gain of 1, this shows the belt as `Belt.frame` draws it
HIGHEST_GAIN = 16.0


class Mode(NamedTuple):
    size: tuple[int, int]
    bit_depth: int
    fps: float


class Sensor(NamedTuple):
    mono: bool
    modes: tuple[Mode, ...]  # the first is taken when none is asked for


SENSORS = {
    "ideal": Sensor(False, ()),  # any size at any rate
    "ov9281": Sensor(
        True, (Mode((1280, 800), 10, 114), Mode((1280, 800), 8, 144), Mode((640, 400), 8, 310))
    ),
    "imx296": Sensor(True, (Mode((1456, 1088), 10, 60),)),
    "imx219": Sensor(False, (Mode((3280, 2464), 10, 21), Mode((640, 480), 10, 206))),
    "imx477": Sensor(False, (Mode((4056, 3040), 12, 10), Mode((1332, 990), 10, 120))),
    "imx708": Sensor(False, (Mode((4608, 2592), 10, 14), Mode((1536, 864), 10, 120))),
}


def fastest_fps(sensor: Sensor, size: tuple[int, int], bit_depth: int) -> float:
    modes = [mode for mode in sensor.modes if mode[:2] == (size, bit_depth)] or sensor.modes
    return modes[0].fps if modes else math.inf


def belt_in_view(options: dict[str, Any], size: tuple[int, int], colour: bool) -> Belt:
    """The simulator's belt, filling the picture unless its own settings say otherwise."""
    known = {name: options[name] for name in ("mm_per_px", "lanes") if options.get(name)}
    settings = {"height_px": size[1], **known, **options.get("belt", {})}
    settings |= {"width_px": size[0], "height_px": min(settings["height_px"], size[1])}
    try:
        return Belt(BeltSpec.model_validate(settings | {"colour": colour}))
    except ValidationError as error:
        raise BeltgradeError(f"the simulated belt's {first_problem(error)}") from error


def photograph(belt: Belt, timeline: Timeline, time_ns: int, exposure: float = 1) -> Pixels:
    """The belt at the middle of an exposure, which is given as a share of the nominal one."""
    start_mm = timeline.position_mm(time_ns) - belt.spec.frame_mm / 2
    card_mm, every_mm = (timeline.value(name, time_ns) for name in ("card_mm", "card_every_mm"))
    latest_mm = (start_mm + belt.spec.frame_mm) // every_mm * every_mm
    card = (latest_mm, latest_mm + card_mm) if card_mm < every_mm else (start_mm, start_mm + 1e4)
    lighting = Lighting(
        brightness=exposure * timeline.value("brightness", time_ns),
        blur_px=timeline.value("blur_px", time_ns),
        card_mm=card if card_mm else None,
    )
    return belt.frame(start_mm, lighting, shot=time_ns)


class Exposer:
    """Takes a sensor's pictures of the world's belt."""

    def __init__(self, world: World, size: tuple[int, int], colour: bool) -> None:
        self._world, self._belt = world, belt_in_view(world.options, size, colour)
        self._belt.frame(0)  # loads the kernels, so that the first frame is not late
        self.shape: tuple[int, ...] = (size[1], size[0], 3) if colour else (size[1], size[0])
        self._picture: Pixels | None = None

    def expose(self, readout_ns: int, exposure_us: int, gain: float) -> Pixels:
        timeline = self._world.timeline
        if self._picture is None or timeline.value("camera", readout_ns) != "frozen":
            share = exposure_us * gain / NOMINAL_EXPOSURE_US
            lit = photograph(self._belt, timeline, readout_ns - 500 * exposure_us, share)
            # A belt with fewer rows than the sensor lies across its middle, as under a line light.
            top = (self.shape[0] - len(lit)) // 2
            self._picture = np.zeros(self.shape, np.uint8)
            self._picture[top : top + len(lit)] = lit
        return self._picture


def readouts(world: World, period_ns: int, buffers: int, stop: threading.Event) -> Iterator[int]:
    """The time of each frame that arrives, as it does. A silent second ends them, as on a Pi."""
    readout_ns = last_ns = world.clock()
    while not stop.wait(max(0, (readout_ns := readout_ns + period_ns) - world.clock()) / SECOND):
        timeline = world.timeline
        state = timeline.value("camera", readout_ns)
        if state == "hung" or readout_ns - last_ns > SECOND + period_ns:
            return
        if state != "silent":
            last_ns = readout_ns
            overrun = world.clock() - readout_ns > buffers * period_ns
            if not (overrun or drops(timeline, readout_ns, period_ns)):
                yield readout_ns


def drops(timeline: Timeline, time_ns: int, period_ns: int) -> bool:
    """Whether the frame at this time is lost on its way to the Pi."""
    every = timeline.value("drop_every", time_ns)
    return bool(every and time_ns // period_ns % every == 0)
