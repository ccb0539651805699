"""Frames and models that are only for timing."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.spec import FeatureSpec
from beltgrade.images import MAX_PIXELS, MIN_SIDE_PX
from beltgrade.model.grading import Model
from beltgrade.spots.cells import channel_count, choose_level
from beltgrade.spots.context import SCREEN_VIEWS, judge_input_count
from beltgrade.spots.detector import JUDGE_UNITS, SCREEN_UNITS, CellSpec, SpotDetector
from beltgrade.spots.network import Network
from beltgrade.spots.parts import GoodParts, PartScorer, features_of
from beltgrade.spots.search import SpotSearch
from beltgrade.spots.threshold import Threshold
from beltgrade.training import spec_for, train_frames


def synthetic_frame(height: int, width: int, colour: bool, part: bool, seed: int = 0) -> Pixels:
    """Grainy texture, filling the frame or a part half as wide and high."""
    if min(height, width) < MIN_SIDE_PX or height * width > MAX_PIXELS:
        raise BeltgradeError(
            f"a frame has sides of at least {MIN_SIDE_PX} and at most {MAX_PIXELS:,} pixels, "
            f"not {width}x{height}; give another --size"
        )
    rng = np.random.default_rng(seed)
    grains = rng.integers(20, 120, (height // 8 + 1, width // 8 + 1), np.uint8)
    grey = grains.repeat(8, axis=0).repeat(8, axis=1)[:height, :width]
    if part:
        y, x = np.ogrid[:height, :width]
        grey = np.where((y / height - 0.5) ** 2 + (x / width - 0.5) ** 2 < 1 / 16, grey, 200)
    pixels = np.dstack([grey] * 3) if colour else grey
    return np.asarray(pixels + rng.integers(0, 6, pixels.shape, np.uint8), np.uint8)


def synthetic_model(preset: str, colour: bool, shape: tuple[int, ...] = (128, 128)) -> Model:
    """A model that takes as long as a real one for such frames, and whose verdicts mean nothing."""
    frames = [synthetic_frame(128, 128, colour, preset == "parts", seed) for seed in range(6)]
    labels = ["a", "b"] * 3
    # As a spec, because errors on these meaningless labels would widen a preset given by name.
    model = train_frames(frames, labels, preset=spec_for(preset, frames, labels), spots=False)
    # The part in a synthetic frame is half as wide and high.
    spots = synthetic_spots(
        model.spec, (shape[0] // 2, shape[1] // 2) if model.spec.part else shape
    )
    return Model(model.header.model_copy(update={"spots": spots}), model.classifier)


def synthetic_spots(spec: FeatureSpec, shape: tuple[int, ...]) -> SpotSearch:
    """A search of the usual size for frames or parts of this shape, which finds nothing."""

    def network(inputs: int, units: Sequence[int]) -> Network:
        layers = tuple(np.zeros((new, old + 1)) for old, new in pairwise([inputs, *units]))
        return Network(layers=layers, output=np.full(units[-1] + 1, -9.0))

    threshold, channels = Threshold(median=0, spread=1, usual=9), channel_count(spec.needs_colour)
    detector = SpotDetector(
        cells=CellSpec(level=choose_level([shape]), colour=spec.needs_colour, brightness=(1, 255)),
        screen=network(SCREEN_VIEWS * channels, SCREEN_UNITS),
        judge=network(judge_input_count(channels), [5 * units for units in JUDGE_UNITS]),
        threshold=threshold,
    )
    ones = np.ones((200, len(features_of(np.zeros(spec.length)))))
    scorer = PartScorer(scaling=ones[:2], examples=ones, damage=0 * ones[0])
    parts = GoodParts(scorer=scorer, threshold=threshold) if spec.part else None
    return SpotSearch(detector=detector, good_parts=parts, good_images=len(ones))
