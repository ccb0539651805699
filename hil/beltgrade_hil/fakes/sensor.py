"""Simulated image sensors, and what the Pi's image pipeline does to their pictures."""

import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter
from pydantic import ValidationError

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_hil.fakes.timeline import Timeline
from beltgrade_hil.simulator.belt import Belt, BeltSpec, Lighting

NOMINAL_EXPOSURE_US = 200  # at a gain of 1, this shows the belt as `Belt.frame` draws it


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


def fastest_fps(sensor: Sensor, asked: dict[str, Any]) -> float:
    """The top frame rate of the mode that a configuration's `sensor` entry selects."""
    wanted = tuple(asked.get("output_size", ())), asked.get("bit_depth")
    modes = [mode for mode in sensor.modes if mode[:2] == wanted] or sensor.modes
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


class Pipeline(NamedTuple):
    """Processing that is on by default, and that makes one product look like another."""

    denoise: bool  # across frames, on a Pi 5
    sharpen: bool
    adapt_contrast: bool
    adapt_shading: bool
    limited_range: bool

    def apply(self, picture: Pixels, previous: Pixels | None) -> Pixels:
        if not any(self):
            return picture
        if self.sharpen:
            picture = np.asarray(Image.fromarray(picture).filter(ImageFilter.SHARPEN))
        levels: Floats = picture.astype(np.float32)
        if self.denoise and previous is not None:
            levels = 0.7 * levels + 0.3 * previous
        if self.adapt_shading:
            levels *= np.sqrt((levels.mean() + 1) / (levels.mean(axis=0) + 1))
        if self.adapt_contrast:
            levels = (levels - levels.min()) * 255 / max(float(np.ptp(levels)), 1)
        if self.limited_range:
            levels = 16 + np.clip(levels, 0, 255) * 219 / 255
        return np.asarray(np.clip(levels, 0, 255), np.uint8)


def drops(timeline: Timeline, time_ns: int, period_ns: int) -> bool:
    """Whether the frame at this time is lost on its way to the Pi."""
    every = timeline.value("drop_every", time_ns)
    return bool(every and time_ns // period_ns % every == 0)
