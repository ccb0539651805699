"""Finding a single part on a plain belt."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from beltgrade.arrays import Flags, Floats, Pixels
from beltgrade.features.parts_belt import Belt, Window
from beltgrade.features.parts_regions import Regions, outline_sharpness
from beltgrade.features.parts_view import HALF_COVER, Part

__all__ = ["Part", "PartFinder"]

_SEARCH_SQUARES = 20_000  # the frame is searched at about this resolution
_OUTLINE_SQUARES = 12_000  # and the part outlined at this one
_NOISE_MULTIPLE = 6  # of the median difference: four standard deviations of Gaussian noise
_RAIL_SHARE = 0.9  # an edge row or column so full is a rail or a dead line, not a part
_CUT_OFF_HANDICAP = 0.3  # a whole part is preferred to a larger one that is partly out of view
_LEVELS = np.linspace(0.25, 0.7, 7)  # where the outline may lie, as shares of the part's contrast
_SHARP_ENOUGH = 0.9
_SMALLEST_HOLE = 0.01  # of the part's area; smaller ones are glints and pale spots


class PartFinder(BaseModel):
    """Finds the most prominent object that differs from the belt in brightness or hue."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    min_contrast: Annotated[float, Field(ge=1, le=255)] = 14.0  # grey levels
    min_area_px: Annotated[int, Field(ge=4, le=10**8)] = 64  # anything smaller is dust

    def find(self, frame: Pixels) -> Part | None:
        """Return None if the frame shows only belt."""
        height, width = frame.shape[:2]
        pixels = np.ascontiguousarray(frame).reshape(height, width, -1)
        window = Window.over(0, 0, height, width, _SEARCH_SQUARES)
        means = window.read(pixels)
        belt = Belt.fit(means, (height, width))
        floor = max(self.min_contrast, _NOISE_MULTIPLE * belt.noise)
        differences, window = _without_rails(belt.difference(means, window), window, floor)

        regions = Regions.of(differences > floor)
        edges, steepest = regions.steps(differences)
        # Shadows and pools of light fade gradually; a part has an edge.
        plausible = (regions.areas * window.step**2 >= self.min_area_px) & (steepest > floor)
        if not plausible.any():
            return None
        prominence = edges * plausible * np.where(regions.touch_edge(), _CUT_OFF_HANDICAP, 1)
        chosen = int(prominence.argmax())
        inside = np.sort(differences[regions.labels == chosen])
        contrast = float(inside[int(0.7 * len(inside))])
        close_up = window.close_up(regions.boxes[chosen], _OUTLINE_SQUARES)
        return _outline(pixels, belt, close_up, np.maximum(contrast * _LEVELS, 0.75 * floor))


def _without_rails(differences: Floats, window: Window, floor: float) -> tuple[Floats, Window]:
    unlike = differences > floor
    top, bottom = _between_rails(unlike.mean(axis=1, dtype=np.float32) > _RAIL_SHARE)
    left, right = _between_rails(unlike.mean(axis=0, dtype=np.float32) > _RAIL_SHARE)
    step = window.step
    inner = Window(top * step, left * step, bottom - top, right - left, step)
    return np.ascontiguousarray(differences[top:bottom, left:right]), inner


def _between_rails(full: Flags) -> tuple[int, int]:
    """One line more is dropped at each end: a rail's blurred edge, or the sensor's dim one."""
    start, end = int(full.argmin()), len(full) - int(full[::-1].argmin())
    return (start + 1, end - 1) if end - start > 2 else (start, end)


def _outline(pixels: Pixels, belt: Belt, window: Window, levels: Floats) -> Part | None:
    """Trace the part at the lowest level whose outline is about as sharp as any.

    A lower level would run out into the part's shadow, and a higher would lose its paler areas.
    """
    differences = belt.difference(window.read(pixels), window)
    sharpness = outline_sharpness(differences, levels)
    level = float(levels[np.argmax(sharpness >= _SHARP_ENOUGH * sharpness.max())])
    unlike = differences > level
    pieces = Regions.of(unlike)
    if not len(pieces.areas):
        return None
    largest = int(pieces.areas.argmax())
    body = pieces.labels == largest
    gaps = Regions.of(~body)
    body |= gaps.select(~gaps.touch_edge() & (gaps.areas < _SMALLEST_HOLE * pieces.areas[largest]))
    # The grey values along the edge place the outline between pixels.
    cover = np.where(
        body == unlike, np.minimum(differences * (HALF_COVER / level), 255), 255 * body
    )
    cut_sides = pieces.boxes[largest] == (0, 0, window.rows, window.columns)
    return Part.of(pixels, belt, window, cover.round().astype(np.uint8), cut_sides)
