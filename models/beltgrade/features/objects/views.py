"""Many objects, each cropped and turned, packed so that one kernel call can measure them all."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.features.objects.background import BORDER
from beltgrade.features.objects.blobs import (
    BLUR_SHARE,
    BOTTOM,
    CONTRAST,
    INSET,
    LEFT,
    LEVEL,
    RIGHT,
    TOP,
)
from beltgrade.features.objects.outlines import BEYOND, measure_outlines
from beltgrade.features.parts.view import PartView

if TYPE_CHECKING:
    from beltgrade.features.objects.finder import Objects

_MARGIN = 2
_MOST_PIXELS = 160**2  # a larger view is shrunk, so that no object takes long
# The columns of a table of changes to views. All zeros change nothing.
_TURN, _MIRROR, _ZOOM, _SHIFT, _OUTLINE, _CUT_ANGLE, _CUT_SHARE, _GAINS = range(8)
_WHOLE_VIEWS, _CUT_VIEWS = 4, 4
# How far an object's looks stray with its height, the lamp and the threshold (standard deviations).
_ZOOM_SPREAD, _GAIN_SPREAD, _TINT_SPREAD, _OUTLINE_SPREAD = 0.015, 0.05, 0.015, 0.06
_LOST_TO_A_CUT = (0.1, 0.8)


@dataclass(frozen=True, eq=False)
class Views:
    pixels: Pixels  # (channels, all the views' pixels)
    covers: Pixels  # 128 or more on the object, BEYOND outside the frame, and otherwise belt
    layout: Integers  # (n, 3): each view's first pixel, height and width
    belts: Floats  # (n, channels)
    scales_px: Floats  # pixels of the frame along one pixel of each view
    blurs: Floats  # (n, 2): the width in pixels, and the share of the area, that are only blur

    def __len__(self) -> int:
        return len(self.layout)

    @classmethod
    def of(cls, view: PartView) -> Self:
        """Pack one view, with a margin."""
        margin = ((_MARGIN, _MARGIN),) * 2
        cover = np.pad(np.maximum(view.cover, BEYOND + 1), margin)
        ys, xs = (np.arange(side, dtype=float) - _MARGIN for side in cover.shape)
        cover[~view.is_clear_of_cuts(ys[:, None], xs) & (cover < 128)] = BEYOND
        image = view.grey()[None] if view.colour is None else view.colour.transpose(2, 0, 1)
        pixels = np.ascontiguousarray(np.pad(image, ((0, 0), *margin))).reshape(len(image), -1)
        layout = np.array([(0, *cover.shape)])
        return cls(
            pixels,
            cover.ravel(),
            layout,
            view.belt[None].astype(float),
            np.ones(1),
            np.zeros((1, 2)),
        )

    def cover_of(self, index: int) -> Pixels:
        first, height, width = self.layout[index]
        return self.covers[first : first + height * width].reshape(height, width)

    def view(self, index: int) -> PartView:
        """One view, for blocks that measure one at a time."""
        cover, first = self.cover_of(index), self.layout[index, 0]
        pixels = self.pixels[:, first : first + cover.size].T.reshape(*cover.shape, -1)
        image = pixels if len(self.pixels) == 3 else pixels[..., 0]
        return PartView(image, cover, self.belts[index], np.empty((0, 3)))

    @cached_property
    def outlines(self) -> tuple[Floats, Pixels]:
        """What `measure_outlines` gives."""
        return measure_outlines(self.covers, self.layout, self.scales_px)

    @property
    def sizes_px(self) -> Floats:
        """(n, 3): the longest and the narrowest width between calipers, and the area less holes."""
        return _sizes(self.outlines[0], self.blurs)


@kernel(reads("float64", 2), reads("float64", 2))
def _sizes(outlines: Floats, blurs: Floats) -> Floats:
    sizes = np.empty((len(outlines), 3))
    for k in range(len(sizes)):
        for side in range(2):
            sizes[k, side] = max(math.exp(outlines[k, side]) - blurs[k, 0], 0.5)
        sizes[k, 2] = math.exp(2 * outlines[k, 2]) * (1 - blurs[k, 1])
    return sizes


def random_changes(seed: int) -> Floats:
    """Views that are flipped, turned, rescaled and relit a little. The last are also cut off."""
    rng, count = np.random.default_rng(seed), _WHOLE_VIEWS + _CUT_VIEWS
    changes = np.zeros((count, _GAINS + 3))
    changes[:, _TURN] = math.pi * (np.arange(count) % 2) + rng.normal(0, 0.05, count)
    changes[:, _MIRROR] = np.arange(count) % 4 >= 2
    changes[:, _ZOOM] = rng.normal(0, _ZOOM_SPREAD, count)
    changes[:, _SHIFT] = rng.uniform(0, 1, count)
    changes[:, _OUTLINE] = rng.normal(0, _OUTLINE_SPREAD, count)
    changes[:, _GAINS:] = rng.normal(0, _GAIN_SPREAD, (count, 1))
    changes[:, _GAINS:] += rng.normal(0, _TINT_SPREAD, (count, 3))
    changes[_WHOLE_VIEWS:, _CUT_ANGLE] = rng.uniform(0, 2 * math.pi, _CUT_VIEWS)
    changes[_WHOLE_VIEWS:, _CUT_SHARE] = rng.uniform(*_LOST_TO_A_CUT, _CUT_VIEWS)
    return changes


def render(objects: "Objects", indices: Integers | slice, changes: Floats | None = None) -> Views:
    """A view of each of these objects, with a row of `changes` for each."""
    table, numbers = objects.table[indices], objects.numbers[indices]
    count, channels, belts = len(table), len(objects.planes), objects.belts[indices].copy()
    changes = np.zeros((count, _GAINS + 3)) if changes is None else changes
    layout, maps = np.empty((count, 3), np.int64), np.empty((count, 9))
    scales_px = np.empty(count)
    total = _frame_views(objects.labels, numbers, table, changes, layout, maps, scales_px)
    views = Views(
        np.empty((channels, total), np.uint8),
        np.empty(total, np.uint8),
        layout,
        belts,
        scales_px * objects.step,
        table[:, INSET : BLUR_SHARE + 1] * np.array((2.0 * objects.step, 1.0)),
    )
    images = objects.planes, objects.differences, objects.labels, np.array(objects.inner)
    _sample(*images, numbers, table, changes, layout, maps, views.pixels, views.covers, belts)
    return views


@inline
def _row_ends(labels: Integers, number: int, row: Floats) -> tuple[Floats, float, float, float]:
    """The (y, x) of both ends of each of an object's rows, its centroid, and its long axis."""
    top, left, right = int(row[TOP]), int(row[LEFT]), int(row[RIGHT])
    ends = np.empty((2 * (int(row[BOTTOM]) - top), 2))
    area = sy = sx = syy = sxx = sxy = count = 0
    for y in range(len(ends) // 2):
        line = labels[top + y, left:right]
        filled, xs, squares, first, last = 0, 0, 0, len(line), 0
        for x in range(len(line)):
            if line[x] == number:
                filled, xs, squares, first, last = (
                    filled + 1,
                    xs + x,
                    squares + x * x,
                    min(first, x),
                    x,
                )
        if filled:
            ends[count, 0] = ends[count + 1, 0] = top + y
            ends[count, 1], ends[count + 1, 1], count = left + first, left + last, count + 2
            area, sy, sx = area + filled, sy + filled * y, sx + xs
            syy, sxx, sxy = syy + filled * y * y, sxx + squares, sxy + xs * y
    cy, cx = sy / area, sx / area
    angle = 0.5 * math.atan2(2 * (sxy - sx * cy), (sxx - sx * cx) - (syy - sy * cy))
    return ends[:count], top + cy, left + cx, angle


@inline
def _reach(ends: Floats, y: float, x: float, down: float, across: float) -> tuple[float, float]:
    low, high = np.inf, -np.inf
    for k in range(len(ends)):
        along = (ends[k, 0] - y) * down + (ends[k, 1] - x) * across
        low, high = min(low, along), max(high, along)
    return low, high


@kernel(
    reads("int16", 2),
    reads("int64", 1),
    *[reads("float64", 2)] * 2,
    writes("int64", 2),
    writes("float64", 2),
    writes("float64", 1),
)
def _frame_views(
    labels: Integers,
    numbers: Integers,
    table: Floats,
    changes: Floats,
    layout: Integers,
    maps: Floats,
    scales: Floats,
) -> int:
    """Size each view. Its map gives the source's y and x from (y, x, 1), then a cut from those."""
    total = 0
    for k, change in enumerate(changes):
        ends, y, x, angle = _row_ends(labels, numbers[k], table[k])
        low, high = _reach(ends, y, x, math.sin(angle), math.cos(angle))
        angle += change[_TURN] + (math.pi if -low > high else 0.0)
        sin, cos, flip = math.sin(angle), math.cos(angle), 1 - 2 * change[_MIRROR]
        left, right = _reach(ends, y, x, sin, cos)
        top, bottom = _reach(ends, y, x, flip * cos, -flip * sin)
        scales[k] = max(math.sqrt((right - left) * (bottom - top) / _MOST_PIXELS), 1.0)
        pitch = scales[k] * math.exp(-change[_ZOOM])
        margin = _MARGIN + 0.3 * change[_SHIFT]
        height = math.ceil((bottom - top) / pitch + 2 * margin + 0.5)
        width = math.ceil((right - left) / pitch + 2 * margin + 0.5)
        top, left = top - margin * pitch, left - margin * pitch
        down, across = math.sin(change[_CUT_ANGLE]), math.cos(change[_CUT_ANGLE])
        low, high = _reach(ends, 0.0, 0.0, down, across)
        cut = low + change[_CUT_SHARE] * (high - low) if change[_CUT_SHARE] else -1e9
        by_y = flip * cos * pitch, sin * pitch, y + top * flip * cos + left * sin
        by_x = -flip * sin * pitch, cos * pitch, x - top * flip * sin + left * cos
        for column, value in enumerate((*by_y, *by_x, down, across, cut)):
            maps[k, column] = value
        layout[k, 0], layout[k, 1], layout[k, 2] = total, height, width
        total += height * width
    return total


@inline
def _cover_box(differences: Integers, labels: Integers, number: int, row: Floats) -> Pixels:
    """The object's cover in its box and one pixel more. Grey values place the outline."""
    top, left = int(row[TOP]) - 2, int(row[LEFT]) - 2
    cover = np.zeros((int(row[BOTTOM]) + 2 - top, int(row[RIGHT]) + 2 - left), np.uint8)
    gain = np.float32(180 / row[CONTRAST])
    offset = np.float32(128 - row[LEVEL] * gain)
    for y in range(1, len(cover) - 1):
        values, owners, out = (
            differences[top + y, left + 1 :],
            labels[top + y, left + 1 :],
            cover[y, 1:],
        )
        for x in range(len(out) - 1):
            value = min(max(int(np.int32(np.float32(values[x]) * gain + offset)), 0), 255)
            # A filled hole lies below the level, and a neighbour or a speck above it.
            own = value if value >= 127 else 200
            out[x] = own if owners[x] == number else value if value < 128 else 55
    return cover


@inline
def _blend(source: Pixels, stride: int, vs: Integers, us: Integers, gain: int, out: Pixels) -> None:
    """Sample a flat image bilinearly. Places and the gain are in 256ths."""
    for i in range(len(out)):
        down, across = vs[i] & 255, us[i] & 255
        # Unsigned indices spare numba its check for negative ones.
        at, below = np.uint64((vs[i] >> 8) * stride + (us[i] >> 8)), np.uint64(stride)
        upper = source[at] * (256 - across) + source[at + np.uint64(1)] * across
        lower = source[at + below] * (256 - across) + source[at + below + np.uint64(1)] * across
        out[i] = min(((upper * (256 - down) + lower * down) * gain + (1 << 23)) >> 24, 255)


@kernel(
    reads("uint8", 3),
    reads("uint16", 2),
    reads("int16", 2),
    *[reads("int64", 1)] * 2,
    *[reads("float64", 2)] * 2,
    reads("int64", 2),
    reads("float64", 2),
    writes("uint8", 2),
    writes("uint8", 1),
    writes("float64", 2),
)
def _sample(
    planes: Pixels,
    differences: Integers,
    labels: Integers,
    inner: Integers,
    numbers: Integers,
    table: Floats,
    changes: Floats,
    layout: Integers,
    maps: Floats,
    pixels: Pixels,
    covers: Pixels,
    belts: Floats,
) -> None:
    channels, rows, columns = planes.shape
    for k, (row, to) in enumerate(zip(table, maps)):  # noqa: B905 - numba's zip has no `strict`
        first, height, width = layout[k, 0], layout[k, 1], layout[k, 2]
        size = height * width
        ys, xs = np.empty(size, np.float32), np.empty(size, np.float32)
        vs, us = np.empty(size, np.int32), np.empty(size, np.int32)
        for y in range(height):
            line_ys, line_xs = ys[y * width :], xs[y * width :]
            for x in range(width):
                line_ys[x] = to[0] * y + to[2] + to[1] * x
                line_xs[x] = to[3] * y + to[5] + to[4] * x
        box = _cover_box(differences, labels, numbers[k], row)
        cover = covers[first : first + size]
        for source in range(2):  # the cover's box, then the frame
            top, left = (
                (row[TOP] - 2, row[LEFT] - 2) if source == 0 else (BORDER + 0.0, BORDER + 0.0)
            )
            tall, wide = box.shape if source == 0 else (rows, columns)
            for places, fine, origin, side in ((vs, ys, top, tall), (us, xs, left, wide)):
                start, end = np.float32(origin), np.float32(256 * (side - 1) - 1)
                for i in range(size):
                    place = (fine[i] - start) * np.float32(256) + np.float32(0.5)
                    places[i] = np.int32(min(max(place, np.float32(0)), end))
            for channel in range(1 if source == 0 else channels):
                gain = math.exp(changes[k, _OUTLINE if source == 0 else _GAINS + channel])
                image = box.reshape(-1) if source == 0 else planes[channel].reshape(-1)
                out = cover if source == 0 else pixels[channel, first : first + size]
                _blend(image, wide, vs, us, int(256 * gain), out)
                belts[k, channel] *= 1.0 if source == 0 else gain
        low_y, low_x = np.float32(inner[0] + BORDER - 0.5), np.float32(inner[1] + BORDER - 0.5)
        high_y, high_x = np.float32(inner[2] + BORDER - 0.5), np.float32(inner[3] + BORDER - 0.5)
        down, across, cut = np.float32(to[6]), np.float32(to[7]), np.float32(to[8])
        for i in range(size):
            seen = (low_y < ys[i]) & (ys[i] < high_y) & (low_x < xs[i]) & (xs[i] < high_x)
            seen &= ys[i] * down + xs[i] * across > cut
            cover[i] = max(cover[i], BEYOND + 1) if seen else BEYOND
        for y in range(height):  # whatever the changes, the rim is never the object
            for x in range(0, width, 1 if y in (0, height - 1) else width - 1):
                cover[y * width + x] = min(cover[y * width + x], 127)
