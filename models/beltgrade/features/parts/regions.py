"""Connected regions of a mask."""

import math
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads, writes


class Regions(NamedTuple):
    """Regions joined along rows and columns. Label k is region k; -1 is outside the mask."""

    labels: Integers
    areas: Integers
    boxes: Integers  # (regions, 4): top, left, bottom, right; the last two are exclusive

    @classmethod
    def of(cls, mask: Flags) -> "Regions":
        labels = np.empty(mask.shape, np.int32)
        table = _label(np.ascontiguousarray(mask), labels)
        return cls(labels, table[:, 0], table[:, 1:])

    def touch_edge(self) -> Flags:
        at_start, at_end = self.boxes[:, :2] == 0, self.boxes[:, 2:] == self.labels.shape
        return np.asarray((at_start | at_end).any(axis=1))

    def select(self, chosen: Flags) -> Flags:
        """The mask of the chosen regions."""
        return np.append(chosen, False).take(self.labels)

    def steps(self, image: Floats) -> tuple[Floats, Floats]:
        """Each region's sum and largest of the image's changes across two pixels."""
        steps = np.zeros((2, len(self.areas)), np.float32)
        _steps(image, self.labels, steps)
        return steps[0], steps[1]


def outline_merits(image: Floats, levels: Floats) -> Floats:
    """At each level, the image's mean slope along its contour times the area above it."""
    sums = np.zeros((3, len(levels)))
    _sum_slopes(image, levels.astype(np.float32), sums)
    crossings, slopes, areas = sums
    return np.asarray(slopes / np.maximum(crossings, 1) * areas)


@inline
def _step(above: Floats, row: Floats, below: Floats, x: int) -> float:
    """At pixel x + 1. Offsets are never negative, which lets loops vectorise."""
    down, across = below[x + 1] - above[x + 1], row[x + 2] - row[x]
    return math.sqrt(down * down + across * across)


@inline
def _root(parents: Integers, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel(reads("boolean", 2), writes("int32", 2))
def _label(mask: Flags, labels: Integers) -> Integers:
    """Join each run of a row to the runs above it. Returns each region's area and box."""
    height, width = mask.shape
    runs = np.empty((height * (width + 1) // 2, 3), np.int32)  # y, start, end
    parents = np.empty(len(runs), np.int32)
    count = above = 0
    for y in range(height):
        row, row_start, x = mask[y], count, 0
        while x < width:
            while x < width and not row[x]:
                x += 1
            start = x
            while x < width and row[x]:
                x += 1
            if start == x:
                break
            runs[count, 0], runs[count, 1], runs[count, 2], parents[count] = y, start, x, count
            while above < row_start and runs[above, 2] <= start:
                above += 1
            for other in range(above, row_start):
                if runs[other, 1] >= x:
                    break
                first, second = _root(parents, other), _root(parents, count)
                parents[max(first, second)] = min(first, second)
            count += 1
        above = row_start

    labels[:] = -1
    numbers = np.empty(count, np.int32)
    table = np.empty((count, 5), np.int64)
    regions = 0
    for run in range(count):
        y, start, end = runs[run]
        root = _root(parents, run)
        if root == run:  # a region's first run is its root
            numbers[run] = regions
            table[regions, 0], table[regions, 1], table[regions, 2] = 0, y, start
            table[regions, 4] = end
            regions += 1
        region = table[numbers[root]]
        region[0] += end - start
        region[2], region[3], region[4] = min(region[2], start), y + 1, max(region[4], end)
        labels[y, start:end] = numbers[root]
    return table[:regions]


@kernel(reads("float32", 2), reads("int32", 2), writes("float32", 2))
def _steps(image: Floats, labels: Integers, steps: Floats) -> None:
    height, width = image.shape
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            region = labels[y, x]
            if region >= 0:
                step = _step(image[y - 1], image[y], image[y + 1], x - 1)
                steps[0, region] += step
                steps[1, region] = max(steps[1, region], step)


@kernel(reads("float32", 2), reads("float32", 1), writes("float64", 2), fastmath=VECTOR_SUMS)
def _sum_slopes(image: Floats, levels: Floats, sums: Floats) -> None:
    """Count the pixels where a contour passes between neighbours, their slopes, and the area."""
    height, width = image.shape
    one, zero = np.float32(1), np.float32(0)
    steps = np.zeros(max(width - 2, 0), np.float32)
    for y in range(height):
        above, row, below = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)]
        inner = len(steps) if 0 < y < height - 1 else 0
        for x in range(inner):
            steps[x] = _step(above, row, below, x)
        for k, level in enumerate(levels):
            crossings = slopes = area = zero
            for x in range(inner):
                over = row[x + 1] > level
                crossed = (over != (row[x + 2] > level)) | (over != (below[x + 1] > level))
                weight = one if crossed else zero
                crossings, slopes = crossings + weight, slopes + weight * steps[x]
            for x in range(width):
                area += one if row[x] > level else zero
            for i, total in enumerate((crossings, slopes, area)):
                sums[i, k] += total
