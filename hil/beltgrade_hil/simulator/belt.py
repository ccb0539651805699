"""A procedural belt of grain: what lies where, and how a camera sees it.

The belt is endless and fixed by its seed. Product enters a frame at row 0 and moves down, so the
last row is the lowest belt position. Frames that overlap show the same grains.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageFilter
from pydantic import Field, model_validator

from beltgrade.arrays import Floats, Pixels
from beltgrade.io.config_files import NonNegative, Section
from beltgrade.model.verdict import Box
from beltgrade_hil.simulator import grains
from beltgrade_hil.simulator.foreign_bodies import Body, ForeignBodies, PlacedBody, Scatter
from beltgrade_hil.simulator.grains import BAND_PX, GREY_STAIN, RGB_STAINS, SPRITE_PX
from beltgrade_hil.simulator.scattered import Scattered, ScatteredGrains

Share = Annotated[float, Field(ge=0, le=1)]

NOISE_GREY = 2.0
BLACK_GREY = 4.0
NOISE_OFFSETS = 1 << 16


class Product(Section):
    """One class of product."""

    weight: NonNegative = 0  # how often it turns up by itself, against the others
    broken: Share = 0.03
    discoloured: Share = 0.01
    depth: float = Field(default=1.3, ge=0, le=4)  # grain area for each unit of belt area
    size: float = Field(default=0, ge=-1, le=1)  # -1 is short and round, 1 long and slender


class PlacedProduct(Section):
    """Product of one class between two belt positions, on one lane or on all."""

    start_mm: float
    end_mm: float
    label: str
    lane: int | None = Field(default=None, ge=0)


class Lighting(NamedTuple):
    """What the lamp, the lens and the engineer do to one frame."""

    brightness: float = 1.0
    blur_px: float = 0.0
    card_mm: tuple[float, float] | None = None  # where a white card lies on the belt


SUBTLE = {"good": Product(weight=3), "reject": Product(weight=1, broken=0.09, discoloured=0.015)}
OBVIOUS = {"good": Product(weight=3), "reject": Product(weight=1, broken=0.7, discoloured=0.3)}
# For a scattered belt, where a product says what each of its grains is like.
SINGLE_GRAINS = {
    "good": Product(weight=18, broken=0, discoloured=0),
    "broken": Product(weight=1, broken=1, discoloured=0),
    "stained": Product(weight=1, broken=0, discoloured=1),
}
EMPTY = "empty"  # a stretch may be bare belt


class BeltSpec(Section):
    seed: int = Field(default=0, ge=0, lt=2**63)
    width_px: int = Field(default=2048, ge=32, le=8192)
    height_px: int = Field(default=128, ge=16, le=4096)
    mm_per_px: float = Field(default=0.2, ge=0.001, le=100)
    lanes: int = Field(default=1, ge=1, le=32)
    colour: bool = False
    products: dict[str, Product] = SUBTLE
    lot_frames: int = Field(
        default=8, ge=1, le=10**9
    )  # the product may change after this many frame lengths
    variation: Share = 0.3  # how much the depth, grain size and light differ from lot to lot
    falloff: Share = 0.1  # light lost at the edges of the belt
    stretches: tuple[PlacedProduct, ...] = ()  # laid over the random lots; a later one wins
    foreign_bodies: ForeignBodies = ForeignBodies()
    scattered: Scattered | None = None  # grains lie apart, and each is of its own product

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not any(product.weight for product in self.products.values()):
            raise ValueError("give at least one product a weight above 0")
        for stretch in self.stretches:
            if stretch.label not in (*self.products, EMPTY):
                raise ValueError(f"a stretch holds {stretch.label!r}; add that to the products")
            if stretch.end_mm <= stretch.start_mm:
                raise ValueError(f"the stretch at {stretch.start_mm:g} mm must end after it starts")
            if (stretch.lane or 0) >= self.lanes:
                raise ValueError(f"a stretch is on lane {stretch.lane}; lanes count from 0")
        return self

    def unscripted(self, **changes: Any) -> Self:
        """The same product, with nothing laid on it but what `changes` says."""
        plain = {"stretches": (), "foreign_bodies": ForeignBodies()}
        return self.model_copy(update=plain | changes)

    def with_grains(self, each_frame: float) -> Self:
        """A scattered belt."""
        per_m = {"per_m": 1000 * each_frame / self.frame_mm}
        scattered = (self.scattered or Scattered(per_m=1)).model_copy(update=per_m)
        return self.model_copy(update={"scattered": scattered})

    @property
    def frame_mm(self) -> float:
        return self.height_px * self.mm_per_px

    @property
    def lot_mm(self) -> float:
        return self.lot_frames * self.frame_mm


class ProductMix(NamedTuple):
    label: str
    depth_factor: float
    size_shift: float


class Belt:
    def __init__(self, spec: BeltSpec | None = None) -> None:
        self.spec = spec = spec or BeltSpec()
        across = np.linspace(-1, 1, spec.width_px, dtype=np.float32)
        self._light = 1 - np.float32(spec.falloff) * across**2
        self._products = {EMPTY: Product(depth=0), **spec.products}
        self._lot = lru_cache(4 * spec.lanes)(self._choose_lot)
        size_px = spec.width_px, spec.height_px
        self._bodies = Scatter(spec.foreign_bodies, spec.seed, size_px, spec.mm_per_px)
        self._grains = spec.scattered and ScatteredGrains(
            spec.scattered, spec.seed, spec.width_px, spec.mm_per_px, self._choose_grain
        )

    def label_at(self, position_mm: float, lane: int = 0) -> str:
        lot = math.floor(position_mm / self.spec.lot_mm)
        return self._laid_at(position_mm, lane) or self._lot(lot, lane).label

    def stretches(self, start_mm: float, end_mm: float, lane: int = 0) -> list[PlacedProduct]:
        """The truth between two positions, in order, with like neighbours joined."""
        lot_mm = self.spec.lot_mm
        cuts = {n * lot_mm for n in range(math.ceil(start_mm / lot_mm), math.ceil(end_mm / lot_mm))}
        cuts.update(cut for laid in self.spec.stretches for cut in (laid.start_mm, laid.end_mm))
        ends_mm = [*sorted(cut for cut in cuts if start_mm < cut < end_mm), end_mm]
        found: list[PlacedProduct] = []
        for low_mm, high_mm in zip([start_mm, *ends_mm], ends_mm, strict=False):
            label = self.label_at((low_mm + high_mm) / 2, lane)
            joined = found and found[-1].label == label
            first_mm = found.pop().start_mm if joined else low_mm
            found.append(PlacedProduct(start_mm=first_mm, end_mm=high_mm, label=label, lane=lane))
        return found

    def truth(self, start_mm: float, end_mm: float, lane: int = 0) -> str:
        """The class that covers most of an interval."""
        lengths_mm: Counter[str] = Counter()
        for stretch in self.stretches(start_mm, end_mm, lane):
            lengths_mm[stretch.label] += round(1000 * (stretch.end_mm - stretch.start_mm))
        return lengths_mm.most_common(1)[0][0]

    def bodies(self, start_mm: float, end_mm: float) -> list[Body]:
        """The foreign bodies that touch an interval."""
        return self._bodies.between(*(round(mm / self.spec.mm_per_px) for mm in (start_mm, end_mm)))

    def objects(self, start_mm: float, end_mm: float) -> list[Body]:
        """The grains of a scattered belt that touch an interval. Each one's `kind` is its class."""
        rows = (round(mm / self.spec.mm_per_px) for mm in (start_mm, end_mm))
        return self._grains.between(*rows) if self._grains else []

    def frame(self, start_mm: float, lighting: Lighting | None = None, shot: int = 0) -> Pixels:
        """The view from `start_mm` onward. Each `shot` of one place has its own sensor noise."""
        spec = self.spec
        brightness, blur_px, card_mm = lighting or Lighting()
        first_row = round(start_mm / spec.mm_per_px)
        first_band = (first_row - SPRITE_PX // 2) // BAND_PX
        last_band = (first_row + spec.height_px + SPRITE_PX // 2) // BAND_PX
        bands = range(first_band, last_band + 1)
        bodies = self._bodies.between(first_row, first_row + spec.height_px)
        if self._grains:
            bodies = self._grains.between(first_row, first_row + spec.height_px) + bodies
            mixes = np.zeros((0, spec.lanes, 4))
        else:
            middles_mm = [(band + 0.5) * BAND_PX * spec.mm_per_px for band in bands]
            mixes = np.array([[self._mix(mm, n) for n in range(spec.lanes)] for mm in middles_mm])
        chance = random.Random(f"{spec.seed} {first_row} {shot}")
        flicker = 1 + 0.05 * spec.variation * chance.uniform(-1, 1)
        light = self._light * np.float32(brightness * flicker)
        top = first_row - first_band * BAND_PX + SPRITE_PX // 2
        canvas_shape = (len(bands) * BAND_PX + SPRITE_PX, spec.width_px + SPRITE_PX)
        planes = []
        for channel, stain in enumerate(RGB_STAINS) if spec.colour else [(None, GREY_STAIN)]:
            canvas = np.full(canvas_shape, grains.BELT_GREY, np.uint8)
            grains.scatter(canvas, first_band, mixes, grains.sprites(), spec.seed, stain)
            for body in bodies:
                body.draw(canvas, first_row - top, -SPRITE_PX // 2, channel)
            if card_mm:
                low, high = (round(mm / spec.mm_per_px) - first_row + top for mm in card_mm)
                canvas[max(low, 0) : max(high, 0)] = grains.CARD_GREY
            if blur_px:
                blurred = Image.fromarray(canvas).filter(ImageFilter.GaussianBlur(blur_px))
                canvas = np.asarray(blurred)
            plane = np.empty((spec.height_px, spec.width_px), np.uint8)
            noise = _sensor_noise(plane.size)[chance.randrange(NOISE_OFFSETS) :]
            grains.expose(canvas, top, light, noise, plane)
            planes.append(plane)
        return np.stack(planes, axis=2) if spec.colour else planes[0]

    def samples(self, label: str | None, count: int) -> Iterator[Pixels]:
        """One lane's tiles, each from its own lot, of one class or (None) as they come.

        They lie before the start of the belt, so a run from 0 mm never meets its training images.
        They hold no foreign bodies.
        """
        spec = self.spec
        names = list(self._products)
        products = spec.products
        if label is not None:
            products = {label: self._products[label].model_copy(update={"weight": 1})}
        source = Belt(spec.unscripted(products=products, lot_frames=3))
        tile_px = spec.width_px // spec.lanes
        first_lot = -(1 + (0 if label is None else 1 + names.index(label))) * 10**7
        for index in range(count):
            frame = source.frame((first_lot + index) * source.spec.lot_mm + spec.frame_mm)
            left = index % spec.lanes * tile_px
            yield np.ascontiguousarray(frame[:, left : left + tile_px])

    def foreign_samples(self, label: str, count: int) -> Iterator[tuple[Pixels, str, Box]]:
        """Whole frames of one class with one foreign body each, and where it is in the picture."""
        spec, bodies = self.spec, self.spec.foreign_bodies
        products = {label: spec.products[label].model_copy(update={"weight": 1})}
        chance = random.Random(f"{spec.seed} foreign samples")
        for index in range(count):
            start_mm = (3 * index + 1) * spec.frame_mm
            place = PlacedBody(
                at_mm=start_mm + chance.uniform(0.2, 0.8) * spec.frame_mm,
                across=chance.random(),
                size=chance.uniform(*bodies.size),
                kind=bodies.kinds[index % len(bodies.kinds)],
            )
            alone = ForeignBodies(placed=(place,))
            source = Belt(spec.unscripted(products=products, lot_frames=3, foreign_bodies=alone))
            [body] = source.bodies(start_mm, start_mm + spec.frame_mm)
            end_row = (3 * index + 2) * spec.height_px
            top, bottom = end_row - body.end_row, end_row - body.first_row
            right = min(body.right_px, spec.width_px)
            box = Box(body.left_px, max(top, 0), right, min(bottom, spec.height_px))
            yield source.frame(start_mm), body.kind, box

    def labelled(self, each: int) -> tuple[list[Pixels], list[str]]:
        """`each` samples of every product that turns up by itself, and their labels."""
        names = [name for name, product in self.spec.products.items() if product.weight]
        frames = [frame for name in names for frame in self.samples(name, each)]
        return frames, [name for name in names for _ in range(each)]

    def _laid_at(self, position_mm: float, lane: int) -> str | None:
        for stretch in reversed(self.spec.stretches):
            if stretch.start_mm <= position_mm < stretch.end_mm and stretch.lane in (None, lane):
                return stretch.label
        return None

    def _choose_label(self, chance: random.Random) -> str:
        products = self.spec.products
        return chance.choices(list(products), [one.weight for one in products.values()])[0]

    def _choose_grain(
        self, chance: random.Random, row: int, column: int
    ) -> tuple[str, float, float, float] | None:
        spec = self.spec
        laid = self._laid_at(row * spec.mm_per_px, column * spec.lanes // spec.width_px)
        if (label := laid or self._choose_label(chance)) == EMPTY:
            return None
        product = spec.products[label]
        return label, product.broken, product.discoloured, product.size

    def _choose_lot(self, index: int, lane: int) -> ProductMix:
        spec = self.spec
        chance = random.Random(f"{spec.seed} lot {index} {lane}")
        return ProductMix(
            label=self._choose_label(chance),
            depth_factor=1 + 0.4 * spec.variation * chance.uniform(-1, 1),
            size_shift=0.6 * spec.variation * chance.uniform(-1, 1),
        )

    def _mix(self, position_mm: float, lane: int) -> tuple[float, float, float, float]:
        """A row of the table that `grains.scatter` reads."""
        lot = self._lot(math.floor(position_mm / self.spec.lot_mm), lane)
        product = self._products[self.label_at(position_mm, lane)]
        size = min(max(product.size + lot.size_shift, -1), 1)
        return product.depth * lot.depth_factor, product.broken, product.discoloured, size


@cache
def _sensor_noise(pixels: int) -> Floats:
    noise = np.random.default_rng(0).standard_normal(pixels + NOISE_OFFSETS, np.float32)
    return noise * np.float32(NOISE_GREY) + np.float32(BLACK_GREY)
