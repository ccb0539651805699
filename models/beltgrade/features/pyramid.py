"""One frame in the forms that features read, each made at most once."""

import numpy as np

from beltgrade.arrays import Flags, Pixels
from beltgrade.compiled import kernel, reads, writes


class Pyramid:
    """A frame's colour, its grey image at halving resolutions and, for a part, its outline."""

    def __init__(self, pixels: Pixels, mask: Flags | None = None, threads: int = 1) -> None:
        pixels = np.ascontiguousarray(pixels)
        self.colour = pixels if pixels.ndim == 3 else None
        self.mask = mask
        self.threads = threads  # how many a pass may split this frame over
        self._levels = [to_grey(pixels)]

    def grey(self, level: int = 0) -> Pixels:
        """Level n has 1/2**n of the resolution. Each is low-passed, so every pixel counts."""
        while len(self._levels) <= level:
            height, width = self._levels[-1].shape
            half = np.empty(((height + 1) // 2, (width + 1) // 2), np.uint8)
            _halve(self._levels[-1], half)
            self._levels.append(half)
        return self._levels[level]


def to_grey(pixels: Pixels) -> Pixels:
    """ITU-R 601 luma, rounded as Pillow rounds it."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.ndim == 2:
        return pixels
    grey = np.empty(pixels.shape[:2], np.uint8)
    _luma(pixels.reshape(-1), grey.reshape(-1))
    return grey


@kernel(reads("uint8", 1), writes("uint8", 1))
def _luma(rgb: Pixels, grey: Pixels) -> None:
    for i in range(len(grey)):
        grey[i] = (
            19595 * rgb[3 * i] + 38470 * rgb[3 * i + 1] + 7471 * rgb[3 * i + 2] + 32768
        ) >> 16


@kernel(reads("uint8", 2), writes("uint8", 2))
def _halve(image: Pixels, half: Pixels) -> None:
    """Filter with [1 3 3 1] / 8 along both axes, repeating the edge, and keep every other pixel."""
    height, width = image.shape
    padded = np.empty(width + 3, np.uint16)
    line = padded[1:]
    for y in range(half.shape[0]):
        first, second = image[max(2 * y - 1, 0)], image[2 * y]
        third, fourth = image[min(2 * y + 1, height - 1)], image[min(2 * y + 2, height - 1)]
        for x in range(width):
            line[x] = first[x] + 3 * (second[x] + third[x]) + fourth[x]
        padded[0] = line[0]
        line[width:] = line[width - 1]
        out = half[y]
        for x in range(len(out)):
            inner = padded[2 * x + 1] + padded[2 * x + 2]
            out[x] = np.uint16(padded[2 * x] + 3 * inner + padded[2 * x + 3] + 32) >> 6
