"""Calibrating the picture: focus, exposure, flat field and the empty belt."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.correction import MAX_GAIN, Correction
from beltgrade_edge.commissioning.camera import (
    WHITE,
    blur_px,
    frames_of,
    highlights,
    live_feed,
    take,
)
from beltgrade_edge.config.calibration import Calibration, ImageStats
from beltgrade_edge.config.schema import Config
from beltgrade_edge.config.view import split_lanes
from beltgrade_edge.hardware import MS
from beltgrade_edge.vision.image_health import (
    BARE_CONTRAST,
    FLAT_CONTRAST,
    image_stats,
    typical_stats,
)

FOCUS_EVERY_NS = 250 * MS
TARGET_LEVEL, LEVEL_TOLERANCE = 220, 10  # of the highlights, with room for paler lots
SHORTEST_US = 20
HIGHEST_GAIN = 8.0  # beyond this, noise swamps fine texture
MOST_BLUR_PX = 1.0
ROUNDS = 10
AVERAGED_FRAMES = 32
BRIGHTEST_DARK = 32
DIMMEST_FLAT = 40
ROUGHEST_FLAT = 0.08  # local contrast, as a share of the brightness


class Focus(NamedTuple):
    elapsed_s: float
    thirds: list[float] | None  # sharpness at the left, centre and right; None with no detail


class Exposure(NamedTuple):
    exposure_us: int
    gain: float
    level: float


def watch_focus(config: Config) -> Iterator[Focus]:
    """Sharpness about four times a second. It does not depend on the brightness."""
    with live_feed(config) as feed:
        first_ns = shown_ns = 0
        each_stats: list[list[ImageStats]] = []
        for frame in frames_of(feed):
            first_ns, shown_ns = first_ns or frame.exposed_ns, shown_ns or frame.exposed_ns
            each_stats.append([image_stats(third) for third in split_lanes(frame.pixels, 3)])
            if frame.exposed_ns - shown_ns >= FOCUS_EVERY_NS:
                thirds = [typical_stats(third) for third in zip(*each_stats, strict=True)]
                detailed = max(third.contrast for third in thirds) >= FLAT_CONTRAST
                sharpness = [100 * third.sharpness for third in thirds] if detailed else None
                yield Focus((frame.exposed_ns - first_ns) / 1e9, sharpness)
                shown_ns, each_stats = frame.exposed_ns, []


def find_exposure(config: Config) -> Exposure:
    """The longest exposure that neither blurs nor clips, with gain to make up the rest."""
    longest_us = 0.9e6 / config.camera.exposures_per_s
    if blur_each_us := blur_px(config, 1):
        longest_us = max(SHORTEST_US, min(longest_us, MOST_BLUR_PX / blur_each_us))
    light = config.camera.exposure_us * config.camera.gain
    for _ in range(ROUNDS):
        light = min(max(light, SHORTEST_US), int(longest_us) * HIGHEST_GAIN)
        exposure_us = int(min(light, longest_us))
        gain = round(light / exposure_us, 2) if light > longest_us else 1.0
        level = highlights(take(config, 6, exposure_us=exposure_us, gain=gain))
        if abs(level - TARGET_LEVEL) <= LEVEL_TOLERANCE:
            return Exposure(exposure_us, gain, level)
        if level < TARGET_LEVEL and gain >= HIGHEST_GAIN:
            raise BeltgradeError(
                f"the picture reaches only level {level:.0f} of {TARGET_LEVEL} at {exposure_us} us "
                f"and gain {gain:g}; put product in view, add light, or open the iris"
            )
        if level > TARGET_LEVEL and exposure_us <= SHORTEST_US:
            raise BeltgradeError(
                f"the picture is too bright at {SHORTEST_US} us; dim the lamp or close the iris"
            )
        light *= 0.4 if level >= WHITE else TARGET_LEVEL / max(level, 1)
    raise BeltgradeError("the brightness does not settle; use a DC lamp and keep daylight out")


def dark_field(config: Config) -> Pixels:
    dark = _averaged(config, config.camera.exposure_us)
    if dark.mean() > BRIGHTEST_DARK:
        raise BeltgradeError(
            f"the picture is at level {dark.mean():.0f}, which is not dark; cover the lens fully"
        )
    return dark


def flat_field(config: Config, dark: Pixels) -> Pixels:
    """A white card clips at the product's exposure. Only ratios matter, so it gets less."""
    exposure_us = config.camera.exposure_us
    while np.percentile(flat := _averaged(config, exposure_us), 99.9) >= WHITE:
        if (exposure_us := exposure_us * 2 // 3) < SHORTEST_US:
            raise BeltgradeError("the card is clipped white at any exposure; use a grey card")
    lit = flat.astype(np.float32) - dark
    if lit.mean() < DIMMEST_FLAT:
        raise BeltgradeError("the card is too dark; uncover the lens and switch the lamp on")
    steps = np.abs(lit[:, 8:] - lit[:, :-8]).mean()
    if steps > ROUGHEST_FLAT * lit.mean():
        raise BeltgradeError("the picture has detail in it; fill the whole view with a plain card")
    if np.percentile(lit, 2) < 2 * lit.mean() / MAX_GAIN:
        raise BeltgradeError(
            "part of the picture gets almost no light; fill the whole view with the card, "
            "or leave that part out with camera.roi_px"
        )
    return flat


def empty_belt_look(config: Config, calibration: Calibration, seconds: float) -> ImageStats:
    each_stats: list[ImageStats] = []
    first_ns = 0
    with live_feed(config) as feed:
        correct = Correction(calibration, feed.shape)
        for frame in frames_of(feed):
            each_stats += map(image_stats, split_lanes(correct(frame.pixels), config.belt.lanes))
            if frame.exposed_ns - (first_ns := first_ns or frame.exposed_ns) >= seconds * 1e9:
                break
    stats = typical_stats(each_stats)
    # The board lets whatever looks like this pass, so it must not be learnt from product.
    if stats.contrast > BARE_CONTRAST:
        raise BeltgradeError(
            f"the picture has a contrast of {stats.contrast:.0f}, like product; run the belt empty"
        )
    return stats


def _averaged(config: Config, exposure_us: int) -> Pixels:
    frames = take(config, AVERAGED_FRAMES, exposure_us=exposure_us)
    total = sum(frame.pixels.astype(np.uint32) for frame in frames)
    mean = np.asarray(total) / len(frames)
    if config.camera.line_scan:
        mean[:] = mean.mean(axis=0)  # every row comes from the same pixels
    return np.asarray(mean + 0.5, np.uint8)
