"""How sharply outlines bend. A broken grain has corners and flat ends; a whole one is round."""

from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import VECTOR_SUMS, kernel, reads, writes
from beltgrade.features.block import Tiling
from beltgrade.features.descriptors.histograms import CodeImages, SeparateBlock, count_codes
from beltgrade.features.pyramid import Pyramid

BINS = 16
RADIUS_PX = 4.0  # a bend of this radius lies halfway from straight to the sharpest
# In units of the frame's usual edge. Fainter gradients are mostly noise.
FAINTEST, STRONGEST = 0.15, 1.3

_BEND_CODES, _STRENGTH_CODES = 32, 8  # strength 0 is too faint to count
_STEP = (STRONGEST - FAINTEST) / (_STRENGTH_CODES - 1)
_MARGINS = np.full((1, 4), 2, np.int64)


class Curvature(SeparateBlock):
    """Shares of all outline by its curvature, from hollow to pointed, at each edge strength.

    After smoothing by [1 2 1] on both axes, the curvature of the line of equal grey through a pixel
    is k = -(Ixx Iy^2 - 2 Ixy Ix Iy + Iyy Ix^2) / |grad I|^3, and it is binned by Rk / (1 + |Rk|).
    Each pixel counts by its gradient, so neither the light nor the load on the belt matters much.
    """

    kind: Literal["curvature"] = "curvature"
    level: Annotated[int, Field(ge=0, le=5)] = 0
    strengths: Literal[1, 4] = 1

    @property
    def name(self) -> str:
        return f"curvature{'-4' * (self.strengths > 1)}@{self.level}"

    @property
    def length(self) -> int:
        return BINS * self.strengths

    def describe(self, frame: Pyramid, tiling: Tiling) -> Floats:
        image = frame.grey(self.level)
        smooth, codes = np.empty(image.shape, np.int16), np.empty((1, *image.shape), np.uint8)
        _smooth(image, smooth)
        _code(smooth, _usual_edge(smooth), codes[0])
        counts = count_codes(CodeImages(codes, _MARGINS), frame, self.level, 1, tiling)[0, :, 0]
        # Row by row, so that the whole frame's values do not depend on the tiling.
        votes = np.array([row @ _votes(self.strengths) for row in counts])
        return np.asarray(votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-9), np.float32)


@cache
def _votes(strengths: int) -> Floats:
    """(codes, bins). A code is shared between its nearest bins, so values move smoothly."""

    def shared(places: Floats, bins: int) -> Floats:
        return np.asarray(np.maximum(1 - np.abs(places[:, None] * (bins - 1) - np.arange(bins)), 0))

    edges = np.maximum(np.arange(_STRENGTH_CODES) - 0.5, 0) * _STEP
    by_strength = edges[:, None] * shared((edges + FAINTEST) / STRONGEST, strengths)
    by_bend = shared((np.arange(_BEND_CODES) + 0.5) / _BEND_CODES, BINS)
    return np.asarray(np.kron(by_strength, by_bend))


@kernel(reads("uint8", 2), writes("int16", 2))
def _smooth(image: Pixels, smooth: Integers) -> None:
    """Sixteen times the smoothed image. The outermost pixels are left unset."""
    height, width = image.shape
    columns = np.empty(width, np.int16)
    for y in range(1, height - 1):
        above, row, below, out = image[y - 1], image[y], image[y + 1], smooth[y, 1:]
        for x in range(width):
            columns[x] = above[x] + 2 * row[x] + below[x]
        for x in range(width - 2):
            out[x] = columns[x] + 2 * columns[x + 1] + columns[x + 2]


@kernel(reads("int16", 2), fastmath=VECTOR_SUMS)
def _usual_edge(smooth: Integers) -> float:
    """The gradient's root mean square, weighted by its square so that flat places do not count."""
    height, width = smooth.shape
    squares = fourths = 0.0
    for y in range(2, height - 2):
        above, row, below = smooth[y - 1, 2:], smooth[y, 1:], smooth[y + 1, 2:]
        row_squares = row_fourths = np.float32(0)
        for x in range(width - 4):
            across = np.float32(row[x + 2]) - np.float32(row[x])
            down = np.float32(below[x]) - np.float32(above[x])
            square = across * across + down * down
            row_squares += square
            row_fourths += square * square
        squares += float(row_squares)
        fourths += float(row_fourths)
    return float(np.sqrt(fourths / squares)) if squares else 1.0


@kernel(reads("int16", 2), "float64", writes("uint8", 2))
def _code(smooth: Integers, usual: float, codes: Pixels) -> None:
    """Gradients here are central differences, not halved, as in `_usual_edge`."""
    height, width = smooth.shape
    f = np.float32
    gain, offset = f(1 / (usual * _STEP)), f(1 - FAINTEST / _STEP)
    for y in range(2, height - 2):
        above, row, below = smooth[y - 1, 1:], smooth[y, 1:], smooth[y + 1, 1:]
        out = codes[y, 2:]
        for x in range(width - 4):
            left, middle, right = f(row[x]), f(row[x + 1]), f(row[x + 2])
            up, down = f(above[x + 1]), f(below[x + 1])
            gx, gy = right - left, down - up
            xx, yy = left + right - middle - middle, up + down - middle - middle
            xy = f(above[x]) + f(below[x + 2]) - f(above[x + 2]) - f(below[x])
            square = gx * gx + gy * gy
            size = np.sqrt(square)
            bend = f(2 * RADIUS_PX) * (f(0.5) * xy * gx * gy - xx * gy * gy - yy * gx * gx)
            place = (bend / (square * size + abs(bend) + f(1)) + f(1)) * f(_BEND_CODES / 2)
            strength = np.int32(min(size * gain + offset, f(_STRENGTH_CODES - 1)))
            out[x] = strength * np.int32(_BEND_CODES) + np.int32(min(place, f(_BEND_CODES - 1)))
