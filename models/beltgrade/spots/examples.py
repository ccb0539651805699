"""What the spot networks learn from: varied copies of the frames, with and without flaws."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from beltgrade.arrays import Integers, Pixels
from beltgrade.features.changes import evenly
from beltgrade.features.pyramid import Pyramid, to_grey
from beltgrade.progress import track
from beltgrade.spots.cells import CELL_PX, Cells, brightness_of
from beltgrade.spots.detector import CellSpec
from beltgrade.spots.flaws import Painter

_CUT_SHARE = 0.4
_MOST_LOOSENESS = 0.25
_EVEN_LIGHT = 0.06  # less unevenness than this is not worth its time


class Example(NamedTuple):
    pixels: Pixels  # from `reduce_frame`
    fold: int


class View(NamedTuple):
    """The cells of a varied copy of a good frame, as it is and with painted flaws."""

    fold: int
    clean: Cells
    spoilt: Cells
    owners: Integers  # flat, as `Painter.spoil` numbers them


def reduce_frame(frame: Pixels, level: int, colour: bool) -> Pixels:
    """A frame whose cells at level 0 are those of this one at `level`."""
    if not colour:
        return Pyramid(to_grey(frame)).grey(level).copy()
    return np.dstack([Pyramid(frame[..., k]).grey(level) for k in range(3)])


def choose_cells(good: Sequence[Example]) -> CellSpec:
    seen = [max(brightness_of(Pyramid(example.pixels)), 1) for example in good]
    colour = good[0].pixels.ndim == 3
    return CellSpec(level=0, colour=colour, brightness=(0.6 * min(seen), 1.6 * max(seen)))


class Variety(NamedTuple):
    """How copies of good frames may differ, judging by how the frames themselves do."""

    looseness: float  # the deviation of the logs of their brightness and fineness
    turnable: bool  # slopes across and down are alike, so a turned frame is good product too

    @classmethod
    def of(cls, good: Sequence[Example]) -> "Variety":
        def slope(grey: Pixels, axis: int) -> float:
            return float(np.abs(np.diff(grey.astype(np.int16), axis=axis)).sum() / grey.size)

        measures = []
        for frame in (Pyramid(example.pixels) for example in evenly(list(good), 40)):
            slopes = [slope(frame.grey(level), axis) for level in (1, 3) for axis in (0, 1)]
            measures.append([*slopes, brightness_of(frame)])
        down, across, coarse_down, coarse_across, brightness = np.log(np.add(measures, 0.01)).T
        fineness = (down + across - coarse_down - coarse_across) / 2
        looseness = min(np.hypot(brightness.std(), fineness.std()), _MOST_LOOSENESS)
        return cls(float(looseness), bool(abs(np.mean(down - across)) < 0.12))

    def vary(self, frame: Pixels, rng: np.random.Generator) -> Pixels:
        """The frame as it might also have looked: flipped, moved, nearer, or lit otherwise."""
        image, loose = Image.fromarray(frame), self.looseness * rng.random()
        if rng.random() < 0.5:
            size = np.multiply(image.size, np.exp(rng.normal(0, max(loose, 0.05))))
            width, height = np.maximum(size, 2 * CELL_PX).astype(int).tolist()
            image = image.resize((width, height), Image.Resampling.BICUBIC)
        greys = np.arange(256) / 128
        gains = np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.015, (len(image.getbands()), 1)))
        table = gains * greys ** np.exp(rng.normal(0, max(loose, 0.03))) + rng.normal(0, loose / 2)
        pixels = np.asarray(
            image.point((128 * table + 0.5).clip(0, 255).astype(int).ravel().tolist())
        )
        if loose > _EVEN_LIGHT:
            lamps = np.exp(rng.normal(0, loose, rng.integers(2, 7, 2))).astype(np.float32)
            light = np.asarray(Image.fromarray(lamps).resize(image.size, Image.Resampling.BILINEAR))
            lit = np.atleast_3d(pixels) * light[..., None]
            pixels = np.minimum(lit, 255, out=lit).astype(np.uint8).reshape(pixels.shape)
        if self.turnable and rng.random() < 0.5:
            pixels = pixels.swapaxes(0, 1)
        down, across = rng.choice((-1, 1), 2)
        moved = rng.random() < 0.7 and min(image.size) > CELL_PX
        top, left = rng.integers(CELL_PX, size=2) * moved
        return np.ascontiguousarray(pixels[::down, ::across][top:, left:])


def make_views(
    good: Sequence[Example], count: int, spec: CellSpec, rng: np.random.Generator
) -> Iterator[View]:
    painter, variety = Painter(rng), Variety.of(good)
    order = np.resize(rng.permutation(len(good)), count).tolist()
    for number in track(order, "Painting flaws", count):
        frame = variety.vary(good[number].pixels, rng)
        if rng.random() < _CUT_SHARE:  # else a few dozen frames show the product at few edges
            top, left = (rng.integers(side // 4 + 1) for side in frame.shape[:2])
            frame = np.ascontiguousarray(frame[top:, left:])
        clean = Pyramid(frame)
        spoilt, owners = painter.spoil(frame, max(brightness_of(clean), spec.brightness[0]))
        measured = spec.measure(clean), spec.measure(Pyramid(spoilt))
        yield View(good[number].fold, *measured, owners.reshape(-1))
