"""Colour statistics, since discolouration can be invisible in grey."""

from typing import Literal

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.errors import BeltgradeError
from beltgrade.features.block import Tiling
from beltgrade.features.descriptors.histograms import (
    CODES,
    CodeImages,
    Grid,
    SeparateBlock,
    count_codes,
    grid_suffix,
)
from beltgrade.features.pyramid import Pyramid

# Slices of the sorted pixels. The thin ones at the ends see a few stained grains among many.
SLICE_EDGES = np.array([0, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 1])
STATISTICS = 2 + len(SLICE_EDGES) - 1

_NO_MARGINS = np.zeros((3, 4), np.int64)


class ColourStatistics(SeparateBlock):
    """`summarise` of luma, red - green and yellow - blue, by cell and then by channel."""

    kind: Literal["colour"] = "colour"
    grid: Grid = 1

    @property
    def family(self) -> str:
        return "colour"

    @property
    def name(self) -> str:
        return self.family + grid_suffix(self.grid)

    @property
    def length(self) -> int:
        return 3 * STATISTICS * self.grid**2

    @property
    def needs_colour(self) -> bool:
        return True

    def describe(self, frame: Pyramid, tiling: Tiling) -> Floats:
        channels = np.empty((3, *frame.grey().shape), np.uint8)
        channels[0] = frame.grey()
        _oppose(colour_of(frame).reshape(-1), channels[1].reshape(-1), channels[2].reshape(-1))
        counts = count_codes(CodeImages(channels, _NO_MARGINS), frame, 0, self.grid, tiling)
        return summarise(counts).transpose(1, 2, 0, 3).reshape(counts.shape[1], -1)


def colour_of(frame: Pyramid) -> Pixels:
    if frame.colour is None:
        raise BeltgradeError("these features need a colour image, and this one is grey")
    return frame.colour


def summarise(counts: Integers) -> Floats:
    """Reduce histograms of bytes to the mean, the deviation, and each slice's mean less the mean.

    Unlike quantiles, slice means move smoothly with the counts. All are shares of 255.
    """
    statistics = np.zeros((*counts.shape[:-1], STATISTICS), np.float32)
    _summarise(counts.reshape(-1, CODES), SLICE_EDGES, statistics.reshape(-1, STATISTICS))
    return statistics


@kernel(reads("uint8", 1), writes("uint8", 1), writes("uint8", 1))
def _oppose(rgb: Pixels, red_green: Pixels, yellow_blue: Pixels) -> None:
    """Each difference is halved and centred on 128, to fit a byte."""
    for i in range(len(red_green)):
        red, green, blue = rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2]
        red_green[i] = (256 + red - green) >> 1
        yellow_blue[i] = (512 + red + green - 2 * blue) >> 2


@kernel(reads("int64", 2), reads("float64", 1), writes("float32", 2))
def _summarise(counts: Integers, edges: Floats, statistics: Floats) -> None:
    values = np.arange(CODES) / 255
    for row in range(len(counts)):
        total = counts[row].sum()
        if total == 0:
            continue
        shares = counts[row] / total
        mean = (shares * values).sum()
        statistics[row, 0] = mean
        statistics[row, 1] = np.sqrt((shares * (values - mean) ** 2).sum())
        for k in range(len(edges) - 1):
            below = moment = 0.0
            for code in range(CODES):
                overlap = min(below + shares[code], edges[k + 1]) - max(below, edges[k])
                moment += max(overlap, 0.0) * values[code]
                below += shares[code]
            statistics[row, 2 + k] = moment / (edges[k + 1] - edges[k]) - mean
