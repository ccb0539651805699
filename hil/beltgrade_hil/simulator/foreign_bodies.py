"""Stones, shards and scraps that lie on the simulated product.

They are modelled as lit solids, and share no code with the flaws that training paints.
"""

import math
import random
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydantic import Field, model_validator

from beltgrade.arrays import Floats, Pixels
from beltgrade.io.config_files import Section

Outline = NDArray[np.complex128]  # its corners, as x + iy
Kind = Literal["stone", "shard", "scrap"]
Size = Annotated[float, Field(ge=1e-5, le=0.1)]  # its area, as a share of a whole frame's

SLOT_PX = 512  # random bodies are dealt out in stretches of this many rows
MOST_A_SLOT = 100
LONGEST = 4  # no body is longer than this many sides of a square of its area
SUPERSAMPLE = 3


class PlacedBody(Section):
    at_mm: float = Field(ge=-1e12, le=1e12)  # of its middle
    across: float = Field(default=0.5, ge=0, le=1)  # from the left edge of the picture
    size: Size = 0.005
    kind: Kind = "stone"
    tone: float | None = Field(default=None, ge=0, le=1)  # from black to white; random if left out


class ForeignBodies(Section):
    per_m: float = Field(default=0, ge=0, le=1000)  # at random, on each metre of the whole belt
    size: tuple[Size, Size] = (0.003, 0.01)
    kinds: tuple[Kind, ...] = Field(default=get_args(Kind), min_length=1)
    placed: tuple[PlacedBody, ...] = Field(default=(), max_length=1000)

    @property
    def any(self) -> bool:
        return bool(self.per_m or self.placed)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.size[0] > self.size[1]:
            raise ValueError("give the smaller size first")
        return self


class Body(NamedTuple):
    """One body as drawn. Rows count along the belt from position 0."""

    kind: str
    first_row: int
    left_px: int
    opacity: Floats
    shade: Floats  # grey levels
    tint: tuple[float, ...]  # for red, green and blue

    @property
    def end_row(self) -> int:
        return self.first_row + len(self.opacity)

    @property
    def right_px(self) -> int:
        return self.left_px + int(self.opacity.shape[1])

    def draw(self, canvas: Pixels, first_row: int, left_px: int, channel: int | None) -> None:
        """Lay it on a canvas whose first pixel is at that row and column of the belt."""
        top, left = self.first_row - first_row, self.left_px - left_px
        below = canvas[max(top, 0) : max(self.end_row - first_row, 0), max(left, 0) :]
        own = np.s_[max(-top, 0) :, max(-left, 0) :]
        rows, columns = np.minimum(below.shape, self.opacity[own].shape)
        below = below[:rows, :columns]
        opacity, shade = (x[own][:rows, :columns] for x in (self.opacity, self.shade))
        lit = np.clip(shade * (1 if channel is None else self.tint[channel]), 0, 255)
        below[:] = below * (1 - opacity) + lit * opacity


class Scatter:
    """Where the bodies of one belt lie. Any rows can be asked for alone."""

    def __init__(
        self, spec: ForeignBodies, seed: int, size_px: tuple[int, int], mm_per_px: float
    ) -> None:
        self._spec, self._seed, self._mm_per_px = spec, seed, mm_per_px
        self._width_px, self._frame_px = size_px[0], size_px[0] * size_px[1]
        self._slot, self._body = lru_cache(16)(self._deal), lru_cache(64)(self._make)

    def between(self, first_row: int, end_row: int) -> list[Body]:
        """Those that touch these rows."""
        spec = self._spec
        near = list(spec.placed)
        if spec.per_m:
            reach = self._reach_px(spec.size[1])
            for slot in range((first_row - reach) // SLOT_PX, (end_row + reach) // SLOT_PX + 1):
                near += self._slot(slot)
        bodies = (
            self._body(place)
            for place in near
            if first_row - (reach := self._reach_px(place.size))
            < place.at_mm / self._mm_per_px
            < end_row + reach
        )
        return [body for body in bodies if body.first_row < end_row and body.end_row > first_row]

    def _reach_px(self, size: float) -> int:
        return math.ceil(LONGEST / 2 * math.sqrt(size * self._frame_px)) + 2

    def _deal(self, slot: int) -> list[PlacedBody]:
        spec, slot_mm = self._spec, SLOT_PX * self._mm_per_px
        chance = random.Random(f"{self._seed} bodies {slot}")
        dealt: list[PlacedBody] = []
        at_mm = 0.0
        while (at_mm := at_mm + 1000 * chance.expovariate(spec.per_m)) < slot_mm:
            place = PlacedBody(
                at_mm=slot * slot_mm + at_mm,
                across=chance.random(),
                size=chance.uniform(*spec.size),
                kind=chance.choice(spec.kinds),
            )
            dealt.append(place)
            if len(dealt) == MOST_A_SLOT:
                break
        return dealt

    def _make(self, place: PlacedBody) -> Body:
        name = f"{self._seed} body {place.at_mm} {place.across}"
        rng = np.random.default_rng(random.Random(name).getrandbits(64))
        outline, surface = _KINDS[place.kind]
        opacity = _filled(outline(rng), place.size * self._frame_px, rng)
        rows, columns = opacity.shape
        y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
        shade = surface(x, y, rng)
        tone = rng.uniform(0.08, 0.95) if place.tone is None else place.tone
        # The belt's side guides keep all of it in the picture.
        left_px = round(place.across * self._width_px - columns / 2)
        return Body(
            place.kind,
            round(place.at_mm / self._mm_per_px - rows / 2),
            max(0, min(left_px, self._width_px - columns)),
            opacity,
            255 * tone * shade,
            tuple(1 + rng.uniform(-1, 1, 3) * (0.1 if place.kind == "stone" else 0.4)),
        )


def _filled(outline: Outline, area_px: float, rng: np.random.Generator) -> Floats:
    """The opacity of an outline, turned at random and scaled to an area."""
    area = abs(np.sum(outline.conj() * np.roll(outline, 1)).imag) / 2
    points = outline * np.exp(2j * np.pi * rng.random()) * math.sqrt(area_px / area)
    corners = np.column_stack([points.real, points.imag])
    corners -= corners.min(axis=0)
    columns, rows = (math.ceil(side) for side in corners.max(axis=0))
    mask = Image.new("L", (SUPERSAMPLE * columns, SUPERSAMPLE * rows))
    ImageDraw.Draw(mask).polygon((SUPERSAMPLE * corners).ravel().tolist(), fill=255)
    return np.asarray(mask.reduce(SUPERSAMPLE), np.float32) / 255


def _ring(angles: Floats, radii: Floats | float, aspect: float) -> Outline:
    return radii * (aspect * np.cos(angles) + 1j * np.sin(angles))


def _pebble(rng: np.random.Generator) -> Outline:
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    lumps = sum(rng.uniform(0, 0.3 / n) * np.cos(n * angles + 7 * rng.random()) for n in (2, 3, 5))
    return _ring(angles, 1 + lumps, rng.uniform(1, 1.6))


def _splinter(rng: np.random.Generator) -> Outline:
    corners = rng.integers(3, 7)
    angles = (np.arange(corners) + rng.uniform(-0.2, 0.2, corners)) * 2 * np.pi / corners
    return _ring(angles, 1.0, rng.uniform(1.2, 3))


def _torn_strip(rng: np.random.Generator) -> Outline:
    along = np.linspace(-1, 1, 9) * rng.uniform(1.2, 4)
    middle = along + 1j * rng.uniform(-0.12, 0.12) * along**2
    sides = [middle + side * 1j * rng.uniform(0.7, 1.3, 9) for side in (1, -1)]
    return np.concatenate([sides[0], sides[1][::-1]])


def _slope(x: Floats, y: Floats, rng: np.random.Generator) -> Floats:
    """Distance along a random direction."""
    angle = rng.uniform(0, 2 * np.pi)
    along: Floats = x * np.cos(angle) + y * np.sin(angle)
    return along


def _speckled_dome(x: Floats, y: Floats, rng: np.random.Generator) -> Floats:
    dome = 0.6 + 0.45 * np.sqrt(np.clip(1 - (x**2 + y**2) / 1.3, 0, 1)) + 0.1 * _slope(x, y, rng)
    crystals = rng.normal(1, rng.uniform(0.02, 0.15), x.shape)
    size = rng.integers(1, 4)
    shade: Floats = dome * crystals.repeat(size, 0).repeat(size, 1)[: len(x), : x.shape[1]]
    return shade


def _facets(x: Floats, y: Floats, rng: np.random.Generator) -> Floats:
    shade = 1 + 0.08 * _slope(x, y, rng)
    for _ in range(rng.integers(1, 4)):
        ridge = _slope(x, y, rng) - rng.uniform(-0.5, 0.5)
        glint = rng.uniform(0, 0.5) * np.exp(-((ridge * len(x) / 2) ** 2))
        shade = shade * np.where(ridge > 0, rng.uniform(0.75, 1.15), 1) + glint
    return shade


def _creased_weave(x: Floats, y: Floats, rng: np.random.Generator) -> Floats:
    creases = sum(np.abs(np.sin(rng.uniform(1, 4) * _slope(x, y, rng) + n)) for n in range(3))
    threads = np.sin(np.pi * len(x) / rng.uniform(3, 9) * _slope(x, y, rng))
    shade: Floats = (0.7 + 0.15 * creases) * (1 + rng.uniform(0, 0.2) * threads)
    return shade


_Shape = Callable[[np.random.Generator], Outline]
_Surface = Callable[[Floats, Floats, np.random.Generator], Floats]
_KINDS: dict[Kind, tuple[_Shape, _Surface]] = {
    "stone": (_pebble, _speckled_dome),
    "shard": (_splinter, _facets),
    "scrap": (_torn_strip, _creased_weave),
}
