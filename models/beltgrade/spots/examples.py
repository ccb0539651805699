"""What the spot networks learn from: varied copies of the frames, with and without flaws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from beltgrade.arrays import Integers, Pixels
from beltgrade.features.pyramid import Pyramid, to_grey
from beltgrade.progress import track
from beltgrade.spots.cells import CELL_PX, brightness_of
from beltgrade.spots.detector import CellSpec
from beltgrade.spots.flaws import Painter


class Example(NamedTuple):
    pixels: Pixels  # from `reduce_frame`
    fold: int


class View(NamedTuple):
    """The cells of a varied copy of a good frame, as it is and with painted flaws."""

    fold: int
    clean: Pixels
    spoilt: Pixels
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


def vary(frame: Pixels, rng: np.random.Generator) -> Pixels:
    """The frame as it might also have looked: flipped, moved, or lit otherwise."""
    image = Image.fromarray(frame)
    if rng.random() < 0.5:
        size = np.maximum(np.multiply(image.size, np.exp(rng.normal(0, 0.05))), 2 * CELL_PX)
        image = image.resize((int(size[0]), int(size[1])), Image.Resampling.BICUBIC)
    greys = np.arange(256) / 128
    gains = np.exp(rng.normal(0, 0.08) + rng.normal(0, 0.015, (len(image.getbands()), 1)))
    table = np.minimum(128 * gains * greys ** np.exp(rng.normal(0, 0.03)) + 0.5, 255)
    pixels = np.asarray(image.point(table.astype(int).ravel().tolist()))
    down, across = rng.choice((-1, 1), 2)
    top, left = rng.integers(CELL_PX, size=2) * (rng.random() < 0.7 and min(image.size) > CELL_PX)
    return np.ascontiguousarray(pixels[::down, ::across][top:, left:])


def make_views(
    good: Sequence[Example], count: int, spec: CellSpec, rng: np.random.Generator
) -> list[View]:
    painter, turnable, views = Painter(rng), _lies_at_random(good), []
    order = np.resize(rng.permutation(len(good)), count).tolist()
    for number in track(order, "Painting flaws", count):
        frame = vary(good[number].pixels, rng)
        if turnable and rng.random() < 0.5:
            frame = np.ascontiguousarray(frame.swapaxes(0, 1))
        clean = Pyramid(frame)
        spoilt, owners = painter.spoil(frame, max(brightness_of(clean), spec.brightness[0]))
        measured = spec.measure(clean), spec.measure(Pyramid(spoilt))
        views.append(View(good[number].fold, *measured, owners.reshape(-1)))
    return views


def _lies_at_random(good: Sequence[Example]) -> bool:
    """Whether slopes across and down are alike, so that a turned frame is good product too."""
    greys = (Pyramid(example.pixels).grey(1).astype(np.int16) for example in good[:30])
    slopes = [
        [np.abs(np.diff(grey, axis=axis)).sum() / grey.size + 0.01 for axis in (0, 1)]
        for grey in greys
    ]
    return bool(abs(np.diff(np.log(slopes)).mean()) < 0.12)
