"""Finding a single part on a plain belt, and viewing it the same way wherever and however it lies."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from beltgrade.arrays import Flags, Floats, Pixels
from beltgrade.features.parts_belt import Belt, Window
from beltgrade.features.parts_regions import Regions
from beltgrade.features.parts_view import Part

_SEARCH_SQUARES = 20_000  # the frame is searched at about this resolution
_OUTLINE_SQUARES = 12_000  # and the part outlined at this one
_NOISE_MULTIPLE = 6  # of the median difference: four standard deviations of Gaussian noise
_RAIL_SHARE = 0.9  # an edge row or column so full is a rail or a dead line, not a part
_CUT_OFF_HANDICAP = 0.3  # a whole part is preferred to a larger one that is partly out of view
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
        return _outline(pixels, belt, window, regions, chosen, differences, floor)


def _without_rails(differences: Floats, window: Window, floor: float) -> tuple[Floats, Window]:
    unlike = differences > floor
    top, bottom = _between_rails(unlike.mean(axis=1, dtype=np.float32) > _RAIL_SHARE)
    left, right = _between_rails(unlike.mean(axis=0, dtype=np.float32) > _RAIL_SHARE)
    step = window.step
    inner = Window(top * step, left * step, bottom - top, right - left, step)
    return np.ascontiguousarray(differences[top:bottom, left:right]), inner


def _between_rails(full: Flags) -> tuple[int, int]:
    return int(full.argmin()), len(full) - int(full[::-1].argmin())


def _outline(pixels, belt, search, regions, chosen, coarse, floor):
    values = np.sort(coarse[regions.labels == chosen])
    level = max(0.5 * float(values[int(0.7 * len(values))]), 0.75 * floor)
    limits = np.array([search.rows, search.columns] * 2)
    box = np.clip(regions.boxes[chosen] + [-2, -2, 2, 2], 0, limits)
    top, left, bottom, right = (box * search.step + [search.top, search.left] * 2).tolist()
    window = Window.over(top, left, bottom, right, _OUTLINE_SQUARES)
    differences = belt.difference(window.read(pixels), window)
    pieces = Regions.of(differences > level)
    if not len(pieces.areas):
        return None
    largest = int(pieces.areas.argmax())
    body = pieces.labels == largest
    gaps = Regions.of(~body)
    body |= gaps.select(~gaps.touch_edge() & (gaps.areas < _SMALLEST_HOLE * pieces.areas[largest]))
    cut_off = bool(pieces.touch_edge()[largest])
    # Keep the grey edge, which places the outline between pixels, but only the body's.
    cover = np.clip(differences / np.float32(2 * level), 0, 1)
    cover[body != (differences > level)] = 0.5
    cover = np.where(body, np.maximum(cover, 0.55), np.minimum(cover, 0.45))
    return Part(pixels, belt, window, cover, cut_off)
