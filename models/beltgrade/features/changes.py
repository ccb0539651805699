"""Copies of training pictures as they would look if taken differently, and what those show."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np
from PIL import Image as Pillow
from PIL import ImageFilter, features

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import CrowdedError
from beltgrade.features.extractor import Extractor, Image, Measured, map_images
from beltgrade.features.parts.bare_belt import BareBelt, survey
from beltgrade.features.spec import FeatureSpec
from beltgrade.images import MIN_SIDE_PX

T = TypeVar("T")

MOST_FRAMES = 48  # no more than these are read
_CHANGED_FRAMES = 12
_CHANGED_OBJECTS = 12  # of each frame
_MOST_COMPRESSED_SIDE_PX = 16_383  # WebP's limit
_MOST_BULK_PX = 2**18  # a piece of a larger frame moves as the whole does
_BAND_VALUES = 2**16


def lit(frame: Pixels, gain: float | Floats, noise: float = 0.0) -> Pixels:
    """Under `gain` times the light, with sensor noise of that many grey levels added."""
    rng, out = np.random.default_rng(0), np.empty(frame.shape, np.uint8)
    # In bands that stay in the cache, and by whole rows, since NumPy is slow on an axis of three.
    gains, rows = np.full(frame.shape[1:], gain, np.float32), 1 + _BAND_VALUES // frame[0].size
    for top in range(0, len(frame), rows):
        band = frame[top : top + rows] * gains + np.float32(0.5)
        if noise:
            band += noise * rng.standard_normal(band.shape, np.float32)
        out[top : top + rows] = band.clip(0, 255, out=band)
    return out


def blurred(frame: Pixels, sigma_px: float) -> Pixels:
    return np.asarray(Pillow.fromarray(frame).filter(ImageFilter.GaussianBlur(sigma_px)))


def rescaled(frame: Pixels, factor: float) -> Pixels:
    height, width = (max(round(side * factor), MIN_SIDE_PX) for side in frame.shape[:2])
    return np.asarray(Pillow.fromarray(frame).resize((width, height), Pillow.Resampling.BICUBIC))


def half_covered(frame: Pixels, brightness: float, noise: float) -> Pixels:
    """The cover is plain, at this share of the frame's mean colour."""
    covered = frame.copy()
    half = covered[:, frame.shape[1] // 2 :]
    mean = frame.sum(axis=0, dtype=np.uint32).sum(axis=0) / (frame.shape[0] * frame.shape[1])
    half[:] = np.full(half.shape[1:], mean, np.uint8)
    half[:] = lit(half, brightness, noise)
    return covered


def recoloured(frame: Pixels, channels: tuple[int, int, int]) -> Pixels:
    return frame if frame.ndim == 2 else np.ascontiguousarray(frame[..., channels])


def compressed(frame: Pixels, codec: str, quality: int) -> Pixels:
    frame = frame[:_MOST_COMPRESSED_SIDE_PX, :_MOST_COMPRESSED_SIDE_PX]
    packed, image = io.BytesIO(), Pillow.fromarray(frame)
    image.save(packed, codec, quality=quality, method=0)
    return np.asarray(Pillow.open(packed).convert(image.mode))


Change = Callable[[Pixels], Pixels]

DIMMER, BRIGHTER = partial(lit, gain=0.8), partial(lit, gain=1.2)
HARMLESS: list[Change] = [
    DIMMER,
    BRIGHTER,
    partial(lit, gain=0.9),
    partial(lit, gain=1.1),
    # A real lamp leaves the sensor's noise as it was, so noise is a larger share of a dim picture.
    partial(lit, gain=0.8, noise=1.0),
]
# White balance differs from one day to the next, and must not be read as swapped channels.
TINTED: Change = partial(lit, gain=np.array([1.08, 1, 0.92], np.float32))
# WebP codes a picture much as a video's key frame is coded. Pillow can be built without it.
COMPRESSED: list[list[Change]] = [
    [partial(compressed, codec=codec, quality=quality) for quality in qualities]
    for codec, qualities in (("JPEG", (90, 75)), ("WEBP", (95, 85, 70, 50)))
    if codec == "JPEG" or features.check("webp")
]
HARMFUL: list[Change] = [
    partial(blurred, sigma_px=1.2),
    *(partial(rescaled, factor=factor) for factor in (0.5, 0.7, 1.4, 2.0)),
    partial(half_covered, brightness=1.0, noise=1.5),
    partial(half_covered, brightness=1.0, noise=0.0),  # as a decoder fills in what is missing
    partial(half_covered, brightness=0.05, noise=0.0),
    partial(recoloured, channels=(2, 1, 0)),
    partial(recoloured, channels=(1, 1, 1)),
]


def measure_shifts(
    extractor: Extractor, frames: Sequence[Image]
) -> tuple[Floats, Floats, Floats, Floats, list[Floats], list[Floats]]:
    """How DIMMER, BRIGHTER, HARMLESS, TINTED, each codec and each of HARMFUL move some vectors.

    Each array has a row for a changed frame or object. One that the change hides gives none.
    """
    changes = HARMLESS + HARMFUL + [TINTED] * extractor.spec.needs_colour
    if not extractor.spec.part:  # a flawed object could be taken for a compressed one
        changes += [change for codec in COMPRESSED for change in codec]

    def measured(frame: Pixels) -> tuple[Floats, Floats]:
        """Vectors, and the boxes that they describe as shares of the frame."""
        if not extractor.spec.part:
            return np.asarray(extractor.vector(frame))[None], np.array([[0.0, 0, 1, 1]])
        if found := _objects(extractor, frame):
            return found.vectors, found.boxes_px / (frame.shape[1::-1] * 2)
        return np.empty((0, extractor.spec.length)), np.empty((0, 4))

    def shifts(frame: Pixels) -> dict[Change, Floats]:
        frame = frame if extractor.spec.part else _middle(frame)
        before, boxes = measured(frame)
        some = evenly(range(len(before)), _CHANGED_OBJECTS)
        before, boxes, moved = before[some], boxes[some, None], dict[Change, Floats]()
        for change in changes:
            if (copy := change(frame)) is not frame:
                after, places = measured(copy)
                middles = (places[:, :2] + places[:, 2:]) / 2
                same = ((boxes[..., :2] < middles) & (middles < boxes[..., 2:])).all(axis=2)
                olds, news = np.nonzero(same & (same.cumsum(axis=1) == 1))
                moved[change] = after[news] - before[olds]
        return moved

    each = list(map_images(shifts, evenly(frames, _CHANGED_FRAMES), "Changing light and focus"))

    def gather(*some: Change) -> Floats:
        return np.array([row for change in some for found in each for row in found.get(change, ())])

    harmful = [rows for rows in map(gather, HARMFUL) if len(rows)]
    light = gather(DIMMER), gather(BRIGHTER), gather(*HARMLESS)
    codecs = [rows for codec in COMPRESSED if len(rows := gather(*codec))]
    return *light, gather(TINTED), codecs, harmful


def learn_bare_belt(spec: FeatureSpec, frames: Sequence[Image]) -> BareBelt | None:
    """The belt around these frames' parts, also under more and less light. None for bulk."""
    if not spec.part:
        return None
    extractor = Extractor(spec)

    def surveys(frame: Pixels) -> list[Floats]:
        boxes = found.boxes_px.tolist() if (found := _objects(extractor, frame)) else []
        copies = frame, DIMMER(frame), BRIGHTER(frame)
        return [survey(copy, spec.needs_colour, boxes) for copy in copies]

    each = map_images(surveys, evenly(frames, MOST_FRAMES), "Looking at the belt")
    return BareBelt.fit([row for rows in each for row in rows]) if len(frames) else None


def evenly(items: Sequence[T], most: int) -> list[T]:
    return [items[i] for i in np.linspace(0, len(items) - 1, min(len(items), most)).astype(int)]


def _objects(extractor: Extractor, frame: Pixels) -> Measured | None:
    with suppress(CrowdedError):
        return extractor.measure_objects(frame)
    return None


def _middle(frame: Pixels) -> Pixels:
    height, width = frame.shape[:2]
    rows = min(height, max(512, _MOST_BULK_PX // width))
    columns = min(width, _MOST_BULK_PX // rows)
    return frame[(height - rows) // 2 :][:rows, (width - columns) // 2 :][:, :columns]
