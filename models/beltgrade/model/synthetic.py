"""Frames and models that are only for timing."""

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.images import MAX_PIXELS, MIN_SIDE_PX
from beltgrade.model.grading import Model
from beltgrade.training import train_frames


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


def synthetic_model(preset: str, colour: bool) -> Model:
    """A model that takes as long as a real one of this preset, and whose verdicts mean nothing."""
    frames = [synthetic_frame(128, 128, colour, preset == "parts", seed) for seed in range(6)]
    return train_frames(frames, ["a", "b"] * 3, preset=preset)
