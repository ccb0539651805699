"""Statistics of each 8x8 cell of a frame, one byte each: edges, lines, dots, brightness and hue.

The pixel loops use 16-bit integers, of which a register holds twice as many as floats. They add
up each column of a row of cells, and fold columns into cells afterwards, so every loop vectorises.
All values are relative to the frame's brightness, so a dimmer lamp changes little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.features.pyramid import Pyramid
from beltgrade.simd import helper
from beltgrade.simd_shorts import (
    SHORTS,
    evens,
    every,
    excess,
    greater,
    lesser,
    load_bytes,
    load_shorts,
    odds,
    store_shorts,
)

CELL_PX = 8
LEVELS = 4  # of the pyramid; in the last, a cell is one pixel

_MOST_PIXELS = 600_000  # larger frames are halved, so that a flaw spans a few cells
_SUMS, _PEAKS = 8, 3  # the statistics of shape at one pyramid level
_SHAPES = _SUMS + _PEAKS
_COARSEST_SHAPES = 7  # where a cell is one pixel, the rest would repeat these
_BINS, _BIN_WIDTH = 12, 16
_TONES = _BINS + 3
_HUES = 6
_SLACK = 2 * SHORTS
_USUAL_GREY = 128  # the frame's brightness is scaled to this
_GREY_CHANNELS = 3 * _SHAPES + _COARSEST_SHAPES + _TONES


class Cells(NamedTuple):
    values: Pixels  # (channels, rows, columns)
    greys: tuple[Pixels, ...]  # the levels that they were measured on
    gain: float  # brings those to the usual brightness


def channel_count(colour: bool) -> int:
    return _GREY_CHANNELS + _HUES * colour


def choose_level(shapes: Sequence[tuple[int, ...]]) -> int:
    """The level of the pyramid at which to look for spots in frames of these shapes."""
    pixels, level = np.median([shape[0] * shape[1] for shape in shapes] or [0]), 0
    while pixels > _MOST_PIXELS * 4**level:
        level += 1
    return level


def brightness_of(frame: Pyramid, level: int = 0) -> float:
    """The mean grey, weighted by itself so that the share of dark belt hardly counts."""
    return _weighted_mean(frame.grey(level + 3).reshape(-1))


def measure_cells(frame: Pyramid, level: int, brightness: float, colour: bool) -> Cells:
    """A cell is CELL_PX pixels of the pyramid's `level`."""
    cells = np.empty((channel_count(colour), *frame.grey(level + 3).shape), np.uint8)
    gain = _USUAL_GREY / max(brightness, 4.0)
    greys = tuple(frame.grey(level + step) for step in range(LEVELS))
    for step, grey in enumerate(greys):
        shapes = cells[step * _SHAPES :][: _SHAPES if step < 3 else _COARSEST_SHAPES]
        _measure_shapes(grey, CELL_PX >> step, gain, shapes)
    _measure_tones(greys[1], gain, cells[_GREY_CHANNELS - _TONES : _GREY_CHANNELS])
    if colour:
        assert frame.colour is not None
        rows = frame.colour.reshape(len(frame.colour), -1)
        _measure_hues(rows, (CELL_PX // 2) << level, gain, cells[_GREY_CHANNELS:])
    return Cells(cells, greys, gain)


@kernel(reads("uint8", 1))
def _weighted_mean(grey: Pixels) -> float:
    total = squares = np.int64(0)
    for i in range(len(grey)):
        total += np.int64(grey[i])
        squares += np.int64(grey[i]) * np.int64(grey[i])
    return float(squares / total) if total else 0.0


@helper
def _read_rows(image: Pixels, top: int, band: Pixels) -> None:
    """Copy rows from `top` on to band[:, 1:], and repeat the image's edges beyond it."""
    for y in range(len(band)):
        row, inner = image[min(max(top + y, 0), len(image) - 1)], band[y, 1:]
        for x in range(len(row)):
            inner[x] = row[x]
        band[y, 0], beyond, last = row[0], inner[len(row) :], row[-1]
        for x in range(len(beyond)):
            beyond[x] = last


@helper
def _fold(values: Integers, count: int, side: int, peaks: bool) -> None:
    """Reduce each run of `side` among so many values to its sum or its peak, in place.

    The array must be _SLACK longer, since whole registers are read.
    """
    while side > 1:
        side, count = side // 2, count // 2
        for i in range(0, count, SHORTS):
            a, b = load_shorts(values, 2 * i), load_shorts(values, 2 * i + SHORTS)
            left, right = evens(a, b), odds(a, b)
            store_shorts(values, i, greater(left, right) if peaks else left + right)


@helper
def store_logs(values: Integers, scale: float, floor: float, out: Pixels) -> None:
    """24 steps for each doubling above `floor`. A float's bits are a piecewise linear log2.

    After an edit here, touch lines.py: the cache of its kernel does not see this file.
    """
    factor = np.float32(scale / floor)
    for x in range(len(out)):
        bits = np.float32(np.float32(values[x]) * factor + np.float32(1)).view(np.int32)
        steps = np.int32(np.int32((bits >> 16) - (127 << 7)) * 3) >> 4
        out[x] = steps if steps < 255 else 255


@helper
def _sum_shapes(
    pixels: Pixels, side: int, x: int, cap: int, sums: Integers, peaks: Integers
) -> None:
    """Add up SHORTS columns of a band, in registers, from each pixel's 3x3 neighbourhood."""
    width = (len(sums) - _SLACK) // _SUMS
    stride = width + 2
    across = down = gentle = bend = dark_lines = bright_lines = dark_dots = bright_dots = every(0)
    darkest_line = brightest_line = darkest_dot = every(0)
    nw, n, ne = load_bytes(pixels, x), load_bytes(pixels, x + 1), load_bytes(pixels, x + 2)
    at = x + stride
    w, own, e = load_bytes(pixels, at), load_bytes(pixels, at + 1), load_bytes(pixels, at + 2)
    for _ in range(side):
        at += stride
        sw, s, se = load_bytes(pixels, at), load_bytes(pixels, at + 1), load_bytes(pixels, at + 2)
        dx, dy, twice = greater(e - w, w - e), greater(s - n, n - s), own + own
        across, down = across + dx, down + dy
        # Capped, so that one edge does not hide how smooth the rest of the cell is.
        gentle = gentle + lesser(dx + dy, every(cap))
        bend = bend + greater(n + s - twice, twice - n - s)
        # A line bends the grey in some direction, and a dot bends it in all four.
        most = greater(greater(w + e, n + s), greater(nw + se, ne + sw))
        least = lesser(lesser(w + e, n + s), lesser(nw + se, ne + sw))
        dark, bright, dot = excess(most, twice), excess(twice, least), excess(least, twice)
        dark_lines, darkest_line = dark_lines + dark, greater(darkest_line, dark)
        bright_lines, brightest_line = bright_lines + bright, greater(brightest_line, bright)
        dark_dots, darkest_dot = dark_dots + dot, greater(darkest_dot, dot)
        bright_dots = bright_dots + excess(twice, most)
        nw, n, ne, w, own, e = w, own, e, sw, s, se
    totals = across, down, dark_lines, bright_lines, dark_dots, bright_dots, bend, gentle
    for k, total in enumerate(totals):
        store_shorts(sums, k * width + x, total)
    for k, peak in enumerate((darkest_line, brightest_line, darkest_dot)):
        store_shorts(peaks, k * width + x, peak)


@kernel(reads("uint8", 2), "int64", "float64", writes("uint8", 3))
def _measure_shapes(image: Pixels, side: int, gain: float, out: Pixels) -> None:
    """A cell is `side` pixels of this image."""
    channels, rows, columns = out.shape
    width = -(-columns * side // SHORTS) * SHORTS
    band = np.empty((side + 2, width + 2), np.uint8)
    sums = np.zeros(_SUMS * width + _SLACK, np.int16)
    peaks = np.zeros(_PEAKS * width + _SLACK, np.int16)
    pixels, cap, step = band.reshape(-1), int(12 / gain + 1), width // side
    for cell_row in range(rows):
        _read_rows(image, cell_row * side - 1, band)
        for x in range(0, width, SHORTS):
            _sum_shapes(pixels, side, x, cap, sums, peaks)
        _fold(sums, _SUMS * width, side, False)
        for k in range(min(_SUMS, channels)):
            store_logs(sums[k * step :], gain / side**2, 1.0, out[k, cell_row])
        _fold(peaks, _PEAKS * width, side, True)
        for k in range(channels - _SUMS):
            store_logs(peaks[k * step :], gain, 4.0, out[_SUMS + k, cell_row])


@helper
def _sum_tones(pixels: Pixels, x: int, sums: Integers, peaks: Integers) -> None:
    width = (len(peaks) - _SLACK) // 2
    stride = width + 2
    a, b = load_bytes(pixels, x + 1), load_bytes(pixels, x + 1 + stride)
    c, d = load_bytes(pixels, x + 1 + 2 * stride), load_bytes(pixels, x + 1 + 3 * stride)
    # A triangular bin is the second difference of three ramps.
    lower = middle = a + b + c + d
    store_shorts(sums, _BINS * width + x, middle)
    for k in range(-1, _BINS):
        knot = every((k + 2) * _BIN_WIDTH)
        upper = excess(a, knot) + excess(b, knot) + excess(c, knot) + excess(d, knot)
        if k >= 0:
            store_shorts(sums, k * width + x, lower + upper - middle - middle)
        lower, middle = middle, upper
    store_shorts(peaks, x, greater(greater(a, b), greater(c, d)))
    store_shorts(peaks, width + x, every(255) - lesser(lesser(a, b), lesser(c, d)))


@kernel(reads("uint8", 2), "float64", writes("uint8", 3))
def _measure_tones(image: Pixels, gain: float, out: Pixels) -> None:
    """A soft histogram, then the mean, greatest and least grey. A cell is 4 pixels here."""
    _, rows, columns = out.shape
    width, factor = -(-columns * 4 // SHORTS) * SHORTS, np.float32(gain)
    band, peaks = np.empty((4, width + 2), np.uint8), np.zeros(2 * width + _SLACK, np.int16)
    sums = np.zeros((_BINS + 1) * width + _SLACK, np.int16)
    pixels, step = band.reshape(-1), width // 4
    for cell_row in range(rows):
        _read_rows(image, 4 * cell_row, band)
        for i in range(len(pixels)):
            pixels[i] = np.int32(min(np.float32(pixels[i]) * factor, np.float32(255)))
        for x in range(0, width, SHORTS):
            _sum_tones(pixels, x, sums, peaks)
        _fold(sums, (_BINS + 1) * width, 4, False)
        for k in range(_BINS):
            store_logs(sums[k * step :], 1.0, 16.0, out[k, cell_row])
        store_logs(sums[_BINS * step :], 1 / 16, 24.0, out[_BINS, cell_row])
        _fold(peaks, 2 * width, 4, True)
        least = peaks[step:]
        for x in range(columns):
            least[x] = 255 - least[x]
        for k in range(2):
            store_logs(peaks[k * step :], 1.0, 24.0, out[_BINS + 1 + k, cell_row])


@kernel(reads("uint8", 2), "int64", "float64", writes("uint8", 3))
def _measure_hues(rgb_rows: Pixels, side: int, gain: float, out: Pixels) -> None:
    """The mean, greatest and least of red-green and yellow-blue over a cell's four quarters."""
    _, rows, columns = out.shape
    height, length = rgb_rows.shape
    width, single = 2 * columns * side, np.float32
    line, planes = np.empty(3 * width, np.uint16), np.empty(3 * width, np.int32)
    spare, hues = np.empty(3 * width, np.int32), np.empty((2, 2, 2 * columns), single)
    dim = single(48 * side**2 / gain)  # the hue of a dark place is mostly noise
    for cell_row in range(rows):
        for half in range(2):
            line[:] = 0
            for y in range((2 * cell_row + half) * side, (2 * cell_row + half + 1) * side):
                row = rgb_rows[min(y, height - 1)]
                for i in range(length):
                    line[i] += row[i]
            for i in range(length, len(line)):
                line[i] = line[i - 3]
            _split_channels(line, planes[:width], planes[width:], planes[2 * width :])
            sums = _add_runs(planes, spare, side)
            reds, greens, blues = sums, sums[2 * columns :], sums[4 * columns :]
            red_green, yellow_blue = hues[0, half], hues[1, half]
            for x in range(2 * columns):
                red, green, blue = single(reds[x]), single(greens[x]), single(blues[x])
                scale = single(384) / (red + green + blue + dim)
                red_green[x] = scale * (red - green)
                yellow_blue[x] = scale * (single(np.int32(reds[x] + greens[x]) >> 1) - blue)
        for k in range(2):
            upper, lower = hues[k, 0], hues[k, 1]
            mean, most, least = (
                out[3 * k, cell_row],
                out[3 * k + 1, cell_row],
                out[3 * k + 2, cell_row],
            )
            for x in range(columns):
                a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
                mean[x] = _hue_byte((a + b + c + d) * single(0.25))
                most[x] = _hue_byte(max(max(a, b), max(c, d)))
                least[x] = _hue_byte(min(min(a, b), min(c, d)))


@inline
def _add_runs(values: Integers, spare: Integers, side: int) -> Integers:
    """As `_fold`, for sums too large for 16 bits. Both arrays are overwritten."""
    count = len(values)
    while side > 1:
        side, count = side // 2, count // 2
        for i in range(count):
            spare[i] = values[2 * i] + values[2 * i + 1]
        values, spare = spare, values
    return values


@helper
def _split_channels(rgb: Integers, reds: Integers, greens: Integers, blues: Integers) -> None:
    for x in range(len(reds)):
        reds[x], greens[x], blues[x] = rgb[3 * x], rgb[3 * x + 1], rgb[3 * x + 2]


@inline
def _hue_byte(hue: float) -> int:
    """Finest near grey, and never clipped, however strong the product's own colour."""
    return int(np.int32(np.float32(128) + np.float32(127) * hue / (np.float32(96) + abs(hue))))
