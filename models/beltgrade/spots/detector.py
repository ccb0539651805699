"""The spot detector: a small network screens every cell, and a larger one judges the suspects."""

import math
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from beltgrade.arrays import Floats, Integers
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads
from beltgrade.features.pyramid import Pyramid
from beltgrade.model.decision import SUSPECT_ANOMALY
from beltgrade.model.verdict import Box
from beltgrade.spots.cells import CELL_PX, Cells, brightness_of, channel_count, measure_cells
from beltgrade.spots.context import SCREEN_VIEWS, judge_input_count, judge_inputs, pool
from beltgrade.spots.network import Network
from beltgrade.spots.stored import Stored
from beltgrade.spots.threshold import Threshold

SCREEN_UNITS = (12,)
JUDGE_UNITS = (32, 16)  # for each fold of training

_SUSPECTS = 64
_REACH_CELLS = 9
_MOST_SUSPECTS = 256  # bounds the time that a frame full of flaws can take
_OUTLINE_DROP = 4.0  # a spot ends where the screen's log odds are this far below its peak


_Grey = Annotated[float, Field(ge=0.1, le=1000)]


class Spot(NamedTuple):
    box: Box
    anomaly: float


class Findings(NamedTuple):
    """Anomalies are for a sensitivity of 0.5."""

    spots: tuple[Spot, ...]  # strangest first. The strangest place is listed however usual it is.
    heat: Floats  # the anomaly of each cell
    cell_px: int
    origin_px: tuple[int, int]  # the top and left of the heat map in the frame

    @property
    def anomaly(self) -> float:
        return self.spots[0].anomaly


class CellSpec(Stored):
    """How a frame becomes cells."""

    level: Annotated[int, Field(ge=0, le=5)]  # of the pyramid; above 0 for large frames
    colour: bool
    # Limits on the correction for the lamp, so that an empty belt's noise is not blown up.
    brightness: tuple[_Grey, _Grey]

    def measure(self, frame: Pyramid) -> Cells:
        least, most = self.brightness
        brightness = min(max(brightness_of(frame, self.level), least), most)
        return measure_cells(frame, self.level, brightness, self.colour)


class SpotDetector(Stored):
    cells: CellSpec
    screen: Network
    judge: Network
    threshold: Threshold

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        channels = channel_count(self.cells.colour)
        wanted = SCREEN_VIEWS * channels, judge_input_count(channels)
        if (self.screen.inputs, self.judge.inputs) != wanted:
            raise ValueError("the spot networks do not fit their cells")
        return self

    def find(self, frame: Pyramid, origin_px: tuple[int, int] = (0, 0)) -> Findings:
        """Pass the pyramid that the grade read, so that its levels are made only once."""
        threshold, cells = self.threshold, self.cells.measure(frame)
        pooled = pool(cells.values)
        screened = screen_cells(self.screen, pooled)
        suspects = rank_suspects(screened)
        scores = judge_suspects(self.judge, cells, pooled, suspects)
        # A large flaw can take every place, and must not hide a second one in another lane.
        if max(scores[len(scores) * 3 // 4 :].tolist()) > threshold.usual:
            suspects = rank_suspects(screened, _MOST_SUSPECTS)
            scores = judge_suspects(self.judge, cells, pooled, suspects)
        # Far enough down to hold all that a sensitivity of 0.9 would eject.
        least = min(SUSPECT_ANOMALY, math.exp(-threshold.spread))
        heat, boxes, anomalies = _outline(screened, suspects, threshold.anomaly(scores), least)
        cell_px, (height, width), (y, x) = (
            CELL_PX << self.cells.level,
            frame.grey().shape,
            origin_px,
        )
        spots = []
        for sides, anomaly in zip(boxes.tolist(), anomalies.tolist(), strict=True):
            left, top, right, bottom = (cell_px * side for side in sides)
            box = Box(x + left, y + top, x + min(right, width), y + min(bottom, height))
            spots.append(Spot(box, anomaly))
        return Findings(tuple(spots), heat, cell_px, origin_px)


def screen_cells(screen: Network, pooled: Integers) -> Floats:
    return screen.score(pooled.reshape(len(pooled), -1)).reshape(pooled.shape[1:])


def rank_suspects(screened: Floats, count: int = _SUSPECTS) -> Integers:
    """The flat indices of the highest cells, highest first, and at most one from each 2x2."""
    return _rank(screened, count)


def judge_suspects(judge: Network, cells: Cells, pooled: Integers, suspects: Integers) -> Floats:
    """The log of the evidence for a flaw at each suspect, which those near it add to.

    Good product has odd single cells, while a faint flaw is a little odd over many.
    """
    log_odds = judge.score(judge_inputs(cells, pooled, suspects))
    return _add_neighbours(log_odds, suspects, pooled.shape[2])


@kernel(reads("float32", 1), reads("int64", 1), "int64", fastmath=VECTOR_SUMS)
def _add_neighbours(log_odds: Floats, suspects: Integers, columns: int) -> Floats:
    single = np.float32
    evidence, scores = np.logaddexp(single(0), log_odds), np.empty_like(log_odds)
    ys = (suspects // columns / _REACH_CELLS).astype(single)
    xs = (suspects % columns / _REACH_CELLS).astype(single)
    for i in range(len(scores)):
        # Capped, so that good product beside a flaw does not borrow its score.
        total, cap = single(0.01), single(2) * evidence[i]
        for j in range(len(scores)):
            down, across = ys[i] - ys[j], xs[i] - xs[j]
            nearness = single(1) - down * down - across * across
            total += max(nearness, single(0)) * min(evidence[j], cap)
        scores[i] = np.log(total)
    return scores


@inline
def _highest(values: Floats, count: int) -> Integers:
    """The indices of so many values, highest first. Most never enter the list, so it is quick."""
    best, filled = np.empty(min(count, len(values)), np.int64), 0
    for n in range(len(values)):
        if filled == len(best) and values[n] <= values[best[-1]]:
            continue
        filled = min(filled + 1, len(best))
        at = filled - 1
        while at and values[best[at - 1]] < values[n]:
            best[at], at = best[at - 1], at - 1
        best[at] = n
    return best


@kernel(reads("float32", 2), "int64")
def _rank(screened: Floats, count: int) -> Integers:
    rows, columns = screened.shape
    flat, places = screened.reshape(-1), np.empty(((rows + 1) // 2, (columns + 1) // 2), np.int64)
    for y in range(0, rows, 2):
        for x in range(0, columns, 2):
            upper, across = y * columns + x, int(x + 1 < columns)
            lower = upper + columns * (y + 1 < rows)
            upper += across * (flat[upper + across] > flat[upper])
            lower += across * (flat[lower + across] > flat[lower])
            places[y // 2, x // 2] = upper + (lower - upper) * (flat[lower] > flat[upper])
    best = places.reshape(-1)
    ranked: Integers = best[_highest(flat[best], count)]
    return ranked


@kernel(reads("float32", 2), reads("int64", 1), reads("float64", 1), "float64")
def _outline(
    screened: Floats, places: Integers, judged: Floats, listed_above: float
) -> tuple[Floats, Integers, Floats]:
    """Grow each suspect, strangest first, over the touching cells that screened nearly as high.

    Returns the heat, and the spots' boxes in cells and their anomalies. A suspect that is too
    usual to list, or is part of an earlier spot, gets no box.
    """
    order = _highest(judged, len(judged))
    suspects, anomalies = places[order], judged[order]
    heat, boxes = np.zeros(screened.shape, np.float32), np.zeros((len(order), 4), np.int64)
    rows, columns = screened.shape
    owners, queue = np.full((rows, columns), -1, np.int32), np.empty(screened.size, np.int64)
    for n in range(len(suspects)):
        y, x = divmod(suspects[n], columns)
        if owners[y, x] >= 0:
            continue
        if n and anomalies[n] <= listed_above:
            heat[y, x] = anomalies[n]
            continue
        peak = screened[y, x]
        least = min(max(peak - _OUTLINE_DROP, -1.0), 1.0)
        left, top, right, bottom, spot = x, y, x, y, n
        owners[y, x], queue[0], waiting = n, suspects[n], 1
        while waiting:
            waiting -= 1
            y, x = divmod(queue[waiting], columns)
            heat[y, x] = anomalies[n] * min(
                0.5 + 0.5 * max(screened[y, x] - least, 0) / max(peak - least, 0.1), 1
            )
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
            for row in range(max(y - 1, 0), min(y + 2, rows)):
                for column in range(max(x - 1, 0), min(x + 2, columns)):
                    if owners[row, column] >= 0:
                        spot = min(spot, owners[row, column])
                    elif screened[row, column] > least:
                        owners[row, column], queue[waiting] = n, row * columns + column
                        waiting += 1
        # A rejected piece that touches an earlier spot widens that spot's box.
        while spot < n and not boxes[spot, 2]:
            spot = -1 - boxes[spot, 0]
        if spot == n:
            boxes[n] = left, top, right + 1, bottom + 1
            continue
        box, boxes[n, 0] = boxes[spot], -1 - spot
        if anomalies[n] > 1:
            box[:] = (
                min(box[0], left),
                min(box[1], top),
                max(box[2], right + 1),
                max(box[3], bottom + 1),
            )
    listed = 0
    for n in range(len(suspects)):
        if boxes[n, 2]:
            for side in range(4):
                boxes[listed, side] = boxes[n, side]
            anomalies[listed], listed = anomalies[n], listed + 1
    return heat, boxes[:listed], anomalies[:listed]
