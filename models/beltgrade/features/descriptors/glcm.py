"""Grey-level co-occurrence matrices, used whole as histograms."""

from functools import cache
from typing import Literal

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.features.block import Tiling
from beltgrade.features.descriptors.histograms import (
    CODES,
    Binning,
    CodeImages,
    Descriptor,
    SeparateBlock,
    count_codes,
    number_classes,
    root_shares,
)
from beltgrade.features.pyramid import Pyramid

GREY_LEVELS = 16

# A pixel's partner is to its right, down-right, down and down-left. Each row gives the pixels at
# the top, bottom, left and right that have no such partner.
_MARGINS = np.array([(0, 0, 0, 1), (0, 1, 0, 1), (0, 1, 0, 0), (0, 1, 1, 0)], np.int64)


class Glcm(Descriptor, SeparateBlock):
    """The upper triangle of the symmetric 16-level matrix, for each of four offsets."""

    kind: Literal["glcm"] = "glcm"

    @property
    def family(self) -> str:
        return "glcm"

    @property
    def length(self) -> int:
        return _binning(self.merged).bins * self.grid**2

    def describe(self, frame: Pyramid, tiling: Tiling) -> Floats:
        image = frame.grey(self.level)
        codes = np.empty((len(_MARGINS), *image.shape), np.uint8)
        _pair(image, _MARGINS, codes)
        counts = count_codes(CodeImages(codes, _MARGINS), frame, self.level, self.grid, tiling)
        return root_shares(counts, _binning(self.merged))


@cache
def _binning(merged: bool) -> Binning:
    first, second = np.divmod(np.arange(CODES), GREY_LEVELS)
    pairs = number_classes(GREY_LEVELS * np.minimum(first, second) + np.maximum(first, second))
    matrices = (0, 1, 0, 1) if merged else (0, 1, 2, 3)
    return Binning.of(range(4), [pairs + matrix * (pairs.max() + 1) for matrix in matrices])


@kernel(reads("uint8", 2), reads("int64", 2), writes("uint8", 3))
def _pair(image: Pixels, margins: Integers, codes: Pixels) -> None:
    """Rows are run together into one line; the pairs that wrap round fall in the margins."""
    pixels = image.reshape(-1)
    for plane in range(len(margins)):
        _, down, left, right = margins[plane]
        partners, out = pixels[down * image.shape[1] + right - left :], codes[plane].reshape(-1)
        for i in range(len(partners)):
            out[i] = pixels[i] & 0xF0 | partners[i] >> 4
