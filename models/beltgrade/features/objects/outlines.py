"""What the outlines of many objects say of them. No value depends on where an object lies.

Small values are offset before their logarithm, by about what pixel noise gives.
"""

import math

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import VECTOR_SUMS, inline, kernel, reads, writes

BEYOND = 1  # the cover where the frame has ended
DEPTH_UNITS = 3  # of a depth, in a pixel

_DIRECTIONS = 32  # of the calipers, over half a turn
_CHORDS = (2, 4, 8)
_WRAP = 3 * _CHORDS[-1]
_LONGEST_EDGE = 12  # in a view's height plus width; the rest of a longer one is cut short
_POINTS = 64
_LOBE_BANDS = (3, 4, 5, 6, 7, 9, 13, 21)  # where each starts, in lobes per turn
_CORNER_STEPS = (2, 5)
_STATIONS = (0.06, 0.15, 0.3)  # where the width is taken, as shares of the length from each end

GEOMETRY = 8 + 2 * len(_CHORDS)
FORM = 7 + len(_LOBE_BANDS) - 1 + 4 * len(_CORNER_STEPS) + 2 * len(_STATIONS)

_ANGLES = np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS
_CALIPERS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)
_PHASES = 2 * np.pi * np.outer(np.arange(_LOBE_BANDS[-1]), np.arange(_POINTS)) / _POINTS
_WAVES = np.array([np.cos(_PHASES), np.sin(_PHASES)], np.float32) / _POINTS


def measure_outlines(covers: Pixels, layout: Integers, scales_px: Floats) -> tuple[Floats, Pixels]:
    """Each view's geometry and form (n, GEOMETRY + FORM), and each pixel's depth in its object.

    A row starts with the logarithms of the length, the width and the root of the area.
    """
    values, depths = np.zeros((len(layout), GEOMETRY + FORM)), np.empty_like(covers)
    _measure(covers, layout, scales_px, _CALIPERS, _WAVES, values, depths)
    return values, depths


@inline
def _chamfer(cover: Pixels, width: int, depths: Pixels) -> int:
    """Distances from the belt; an object that is cut off is taken to go on. Returns the largest."""
    for i in range(len(cover)):
        depths[i] = 250 if (cover[i] > 127) | (cover[i] == BEYOND) else 0
    height, deepest = len(cover) // width, 0
    for sweep in (1, -1):
        for y in range(1, height - 1) if sweep == 1 else range(height - 2, 0, -1):
            row, done = depths[y * width :], depths[(y - sweep) * width :]
            for x in range(width - 2):
                corner = min(done[x], done[x + 2]) + 4
                row[x + 1] = min(row[x + 1], done[x + 1] + DEPTH_UNITS, corner)
            running = np.int64(row[0 if sweep == 1 else width - 1])
            for x in range(1, width - 1) if sweep == 1 else range(width - 2, 0, -1):
                running = min(np.int64(row[np.uint64(x)]), running + DEPTH_UNITS)
                row[np.uint64(x)] = running
    for i in range(len(cover)):
        depths[i] = depths[i] if cover[i] > 127 else 0
        deepest = max(deepest, depths[i])
    return deepest


@inline
def _trace(cover: Pixels, width: int, start: int, walked: Pixels, curve: Floats) -> int:
    """Walk the cracks round an edge into rows of x, y and whether the frame cuts it there."""
    y, x, dy, dx, count = start // width, start % width, -1, 0, 0
    while not (dy == -1 and walked[y * width + x]):
        at, out = y * width + x, dy * width + dx
        walked[at] |= dy == -1
        inner, outer = np.float32(cover[at]), np.float32(cover[at + out])
        share = (inner - np.float32(127.5)) / (inner - outer)
        curve[0, count], curve[1, count] = x + share * dx, y + share * dy
        curve[2, count], count = outer == BEYOND, min(count + 1, curve.shape[1] - 1)
        ty, tx = dx, -dy  # along the crack
        if cover[at + ty * width + tx] < 128:
            dy, dx = ty, tx
        elif cover[at + ty * width + tx + out] < 128:
            y, x = y + ty, x + tx
        else:
            y, x, dy, dx = y + ty + dy, x + tx + dx, -ty, -tx
    for row in range(3):
        curve[row, count] = curve[row, 0]
    return count


@inline
def _inertia(curve: Floats, count: int) -> tuple[float, float, float, float, float, float]:
    """The enclosed area, negative for a hole; its centroid; and its variances xx, yy and xy."""
    area = sx = sy = xx = yy = xy = 0.0
    for i in range(count):
        x0, y0 = np.float64(curve[0, i]), np.float64(curve[1, i])
        x1, y1 = np.float64(curve[0, i + 1]), np.float64(curve[1, i + 1])
        cross = x0 * y1 - x1 * y0
        area, sx, sy = area + cross, sx + cross * (x0 + x1), sy + cross * (y0 + y1)
        xx += cross * (x0 * x0 + x0 * x1 + x1 * x1)
        yy += cross * (y0 * y0 + y0 * y1 + y1 * y1)
        xy += cross * (2 * x0 * y0 + x0 * y1 + x1 * y0 + 2 * x1 * y1)
    x, y = sx / (3 * area), sy / (3 * area)
    return (
        area / 2,
        x,
        y,
        xx / (6 * area) - x * x,
        yy / (6 * area) - y * y,
        xy / (12 * area) - x * y,
    )


@inline
def _space_evenly(curve: Floats, count: int, points: int, even: Floats) -> tuple[float, int]:
    """Resample to so many points, or with none given to one a pixel. Returns (perimeter, points).

    Row 3 of the curve is used for its steps.
    """
    xs, ys, steps, total = curve[0], curve[1], curve[3], np.float32(0)
    for i in range(count):
        dx, dy = xs[i + 1] - xs[i], ys[i + 1] - ys[i]
        steps[i] = np.sqrt(dx * dx + dy * dy) + np.float32(1e-6)
        total += steps[i]
    points = points if points else min(max(int(total), 4), even.shape[1] - _WRAP)
    gap, along, i = float(total) / points, 0.0, 0
    for k in range(points):
        while along > steps[i] and i < count - 1:
            along, i = along - steps[i], i + 1
        share = along / steps[i]
        even[0, k] = xs[i] + share * (xs[i + 1] - xs[i])
        even[1, k] = ys[i] + share * (ys[i + 1] - ys[i])
        even[2, k], along = curve[2, i], along + gap
    for k in range(_WRAP):  # wrapped round, so that chords need no modulo
        for row in range(3):
            even[row, points + k] = even[row, k]
    return float(total), points


@inline
def _bends(even: Floats, count: int, chord: int) -> Floats:
    """Row 3: each turn between two chords, as 2 sin(angle / 2). Convex is positive."""
    x0, x1, x2 = even[0], even[0, chord:], even[0, 2 * chord :]
    y0, y1, y2, bends = even[1], even[1, chord:], even[1, 2 * chord :], even[3]
    for i in range(count):
        ax, ay, bx, by = x1[i] - x0[i], y1[i] - y0[i], x2[i] - x1[i], y2[i] - y1[i]
        lengths = np.sqrt((ax * ax + ay * ay) * (bx * bx + by * by)) + np.float32(1e-6)
        size = np.sqrt(max(np.float32(2) * (lengths - ax * bx - ay * by) / lengths, np.float32(0)))
        bends[i] = size if ax * by > ay * bx else -size
    return even[3, :count]


@inline
def _add_roughness(even: Floats, points: int, sums: Floats) -> None:
    """How unevenly the edge bends: threads and chips at short chords, corners at long."""
    for k, chord in enumerate(_CHORDS):
        bends = _bends(even, points + chord, chord)
        later, cut = bends[chord:], even[2]
        second, third, fourth = cut[chord:], cut[2 * chord :], cut[3 * chord :]
        count = roots = squares = np.float32(0)
        for i in range(points):
            own = np.float32(cut[i] + second[i] + third[i] + fourth[i] == 0)
            change = own * abs(later[i] - bends[i])
            count, roots, squares = count + own, roots + np.sqrt(change), squares + change * change
        sums[k, 0], sums[k, 1], sums[k, 2] = (
            sums[k, 0] + count,
            sums[k, 1] + roots,
            sums[k, 2] + squares,
        )


@inline
def _calipers(curve: Floats, count: int, calipers: Floats) -> tuple[float, float, float, float]:
    """The longest and narrowest width, and the convex hull's perimeter and area."""
    reach = np.full(2 * _DIRECTIONS + 1, -np.inf, np.float32)
    cos, sin, back = calipers[0], calipers[1], reach[_DIRECTIONS:]
    for i in range(count):
        x, y = curve[0, i], curve[1, i]
        for k in range(len(cos)):
            along = x * cos[k] + y * sin[k]
            reach[k] = along if along > reach[k] else reach[k]
            back[k] = -along if -along > back[k] else back[k]
    longest, narrowest, girth, area, turn = 0.0, np.inf, 0.0, 0.0, math.pi / _DIRECTIONS
    reach[-1] = reach[0]
    for k in range(_DIRECTIONS):
        longest, narrowest = max(longest, reach[k] + back[k]), min(narrowest, reach[k] + back[k])
    for k in range(2 * _DIRECTIONS):
        here, ahead = np.float64(reach[k]), np.float64(reach[k + 1])
        girth += 2 * math.tan(turn / 2) * here
        area += (here * ahead - here * here * math.cos(turn)) / math.sin(turn)
    return longest, narrowest, girth, area


@inline
def _lobes_and_corners(even: Floats, waves: Floats, out: Floats) -> None:
    """Of an outline that was squeezed until its ellipse of inertia is the unit circle."""
    radii = even[3]
    for i in range(_POINTS):
        radii[i] = np.sqrt(even[0, i] * even[0, i] + even[1, i] * even[1, i])
    for band in range(len(_LOBE_BANDS) - 1):
        power = 0.0
        for lobes in range(_LOBE_BANDS[band], _LOBE_BANDS[band + 1]):
            cos, sin = waves[0, lobes], waves[1, lobes]
            real = imaginary = np.float32(0)
            for i in range(_POINTS):
                real, imaginary = real + radii[i] * cos[i], imaginary + radii[i] * sin[i]
            power += float(real * real + imaginary * imaginary)
        out[band] = math.log(math.sqrt(power) + 0.002)
    for k, steps in enumerate(_CORNER_STEPS):
        bends, circle = _bends(even, _POINTS, steps), 2 * math.pi * steps / _POINTS
        least, most, spread, hollow = np.inf, -np.inf, 0.0, 0.0
        for i in range(_POINTS):
            bend = bends[i] / circle
            least, most = min(least, bend), max(most, bend)
            spread, hollow = spread + abs(bend - 1), hollow + max(-bend, 0.0)
        at = len(_LOBE_BANDS) - 1 + 4 * k
        out[at], out[at + 1] = math.asinh(least), math.asinh(most)
        out[at + 2], out[at + 3] = math.log(spread / _POINTS + 0.05), math.sqrt(hollow / _POINTS)


@inline
def _taper(curve: Floats, count: int, out: Floats) -> None:
    """The width near the two ends of an outline that lies along x: their sum and difference."""
    low, high = curve[0, :count].min(), curve[0, :count].max()
    for k, share in enumerate(_STATIONS):
        first = second = 0.0
        for x in (low + share * (high - low), high - share * (high - low)):
            first, second = second, 0.0
            for i in range(count):
                x0, x1 = curve[0, i], curve[0, i + 1]
                if (x0 < x) != (x1 < x):
                    y = curve[1, i] + (x - x0) / (x1 - x0) * (curve[1, i + 1] - curve[1, i])
                    second += y if x0 > x1 else -y
        out[2 * k], out[2 * k + 1] = (first + second) / 2, abs(first - second)


@kernel(
    reads("uint8", 1),
    reads("int64", 2),
    reads("float64", 1),
    reads("float32", 2),
    reads("float32", 3),
    writes("float64", 2),
    writes("uint8", 1),
    fastmath=VECTOR_SUMS,
)
def _measure(
    covers: Pixels,
    layout: Integers,
    scales_px: Floats,
    calipers: Floats,
    waves: Floats,
    values: Floats,
    depths: Pixels,
) -> None:
    room = _POINTS
    for k in range(len(layout)):
        room = max(room, _LONGEST_EDGE * (layout[k, 1] + layout[k, 2]) + _POINTS + _WRAP)
    curve, outer = np.empty((4, room), np.float32), np.empty((4, room), np.float32)
    even, rough = np.empty((4, room), np.float32), np.empty((len(_CHORDS), 3))
    for k, row in enumerate(values):
        first, width, size = layout[k, 0], layout[k, 2], layout[k, 1] * layout[k, 2]
        cover, walked = covers[first : first + size], np.zeros(size, np.uint8)
        deepest = _chamfer(cover, width, depths[first : first + size]) / DEPTH_UNITS
        rough[:], count, holes, below = 0, 0, 0, cover[width:]
        filled = x = y = xx = yy = xy = perimeter = hole_area = hole_x = hole_y = 0.0
        for i in range(len(below)):
            if not (below[i] > 127 >= cover[i]) or walked[i + width]:
                continue
            points = _trace(cover, width, i + width, walked, curve)
            moments = _inertia(curve, points)
            if moments[0] <= filled and moments[0] > -4:
                continue
            length, spaced = _space_evenly(curve, points, 0, even)
            _add_roughness(even, spaced, rough)
            if moments[0] > 0:
                filled, x, y, xx, yy, xy = moments
                curve, outer, count, perimeter = outer, curve, points, length
            else:
                holes, hole_area = holes + 1, hole_area - moments[0]
                hole_x, hole_y = hole_x - moments[0] * moments[1], hole_y - moments[0] * moments[2]
        if filled < 0.5:
            continue

        stretch = math.sqrt((xx - yy) ** 2 + 4 * xy * xy)
        long = math.sqrt(max(xx + yy + stretch, 0.01) / 2)
        short = math.sqrt(max(xx + yy - stretch, 0.01) / 2)
        longest, narrowest, girth, hull = _calipers(outer, count, calipers)
        roots = math.sqrt(max(filled - hole_area, 0.0)), math.sqrt(filled), math.hypot(long, short)
        for column, length in enumerate((longest, narrowest, *roots, girth, deepest)):
            row[column] = math.log(max(length, 0.5) * scales_px[k])
        row[7] = math.sqrt(hole_area / filled)
        for chord in range(len(_CHORDS)):
            seen = max(rough[chord, 0], 1.0)
            row[8 + 2 * chord] = math.log((rough[chord, 1] / seen) ** 2 + 0.02)
            row[9 + 2 * chord] = math.log(math.sqrt(rough[chord, 2] / seen) + 0.02)

        form = row[GEOMETRY:]
        form[0], form[1] = (
            math.log(long / short),
            math.log(girth**2 / (4 * math.pi * max(hull, 0.5))),
        )
        ellipse = abs(1 - filled / (4 * math.pi * long * short))
        for column, shortfall in enumerate((1 - filled / hull, perimeter / girth - 1, ellipse)):
            form[2 + column] = math.log(max(shortfall, 0.0) + 0.004)
        form[5] = math.log1p(holes)
        off_centre = math.hypot(hole_x - hole_area * x, hole_y - hole_area * y)
        form[6] = off_centre / (max(hole_area, 1.0) * long)
        angle = 0.5 * math.atan2(2 * xy, xx - yy)
        cos, sin = math.cos(angle), math.sin(angle)
        for i in range(count + 1):
            dx, dy = outer[0, i] - x, outer[1, i] - y
            outer[0, i] = (dx * cos + dy * sin) / (2 * long)
            outer[1, i] = (dy * cos - dx * sin) / (2 * short)
        _taper(outer, count, form[FORM - 2 * len(_STATIONS) :])
        _space_evenly(outer, count, _POINTS, even)
        _lobes_and_corners(even, waves, form[7:])
