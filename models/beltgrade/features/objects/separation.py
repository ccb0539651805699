"""Cutting blobs into objects, at necks and at the dark seams where two objects meet.

Each blob is flooded downwards from its thickest places. Two floods that meet at a narrow neck stay
apart. A bolt or a ring has no neck, and pieces that together are convex are joined again.
"""

import math

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.features.objects.blobs import (
    AREA,
    BOTTOM,
    COLUMNS,
    CONTRAST,
    LEFT,
    LEVEL,
    RIGHT,
    TOP,
)

_STRAIGHT, _DIAGONAL = 5, 7  # steps of the distance from the belt
_BELT, _BODY, _BORE, _UNSEEN = range(4)  # a bore is a round hole: solid only while cutting
_CONVEX = 0.968  # an area, as a share of its ellipse of inertia's; a rectangle has 0.955
_ELLIPTIC = 0.985  # the same, for what is larger than any single object in training
_CUT_GAIN = 0.015  # a cut must leave pieces that are this much more convex than the whole
_ROUND_HOLE = 0.93
_SMALLEST_HOLE = 0.01  # of an object's area; smaller ones are glints and pale spots
# The belt under an object is only a guess. In a pool of light, what shows through a bore differs
# from it, by up to this share of the object's contrast.
_LIT_BORE = 0.35
_SMALLEST_LIT_BORE = 0.1  # of the object's area
_SEAM_DEPTH = 0.05  # of the blob's contrast
_MOST_SEAMS = 0.09  # of a blob's pixels; with more, they are its own texture


def separate(
    differences: Integers,
    labels: Integers,
    blobs: Floats,
    limits: tuple[float, bool, float, float],
    most: int,
) -> Floats:
    """The objects' table. `labels` is rewritten, so that object k is k + 1: in a large frame, new
    images would cost more than the cutting. The work stops after `most`.

    `limits` are the widest neck that is cut, whether seams count, and the least and the largest
    area of one object.
    """
    neck, seams, least, largest = limits
    # Necks come first. A creased bean is then convex, and so is not cut along its crease.
    for by_seams in (False, True)[: 1 + seams]:
        table = np.empty((most, COLUMNS))
        count = _separate(differences, labels, blobs, neck, by_seams, least, largest, table)
        _keep_objects(labels.reshape(-1))
        blobs = table[:count]
        if count == most:
            break
    return blobs


@kernel(writes("int16", 1))
def _keep_objects(labels: Integers) -> None:
    """While blobs are being cut, objects have negative labels."""
    for at in range(len(labels)):
        labels[at] = np.int16(-min(labels[at], np.int16(0)))


@inline
def _add_run(moments: Floats, y: int, start: int, end: int) -> None:
    count = end - start
    xs = count * (start + end - 1) // 2
    squares = ((end - 1) * end * (2 * end - 1) - (start - 1) * start * (2 * start - 1)) // 6
    for k, total in enumerate((count, count * y, xs, count * y * y, squares, xs * y)):
        moments[k] += total


@inline
def _convexity(m: Floats) -> float:
    """1 for an ellipse, and less for any other shape."""
    y, x = m[1] / m[0], m[2] / m[0]
    yy, xx, xy = m[3] / m[0] - y * y + 1 / 12, m[4] / m[0] - x * x + 1 / 12, m[5] / m[0] - y * x
    return float(m[0] / (4 * math.pi * math.sqrt(yy * xx - xy * xy)))


@inline
def _root(parents: Integers, basin: int) -> int:
    while parents[basin] != basin:
        parents[basin] = parents[parents[basin]]
        basin = parents[basin]
    return basin


@inline
def _sort_holes(
    kinds: Pixels, image: Integers, width: int, level: float, least_hole: float, queue: Integers
) -> int:
    """Mark each gap as belt, as a bore, or as a part of the body that has the belt's colour.

    Returns how many holes are left.
    """
    moments, holes = np.empty(6), 0
    for seed in range(len(kinds)):
        if kinds[seed] != _UNSEEN:
            continue
        queue[0], kinds[seed], head, end = seed, _BELT, 0, 1
        while head < end:
            at, head = queue[head], head + 1
            for near in (at - 1, at + 1, at - width, at + width):
                if 0 <= near < len(kinds) and kinds[near] == _UNSEEN:
                    queue[end], kinds[near], end = near, _BELT, end + 1
        if not seed:  # the belt all round
            continue
        moments[:], bare = 0, 0
        for at in queue[:end]:
            _add_run(moments, at // width, at % width, at % width + 1)
            bare += image[at] < 0.6 * level
        kind = _BORE if _convexity(moments) > _ROUND_HOLE and end > 30 else _BELT
        is_hole = end >= least_hole and bare >= 0.35 * end
        holes += is_hole
        for at in queue[:end]:
            kinds[at] = kind if is_hole else _BODY
    return holes


@inline
def _pieces_less_holes(kinds: Pixels, width: int) -> int:
    """The Euler number of the body."""
    own, west, north, total = kinds[width + 1 :], kinds[width:], kinds[1:], np.int32(0)
    for i in range(len(own)):
        left, above = west[i] == _BODY, north[i] == _BODY
        change = np.int32(~left) - np.int32(above) + np.int32(left & above & (kinds[i] == _BODY))
        total += np.int32(change * np.int32(own[i] == _BODY))
    return int(total)


@inline
def _open_lit_bores(
    kinds: Pixels, image: Integers, width: int, level: float, area: float, queue: Integers
) -> None:
    """In a body that seems solid, make a bore of any large, round gap below this higher level."""
    bold, least = np.empty(len(kinds), np.uint8), np.uint16(level)
    for at in range(len(kinds)):
        bold[at] = _BODY if (kinds[at] == _BODY) & (image[at] > least) else _UNSEEN
    if _pieces_less_holes(bold, width) < 1:
        _sort_holes(bold, image, width, np.inf, _SMALLEST_LIT_BORE * area, queue)
        for at in range(len(kinds)):
            kinds[at] = _BORE if bold[at] == _BORE else kinds[at]


@inline
def _measure_depths(
    kinds: Pixels, image: Integers, width: int, seam: float, area: float, depths: Integers
) -> None:
    """Each pixel's distance from the belt or, if `seam` is not zero, from a valley so deep."""
    valleys = np.zeros(len(kinds), np.int32)
    first, count = 2 * width + 2, len(kinds) - 4 * width - 4
    for step in (2, 2 * width, 2 * width - 2, 2 * width + 2):
        before, own, after, out = (
            image[first - step :],
            image[first:],
            image[first + step :],
            valleys[first:],
        )
        for i in range(count if seam else 0):
            out[i] = max(out[i], np.int32(min(before[i], after[i])) - np.int32(own[i]))
    seams = 0
    for at in range(len(kinds)):
        in_seam = (valleys[at] > seam) & (kinds[at] == _BODY)
        depths[at], seams = 0 if kinds[at] == _BELT else 1 if in_seam else 30_000, seams + in_seam
    for at in range(len(kinds) if seams > _MOST_SEAMS * area else 0):
        depths[at] = 30_000 if depths[at] else 0
    rows = len(kinds) // width
    for sweep in (1, -1):
        for y in range(1, rows - 1) if sweep == 1 else range(rows - 2, 0, -1):
            line, last = depths[y * width + 1 :], depths[(y - sweep) * width :]
            # From the row before, which vectorises, and then along the row.
            for x in range(width - 2):
                corner = min(last[x], last[x + 2]) + np.int32(_DIAGONAL)
                line[x] = min(line[x], corner, last[x + 1] + np.int32(_STRAIGHT))
            depth = np.int32(0)
            for x in range(width - 2) if sweep == 1 else range(width - 3, -1, -1):
                depth = line[np.uint64(x)] = min(line[np.uint64(x)], np.int32(depth + _STRAIGHT))


@inline
def _flood(
    depths: Integers, width: int, neck: float, order: Integers, basins: Integers
) -> Integers:
    """Give each pixel a basin, from 1 up. Returns the basins' parents."""
    deepest = depths.max()
    starts = np.zeros(deepest + 2, np.int64)
    for depth in depths:
        if depth:
            starts[deepest - depth + 1] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    solid = starts[deepest]
    for at in range(len(depths)):
        basins[at] = 0
        if depths[at]:
            order[starts[deepest - depths[at]]] = at
            starts[deepest - depths[at]] += 1
    parents, peaks, count = np.zeros(solid + 1, np.int64), np.empty(solid + 1, np.int64), 0
    for at in order[:solid]:
        own, steepest, depth = 0, -1, depths[at]
        around = (-1, 1, -width, width, -width - 1, -width + 1, width - 1, width + 1)
        # Nearly every pixel borders one basin only, which needs no branches to see.
        highest, lowest = np.uint32(0), np.uint32(2**32 - 1)
        for step in around:
            other = basins[np.uint64(at + step)]
            highest, lowest = max(highest, np.uint32(other)), min(lowest, np.uint32(other - 1))
        if highest == lowest + 1:
            basins[at] = highest
            continue
        for step in around:
            if not basins[at + step]:
                continue
            other = basins[at + step]
            if own and other != own:
                own, other = _root(parents, own), _root(parents, other)
                lower = min(peaks[own], peaks[other])
                if own != other and (depth >= neck * lower or lower - depth < _STRAIGHT):
                    # Basins are numbered from the deepest, which therefore stays the root.
                    parents[max(own, other)] = own = other = min(own, other)
            if depths[at + step] > steepest:
                own, steepest = other, depths[at + step]
        if not own:
            own = count = count + 1
            parents[own], peaks[own] = own, depth
        basins[at] = _root(parents, own)
    return parents[: count + 1]


@inline
def _rejoin(
    basins: Integers, width: int, parents: Integers, least_area: float, largest_area: float
) -> None:
    """Join crumbs to a neighbour, and pieces that together make one convex object."""
    moments, both = np.zeros((len(parents), 6)), np.empty(6)
    for y in range(len(basins) // width):
        line, end = basins[y * width : (y + 1) * width], 0
        while end < width:
            start, basin = end, line[np.uint64(end)]
            while end < width and line[np.uint64(end)] == basin:
                end += 1
            if basin:
                root = _root(parents, basin)
                for x in range(start, end):
                    line[np.uint64(x)] = root
                _add_run(moments[root], y, start, end)
    if moments[1, 0] == moments[:, 0].sum():
        return  # one piece
    for at in range(len(basins) - width):
        if not basins[at]:
            continue
        for near in (at + 1, at + width):
            if basins[near] and basins[at] != basins[near]:
                a, b = _root(parents, basins[at]), _root(parents, basins[near])
                if a == b:
                    continue
                for k in range(6):
                    both[k] = moments[a, k] + moments[b, k]
                apart = moments[a, 0] * _convexity(moments[a]) + moments[b, 0] * _convexity(
                    moments[b]
                )
                enough = min(
                    apart / both[0] - _CUT_GAIN, _CONVEX if both[0] <= largest_area else _ELLIPTIC
                )
                if min(moments[a, 0], moments[b, 0]) < least_area or _convexity(both) > enough:
                    parents[b] = a
                    for k in range(6):
                        moments[a, k] = both[k]
    both[:], apart = 0, 0.0
    for basin in range(1, len(parents)):
        if parents[basin] == basin:
            apart += moments[basin, 0] * _convexity(moments[basin])
            for k in range(6):
                both[k] += moments[basin, k]
    if _convexity(both) > apart / both[0] - _CUT_GAIN:
        parents[1:] = 1


@inline
def _read_row(labels: Integers, number: int, y: int, kinds: Pixels, moments: Floats) -> None:
    """Mark one row of a blob's box. One that lay in a filled hole has lost its label."""
    count = xs = squares = np.int64(0)
    for x in range(len(kinds)):
        inside = np.int64(labels[x] == number)
        kinds[x] = _BODY if inside else _UNSEEN
        count, xs, squares = count + inside, xs + inside * x, squares + inside * x * x
    for k, total in enumerate((count, count * y, xs, count * y * y, squares, xs * y)):
        moments[k] += total


@inline
def _keep_whole(labels: Integers, blob: Floats, number: int, row: Floats, index: int) -> None:
    for column in range(len(blob)):
        row[column] = blob[column]
    for y in range(int(blob[TOP]), int(blob[BOTTOM])):
        line = labels[y, int(blob[LEFT]) : int(blob[RIGHT])]
        for x in range(len(line)):
            line[x] = np.int16(-1 - index) if line[x] == number else line[x]


@kernel(
    reads("uint16", 2),
    writes("int16", 2),
    reads("float64", 2),
    "float64",
    "boolean",
    "float64",
    "float64",
    writes("float64", 2),
)
def _separate(
    differences: Integers,
    labels: Integers,
    blobs: Floats,
    neck: float,
    seams: bool,
    least_area: float,
    largest_area: float,
    table: Floats,
) -> int:
    count, moments = 0, np.empty(6)
    for number, blob in enumerate(blobs):
        top, left = int(blob[TOP]) - 2, int(blob[LEFT]) - 2
        height, width = int(blob[BOTTOM]) + 2 - top, int(blob[RIGHT]) + 2 - left
        size = height * width
        kinds, moments[:] = np.empty(size, np.uint8), 0
        for y in range(height):
            own = labels[top + y, left:]
            _read_row(own, number + 1, y, kinds[y * width : (y + 1) * width], moments)
        area = moments[0]
        if area < least_area:
            continue
        convex = _CONVEX if area <= largest_area else _ELLIPTIC
        is_suspect = neck and area >= 2 * least_area and _convexity(moments) < convex
        if seams and not is_suspect and count < len(table):  # the turn for necks has finished it
            _keep_whole(labels, blob, number + 1, table[count], count)
            count += 1
            continue
        image, queue = np.empty(size, np.uint16), np.empty(size, np.int32)
        basins = np.empty(size, np.int32)
        for y in range(height):
            values, out = differences[top + y, left:], image[y * width :]
            for x in range(width):
                out[x] = values[x]
        holes, single = 0, min(area, largest_area)
        if _pieces_less_holes(kinds, width) < 1:
            holes = _sort_holes(kinds, image, width, blob[LEVEL], _SMALLEST_HOLE * single, queue)
        if not holes:
            _open_lit_bores(kinds, image, width, _LIT_BORE * blob[CONTRAST], single, queue)
        for at in range(size):
            kinds[at] = _BELT if kinds[at] == _UNSEEN else kinds[at]
            basins[at] = kinds[at] != _BELT
        parents: Integers = np.arange(2)
        if is_suspect:
            depths, seam = np.empty(size, np.int32), seams * _SEAM_DEPTH * blob[CONTRAST]
            _measure_depths(kinds, image, width, seam, area, depths)
            parents = _flood(depths, width, neck, queue, basins)
            _rejoin(basins, width, parents, least_area, largest_area)

        numbers = np.zeros(len(parents), np.int64)
        for y in range(2, height - 2):
            owners, line = labels[top + y, left:], basins[y * width : (y + 1) * width]
            body = kinds[y * width :]
            for x in range(width):
                line[x] = line[x] if (body[x] == _BODY) & (owners[x] >= 0) else 0
            end = 0
            while end < width:  # a run of one basin at a time
                start, basin = end, line[np.uint64(end)]
                while end < width and line[np.uint64(end)] == basin:
                    end += 1
                if not basin:
                    continue
                root = _root(parents, basin)
                if not numbers[root]:
                    if count == len(table):
                        return count
                    for column in range(len(blob)):
                        table[count, column] = blob[column]
                    table[count, TOP], table[count, LEFT] = top + y, left + start
                    table[count, RIGHT] = table[count, AREA] = 0
                    numbers[root] = count = count + 1
                k = numbers[root] - 1
                for x in range(start, end):
                    owners[np.uint64(x)] = -1 - k
                table[k, BOTTOM], table[k, AREA] = top + y + 1, table[k, AREA] + end - start
                table[k, LEFT] = min(table[k, LEFT], left + start)
                table[k, RIGHT] = max(table[k, RIGHT], left + end)
    return count
