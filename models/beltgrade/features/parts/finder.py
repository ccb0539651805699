"""Choosing the part in a frame, and placing its outline."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads
from beltgrade.errors import CrowdedError
from beltgrade.features.parts.belt import Belt
from beltgrade.features.parts.pose import HALF_COVER
from beltgrade.features.parts.regions import Regions, outline_merits
from beltgrade.features.parts.view import Part
from beltgrade.features.parts.window import Window

_SEARCH_SQUARES = 20_000  # the frame is searched at about this resolution
_OUTLINE_SQUARES = 1_000_000  # a part is outlined at the frame's own, unless it is larger still
_NOISE_MULTIPLE = 6  # of the median difference: four standard deviations of Gaussian noise
_RAIL_SHARE = 0.9  # an edge row or column so full is a rail or a dead line, not a part
_WIDEST_RAIL = 0.1  # of the frame
_CUT_OFF_HANDICAP = 0.3  # a whole part is preferred to a larger one that is partly out of view
_DUST = 0.1  # of the most prominent part's area, and of its edge
_MOST_PARTS = 100  # each takes about as long as a frame with one
_LEVELS = np.linspace(0.25, 0.7, 7)  # where the outline may lie, as shares of the part's contrast
_SMALLEST_HOLE = 0.01  # of the part's area; smaller ones are glints and pale spots


class PartFinder(BaseModel):
    """The finder of models from release 0.2.0. It does not separate parts that touch."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    min_contrast: Annotated[float, Field(ge=1, le=255)] = 14.0  # grey levels
    min_area_px: Annotated[int, Field(ge=4, le=10**8)] = 64  # anything smaller is dust

    def search(
        self, frame: Pixels, squares: int = _SEARCH_SQUARES
    ) -> tuple[Belt, Floats, Window, float]:
        """The belt, how unlike it each square of a window is, and the least that a part shows."""
        height, width = frame.shape[:2]
        pixels = np.ascontiguousarray(frame).reshape(height, width, -1)
        search = Window.over(0, 0, height, width, squares)
        means = search.read(pixels)
        belt = Belt.fit(means, (height, width))
        floor = max(self.min_contrast, _NOISE_MULTIPLE * belt.noise)
        return belt, *_without_rails(belt.difference(means, search), search, floor), floor

    def find(self, frame: Pixels) -> Part | None:
        """Return None if nothing with an edge stands out from the belt."""
        return next(self._parts(frame), None)

    def find_all(self, frame: Pixels) -> list[Part]:
        """The most prominent first. Those that touch are one. Raises CrowdedError."""
        return list(self._parts(frame, _MOST_PARTS))

    def _parts(self, frame: Pixels, most: float = np.inf) -> Iterator[Part]:
        pixels = np.ascontiguousarray(frame).reshape(*frame.shape[:2], -1)
        belt, differences, search, floor = self.search(pixels)
        regions = Regions.of(differences > floor)
        edges, steepest = regions.steps(differences)
        # Shadows and pools of light fade gradually; a part has an edge.
        plausible = (regions.areas * search.step**2 >= self.min_area_px) & (steepest > floor)
        if not plausible.any():
            return
        prominence = edges * plausible * np.where(regions.touch_edge(), _CUT_OFF_HANDICAP, 1)
        order = np.argsort(-prominence, kind="stable")
        plausible &= regions.areas >= _DUST * regions.areas[order[0]]
        plausible &= edges >= _DUST * edges[order[0]]
        if plausible.sum() > most:
            raise CrowdedError(f"there are more than {most} objects")
        ys_px, xs_px = search.centres_px()
        for chosen in order[plausible[order]]:
            rows, columns = np.nonzero(regions.labels == chosen)
            contrast = float(np.sort(differences[rows, columns])[int(0.7 * len(rows))])
            window = search.close_up(regions.boxes[chosen], _OUTLINE_SQUARES)
            cover, sides = _outline(
                _smoothed(belt.difference(window.read(pixels), window)),
                levels=np.maximum(contrast * _LEVELS, 0.75 * floor),
                seeds=window.squares_at(ys_px[rows], xs_px[columns]),
            )
            if np.count_nonzero(cover > HALF_COVER) * window.step**2 >= self.min_area_px:
                at_limit = np.abs(window.box_px - search.box_px) < window.step
                yield Part.of(pixels, belt, window, cover, sides & at_limit)


def _without_rails(differences: Floats, window: Window, floor: float) -> tuple[Floats, Window]:
    unlike = differences > floor
    top, bottom = _between_rails(unlike.mean(axis=1, dtype=np.float32) > _RAIL_SHARE)
    left, right = _between_rails(unlike.mean(axis=0, dtype=np.float32) > _RAIL_SHARE)
    step = window.step
    inner = Window(top * step, left * step, bottom - top, right - left, step)
    return np.ascontiguousarray(differences[top:bottom, left:right]), inner


def _between_rails(full: Flags) -> tuple[int, int]:
    """One line more is dropped at each end: a rail's blurred edge, or the sensor's dim one."""
    if len(full) < 5:
        return 0, len(full)
    rails = int(full.argmin()), int(full[::-1].argmin())
    before, after = (1 + (lines if lines <= _WIDEST_RAIL * len(full) else 0) for lines in rails)
    return before, len(full) - after


@kernel(reads("float32", 2))
def _smoothed(image: Floats) -> Floats:
    """Filter with [1 2 1] / 4, so that pixel noise is not taken for a rough edge."""
    height, width = image.shape
    smooth, line = np.empty((height, width), np.float32), np.empty(width, np.float32)
    quarter, half = np.float32(0.25), np.float32(0.5)
    for y in range(height):
        gap = 0 < y < height - 1  # the outermost rows and columns stay as they are
        above, row, below, out = image[y - gap], image[y], image[y + gap], smooth[y]
        for x in range(width):
            line[x] = quarter * (above[x] + below[x]) + half * row[x]
        for x in range(width - 2):
            out[x + 1] = quarter * (line[x] + line[x + 2]) + half * line[x + 1]
        out[0], out[-1] = line[0], line[-1]
    return smooth


def _outline(
    differences: Floats, levels: Floats, seeds: tuple[Integers, Integers]
) -> tuple[Pixels, Flags]:
    """The cover of the piece that holds most seeds, and which sides of the window it reaches.

    Too low a level runs out into the part's shadow, where the outline is soft. Too high a level
    loses the part's paler areas. So levels are judged by sharpness and size together.
    """
    level = float(levels[np.argmax(outline_merits(differences, levels))])
    unlike = differences > level
    pieces = Regions.of(unlike)
    votes = np.bincount(pieces.labels[seeds] + 1)[1:]
    if not len(votes):
        return np.zeros(unlike.shape, np.uint8), np.zeros(4, np.bool_)
    piece = int(votes.argmax())
    body = pieces.labels == piece
    gaps = Regions.of(~body)
    body |= gaps.select(~gaps.touch_edge() & (gaps.areas < _SMALLEST_HOLE * pieces.areas[piece]))
    # The grey values along the edge place the outline between pixels.
    gain = HALF_COVER / float(levels[-1])
    cover = np.clip((differences - level) * gain + (HALF_COVER + 0.5), 0, 255).astype(np.uint8)
    changed = body != unlike
    cover[changed] = 255 * body[changed]
    return cover, pieces.boxes[piece] == (0, 0, *unlike.shape)
