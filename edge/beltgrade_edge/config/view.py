"""What the camera sees of the belt, and whether there is time to act on it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.model.geometry import SCALE_TOLERANCE
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.schema import Config

if TYPE_CHECKING:
    from beltgrade.model.grading import Model

MIN_TILE_PX = 32
SLACK_MS = 5  # for the message to the nozzle process, and its polling
GAP_SHARE = 0.02  # of a frame's length: a smaller gap between frames is timestamp jitter


def lane_lefts_px(width_px: int, lanes: int) -> list[int]:
    """Spare columns are left out singly between the lanes, so nothing can hide in them."""
    return [lane * width_px // lanes for lane in range(lanes)]


def split_lanes(pixels: Pixels, lanes: int) -> list[Pixels]:
    """Equal tiles from the left."""
    width = pixels.shape[1]
    return [pixels[:, left : left + width // lanes] for left in lane_lefts_px(width, lanes)]


@dataclass(frozen=True)
class View:
    config: Config
    shape: tuple[int, ...]
    fps: float
    length_mm: float  # along the belt

    @classmethod
    def of(cls, config: Config, shape: tuple[int, ...], fps: float) -> View:
        """Refuses a geometry that cannot work."""
        camera, speed_mm_s = config.camera, config.belt.speed_mm_s
        _refuse_guesses(config)
        length_mm = shape[0] * camera.mm_per_px if camera.mm_per_px else speed_mm_s / fps
        if camera.source == "folder":
            fps = speed_mm_s / length_mm
        view = cls(config, shape, fps, length_mm)
        view._check()
        return view

    @property
    def lanes(self) -> int:
        return self.config.belt.lanes

    @property
    def tile_size_px(self) -> tuple[int, int]:
        return self.shape[0], self.shape[1] // self.lanes

    @cached_property
    def budget_ms(self) -> float:
        """The time between two frames."""
        return 1000 / self.fps

    @cached_property
    def step_mm(self) -> float:
        """The belt's travel between two frames, at full speed."""
        return self.config.belt.speed_mm_s / self.fps

    @property
    def deadline_ms(self) -> float:
        """From an exposure until a valve must open for the frame's leading edge, at full speed."""
        speed_mm_s = self.config.belt.speed_mm_s
        return 1000 * (-self.length_mm / 2 - self.due_mm(0, speed_mm_s)) / speed_mm_s

    @cached_property
    def hold_mm(self) -> float:
        """How far beyond the picture belt may wait for its verdict, so that what the edge cut in
        two is ejected as one. It takes at most half of the time that there is to spare."""
        spare_mm = (self.deadline_ms - self._needed_ms) * self.config.belt.speed_mm_s / 1000
        return min(self.length_mm / 2 + self.step_mm, spare_mm / 2)

    @property
    def _needed_ms(self) -> float:
        """One frame time to read the sensor out, and one to grade."""
        return 2 * self.budget_ms + SLACK_MS

    def due_mm(self, position_mm: float, speed_mm_s: float) -> float:
        """The belt that needs its verdict by now, given the odometer."""
        reach_mm = min(n.distance_mm - speed_mm_s * n.lead_ms / 1000 for n in self.config.nozzles)
        return position_mm - reach_mm + self.config.ejection.margin_mm

    def tiles(self, pixels: Pixels) -> list[Pixels]:
        """Each in one block, as every kernel that reads it needs it."""
        return [np.ascontiguousarray(tile) for tile in split_lanes(pixels, self.lanes)]

    def check_model(self, model: Model, calibration: Calibration) -> None:
        """Refuse a model that was trained on other pictures than this board takes."""
        trained, camera = model.geometry, self.config.camera
        cure = "train it on frames from `beltgrade capture`"
        if model.spec.needs_colour and len(self.shape) == 2:
            raise BeltgradeError("the model reads colour; give it colour with camera.colour = true")
        # Whole photos are graded as `grade` would.
        size_px = model.required_size_px if camera.live or self.lanes > 1 else None
        if size_px and size_px != self.tile_size_px:
            raise BeltgradeError(
                "the model was trained on {1}x{0} images, and a lane here is {3}x{2}; ".format(
                    *size_px, *self.tile_size_px
                )
                + cure
            )
        scale = camera.mm_per_px
        if trained.mm_per_px and scale and abs(scale / trained.mm_per_px - 1) > SCALE_TOLERANCE:
            raise BeltgradeError(
                f"the model was trained at {trained.mm_per_px:g} mm per pixel, and this camera "
                f"gives {scale:g}; {cure}"
            )
        # A model that does not say is let through, unless it is from before any Pi was linear.
        stated = trained.correction is not None or model.header.origin_format == 1
        if camera.has_tone and stated and trained.linear != camera.linear:
            tone = "linear" if trained.linear else "stock"
            raise BeltgradeError(
                f"the model was trained on pictures with the {tone} tone curve, and this camera "
                f"has the {camera.tone} one; run `beltgrade calibrate tone CONFIG {tone}`, "
                f"or {cure}"
            )
        correction = camera.correction(calibration)
        if camera.live and trained.correction not in (None, correction):
            raise BeltgradeError(
                f"the model was trained with image correction {trained.correction!r}, and this "
                f"board has {correction!r}; calibrate it alike, or {cure}"
            )

    def _check(self) -> None:
        config, speed_mm_s = self.config, self.config.belt.speed_mm_s
        if min(self.tile_size_px) < MIN_TILE_PX:
            raise BeltgradeError(
                "a lane's tile would be {1}x{0} pixels".format(*self.tile_size_px)
                + f", under {MIN_TILE_PX} a side; use fewer belt.lanes or a larger picture"
            )
        if self.step_mm > self.length_mm * (1 + GAP_SHARE / 2):
            if config.camera.trigger:
                raise BeltgradeError(
                    f"the belt moves {self.step_mm:.1f} mm between triggers but a frame shows only "
                    f"{self.length_mm:.1f} mm; trigger more often, and lower camera.trigger_mm"
                )
            needed_fps = math.ceil(speed_mm_s / self.length_mm)
            raise BeltgradeError(
                f"the belt moves {self.step_mm:.1f} mm between frames but each shows only "
                f"{self.length_mm:.1f} mm; raise camera.fps to {needed_fps}"
                f" or lower belt.speed_mm_s to {int(self.length_mm * self.fps)}"
            )
        if self.deadline_ms < (needed_ms := self._needed_ms):
            more_mm = (needed_ms - self.deadline_ms) * speed_mm_s / 1000
            raise BeltgradeError(
                f"a verdict is needed {self.deadline_ms:.0f} ms after the exposure but may take "
                f"{needed_ms:.0f} ms; move the nearest nozzle {math.ceil(more_mm)} mm further from "
                "the camera (distance_mm), or slow the belt"
            )
        camera = config.camera
        if camera.live and camera.exposure_us > 1e6 / camera.exposures_per_s:
            raise BeltgradeError(
                f"camera.exposure_us is longer than a {'line' if camera.line_scan else 'frame'}; "
                f"shorten it to under {1e6 / camera.exposures_per_s:.0f}"
            )


def _refuse_guesses(config: Config) -> None:
    """Defaults describe a simulated belt. Real air must be aimed with real numbers."""
    missing = []
    if config.camera.live and not config.camera.mm_per_px:
        missing.append("camera.mm_per_px")
    if config.pins.driver == "gpio":
        if "speed_mm_s" not in config.belt.model_fields_set:
            missing.append("belt.speed_mm_s")
        if any("distance_mm" not in nozzle.model_fields_set for nozzle in config.nozzles):
            missing.append("each nozzle's distance_mm")
    if missing:
        no_pi = ' (without a Pi, put driver = "simulated" under [pins])'
        raise BeltgradeError(
            f"put {' and '.join(missing)} in the config, or measure with `beltgrade calibrate`"
            + (no_pi if config.pins.driver == "gpio" else "")
        )
