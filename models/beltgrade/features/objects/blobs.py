"""Outlining whatever differs from the belt. A blob is one object, or several that touch."""

import math

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.features.objects.background import BORDER, LARGEST_DIFFERENCE

# The columns of a table of blobs or objects. Boxes are in the bordered image, and end exclusive.
TOP, LEFT, BOTTOM, RIGHT, AREA, LEVEL, CONTRAST, BLOB = range(8)
INSET, BLUR_SHARE = 8, 9  # how far inside the outline the true edge lies, and the area between
COLUMNS = 10

_LEVELS, _LEVEL_RATIO = 36, 1.15  # where an outline may lie, upwards from the floor
_LOWEST, _HIGHEST = 0.25, 0.7  # and as shares of the blob's contrast
# Shadows and pools of light fade gradually. Across two pixels, an object's edge rises by at least
# these shares of the floor and of the outline's level.
_EDGE_OF_FLOOR, _EDGE_OF_LEVEL = 0.5, 0.2
# A faint blob is the belt's own texture if it is ragged, and its shading if it lies along the edge.
_FAINT = 2.2  # contrast, in floors
_RAGGED = 40  # outline squared, over area; a disc has 10, and a washer about 30
_THICK = 3.5  # area over outline, in pixels; a strip has half of its width
_BARE = 0.55  # of the outline's level
_MOST_CONTACT = 0.3  # a faint area that hugs an object for more of its outline is that one's shadow
_PEAK = 1.5
_FRESH, _LEFT_OVER, _QUEUED, _DONE = range(4)


def find_blobs(
    differences: Integers, floor: int, least_area: int, most: int
) -> tuple[Integers, Floats]:
    """An image in which blob k is k + 1, and their table. The search stops after `most`."""
    labels, table = np.zeros(differences.shape, np.int16), np.empty((most, COLUMNS))
    flat, stride = differences.reshape(-1), differences.shape[1]
    return labels, table[: _find(flat, stride, floor, least_area, labels.reshape(-1), table)]


@inline
def _contrast(areas: Floats, floor: int, lowest: int) -> float:
    """The difference that three in ten exceed, of the pixels above the level numbered `lowest`."""
    above, level = areas[lowest + 1 :].sum(), floor * _LEVEL_RATIO**lowest
    wanted = 0.3 * above
    for k in range(lowest + 1, _LEVELS):
        above, level = above - areas[k], level * _LEVEL_RATIO
        if above <= wanted:
            return float(level / _LEVEL_RATIO ** ((wanted - above) / areas[k]))
    return 0.0


@inline
def _is_set_off(image: Integers, stride: int, pixels: Integers, level: float) -> bool:
    """Whether bare belt lies just outside the outline. Noise makes that of shading sharp too."""
    probes = bare = 0
    for at in pixels:
        for out in (1, -1, stride, -stride):
            if image[at + out] <= level < image[at]:
                probes, bare = probes + 1, bare + (image[at + BORDER * out] < _BARE * level)
    return 3 * bare > probes


@inline
def _choose_level(
    image: Integers, stride: int, pixels: Integers, floor: int, ranks: Pixels, sums: Floats
) -> tuple[float, float]:
    """LEVEL and CONTRAST. The level is zero if no outline is sharp.

    Too low a level runs out into the shadow, where the outline is soft. Too high a level loses an
    object's paler areas. So levels are judged by sharpness and size together.
    """
    sums[:] = 0
    areas, crossings, slopes, merits = sums[0], sums[1], sums[2], sums[3]
    at_edge = False
    for at in pixels:
        west, east = np.int64(image[np.uint64(at - 1)]), np.int64(image[np.uint64(at + 1)])
        north = np.int64(image[np.uint64(at - stride)])
        south = np.int64(image[np.uint64(at + stride)])
        own, lowest = ranks[image[np.uint64(at)]], ranks[np.uint64(min(west, east, north, south))]
        areas[own] += 1
        if lowest < own:  # the outline passes here at each level between the two
            slope = math.sqrt((east - west) ** 2 + (south - north) ** 2)
            if not min(west, east, north, south):  # the frame's edge, which is not the blob's
                at_edge = True
                continue
            crossings[lowest], crossings[own] = crossings[lowest] + 1, crossings[own] - 1
            slopes[lowest], slopes[own] = slopes[lowest] + slope, slopes[own] - slope
    above, contrast, level = float(len(pixels)), _contrast(areas, floor, 0), float(floor)
    crossed = slope = 0.0
    for k in range(_LEVELS):
        above, crossed, slope = above - areas[k], crossed + crossings[k], slope + slopes[k]
        mean = slope / max(crossed, 1.0)
        if mean >= max(_EDGE_OF_FLOOR * floor, _EDGE_OF_LEVEL * level):
            merits[k] = mean * above
        level *= _LEVEL_RATIO
    best, level = -1, float(floor)
    for k in range(_LEVELS - 1):
        # In a wide shadow the first sharp outline is above the usual range, so the contrast was
        # the shadow's.
        if best < 0 and merits[k] and level > _HIGHEST * contrast:
            contrast = _contrast(areas, floor, k)
        allowed = level >= _LOWEST * contrast and (best < 0 or level <= _HIGHEST * contrast)
        if allowed and merits[k] > (0 if best < 0 else merits[best]):
            best = k
        level *= _LEVEL_RATIO
    if best < 0:
        return 0.0, 0.0
    outline, area = crossings[: best + 1].sum(), areas[best + 1 :].sum()
    ragged, level = outline**2 > _RAGGED * area, floor * _LEVEL_RATIO**best
    if contrast < _FAINT * floor and (ragged or at_edge):
        # Faint objects that touch are ragged too, but they are thicker than texture.
        thick = ragged and area >= _THICK * outline
        if not (thick and _is_set_off(image, stride, pixels, level)):
            return 0.0, 0.0
    shift = 0.0  # to the top of a parabola, so that sizes do not move in steps
    if best and merits[best] > max(merits[best - 1], merits[best + 1]):
        before, after = merits[best - 1], merits[best + 1]
        shift = 0.5 * (after - before) / (2 * merits[best] - before - after)
    level = floor * _LEVEL_RATIO ** (best + shift)
    return level, max(contrast, level / _HIGHEST)


@inline
def _measure_blur(image: Integers, stride: int, pixels: Integers, row: Floats) -> None:
    """Fill in INSET and BLUR_SHARE. The outline keeps fine detail, but also some blur.

    The true edge is halfway up each place's own rise, so a pale half or a shadow does not move it.
    """
    level, between, length = row[LEVEL], 0.0, 1e-9
    for at in pixels:
        across = min(image[np.uint64(at - 1)], image[np.uint64(at + 1)])
        if min(across, image[np.uint64(at - stride)], image[np.uint64(at + stride)]) > level:
            continue
        for out in (1, -1, stride, -stride):
            outer, own = np.float64(image[at + out]), np.float64(image[at])
            if outer > level or not outer:  # zero is the frame's edge
                continue
            side = stride + 1 - abs(out)
            inner, deep = np.float64(image[at - out]), np.float64(image[at - 2 * out])
            rise, tilt = inner - outer, np.float64(image[at + side]) - np.float64(image[at - side])
            if rise <= abs(tilt):  # this stretch of the outline is measured the other way
                continue
            half = (min(outer, np.float64(image[at + 2 * out])) + max(own, inner, deep)) / 2
            if half <= own:
                edge = max((half - own) / (own - outer), -1.0)
            elif half <= inner:
                edge = (half - own) / (inner - own)
            else:
                edge = 1 + (half - inner) / (deep - inner)
            between += edge + (own - level) / (own - outer)
            length += math.hypot(rise, tilt) / rise
    row[INSET], row[BLUR_SHARE] = between / length, min(between / len(pixels), 0.5)


@inline
def _fill(
    image: Integers, stride: int, level: int, marks: Pixels, old: int, new: int, queue: Integers
) -> int:
    """Mark and queue all that is joined to queue[0] above a level. Returns how many that is.

    It takes a whole run of a row at a time, which spares most of the branches.
    """
    head = end = 0
    first, stop = np.int64(queue[0]), np.int64(queue[0]) + 1
    while True:
        # The first turn looks at the seed, and each later one above and below a queued run.
        for down in (-stride, stride):
            at, until = (first + down, stop + down) if end else (first, stop)
            while at < until:
                if image[np.uint64(at)] > level and marks[np.uint64(at)] == old:
                    while image[np.uint64(at - 1)] > level and marks[np.uint64(at - 1)] == old:
                        at -= 1
                    while image[np.uint64(at)] > level and marks[np.uint64(at)] == old:
                        queue[np.uint64(end)], marks[np.uint64(at)] = at, new
                        at, end = at + 1, end + 1
                at += 1
        if head == end:
            return end
        first, head = np.int64(queue[head]), head + 1
        stop = first + 1
        while head < end and queue[np.uint64(head)] == stop:
            head, stop = head + 1, stop + 1


@inline
def _label_piece(
    image: Integers, stride: int, pixels: Integers, number: int, labels: Integers, row: Floats
) -> float:
    """Also fills in the row's box and area. Returns its mean difference."""
    total, first, last, left, right, before = 0, pixels[0], pixels[0], stride, 0, -2
    for at in pixels:
        first, last, total = min(first, at), max(last, at), total + image[np.uint64(at)]
        labels[np.uint64(at)] = number
        if at != before + 1:
            left, right = min(left, at % stride), max(right, max(before, 0) % stride)
        before = at
    row[TOP], row[BOTTOM] = first // stride, last // stride + 1
    row[LEFT], row[RIGHT], row[AREA] = left, max(right, before % stride) + 1, len(pixels)
    return total / len(pixels)


@inline
def _count_rim(
    image: Integers, stride: int, floor: int, marks: Pixels, pixels: Integers
) -> tuple[int, int]:
    """How much of an area's outline borders belt, and how much a blob that is done."""
    free = contact = 0
    for at in pixels:
        for near in (at - 1, at + 1, at - stride, at + stride):
            bare = image[np.uint64(near)] <= floor
            free, contact = free + bare, contact + (~bare & (marks[np.uint64(near)] == _DONE))
    return free, contact


@inline
def _is_beside(labels: Integers, stride: int, at: int) -> bool:
    """Whether a pixel lies in the blurred edge of a blob."""
    for reach in range(1, BORDER + 1):
        for step in (1, stride, stride - 1, stride + 1):
            if labels[np.uint64(at - reach * step)] | labels[np.uint64(at + reach * step)]:
                return True
    return False


@kernel(reads("uint16", 1), "int64", "int64", "int64", writes("int16", 1), writes("float64", 2))
def _find(
    image: Integers, stride: int, floor: int, least_area: int, labels: Integers, table: Floats
) -> int:
    ranks = np.empty(LARGEST_DIFFERENCE + 1, np.uint8)  # how many levels lie below a difference
    start = 0
    for rank in range(_LEVELS):
        stop = min(int(floor * _LEVEL_RATIO**rank) + 1, len(ranks))
        ranks[start : stop if rank < _LEVELS - 1 else len(ranks)], start = rank, stop
    marks, sums = np.zeros(len(image), np.uint8), np.empty((4, _LEVELS))
    queue, piece = np.empty(len(image), np.int32), np.empty(len(image), np.int32)
    count = left_over = 0
    # The second turn finds faint objects that lay below the outline of a bold neighbour.
    for turn in (_FRESH, _LEFT_OVER):
        for y in range(0, len(image) // stride if turn == _FRESH or left_over else 0, 2):
            line = image[y * stride : (y + 1) * stride]
            for x in range(0, stride, 2):
                if line[np.uint64(x)] <= floor or marks[y * stride + x] != turn:
                    continue
                queue[0] = y * stride + x
                end = _fill(image, stride, floor, marks, turn, _QUEUED, queue)
                pixels, level, contrast, outlined = queue[:end], 0.0, 0.0, 0.0
                free = contact = 0  # a fresh area touches no other
                if turn == _LEFT_OVER:
                    free, contact = _count_rim(image, stride, floor, marks, pixels)
                if end >= least_area and contact <= _MOST_CONTACT * (free + contact):
                    level, contrast = _choose_level(image, stride, pixels, floor, ranks, sums)
                for at in pixels[: end if level else 0]:
                    if marks[np.uint64(at)] == _QUEUED and image[np.uint64(at)] > level:
                        if count == len(table):
                            return count
                        row, piece[0] = table[count], at
                        row[LEVEL], row[CONTRAST], row[BLOB] = level, contrast, count
                        own = piece[
                            : _fill(image, stride, int(level), marks, _QUEUED, _DONE, piece)
                        ]
                        mean = _label_piece(image, stride, own, count + 1, labels, row)
                        # Only the peak of a fainter object, which the second turn finds whole.
                        peak = mean < _PEAK * level and level > 2 * floor and 3 * row[AREA] < end
                        if row[AREA] >= least_area and not (peak and turn == _FRESH):
                            _measure_blur(image, stride, own, row)
                            count, outlined = count + 1, outlined + row[AREA]
                        else:
                            for speck in own:
                                labels[speck] = 0
                again = turn == _FRESH and level > 0 and end - outlined >= least_area
                if again:
                    free = _count_rim(image, stride, floor, marks, pixels)[0]
                    again = end - outlined >= least_area + 1.5 * free
                for at in pixels:
                    marks[np.uint64(at)] = _DONE
                    if again and not labels[np.uint64(at)] and not _is_beside(labels, stride, at):
                        marks[at], left_over = _LEFT_OVER, left_over + 1
    return count
