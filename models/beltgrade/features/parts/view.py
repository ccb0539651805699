"""A part that has been found, and views of it that do not depend on where or how it lies."""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.features.parts.belt import Belt
from beltgrade.features.parts.pose import HALF_COVER, Pose
from beltgrade.features.parts.window import Window
from beltgrade.features.pyramid import Pyramid

_MARGIN_PX = 4
_WHOLE_VIEWS, _CUT_VIEWS = 4, 4
# How far a part's looks stray with its height, the lamp and the threshold (standard deviations).
_SCALE_SPREAD, _GAIN_SPREAD, _TINT_SPREAD, _OUTLINE_SPREAD = 0.015, 0.05, 0.015, 0.08
_KEPT_BY_A_CUT = (0.2, 0.9)


class PartView(Pyramid):
    """A part cropped and turned, with what is known of its surroundings."""

    def __init__(self, pixels: Pixels, cover: Pixels, belt: Floats, cuts: Floats) -> None:
        self.inside: Flags = cover > HALF_COVER
        super().__init__(pixels, self.inside)
        self.cover = cover
        self.belt = belt  # the belt's colour under the part, by channel
        self.cuts = cuts  # (n, 3): ``cuts @ (y, x, 1)`` is the distance to each edge that cuts it

    @classmethod
    def of(cls, frame: Pyramid) -> "PartView":
        """Any other image counts as a part that fills its mask, on a mid-grey belt."""
        if isinstance(frame, PartView):
            return frame
        pixels = frame.grey() if frame.colour is None else frame.colour
        cover = np.full(pixels.shape[:2], 255, np.uint8)
        if frame.mask is not None:
            cover *= frame.mask
        belt = np.full(1 if frame.colour is None else 3, 128.0)
        return cls(pixels, cover, belt, np.empty((0, 3)))

    def is_clear_of_cuts(self, ys: Floats, xs: Floats) -> Flags:
        """Where an outline is the part's own, not the edge of the frame."""
        clear = np.ones(np.broadcast_shapes(ys.shape, xs.shape), np.bool_)
        for down, across, offset in self.cuts:
            clear &= down * ys + across * xs + offset > 1.5
        return clear

    @cached_property
    def depth_px(self) -> Floats:
        """Each pixel's distance from the belt. A part that is cut off is taken to go on."""
        height, width = self.inside.shape
        ys, xs = np.arange(-1.0, height + 1), np.arange(-1.0, width + 1)
        solid = ~self.is_clear_of_cuts(ys[:, None], xs)
        solid[1:-1, 1:-1] |= self.inside
        depth: Floats = solid * np.float32(max(height, width))
        _chamfer(depth)
        return depth[1:-1, 1:-1] * self.inside


@dataclass(frozen=True, eq=False)
class Part:
    _pixels: Pixels  # the frame, (height, width, channels)
    _belt: Belt
    _window: Window
    _cover: Pixels  # of the window's squares
    _cuts: Floats  # as in PartView, in the frame's coordinates

    @classmethod
    def of(cls, pixels: Pixels, belt: Belt, window: Window, cover: Pixels, cut: Flags) -> Self:
        """`cut` says which sides of the window the part reaches: top, left, bottom, right."""
        top, left, bottom, right = window.box_px - (0, 0, 1, 1)
        sides = np.array([(1, 0, -top), (0, 1, -left), (-1, 0, bottom), (0, -1, right)], float)
        return cls(pixels, belt, window, cover, sides[cut])

    @property
    def cut_off(self) -> bool:
        """Whether some of the part lies beyond the frame."""
        return len(self._cuts) > 0

    @property
    def centre_px(self) -> tuple[float, float]:
        """The centroid's y and x in the frame."""
        return self._pose.centre_px.imag, self._pose.centre_px.real

    @property
    def box_px(self) -> tuple[int, int, int, int]:
        """Its top, left, bottom and right in the frame; the last two are exclusive."""
        ys, xs, half = self._pose.ends_px.imag, self._pose.ends_px.real, self._window.step / 2
        top, left = round(ys.min() + 0.5 - half), round(xs.min() + 0.5 - half)
        return top, left, round(ys.max() + 0.5 + half), round(xs.max() + 0.5 + half)

    def mask(self) -> Flags:
        """Which of the frame's pixels show the part."""
        window, mask = self._window, np.zeros(self._pixels.shape[:2], np.bool_)
        inside = (self._cover > HALF_COVER).repeat(window.step, 0).repeat(window.step, 1)
        under = mask[window.top :, window.left :][: inside.shape[0], : inside.shape[1]]
        under[:] = inside[: under.shape[0], : under.shape[1]]
        return mask

    def view(self) -> PartView:
        """The part at the frame's scale, its long axis level and its heavier end to the left."""
        return self._render(self._pose.angle)

    def other_views(self) -> list[Pyramid]:
        """The part as it might also have looked: flipped, turned, lit otherwise, or cut off.

        The changes are random, but the same part always gets the same ones.
        """
        rng = np.random.default_rng(zlib.crc32(self._cover.tobytes()))
        parts = [self] * _WHOLE_VIEWS + [self._cut(rng) for _ in range(_CUT_VIEWS)]
        return [part._disturb(number, rng) for number, part in enumerate(parts)]

    @cached_property
    def _pose(self) -> Pose:
        return Pose.of(self._cover, self._window)

    def _cut(self, rng: np.random.Generator) -> Self:
        direction = rng.uniform(0, 2 * math.pi)
        down, across = math.sin(direction), math.cos(direction)
        ys, xs = self._window.centres_px()
        reach = down * ys[:, None] + across * xs
        offset = -np.quantile(reach[self._cover > HALF_COVER], 1 - rng.uniform(*_KEPT_BY_A_CUT))
        kept = np.clip((reach + offset) / self._window.step + 0.6, 0, 1)
        cover = np.minimum(self._cover, (255 * kept).astype(np.uint8))
        return replace(self, _cover=cover, _cuts=np.vstack([self._cuts, (down, across, offset)]))

    def _disturb(self, number: int, rng: np.random.Generator) -> PartView:
        angle = self._pose.angle + math.pi * (number % 2) + rng.normal(0, 0.05)
        view = self._render(angle, math.exp(rng.normal(0, _SCALE_SPREAD)), number % 4 >= 2)
        gains = np.exp(rng.normal(0, _GAIN_SPREAD) + rng.normal(0, _TINT_SPREAD, len(view.belt)))
        pixels = _scale(view.grey() if view.colour is None else view.colour, gains)
        cover = _scale(view.cover, np.exp(rng.normal(0, _OUTLINE_SPREAD, 1)))
        return PartView(pixels, cover, view.belt * gains, view.cuts)

    def _render(self, angle: float, zoom: float = 1.0, mirrored: bool = False) -> PartView:
        window, (y, x) = self._window, self.centre_px
        cos, sin, flip = math.cos(angle) / zoom, math.sin(angle) / zoom, -1 if mirrored else 1
        turned = (self._pose.ends_px - self._pose.centre_px) * (zoom * np.exp(-1j * angle))
        top, height = _extent(flip * turned.imag, _MARGIN_PX + window.step)
        left, width = _extent(turned.real, _MARGIN_PX + window.step)
        to_frame = np.array([(flip * cos, sin, y), (-flip * sin, cos, x), (0, 0, 1)])
        to_frame[:, 2] = to_frame @ (top, left, 1)
        pixels = _sample(self._pixels, to_frame, height, width)

        # A border of zeros ends the cover where the window does.
        bordered = np.zeros((window.rows + 2, window.columns + 2, 1), np.uint8)
        bordered[1:-1, 1:-1, 0] = self._cover
        to_cover = to_frame.copy()
        to_cover[:2, 2] += (window.step + 1) / 2 - np.array([window.top, window.left])
        cover = _sample(bordered, to_cover / window.step, height, width)
        belt = self._belt.colour_at(y, x)
        return PartView(pixels, cover, np.clip(belt, 0, 255), self._cuts @ to_frame)


def _extent(offsets_px: Floats, margin_px: int) -> tuple[int, int]:
    first = math.floor(offsets_px.min()) - margin_px
    return first, math.ceil(offsets_px.max()) + margin_px + 1 - first


def _scale(pixels: Pixels, gains: Floats) -> Pixels:
    return np.asarray(np.minimum(pixels * gains.astype(np.float32) + 0.5, 255), np.uint8)


def _sample(source: Pixels, to_source: Floats, height: int, width: int) -> Pixels:
    out = np.empty((height, width, source.shape[2]), np.uint8)
    _warp(source, to_source, out)
    return out if source.shape[2] == 3 else out[..., 0]


@inline
def _blend(
    source: Pixels, stride: int, vs: Integers, us: Integers, channels: int, out: Pixels
) -> None:
    """Fill one row from places given in 256ths of a pixel. Both images are flat."""
    for x in range(len(vs)):
        down, across = vs[x] & 255, us[x] & 255
        right, below = channels * (across > 0), stride * (down > 0)
        for channel in range(channels):
            # Unsigned indices spare numba its check for negative ones.
            i = (vs[x] >> 8) * stride + (us[x] >> 8) * channels + channel
            a, b = source[np.uint64(i)], source[np.uint64(i + right)]
            c, d = source[np.uint64(i + below)], source[np.uint64(i + below + right)]
            upper, lower = a * (256 - across) + b * across, c * (256 - across) + d * across
            out[x * channels + channel] = (upper * (256 - down) + lower * down + 32768) >> 16


@kernel(reads("uint8", 3), reads("float64", 2), writes("uint8", 3))
def _warp(source: Pixels, to_source: Floats, out: Pixels) -> None:
    """Sample bilinearly at ``to_source @ (y, x, 1)``, repeating the source's edge."""
    height, width, channels = source.shape
    flat, rows = source.reshape(-1), out.reshape(len(out), -1)
    vs, us = np.empty(out.shape[1], np.int32), np.empty(out.shape[1], np.int32)
    for y in range(len(out)):
        for axis, (places, size) in enumerate(((vs, height), (us, width))):
            by_y, by_x, start = to_source[axis, 0], to_source[axis, 1], to_source[axis, 2]
            for x in range(len(places)):
                place = 256 * by_y * y + 256 * start + 0.5 + 256 * by_x * x
                places[x] = min(max(int(place), 0), 256 * (size - 1))
        if channels == 3:
            _blend(flat, 3 * width, vs, us, 3, rows[y])
        else:
            _blend(flat, width, vs, us, 1, rows[y])


@kernel(writes("float32", 2))
def _chamfer(depth: Floats) -> None:
    """Lower each inner value to its distance from a zero, in straight and diagonal steps."""
    height, width = depth.shape
    straight, diagonal = np.float32(1), np.float32(np.sqrt(2))
    for sweep in (1, -1):
        for y in range(1, height - 1) if sweep == 1 else range(height - 2, 0, -1):
            row, done = depth[y], depth[y - sweep]
            for x in range(width - 2):
                corner = min(done[x], done[x + 2]) + diagonal
                row[x + 1] = min(row[x + 1], done[x + 1] + straight, corner)
            running = np.float32(0)
            for x in range(1, width - 1) if sweep == 1 else range(width - 2, 0, -1):
                running = row[x] = min(row[x], running + straight)
