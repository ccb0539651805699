"""How the belt looks around the parts, so that fog is not taken for an empty belt."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from beltgrade.arrays import Floats, Pixels
from beltgrade.features.parts.finder import PartFinder
from beltgrade.features.parts.window import Window
from beltgrade.features.pyramid import to_grey

_LIFT = 16  # grey levels added before the logarithm, which would otherwise magnify dark noise
_LEAST_GRAIN, _LEAST_SMUDGE, _LEAST_DOME = 0.05, 1.0, 3.0  # likewise
_STEEPEST_GRAIN = 8  # grey levels; a larger step is an edge
_SMUDGE_SHARE = 0.01  # of the picture; anything smaller is dust
_SMUDGE_SQUARES = 1200  # so coarse that noise averages out
_SHADOW_REACH = 0.25  # of a part's longer side
# How far a reading may lie beyond those of the training frames, as factors.
_COLOUR_MARGIN, _GRAIN_MARGIN, _SMUDGE_MARGIN = 1.1, 2.0, 2.0


class BareBelt(BaseModel):
    """The range of each reading of `survey` on a belt that is seen clearly."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    low: list[float]
    high: list[float]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if not len(self.low) == len(self.high) == 6:
            raise ValueError("a bare belt has six readings")
        return self

    @classmethod
    def fit(cls, surveys: Sequence[Floats]) -> Self:
        margins = np.log([*[_COLOUR_MARGIN] * 3, _GRAIN_MARGIN, *[_SMUDGE_MARGIN] * 2])
        readings = np.array(surveys)
        low, high = readings.min(axis=0), readings.max(axis=0)
        # An overexposed frame has no grain, and a second part in a frame is not the belt's smudge.
        usual = np.median(readings, axis=0)
        low[3], high[4], high[5] = usual[3], usual[4], np.quantile(readings[:, 5], 0.8)
        low[4:] = np.log(_LEAST_SMUDGE)
        return cls(low=(low - margins).tolist(), high=(high + margins).tolist())

    def matches(self, readings: Floats) -> bool:
        return bool(((self.low <= readings) & (readings <= self.high)).all())


def survey(frame: Pixels, colour: bool, boxes_px: Iterable[Sequence[int]] = ()) -> Floats:
    """Logarithms of the belt's red, green and blue, its grain, its strongest smudge and its dome.

    Fog changes the colour, wipes out the grain, or leaves of a part a smudge with no edge, or
    only a dome: a middle that differs from the corners.

    The boxes (left, top, right, bottom) are left out. Without `colour`, all three are the grey.
    """
    frame, finder, boxes_px = frame if colour else to_grey(frame), PartFinder(), list(boxes_px)
    _, fine, window, _ = finder.search(frame)
    steps = _outside(np.abs(np.diff(fine, axis=1, append=fine[:, -1:])), window, boxes_px)
    grain = np.minimum(steps, _STEEPEST_GRAIN).mean()
    belt, coarse, window, _ = finder.search(frame, _SMUDGE_SQUARES)
    coarse = _outside(coarse, window, boxes_px)
    rank = int((1 - _SMUDGE_SHARE) * len(coarse))
    smudge = np.partition(coarse, rank)[rank]
    height, width = frame.shape[:2]
    middle = belt.colour_at(height / 2, width / 2)
    corners = [belt.colour_at(y, x) for y in (0, height) for x in (0, width)]
    dome = abs(middle.mean() - np.mean(corners))
    channels = np.resize(middle, 3).clip(0, 255) + _LIFT
    return np.log([*channels, grain + _LEAST_GRAIN, smudge + _LEAST_SMUDGE, dome + _LEAST_DOME])


def _outside(squares: Floats, window: Window, boxes_px: Iterable[Sequence[int]]) -> Floats:
    """The squares clear of the boxes and their shadows, or the lower half if there are too few."""
    ys, xs = window.centres_px()
    covered = np.zeros(squares.shape, np.bool_)
    for left, top, right, bottom in boxes_px:
        reach = max(_SHADOW_REACH * max(bottom - top, right - left), window.step)
        rows = (top - reach < ys) & (ys < bottom + reach)
        covered |= rows[:, None] & (left - reach < xs) & (xs < right + reach)
    clear = squares[~covered]
    enough = 20 * clear.size > squares.size
    return clear if enough else np.sort(squares, axis=None)[: 1 + squares.size // 2]
