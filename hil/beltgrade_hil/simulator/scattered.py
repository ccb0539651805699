"""Grains that lie apart in one layer, each of a known class, for sorting one by one."""

import random
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from pydantic import Field

from beltgrade.arrays import Flags
from beltgrade.io.config_files import Section
from beltgrade_hil.simulator import grains
from beltgrade_hil.simulator.foreign_bodies import Body
from beltgrade_hil.simulator.grains import SPRITE_PX

SLOT_PX = 128  # grains are dealt out in stretches of this many rows
GUIDE_PX = 4  # the belt's side guides keep grains this far inside the picture
TRIES = 10  # a grain that finds no room in so many is left out
MOST_COVER = 0.6  # no more grains are dealt than would cover this share of the belt
SLIDE_PX = 64

# The class of a grain at this row and column, and the shares that are broken and discoloured and
# the size, as in `Product`. None is bare belt.
Chooser = Callable[[random.Random, int, int], tuple[str, float, float, float] | None]


class Scattered(Section):
    per_m: float = Field(gt=0, le=100_000)  # grains on each metre of the whole belt
    # The share that slides across the belt until it touches a neighbour, if one is near.
    touching: float = Field(default=0.3, ge=0, le=1)


class ScatteredGrains:
    """Where the grains of one belt lie. Any rows can be asked for alone."""

    def __init__(
        self, spec: Scattered, seed: int, width_px: int, mm_per_px: float, choose: Chooser
    ) -> None:
        self._spec, self._seed, self._width_px, self._choose = spec, seed, width_px, choose
        room = MOST_COVER * SLOT_PX * width_px / grains.GRAIN_AREA_PX
        self._per_slot = min(spec.per_m * SLOT_PX * mm_per_px / 1000, room)
        self._slot = lru_cache(16)(self._deal)

    def between(self, first_row: int, end_row: int) -> list[Body]:
        """Those that touch these rows. A grain's `kind` is its class."""
        slots = range((first_row - SPRITE_PX) // SLOT_PX, end_row // SLOT_PX + 1)
        near = (grain for slot in slots for grain in self._slot(slot))
        return [x for x in near if x.first_row < end_row and x.end_row > first_row]

    def _deal(self, slot: int) -> list[Body]:
        """Even slots are dealt first, and odd ones keep clear of both their neighbours."""
        chance, origin = random.Random(f"{self._seed} grains {slot}"), (slot - 1) * SLOT_PX
        taken = np.zeros((3 * SLOT_PX + SPRITE_PX, self._width_px), np.bool_)

        def under(row: int, left_px: int, solid: Flags) -> Flags:
            return taken[row - origin :][: len(solid), left_px : left_px + solid.shape[1]]

        def take(grain: Body) -> None:
            solid = grain.opacity > 0.5
            under(grain.first_row, grain.left_px, solid)[solid] = True

        for grain in (*self._slot(slot - 1), *self._slot(slot + 1)) if slot % 2 else ():
            take(grain)
        dealt = []
        for _ in range(int(self._per_slot + chance.random())):
            for _ in range(TRIES):
                row = slot * SLOT_PX + chance.randrange(SLOT_PX)
                across = chance.random()
                product = self._choose(chance, row, int(across * self._width_px))
                if product is None:
                    break
                grain = _grain(chance, *product)
                solid = grain.opacity > 0.5
                room_px = max(self._width_px - 2 * GUIDE_PX - solid.shape[1], 0)
                left_px = min(GUIDE_PX, room_px) + int(across * room_px)
                if under(row, left_px, solid)[solid].any():
                    continue
                if chance.random() < self._spec.touching:
                    lefts = range(left_px, max(left_px - SLIDE_PX, GUIDE_PX), -1)
                    stops = (x for x in lefts if under(row, x - 1, solid)[solid].any())
                    near = taken[row - origin :][: len(solid), lefts.stop : left_px + SPRITE_PX]
                    left_px = next(stops, left_px) if near.any() else left_px
                dealt.append(grain._replace(first_row=row, left_px=left_px))
                take(dealt[-1])
                break
        return dealt


def _grain(chance: random.Random, label: str, broken: float, stained: float, size: float) -> Body:
    number = min(int((size + 1) / 2 * (grains.SIZES - 1) + chance.random()), grains.SIZES - 1)
    variant = chance.randrange(grains.VARIANTS)
    opacity, shade = grains.sprites()[number, int(chance.random() < broken), variant]
    [rows], [columns] = opacity.any(axis=1).nonzero(), opacity.any(axis=0).nonzero()
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    gain, tint = chance.uniform(0.84, 0.94), (1.0, 1.0, 1.0)
    if chance.random() < stained:
        red, green, blue = (share / grains.GREY_STAIN for share in grains.RGB_STAINS)
        gain, tint = gain * grains.GREY_STAIN, (red, green, blue)
    return Body(label, 0, 0, opacity[box] / np.float32(255), shade[box] * np.float32(gain), tint)
