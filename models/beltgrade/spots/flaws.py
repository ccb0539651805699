"""Made-up flaws, painted into good frames so that a network can learn what does not belong.

Every property is drawn from a wide range. A real flaw need not be among them: it only has to be
more like some of them than like good product.
"""

import math
from functools import cache

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.spots.cells import CELL_PX

_CELLS_PER_FLAW = 150
_NOISE_PX = 512
_NOISE_BLURS_PX = (0.0, 0.7, 1.2, 2.0, 3.5, 6.0, 12.0, (0.8, 6.0), (6.0, 0.8), (2.0, 14.0))
_LARGEST_PX = 160  # a radius; the noise must be large enough to cover it
_RADII_PX, _RADIUS_SHARES = ((2.5, 10), (10, 32), (32, 90)), (0.3, 0.63, 0.07)
_CRACK_SHARE, _CHIP_SHARE = 0.17, 0.1
_NEW_SHAPES = 0.12
_FAINTEST = 0.03  # of the brightness; a flaw that changes less is left out


@cache
def _noises() -> list[Floats]:
    white = np.random.default_rng(0).standard_normal((_NOISE_PX, _NOISE_PX), np.float32)
    blurred = [ndimage.gaussian_filter(white, blur, mode="wrap") for blur in _NOISE_BLURS_PX]
    return [noise / noise.std() for noise in blurred]


class Painter:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._noises = rng, _noises()
        self._shapes: dict[tuple[bool, int], list[Floats]] = {}

    def spoil(self, frame: Pixels, brightness: float) -> tuple[Pixels, Integers]:
        """A copy with flaws, and for each cell the number of its flaw, from 1.

        A cell that is clear of all flaws has 0, and one at the fringe of a flaw has -1.
        """
        rng, (height, width) = self._rng, frame.shape[:2]
        canvas = frame.reshape(height, width, -1).copy()
        owners = np.zeros((-(-height // CELL_PX), -(-width // CELL_PX)), np.int16)
        for number in range(1, 2 + owners.size // _CELLS_PER_FLAW):
            kind = rng.random()
            crack, chip = kind < _CRACK_SHARE, kind > 1 - _CHIP_SHARE
            cover = self._cover(crack, min(0.4 * min(height, width), _LARGEST_PX))
            # The middle may lie on the frame's very edge, so flaws are learnt cut off as well.
            y, x = (int(np.clip(rng.uniform(-0.04, 1.04), 0, 1) * n) for n in (height, width))
            if chip and rng.random() < 0.6:  # edges are where things get knocked
                ends = int(rng.choice((0, height))), int(rng.choice((0, width)))
                y, x = (ends[0], x) if rng.random() < 0.5 else (y, ends[1])
            top, left = y - len(cover) // 2, x - cover.shape[1] // 2
            cover = cover[max(-top, 0) : height - top, max(-left, 0) : width - left]
            top, left = max(top, 0), max(left, 0)
            ys, xs = np.nonzero(cover > 0.4)
            if len(ys) < 6:
                continue
            rows, columns = (ys + top) // CELL_PX, (xs + left) // CELL_PX
            if owners[rows, columns].any():
                continue
            under = canvas[top : top + len(cover), left : left + cover.shape[1]]
            painted: Floats
            if crack and rng.random() < 0.75:
                painted = under.astype(np.float32) * (1 - rng.uniform(0.4, 0.85) * cover[..., None])
            else:
                painted = self._paint(under.astype(np.float32), cover, canvas, brightness)
            if chip:  # its broken rim is dark
                rim = (4 * cover * (1 - cover))[..., None]
                painted = painted * (1 - rng.uniform(0.3, 0.7) * rim)
            before = under[ys, xs]
            change = np.abs(painted[ys, xs] - before).mean() / ((brightness + before.mean()) / 2)
            if change < _FAINTEST * (1 + 12 / math.sqrt(len(ys))):
                continue
            under[:] = painted
            _mark(owners, rows, columns, number)
        return canvas.reshape(frame.shape), owners

    def _between(self, low: float, high: float) -> float:
        """Evenly on a log scale."""
        return low * math.exp(self._rng.random() * math.log(high / low))

    def _noise(self, shape: tuple[int, ...], kind: int) -> Floats:
        top, left = (self._rng.integers(_NOISE_PX - side) for side in shape[:2])
        noise: Floats = self._noises[kind][top : top + shape[0], left : left + shape[1], None]
        return noise

    def _cover(self, crack: bool, largest_px: float) -> Floats:
        """Drawing a shape is slow, so most are earlier ones, flipped or turned."""
        rng, size = self._rng, int(2 * math.log2(max(largest_px, 1)))
        drawn = self._shapes.setdefault((crack, size), [])
        if len(drawn) < 100 or rng.random() < _NEW_SHAPES:
            drawn.append(self._shape(crack, 2 ** ((size + 0.5) / 2)))
            return drawn[-1]
        number, way = divmod(int(rng.integers(8 * len(drawn))), 8)
        cover = drawn[number][:: 1 - (way & 2), :: 1 - 2 * (way & 1)]
        return np.ascontiguousarray(cover.T if way & 4 else cover)

    def _shape(self, crack: bool, largest_px: float) -> Floats:
        """How much of each pixel a flaw covers: a crack, or else a lump or a shard."""
        rng = self._rng
        if crack:
            headings = np.cumsum(rng.normal(0, self._between(0.03, 0.5), 10))
            points = np.cumsum(np.exp(1j * headings)) * self._between(2, 12)
            line_px = self._between(1.2, 4)
        else:
            corners = 28 if rng.random() < 0.7 else rng.integers(3, 9)
            angles = (np.arange(corners) + rng.uniform(0, 0.7, corners)) * (2 * math.pi / corners)
            waves = np.arange(2, 8)[:, None]
            ripple = np.cos(waves * angles + rng.uniform(0, 7, (6, 1))) * rng.random((6, 1)) / waves
            points = np.exp(rng.uniform(0.1, 0.7) * ripple.sum(axis=0) + 1j * angles)
            stretch = math.sqrt(self._between(1, 3 if rng.random() < 0.65 else 12))
            sizes_px = _RADII_PX[rng.choice(3, p=_RADIUS_SHARES)]
            points = (points.real * stretch + 1j * points.imag / stretch) * self._between(*sizes_px)
            line_px = 0
        # Flaws often run with the belt or the machining, where they are hardest to see.
        turns = rng.integers(4) / 4 if rng.random() < 0.3 else rng.random()
        points = (points - points.mean()) * np.exp(2j * math.pi * turns)
        points *= min(1, 1.3 * largest_px / np.abs(points).max())
        points -= complex(points.real.min() - 5, points.imag.min() - 5)
        size = 2 * int(points.real.max() + 6), 2 * int(points.imag.max() + 6)
        image, outline = Image.new("L", size), [(2 * p.real, 2 * p.imag) for p in points.tolist()]
        if crack:
            ImageDraw.Draw(image).line(outline, 255, round(2 * line_px))
        else:
            ImageDraw.Draw(image).polygon(outline, 255)
        cover = np.asarray(image.reduce(2), np.float32) / 255
        blurred: Floats = ndimage.gaussian_filter(cover, self._between(0.4, 0.7 if crack else 1.3))
        return blurred

    def _paint(self, under: Floats, cover: Floats, frame: Pixels, brightness: float) -> Floats:
        rng, kind, alpha = self._rng, self._rng.random(), cover[..., None]
        tint = np.ones(under.shape[2], np.float32)
        if len(tint) == 3 and rng.random() < 0.7:
            tint *= np.exp(rng.normal(0, self._between(0.05, 0.4), 3))
        if kind < 0.7:  # a foreign body, which hides what lies under it and may cast a shadow
            own = np.ones_like(tint)
            if rng.random() < 0.6:
                own = (under.mean(axis=(0, 1)) + 1) / (under.mean() + 1)
            # Most are about as bright as the product: those are the ones that take learning.
            grey = rng.normal(0.92, 0.15) if rng.random() < 0.65 else rng.uniform(0.1, 1.4)
            if rng.random() < 0.3:
                brightness = max(float(under.mean()), 0.3 * brightness)
            fill = brightness * grey * own * tint * self._texture(cover)
            if rng.random() < 0.6:
                shadow = np.roll(alpha, tuple(rng.integers(-3, 4, 2)), (0, 1))
                under = under * (1 - rng.uniform(0.1, 0.5) * shadow)
            fill = fill + rng.uniform(0, 2.5) * self._noise(cover.shape, 0)
        elif kind < 0.95:  # a stain, pit or scratch, through which the surface shows
            gain = rng.uniform(0.3, 0.75) if rng.random() < 0.75 else rng.uniform(1.25, 1.8)
            if len(tint) == 3 and rng.random() < 0.25:
                gain = 1
            fill = under * gain * tint * (self._texture(cover) if rng.random() < 0.5 else 1)
        else:  # the frame's own matter, out of place and lit otherwise
            top, left = (rng.integers(frame.shape[i] - cover.shape[i] + 1) for i in (0, 1))
            patch = frame[top : top + len(cover), left : left + cover.shape[1]]
            fill = patch[::-1] * tint * rng.uniform(0.5, 1.2)
        painted: Floats = np.clip(under + alpha * (np.minimum(fill, 255) - under) + 0.5, 0, 255)
        return painted

    def _texture(self, cover: Floats) -> Floats:
        """Factors about 1: mottling at two scales, and the shading of a rounded body."""
        rng = self._rng
        logs = self._between(0.01, 0.25) * self._noise(cover.shape, int(rng.integers(1, 10)))
        logs += self._between(0.02, 0.25) * self._noise(cover.shape, int(rng.integers(4, 7)))
        if rng.random() < 0.6:
            depth = ndimage.uniform_filter(cover, int(rng.integers(4, 14)))
            logs += rng.uniform(-0.3, 1.2) * (depth[..., None] - 0.9)
        factors: Floats = np.exp(logs)
        return factors


def _mark(owners: Integers, rows: Integers, columns: Integers, number: int) -> None:
    """`rows` and `columns` give the cell of each pixel of a flaw."""
    top, left = max(rows.min() - 1, 0), max(columns.min() - 1, 0)
    window = owners[top : rows.max() + 2, left : columns.max() + 2]
    places = (rows - top) * window.shape[1] + columns - left
    counts = np.bincount(places, minlength=window.size).reshape(window.shape)
    near = counts > 0
    for flags in (near, near.T):  # SciPy's dilation takes longer to start than this to finish
        flags[1:] |= flags[:-1]
        flags[:-1] |= flags[1:]
    window[near & (window == 0)] = -1
    window[counts >= 0.4 * counts.max()] = number
