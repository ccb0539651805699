"""Histograms of oriented gradients."""

from typing import Literal

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.features.block import Tiling
from beltgrade.features.descriptors.histograms import (
    CodeImages,
    Descriptor,
    SeparateBlock,
    count_codes,
)
from beltgrade.features.pyramid import Pyramid

BINS = 9

_NO_MARGINS = np.zeros((1, 4), np.int64)
_VOTES_PER_GREY_LEVEL = 2**16  # votes are integers, so that their sums do not depend on order
_CLIP = 0.2


class Hog(Descriptor, SeparateBlock):
    """Nine unsigned directions for each grid cell, L2-Hys normalised in blocks of 2x2 cells.

    Cells are a share of the frame, not a number of pixels, so the length suits any frame. Merged,
    the nine bins divide the 45 degrees between an axis and a diagonal. A 1x1 grid has no blocks,
    and clipping would flatten its nine values, so it gives square-rooted shares.
    """

    kind: Literal["hog"] = "hog"

    @property
    def family(self) -> str:
        return "hog"

    @property
    def length(self) -> int:
        return BINS if self.grid == 1 else 4 * BINS * (self.grid - 1) ** 2

    def describe(self, frame: Pyramid, tiling: Tiling) -> Floats:
        image = frame.grey(self.level)
        directions = np.empty((1, *image.shape), np.uint8)
        votes = np.empty(image.shape, np.int32)
        _vote(image, self.merged, directions[0], votes)
        images = CodeImages(directions, _NO_MARGINS, votes)
        cells = count_codes(images, frame, self.level, self.grid, tiling)[0, :, :, :BINS]
        if self.grid == 1:
            return np.asarray(np.sqrt(cells[:, 0] / np.maximum(cells.sum(axis=2), 1)), np.float32)
        square = cells.reshape(-1, self.grid, self.grid, BINS).astype(np.float64)
        corners = square[:, :-1, :-1], square[:, :-1, 1:], square[:, 1:, :-1], square[:, 1:, 1:]
        blocks = _unit(np.minimum(_unit(np.concatenate(corners, axis=3)), _CLIP))
        # Each row gets unit length, like the other descriptors'.
        return (blocks / (self.grid - 1)).reshape(len(cells), -1).astype(np.float32)


def _unit(blocks: Floats) -> Floats:
    return np.asarray(blocks / np.sqrt((blocks**2).sum(axis=-1, keepdims=True) + 1e-10))


# The tangents of the bins' edges. Comparing with them vectorises, where atan2 would not.
_EDGES = tuple(np.tan(np.radians([20, 40, 60, 80])).astype(np.float32))
_MERGED_EDGES = tuple(np.tan(np.radians(np.arange(5, 45, 5))).astype(np.float32))


@kernel(reads("uint8", 2), "boolean", writes("uint8", 2), writes("int32", 2))
def _vote(image: Pixels, merged: bool, directions: Pixels, votes: Integers) -> None:
    """Central differences, which are zero where they would reach outside the image."""
    height, width = image.shape
    down, across = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for y in range(height):
        inner = 0 < y < height - 1
        above, row, below = image[y - inner], image[y], image[y + inner]
        direction, vote = directions[y], votes[y]
        for x in range(width - 2):
            across[x + 1] = np.float32(row[x + 2]) - np.float32(row[x])
        for x in range(width):
            down[x] = np.float32(below[x]) - np.float32(above[x])
            size = np.sqrt(down[x] * down[x] + across[x] * across[x])
            vote[x] = np.int32(size * np.float32(_VOTES_PER_GREY_LEVEL))
        if merged:
            for x in range(width):
                rise, run = min(abs(down[x]), abs(across[x])), max(abs(down[x]), abs(across[x]))
                passed = 0
                for edge in _MERGED_EDGES:
                    passed += rise > edge * run
                direction[x] = passed
        else:
            for x in range(width):
                passed = 0
                for edge in _EDGES:
                    passed += abs(down[x]) > edge * abs(across[x])
                direction[x] = BINS - 1 - passed if down[x] * across[x] < 0 else passed
