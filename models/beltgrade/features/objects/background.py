"""The bare belt behind many objects, and how much each pixel differs from it.

The belt is the largest smooth area of the frame. Smoothness is judged by curvature, so gradients,
vignetting, pools of light and soft shadows belong to it, and anything behind a sharp edge does not.
"""

from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads, writes

BORDER = 3  # zeros round the differences, so that no kernel checks for the edge
UNITS = 8  # of a difference, in a grey level
LARGEST_DIFFERENCE = 4095
SMALLEST_SIDE = 12  # three cells

_SMALL_IMAGE = 40_000  # pixels; it gets cells of 4 a side, and a larger one cells of 8
_RIM_WEIGHT = 20  # an object may fill the middle of a frame, but seldom its rim
_HUE_WEIGHT = 4.0  # a shadow changes brightness but not hue, so hue counts for more
_NOISE_MULTIPLE = 3.5  # of bare belt's median difference
# At a shadow's soft edge, the step from cell to cell changes by under this share of two steps. At
# an object's edge it changes by nearly all of them.
_SOFT_BEND = 0.6
_RAIL_SHARE = 0.9  # an edge row or column so full is a rail or a dead line, not an object
_WIDEST_RAIL = 0.1  # of the frame


class Background(NamedTuple):
    cells: Floats  # (channels, rows, columns): the belt's colour
    cell_side: int
    differences: Integers  # (height, width) and the border, in UNITS; zero on rails
    floor: int  # a larger difference is not bare belt
    inner: tuple[int, int, int, int]  # top, left, bottom and right between the rails

    @classmethod
    def of(cls, planes: Pixels) -> "Background":
        channels, height, width = planes.shape
        side = 4 if height * width < _SMALL_IMAGE or min(height, width) < 64 else 8
        cells = np.empty((channels, height // side, width // side), np.float32)
        bare = np.zeros(cells.shape[1:], np.bool_)
        _average_cells(planes, side, cells)
        least = _fit_belt(cells, bare)
        differences = np.zeros((height + 2 * BORDER, width + 2 * BORDER), np.uint16)
        _differ(planes, cells, side, differences)
        floor, top, left, bottom, right = _floor_and_rails(differences, bare, side, least)
        return cls(cells, side, differences, floor, (top, left, bottom, right))


def reduced_planes(frame: Pixels, step: int) -> Pixels:
    """The means of squares of `step` pixels, shaped (channels, height, width)."""
    frame = np.ascontiguousarray(frame)
    if frame.ndim == 2 and step == 1:
        return frame[None]
    height, width = frame.shape[:2]
    planes = np.empty((3 if frame.ndim == 3 else 1, height // step, width // step), np.uint8)
    _reduce(frame.reshape(height, -1), step, planes)
    return planes


@kernel(reads("uint8", 2), "int64", writes("uint8", 3))
def _reduce(lines: Pixels, step: int, planes: Pixels) -> None:
    channels, height, width = planes.shape
    count = width * step * channels
    down, across = np.zeros(count + step * channels, np.int32), np.empty(count, np.int32)
    scale = np.float32(1 / step**2)
    for y in range(height):
        if step == 1 and channels == 3:
            line, red, green, blue = lines[y], planes[0, y], planes[1, y], planes[2, y]
            for x in range(width):
                red[x], green[x], blue[x] = line[3 * x], line[3 * x + 1], line[3 * x + 2]
            continue
        for i in range(count):
            down[i] = across[i] = 0
        for k in range(step):
            line = lines[y * step + k]
            for i in range(count):
                down[i] += line[i]
        # Summing at every offset vectorises, and is quicker than summing only where it is needed.
        for k in range(step):
            shifted = down[k * channels :]
            for i in range(count):
                across[i] += shifted[i]
        for channel in range(channels):
            out = planes[channel, y]
            for x in range(width):
                total = across[np.uint64(x * step * channels + channel)]
                out[x] = np.int32(np.float32(total) * scale + np.float32(0.5))


@kernel(reads("uint8", 3), "int64", writes("float32", 3))
def _average_cells(planes: Pixels, side: int, cells: Floats) -> None:
    channels, rows, columns = cells.shape
    sums = np.empty(columns * side, np.uint16)
    for channel in range(channels):
        for row in range(rows):
            sums[:] = 0
            for y in range(row * side, (row + 1) * side):
                line = planes[channel, y]
                for x in range(len(sums)):
                    sums[x] += line[x]
            for column in range(columns):
                total = 0
                for x in range(side):
                    total += sums[np.uint64(column * side + x)]
                cells[channel, row, column] = total * (1 / side**2)


@inline
def _rank(counts: Integers, share: float) -> int:
    """The bin of a histogram that holds this quantile."""
    left = share * counts.sum()
    for index in range(len(counts)):
        left -= counts[index]
        if left <= 0:
            return index
    return len(counts) - 1


@inline
def _least_contrast(level: float) -> float:
    """In grey levels. On a dark belt, shadows and stains are fainter, and so is the product."""
    return min(4.5 + 0.055 * level, 14.0)


@inline
def _note_bends(a: Floats, b: Floats, c: Floats, bends: Floats, sharp: Floats) -> None:
    """Keep the largest curvature over three cells, and the largest that is not a soft edge's."""
    for x in range(len(bends)):
        bend = abs(a[x] + c[x] - b[x] - b[x])
        is_soft = bend <= np.float32(_SOFT_BEND) * abs(a[x] - c[x])
        bends[x], sharp[x] = max(bends[x], bend), max(sharp[x], np.float32(0) if is_soft else bend)


@inline
def _smooth_cells(cells: Floats) -> Flags:
    """Flat, with a border of one cell that is not smooth."""
    channels, rows, columns = cells.shape
    bends, sharp = np.zeros((rows, columns), np.float32), np.zeros((rows, columns), np.float32)
    counts, stride = np.zeros(64, np.int64), columns + 2
    for channel in range(channels):
        for y in range(rows):
            middle = min(max(y, 1), rows - 2)
            row = cells[channel, y]
            a, b, c = cells[channel, middle - 1], cells[channel, middle], cells[channel, middle + 1]
            _note_bends(a, b, c, bends[y], sharp[y])
            _note_bends(row, row[1:], row[2:], bends[y, 1:-1], sharp[y, 1:-1])
    for y in range(rows):
        for row in (bends[y], sharp[y]):
            row[0], row[-1] = max(row[0], row[1]), max(row[-1], row[-2])
        for x in range(columns):
            counts[min(int(4 * bends[y, x]), 63)] += 1
    usual = (_rank(counts, 0.15) + 0.5) / 4
    smooth, soft = np.zeros((rows + 2) * stride, np.bool_), np.ones((rows + 2) * stride, np.bool_)
    for y in range(rows):
        for x in range(columns):
            limit = max(min(3.5 * usual, 12.0), 0.3 * _least_contrast(cells[0, y, x]))
            cell = np.uint64((y + 1) * stride + x + 1)
            smooth[cell], soft[cell] = bends[y, x] <= limit, sharp[y, x] <= limit
    # Only a wide band counts, since an object's outline may be soft in one place.
    for y in range(rows):
        for at in range((y + 1) * stride + 1, (y + 2) * stride - 1):
            if not smooth[np.uint64(at)]:
                wide = True
                for near in (at - stride, at, at + stride):
                    wide &= soft[near - 1] & soft[near] & soft[near + 1]
                smooth[at] = wide
    return smooth


@inline
def _largest_area(smooth: Flags, rows: int, columns: int, queue: Integers) -> tuple[int, int]:
    """Queue the smooth cells area by area. Returns where the largest starts and ends."""
    stride, waiting = columns + 2, smooth.copy()
    weights = np.full((rows + 2, stride), _RIM_WEIGHT, np.uint8)
    weights[2:-2, 2:-2] = 1
    flat = weights.reshape(-1)
    best = first = last = end = 0
    for seed in range(len(smooth)):
        if not waiting[seed]:
            continue
        start = head = end
        queue[end], waiting[seed], end, score = seed, False, end + 1, 0
        while head < end:
            at, head = queue[head], head + 1
            score += flat[at]
            for near in (at - 1, at + 1, at - stride, at + stride):
                if waiting[near]:
                    queue[end], waiting[near], end = near, False, end + 1
        if score > best:
            best, first, last = score, start, end
    return first, last


@kernel(writes("float32", 3), writes("boolean", 2))
def _fit_belt(cells: Floats, bare: Flags) -> float:
    """Replace covered cells by the belt around them. Returns the least contrast that counts."""
    channels, rows, columns = cells.shape
    stride, smooth = columns + 2, _smooth_cells(cells)
    queue = np.empty(len(smooth), np.int64)
    first, last = _largest_area(smooth, rows, columns, queue)
    if first == last:  # nothing is smooth, so the frame is its own belt, and a noisy one
        bare[:] = True
        return _least_contrast(255.0)
    values = np.zeros((channels, len(smooth)), np.float32)
    known, queued = np.zeros(len(smooth), np.float32), np.ones(len(smooth), np.bool_)
    for y in range(rows):
        for x in range(columns):
            queued[(y + 1) * stride + x + 1] = False
            for channel in range(channels):
                values[channel, (y + 1) * stride + x + 1] = cells[channel, y, x]
    end, level = last - first, 0.0
    seen = np.zeros(len(smooth), np.bool_)
    for i in range(end):
        at = queue[i] = queue[first + i]
        known[at], queued[at], seen[at] = 1, True, True
        level += values[channels // 2, at] / end
    least = _least_contrast(level)

    # Spread outwards. A smooth cell that matches is belt too: a gap among the objects.
    guess, head = np.empty(channels, np.float32), 0
    while head < end:
        at, head = queue[head], head + 1
        around, on_rim = (at - 1, at + 1, at - stride, at + stride), False
        if not known[at]:
            misfit = 0.0
            for channel in range(channels):
                total = count = np.float32(0)
                for near in around:
                    total, count = total + known[near] * values[channel, near], count + known[near]
                guess[channel] = total / count
                misfit = max(misfit, abs(guess[channel] - values[channel, at]))
            # A corner that an object cuts off is reached from afar, by which the light has changed.
            y, x = at // stride, at % stride
            on_rim = y in (1, rows) or x in (1, columns)
            slack = 1.5 if on_rim else 0.7
            known[at], seen[at] = 1, smooth[at] and misfit < slack * least
            for channel in range(0 if seen[at] else channels):
                values[channel, at] = guess[channel]
        for near in around:
            if not queued[near]:
                queue[end], queued[near], end = near, True, end + 1
                # Bare belt along the rim is followed first, so that it outruns the guesses.
                if on_rim and seen[at] and smooth[near]:
                    queue[head], queue[end - 1] = near, queue[head]
    for channel in range(channels):
        plane = values[channel]
        for _ in range(3):
            for at in queue[last - first : end]:
                if not seen[at]:
                    total = plane[at - 1] + plane[at + 1] + plane[at - stride] + plane[at + stride]
                    count = known[at - 1] + known[at + 1] + known[at - stride] + known[at + stride]
                    plane[at] = total / count
        for y in range(rows):
            down = stride if 0 < y < rows - 1 else 0
            for x in range(columns):
                at, across = (y + 1) * stride + x + 1, 1 if 0 < x < columns - 1 else 0
                total = (
                    plane[at - across] + plane[at + across] + plane[at - down] + plane[at + down]
                )
                cells[channel, y, x], bare[y, x] = (total + plane[at]) * 0.2, seen[at]
    return least


@kernel(reads("uint8", 3), reads("float32", 3), "int64", writes("uint16", 2), fastmath=VECTOR_SUMS)
def _differ(planes: Pixels, cells: Floats, side: int, differences: Integers) -> None:
    """Each pixel's distance from the belt's colour, filtered with [1 2 1] / 4 both ways."""
    channels, height, width = planes.shape
    _, rows, columns = cells.shape
    lefts, shares = np.empty(width, np.uint32), np.empty(width, np.float32)
    for x in range(width):
        place = (x + 0.5) / side - 0.5
        lefts[x] = min(max(int(place), 0), columns - 2)
        shares[x] = place - lefts[x]
    wide = np.empty((2, channels, width), np.float32)  # two rows of cells, at every x
    belt, raw = np.empty((channels, width), np.float32), np.empty(width + 2, np.float32)
    recent, widened = np.empty((3, width), np.float32), -1
    lift, third = np.float32(16), np.float32(1 / 3)  # a black belt has no hue, so it counts as grey
    for y in range(height + 1):
        if y < height:
            place = (y + 0.5) / side - 0.5
            upper = min(max(int(place), 0), rows - 2)
            while widened <= upper:
                widened += 1
                for channel in range(channels):
                    row, out = cells[channel, widened], wide[widened % 2, channel]
                    for x in range(width):
                        out[x] = row[lefts[x]] + shares[x] * (row[lefts[x] + 1] - row[lefts[x]])
            share = np.float32(place - upper)
            for channel in range(channels):
                above, below = wide[upper % 2, channel], wide[(upper + 1) % 2, channel]
                out = belt[channel]
                for x in range(width):
                    out[x] = above[x] + share * (below[x] - above[x])
            out, red, red_belt = raw[1:], planes[0, y], belt[0]
            if channels == 1:
                for x in range(width):
                    out[x] = abs(np.float32(red[x]) - red_belt[x])
            else:
                green, blue, green_belt, blue_belt = planes[1, y], planes[2, y], belt[1], belt[2]
                for x in range(width):
                    u, v, w = red_belt[x], green_belt[x], blue_belt[x]
                    r, g, b = (
                        np.float32(red[x]) - u,
                        np.float32(green[x]) - v,
                        np.float32(blue[x]) - w,
                    )
                    u, v, w = abs(u) + lift, abs(v) + lift, abs(w) + lift
                    dot = r * u + g * v + b * w
                    along = dot * dot / (u * u + v * v + w * w)
                    across = abs(r * r + g * g + b * b - along)
                    out[x] = np.sqrt((along + np.float32(_HUE_WEIGHT**2) * across) * third)
            raw[0], raw[-1], out = raw[1], raw[-2], recent[y % 3]
            for x in range(width):
                out[x] = raw[x] + raw[x + 2] + raw[x + 1] + raw[x + 1]
        if y:
            a, b, c = recent[max(y - 2, 0) % 3], recent[(y - 1) % 3], recent[min(y, height - 1) % 3]
            line = differences[y - 1 + BORDER, BORDER:]
            for x in range(width):
                total = (a[x] + c[x] + b[x] + b[x]) * np.float32(UNITS / 16)
                line[x] = min(np.int32(total), np.int32(LARGEST_DIFFERENCE))


@inline
def _rail_lines(lines: Integers, floor: int) -> int:
    """How many of the first lines to drop. One more goes for a blurred or dim edge."""
    for line in range(int(_WIDEST_RAIL * len(lines)) + 1):
        full = 0
        for value in lines[line]:
            full += value > floor
        if full <= _RAIL_SHARE * lines.shape[1]:
            return line + 1
    return 1


@kernel(writes("uint16", 2), reads("boolean", 2), "int64", "float64")
def _floor_and_rails(
    differences: Integers, bare: Flags, side: int, least: float
) -> tuple[int, int, int, int, int]:
    image = differences[BORDER:-BORDER, BORDER:-BORDER]
    counts = np.zeros(512, np.int64)
    for y in range(bare.shape[0]):
        for x in range(bare.shape[1]):
            counts[min(image[y * side + side // 2, x * side + side // 2], 511)] += bare[y, x]
    floor = int(max(least * UNITS, _NOISE_MULTIPLE * _rank(counts, 0.5)))
    height, width = image.shape
    top, bottom = _rail_lines(image, floor), height - _rail_lines(image[::-1], floor)
    left, right = _rail_lines(image.T, floor), width - _rail_lines(image.T[::-1], floor)
    image[:top] = image[bottom:] = image[:, :left] = image[:, right:] = 0
    return floor, top, left, bottom, right
