"""Straight lines and edges through a few places of a frame, in eight directions and at four scales.

A cell's sums cannot tell a crack or a straw from as many scattered specks. These can, but they cost
too much to measure everywhere. Each element of a register holds another place.
"""

import numpy as np

from beltgrade.arrays import Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.simd import helper
from beltgrade.simd_shorts import (
    SHORTS,
    every,
    excess,
    greater,
    lesser,
    load_bytes,
    load_shorts,
    store_shorts,
)
from beltgrade.spots.cells import CELL_PX, LEVELS, Cells, store_logs

_SIDE_PX = 16  # of the patch about a place, at each level
_DIRECTIONS, _LINES, _LENGTH_PX = 8, 9, 12  # the lines of one direction lie side by side
_PROFILES = 5
# How many pixels each statistic adds up. The first 15 are contrasts, and the last 5 are greys.
_PIXELS = np.array(
    [_LENGTH_PX, _LENGTH_PX * _DIRECTIONS] * _PROFILES
    + [1, _LINES, _LINES, 1, 1]
    + [1, 1, _LENGTH_PX, _LENGTH_PX, _LINES * _LENGTH_PX]
)
_CONTRASTS, _STATISTICS = 15, len(_PIXELS)
LINE_INPUTS = LEVELS * _STATISTICS


def line_pixels() -> Integers:
    """(directions, lines, pixels along each), as flat indices into a patch."""
    turns = np.exp(1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)[:, None, None]
    across, along = (np.arange(count) - (count - 1) / 2 for count in (_LINES, _LENGTH_PX))
    points = turns * (along + 1j * across[:, None])
    y, x = (np.floor(part + _SIDE_PX / 2 + 1e-6) for part in (points.imag, points.real))
    return np.asarray(y * _SIDE_PX + x, np.int64)


_OFFSETS = SHORTS * line_pixels()


def measure_lines(cells: Cells, places: Integers, out: Integers) -> None:
    """Fill `out` (LINE_INPUTS, len(places)) for cells given by their flat index."""
    for step, grey in enumerate(cells.greys):
        own = out[step * _STATISTICS : (step + 1) * _STATISTICS]
        _measure(grey, CELL_PX >> step, cells.gain, places, _OFFSETS, own)


@helper
def _copy_patch(image: Pixels, top: int, left: int, patches: Pixels) -> None:
    """To every SHORTS-th byte of `patches`, repeating the image's edges."""
    height, width = image.shape
    for y in range(_SIDE_PX):
        row, out = image[min(max(top + y, 0), height - 1)], patches[y * _SIDE_PX * SHORTS :]
        if 0 <= left <= width - _SIDE_PX:
            inner = row[left:]
            for x in range(_SIDE_PX):
                out[x * SHORTS] = inner[x]
        else:
            for x in range(_SIDE_PX):
                out[x * SHORTS] = row[min(max(left + x, 0), width - 1)]


@helper
def _add_profiles(sums: Integers, values: Integers) -> None:
    """Across one direction's lines: a dark and a bright band, an edge, and the two thin lines."""
    dark = bright = edge = thin_dark = thin_bright = every(0)
    for line in range(1, _LINES - 1):
        own = load_shorts(sums, line * SHORTS)
        a, b = load_shorts(sums, (line - 1) * SHORTS), load_shorts(sums, (line + 1) * SHORTS)
        bend = a + b - own - own
        edge = greater(edge, greater(a - b, b - a))
        thin_dark, thin_bright = greater(thin_dark, bend), greater(thin_bright, every(0) - bend)
        if 2 <= line < _LINES - 2:
            a, b = load_shorts(sums, (line - 2) * SHORTS), load_shorts(sums, (line + 2) * SHORTS)
            dark, bright = greater(dark, lesser(a, b) - own), greater(bright, own - greater(a, b))
    for k, value in enumerate((dark, bright, edge, thin_dark, thin_bright)):
        best, total = 2 * k * SHORTS, (2 * k + 1) * SHORTS  # over the directions
        store_shorts(values, best, greater(load_shorts(values, best), value))
        # Capped, so that adding the next direction cannot overflow.
        store_shorts(values, total, lesser(load_shorts(values, total) + value, every(25000)))


@helper
def _sum_lines(patches: Pixels, offsets: Integers, sums: Integers, values: Integers) -> None:
    """A line's range is its greatest grey less its least, and a stripe is all of one direction."""
    evenest_line = evenest_stripe = darkest = least_top = least_bottom = every(32767)
    roughest_stripe = brightest = most_top = most_bottom = grey = every(0)
    for direction in range(_DIRECTIONS):
        # The darkest unbroken line has the lowest top, and the brightest has the highest bottom.
        ranges, lowest_top, highest_bottom = every(0), every(255), every(0)
        for line in range(_LINES):
            total = top = bottom = load_bytes(patches, offsets[direction, line, 0])
            for along in range(1, _LENGTH_PX):
                pixel = load_bytes(patches, offsets[direction, line, along])
                total, top, bottom = total + pixel, greater(top, pixel), lesser(bottom, pixel)
            store_shorts(sums, line * SHORTS, total)
            ranges, evenest_line = ranges + top - bottom, lesser(evenest_line, top - bottom)
            lowest_top, highest_bottom = lesser(lowest_top, top), greater(highest_bottom, bottom)
            darkest, brightest = lesser(darkest, total), greater(brightest, total)
            if not direction:
                grey = grey + total
        _add_profiles(sums, values)
        evenest_stripe = lesser(evenest_stripe, ranges)
        roughest_stripe = greater(roughest_stripe, ranges)
        least_top, most_top = lesser(least_top, lowest_top), greater(most_top, lowest_top)
        least_bottom = lesser(least_bottom, highest_bottom)
        most_bottom = greater(most_bottom, highest_bottom)
    contrasts = excess(most_top, least_top), excess(most_bottom, least_bottom)
    rest = (evenest_line, evenest_stripe, roughest_stripe, *contrasts)
    for k, value in enumerate((*rest, least_top, most_bottom, darkest, brightest, grey)):
        store_shorts(values, (2 * _PROFILES + k) * SHORTS, value)


@kernel(
    reads("uint8", 2), "int64", "float64", reads("int64", 1), reads("int64", 3), writes("int16", 2)
)
def _measure(
    image: Pixels, side: int, gain: float, places: Integers, offsets: Integers, out: Integers
) -> None:
    """A cell is `side` pixels of this image."""
    columns, reach = -(-image.shape[1] // side), (_SIDE_PX - side + 1) // 2
    patches, sums = np.zeros(_SIDE_PX**2 * SHORTS, np.uint8), np.empty(_LINES * SHORTS, np.int16)
    values = np.empty(_STATISTICS * SHORTS, np.int16)
    logs = np.empty((_STATISTICS, SHORTS), np.uint8)
    for start in range(0, len(places), SHORTS):
        count = min(SHORTS, len(places) - start)
        for n in range(count):
            y, x = divmod(places[start + n], columns)
            _copy_patch(image, y * side - reach, x * side - reach, patches[n:])
        values[:] = 0
        _sum_lines(patches, offsets, sums, values)
        for k in range(_STATISTICS):
            floor = 2.0 if k < _CONTRASTS else 24.0
            store_logs(values[k * SHORTS :], gain / _PIXELS[k], floor, logs[k])
        for k in range(_STATISTICS):
            relative, row = _CONTRASTS <= k < _STATISTICS - 1, out[k, start:]
            for n in range(count):
                row[n] = np.int16(logs[k, n]) - relative * np.int16(logs[-1, n])
