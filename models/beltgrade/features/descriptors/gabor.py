"""GaborLBP: uniform LBP histograms of the magnitudes of 40 Gabor responses."""

from collections.abc import Iterator
from functools import cache
from typing import Literal

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.features.block import Tiling
from beltgrade.features.descriptors.histograms import (
    CODES,
    FLIPS_AND_TURNS,
    Binning,
    CodeImages,
    Descriptor,
    SeparateBlock,
    count_codes,
    lowest_equivalent,
    number_classes,
    root_shares,
)
from beltgrade.features.pyramid import Pyramid
from beltgrade.simd import SIMD_WIDTH, Register, helper, load, spread, store

FREQUENCIES = tuple(0.25 / 2 ** (u / 2) for u in range(5))  # cycles per pixel
DIRECTIONS = 8

_MARGINS = np.ones((DIRECTIONS, 4), np.int64)
_FUSED = frozenset({"contract"})  # no reordering, so a flat patch gives exactly equal responses


class GaborLbp(Descriptor, SeparateBlock):
    """By frequency, then direction, then code. The costliest descriptor by far."""

    kind: Literal["gabor_lbp"] = "gabor_lbp"

    @property
    def family(self) -> str:
        return "gaborlbp"

    @property
    def length(self) -> int:
        return _binning(self.merged).bins * self.grid**2

    def describe(self, frame: Pyramid, tiling: Tiling) -> Floats:
        image = frame.grey(self.level)
        codes = np.empty((DIRECTIONS, *image.shape), np.uint8)
        counts = []
        for frequency in FREQUENCIES:
            for direction, power in gabor_powers(image, frequency):
                _binary_pattern(power, codes[direction])
            images = CodeImages(codes, _MARGINS)
            counts.append(count_codes(images, frame, self.level, self.grid, tiling))
        return root_shares(np.concatenate(counts), _binning(self.merged))


def gabor_powers(image: Pixels, frequency: float) -> Iterator[tuple[int, Floats]]:
    """Yield each direction's number and squared magnitude, in an array that is then reused.

    The round envelope (sigma 1 / frequency, cut at 3 sigma) makes each filter separable, and a
    direction and its mirror image differ only in two signs. The image is reflected at its edges.
    """
    reach = int(np.ceil(3 / frequency - 1e-9))
    # The kernel works in whole vectors, so each row has room for it to overshoot.
    margins = (reach, reach), (reach, reach + 2 * SIMD_WIDTH)
    padded = np.pad(image, margins, mode="symmetric").astype(np.float32)
    offsets = np.arange(reach + 1)
    envelope = np.exp(-((frequency * offsets) ** 2) / 2) * frequency / np.sqrt(2 * np.pi)
    powers = np.empty((2, *image.shape), np.float32)
    for direction in range(DIRECTIONS // 2 + 1):
        angle = np.pi * direction / DIRECTIONS
        phases = 2 * np.pi * frequency * np.outer([np.sin(angle), np.cos(angle)], offsets)
        taps = envelope * np.stack([np.cos(phases), np.sin(phases)], axis=1)
        _filter(padded, taps.astype(np.float32), powers)
        yield direction, powers[0]
        if 0 < direction < DIRECTIONS // 2:
            yield DIRECTIONS - direction, powers[1]


@cache
def _binning(merged: bool) -> Binning:
    codes = np.arange(CODES)
    changes = codes ^ (codes >> 1 | (codes & 1) << 7)
    uniform = sum(changes >> bit & 1 for bit in range(8)) <= 2
    keys: Integers = lowest_equivalent(codes, FLIPS_AND_TURNS) if merged else codes
    bins = number_classes(np.where(uniform, keys, CODES))
    # Flips and turns exchange the axial directions, the diagonal ones, and the four between.
    groups = (0, 1, 2, 1) * 2 if merged else tuple(range(DIRECTIONS))
    histograms = [u * (max(groups) + 1) + g for u in range(len(FREQUENCIES)) for g in groups]
    return Binning.of(range(len(histograms)), [bins + h * (bins.max() + 1) for h in histograms])


@helper
def _convolve(
    values: Floats, first: int, second: int, step: int, taps: Floats
) -> tuple[Register, Register, Register, Register]:
    """The even and odd responses at two places. Four sums at once hide each one's latency."""
    middle, zero = spread(taps[0, 0]), spread(np.float32(0))
    first_even, second_even = middle * load(values, first), middle * load(values, second)
    first_odd, second_odd = zero, zero
    for k in range(1, taps.shape[1]):
        cosine, sine = spread(taps[0, k]), spread(taps[1, k])
        before, after = load(values, first - k * step), load(values, first + k * step)
        first_even = cosine * (after + before) + first_even
        first_odd = sine * (after - before) + first_odd
        before, after = load(values, second - k * step), load(values, second + k * step)
        second_even = cosine * (after + before) + second_even
        second_odd = sine * (after - before) + second_odd
    return first_even, first_odd, second_even, second_odd


@kernel(reads("float32", 2), reads("float32", 3), writes("float32", 3), fastmath=_FUSED)
def _filter(padded: Floats, taps: Floats, powers: Floats) -> None:
    """``taps[axis, even or odd, offset]`` is half of each symmetric filter; axis 0 is y."""
    _, height, width = powers.shape
    reach, stride, pixels = taps.shape[2] - 1, padded.shape[1], padded.reshape(-1)
    down, across = taps[0], taps[1]
    columns = np.zeros(2 * stride, np.float32)  # a row's even responses, then its odd ones
    lines = np.empty((4, stride), np.float32)
    even_even, even_odd, odd_even, odd_odd = lines[0], lines[1], lines[2], lines[3]
    for y in range(height):
        for x in range(0, width + 2 * reach, 2 * SIMD_WIDTH):
            at = (y + reach) * stride + x
            sums = _convolve(pixels, at, at + SIMD_WIDTH, stride, down)
            store(columns, x, sums[0])
            store(columns, stride + x, sums[1])
            store(columns, x + SIMD_WIDTH, sums[2])
            store(columns, stride + x + SIMD_WIDTH, sums[3])
        for x in range(0, width, SIMD_WIDTH):
            sums = _convolve(columns, x + reach, stride + x + reach, 1, across)
            store(even_even, x, sums[0])
            store(even_odd, x, sums[1])
            store(odd_even, x, sums[2])
            store(odd_odd, x, sums[3])
        own, mirrored = powers[0, y], powers[1, y]
        for x in range(width):
            own[x] = (even_even[x] - odd_odd[x]) ** 2 + (even_odd[x] + odd_even[x]) ** 2
            mirrored[x] = (even_even[x] + odd_odd[x]) ** 2 + (even_odd[x] - odd_even[x]) ** 2


@kernel(reads("float32", 2), writes("uint8", 2))
def _binary_pattern(image: Floats, codes: Pixels) -> None:
    for y in range(1, len(image) - 1):
        above, row, below, out = image[y - 1], image[y], image[y + 1], codes[y, 1:]
        for x in range(len(row) - 2):
            c = row[x + 1]
            upper = (above[x + 2] >= c) << 1 | (above[x + 1] >= c) << 2 | (above[x] >= c) << 3
            lower = (below[x] >= c) << 5 | (below[x + 1] >= c) << 6 | (below[x + 2] >= c) << 7
            out[x] = (row[x + 2] >= c) | upper | (row[x] >= c) << 4 | lower
