"""Descriptors of the 3x3 neighbourhood: LBP, LTP, MTS, STU+, STUx, BGC1-3 and WLD.

The centre is c and its neighbours n0..n7 are E, NE, N, NW, W, SW, S, SE, without interpolation.
docs/internals/features.md gives each tie rule. The one-pixel border is not coded.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.features.block import Pass, Tiling
from beltgrade.features.descriptors.histograms import (
    CODES,
    FLIPS_AND_TURNS,
    TURNS,
    Binning,
    CodeImages,
    Descriptor,
    count_codes,
    lowest_equivalent,
    number_classes,
    reorder_bits,
    root_shares,
)
from beltgrade.features.pyramid import Pyramid

PatternName: TypeAlias = Literal["bgc1", "bgc2", "bgc3", "lbp", "ltp", "mts", "stu+", "stux", "wld"]

LTP_THRESHOLD = 5  # grey levels
_TOLERANCE, _BRIGHTEST_CENTRE = np.uint8(LTP_THRESHOLD - 1), np.uint8(256 - LTP_THRESHOLD)

# The one-byte codes that the pass can make. MTS is four bits of LBP, so it needs none.
_LBP, _LTP_UPPER, _LTP_LOWER, _STU_PLUS, _STU_CROSS, _BGC1, _BGC2, _BGC3, _WLD = range(9)

_TAN_22, _TAN_67 = np.float32(np.tan(np.pi / 8)), np.float32(np.tan(3 * np.pi / 8))

Grey: TypeAlias = Any  # a pixel inside a kernel, where numba does the typing
Ring: TypeAlias = tuple[Grey, Grey, Grey, Grey, Grey, Grey, Grey, Grey]


class Pattern(Descriptor):
    """Square-rooted shares of one 3x3 pattern's codes."""

    kind: Literal["pattern"] = "pattern"
    pattern: PatternName

    @property
    def family(self) -> str:
        return self.pattern

    @property
    def length(self) -> int:
        return _binning(self.pattern, self.merged).bins * self.grid**2

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        settings = {(block.level, block.grid) for block in blocks}
        passes = {
            setting: _SharedPass([b for b in blocks if (b.level, b.grid) == setting])
            for setting in settings
        }

        def run(frame: Pyramid, tiling: Tiling) -> list[Floats]:
            results = {setting: iter(each(frame, tiling)) for setting, each in passes.items()}
            return [next(results[block.level, block.grid]) for block in blocks]

        return run


class _SharedPass:
    """Codes one level once for all its blocks, making only the codes that they read."""

    def __init__(self, blocks: Sequence[Pattern]) -> None:
        self.level, self.grid = blocks[0].level, blocks[0].grid
        binnings = [_binning(block.pattern, block.merged) for block in blocks]
        self.wanted = np.unique(np.concatenate([binning.planes for binning in binnings]))
        self.binnings = [b._replace(planes=self.wanted.searchsorted(b.planes)) for b in binnings]
        self.margins = np.ones((len(self.wanted), 4), np.int64)

    def __call__(self, frame: Pyramid, tiling: Tiling) -> list[Floats]:
        image = frame.grey(self.level)
        codes = np.empty((len(self.wanted), *image.shape), np.uint8)
        _code(image, self.wanted, codes)
        counts = count_codes(CodeImages(codes, self.margins), frame, self.level, self.grid, tiling)
        return [root_shares(counts, binning) for binning in self.binnings]


@cache
def _binning(pattern: PatternName, merged: bool) -> Binning:
    codes = np.arange(CODES)
    orders = FLIPS_AND_TURNS if merged else FLIPS_AND_TURNS[:1]
    ring_bins = number_classes(lowest_equivalent(codes, orders))
    match pattern:
        case "lbp":
            return Binning.of([_LBP], [ring_bins])
        case "ltp":
            lower_bins = ring_bins + ring_bins.max() + 1
            return Binning.of([_LTP_UPPER, _LTP_LOWER], [ring_bins, lower_bins])
        case "mts":
            # No turn maps NW, N, NE, E onto themselves, so merging counts each orientation.
            tables = [reorder_bits(codes, order[3::-1]) for order in orders]
            return Binning.of([_LBP] * len(tables), tables)
        case "stu+":
            return Binning.of([_STU_PLUS], [_texture_unit_bins(orders, first=0)])
        case "stux":
            return Binning.of([_STU_CROSS], [_texture_unit_bins(orders, first=1)])
        case "wld":
            excitation, orientation = np.divmod(codes % 64, 8)
            return Binning.of([_WLD], [2 * excitation + orientation % 2 if merged else codes % 64])
        case _:
            return _contour_binning(pattern, merged)


def _texture_unit_bins(orders: Sequence[Sequence[int]], first: int) -> Integers:
    digits = np.arange(CODES) % 81 // 3 ** np.arange(4)[:, None] % 3
    numbers = [3 ** np.arange(4) @ digits[np.array(order[first::2]) // 2] for order in orders]
    return number_classes(np.min(numbers, axis=0))


def _contour_binning(pattern: PatternName, merged: bool) -> Binning:
    """A flip reverses each comparison, which ties make ambiguous, so only turns are merged."""
    codes: Integers = np.arange(CODES)
    orders: Sequence[Sequence[int]] = TURNS
    # A closed loop cannot rise at every step, so a loop's code is never zero and gets no bin.
    if pattern == "bgc2":
        codes = 16 * np.maximum(codes // 16, 1) + np.maximum(codes % 16, 1)
        orders = [[j // 4 * 4 + (j + turn) % 4 for j in range(8)] for turn in range(4)]
    codes = lowest_equivalent(np.maximum(codes, 1), orders if merged else orders[:1])
    plane = {"bgc1": _BGC1, "bgc2": _BGC2, "bgc3": _BGC3}[pattern]
    return Binning.of([plane], [number_classes(codes)])


@inline
def _ring(above: Pixels, row: Pixels, below: Pixels, x: int) -> Ring:
    """The neighbours of pixel x + 1. Offsets are never negative, which lets loops vectorise."""
    east, west = row[x + 2], row[x]
    return east, above[x + 2], above[x + 1], above[x], west, below[x], below[x + 1], below[x + 2]


@inline
def _bits(a: Ring, b: Ring) -> Grey:
    """Bit j is set where a[j] >= b[j]."""
    low = (a[0] >= b[0]) | (a[1] >= b[1]) << 1 | (a[2] >= b[2]) << 2 | (a[3] >= b[3]) << 3
    high = (a[4] >= b[4]) | (a[5] >= b[5]) << 1 | (a[6] >= b[6]) << 2 | (a[7] >= b[7]) << 3
    return low | high << 4


@inline
def _all(c: Grey) -> Ring:
    return c, c, c, c, c, c, c, c


@inline
def _texture_unit(a: int, b: int, d: int, e: int, c: int) -> int:
    at_least = (a >= c) + 3 * (b >= c) + 9 * (d >= c) + 27 * (e >= c)
    return at_least + (a > c) + 3 * (b > c) + 9 * (d > c) + 27 * (e > c)


@inline
def _weber(n: Ring, c: Grey) -> Grey:
    """8 * excitation bin + orientation bin, by comparing tangents where the formula takes atan."""
    centre = np.float32(c)
    total = np.float32(np.int32(n[0] + n[1] + n[2] + n[3] + n[4] + n[5] + n[6] + n[7]))
    rise, run = np.float32(3) * (total - np.float32(8) * centre), centre + np.float32(5)
    excitation = (rise >= -_TAN_67 * run) + (rise >= -run) + (rise >= -_TAN_22 * run)
    excitation += (rise >= 0) + (rise >= _TAN_22 * run) + (rise >= run) + (rise >= _TAN_67 * run)
    sine, cosine = np.float32(n[4]) - np.float32(n[0]), np.float32(n[6]) - np.float32(n[2])
    eighths: Grey = (abs(sine) > _TAN_22 * abs(cosine)) + (abs(sine) > _TAN_67 * abs(cosine))
    eighths = 4 - eighths if cosine < 0 else eighths
    eighths = -eighths & 7 if sine < 0 else eighths
    return 8 * excitation + eighths


@kernel(reads("uint8", 2), reads("int64", 1), writes("uint8", 3))
def _code(image: Pixels, wanted: Integers, codes: Pixels) -> None:
    """Make each wanted code of a row while the row and its neighbours are in cache."""
    height, width = image.shape
    for y in range(1, height - 1):
        above, row, below = image[y - 1], image[y], image[y + 1]
        for plane, code in enumerate(wanted):
            out = codes[plane, y, 1:]
            if code == _LBP:
                for x in range(width - 2):
                    out[x] = _bits(_ring(above, row, below, x), _all(row[x + 1]))
            elif code == _LTP_UPPER:
                for x in range(width - 2):
                    # n >= c + t is "not c + t - 1 >= n", whose left side may saturate in a byte.
                    limit = np.uint8(min(row[x + 1], _BRIGHTEST_CENTRE) + _TOLERANCE)
                    out[x] = ~_bits(_all(limit), _ring(above, row, below, x))
            elif code == _LTP_LOWER:
                for x in range(width - 2):
                    limit = np.uint8(max(row[x + 1], _TOLERANCE) - _TOLERANCE)
                    out[x] = ~_bits(_ring(above, row, below, x), _all(limit))
            elif code == _STU_PLUS:
                for x in range(width - 2):
                    n = _ring(above, row, below, x)
                    out[x] = _texture_unit(n[0], n[2], n[4], n[6], row[x + 1])
            elif code == _STU_CROSS:
                for x in range(width - 2):
                    n = _ring(above, row, below, x)
                    out[x] = _texture_unit(n[1], n[3], n[5], n[7], row[x + 1])
            elif code == _BGC1:
                for x in range(width - 2):
                    n = _ring(above, row, below, x)
                    out[x] = _bits(n, (n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[0]))
            elif code == _BGC2:
                for x in range(width - 2):
                    n = _ring(above, row, below, x)
                    starts = n[1], n[3], n[5], n[7], n[0], n[2], n[4], n[6]
                    out[x] = _bits(starts, (n[3], n[5], n[7], n[1], n[2], n[4], n[6], n[0]))
            elif code == _BGC3:
                for x in range(width - 2):
                    n = _ring(above, row, below, x)
                    starts = n[0], n[3], n[6], n[1], n[4], n[7], n[2], n[5]
                    out[x] = _bits(starts, (n[3], n[6], n[1], n[4], n[7], n[2], n[5], n[0]))
            else:
                for x in range(width - 2):
                    out[x] = _weber(_ring(above, row, below, x), row[x + 1])
