"""Whether pictures are fit to grade and to learn from: flat, dark, drifting or blurred."""

import math
from collections.abc import Sequence

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade_edge.config.calibration import ImageStats
from beltgrade_edge.hardware import SECOND

FLAT_CONTRAST = 5.0  # grey levels
BARE_CONTRAST = 20.0  # more than this is product, however patterned the belt
BLACK, WHITE = 8.0, 251.0
BASELINE_TILES = 30
SMOOTHING_NS = SECOND // 2
# Shares of the baseline. Product varies, so one tile may stray further than the average may.
DRIFT, TILE_DRIFT, TOO_DIM = 0.2, 0.35, 0.4
BLACK_LEVEL = 0.12  # the most that a sensor may read in the dark
BLUR, TILE_BLUR = 0.7, 0.55
HYSTERESIS = 0.04
VOID_DRIFT = 0.3  # beyond this, or below BLUR, a grade means nothing
HAZE = 0.5  # haze leaves edges sharp; a contrast of this share counts as full sharpness
SPREADS = 5  # one tile is void only if it strays by this many times the product's usual variation
BELT_DRIFT = 0.27
SPECK = 40.0  # grey levels above its surroundings, which fog would not let through


def grey_of(pixels: Pixels) -> Pixels:
    """Of a colour picture, the green."""
    if pixels.ndim == 2:
        return np.ascontiguousarray(pixels)
    grey = np.empty(pixels.shape[:2], np.uint8)
    _take_green(pixels.ravel(), grey.ravel())
    return grey


@kernel(reads("uint8", 1), writes("uint8", 1))
def _take_green(colours: Pixels, grey: Pixels) -> None:
    for i in range(len(grey)):
        grey[i] = colours[3 * i + 1]


def image_stats(pixels: Pixels) -> ImageStats:
    grey = grey_of(pixels)
    blocks = max(1, (grey.shape[0] // 4) * (grey.shape[1] // 4))
    total, squares, steps, highest = _block_sums(grey)
    brightness = total / (16 * blocks)
    contrast = math.sqrt(max(0, squares / (256 * blocks) - brightness**2))
    sharpness = steps / (4 * blocks) / max(contrast, 1)
    return ImageStats(
        brightness=brightness, contrast=contrast, sharpness=sharpness, highlight=highest / 16
    )


@kernel(reads("uint8", 2))
def _block_sums(grey: Pixels) -> tuple[int, int, int, int]:
    """Sums of 4x4 blocks, of their squares and of steps across the belt; and the highest block.

    Steps along the belt would change with its speed, through motion blur.
    """
    height, width = grey.shape
    columns = np.empty(width, np.uint16)
    total = squares = steps = highest = 0
    for y in range(0, height - 3, 4):
        a, b, c, d = grey[y], grey[y + 1], grey[y + 2], grey[y + 3]
        for x in range(width):
            columns[x] = np.uint16(a[x]) + np.uint16(b[x]) + np.uint16(c[x]) + np.uint16(d[x])
        for x in range(width - 1):
            steps += int(abs(np.int32(b[x + 1]) - np.int32(b[x])))
        for i in range(width // 4):
            x = 4 * i
            block = int(columns[x] + columns[x + 1] + columns[x + 2] + columns[x + 3])
            total += block
            squares += block * block
            highest = max(highest, block)
    return total, squares, steps, highest


def typical_stats(each_stats: Sequence[ImageStats]) -> ImageStats:
    medians = {
        name: np.median([getattr(x, name) for x in each_stats]) for name in ImageStats.model_fields
    }
    return ImageStats.model_validate(medians)


def is_flat(stats: ImageStats) -> bool:
    return stats.contrast < min(FLAT_CONTRAST, stats.brightness / 4)


def looks_like(belt: ImageStats | None, stats: ImageStats) -> bool:
    """Whether a picture shows this bare belt, with at most a crumb on it."""
    if belt is None:
        return False
    crumb = is_flat(stats) and stats.highlight > stats.brightness + SPECK
    as_bright = abs(stats.brightness - belt.brightness) <= max(2, BELT_DRIFT * belt.brightness)
    return as_bright and (crumb or stats.contrast <= 1.3 * belt.contrast + 1)


class _Share:
    """One measure of the tiles, as a share of the baseline."""

    def __init__(self, limit: float) -> None:
        self.latest = self.average = 1.0
        self.stray = False  # the latest is beyond the limit, and far beyond the usual variation
        self._limit, self._spread = limit, 0.1

    def take(self, share: float, weight: float) -> None:
        if not self.stray:
            self._spread += 0.05 * (abs(self.latest - self.average) - self._spread)
        self.latest, off = share, abs(share - 1)
        self.average += weight * (share - self.average)
        self.stray = off > self._limit and off > SPREADS * self._spread


class LaneWatch:
    """Compares one lane's tiles with how its product looked when the recipe was first run."""

    def __init__(self, empty_belt: ImageStats | None, baseline: ImageStats | None) -> None:
        self._empty_belt = empty_belt
        self._first: list[ImageStats] = []
        self._time_ns = 0
        self._brightness, self._sharpness = _Share(TILE_DRIFT), _Share(1 - BLUR)
        self._unfamiliar = 0.0  # smoothed share of tiles
        self.baseline = baseline
        self.alarms: set[str] = set()

    def unlit(self, stats: ImageStats) -> bool:
        """Whether the light is so wrong that a grade would mean nothing."""
        if looks_like(self._empty_belt, stats):
            return False
        if stats.contrast < FLAT_CONTRAST:
            darkest = self._empty_belt.brightness / 2 if self._empty_belt else 0
            if not max(BLACK, darkest) <= stats.brightness <= WHITE:
                return True
        # A thinly covered belt is dark too, but its few grains are as bright as ever.
        if (base := self.baseline) and stats.highlight < TOO_DIM * base.highlight:
            # Dimming scales contrast and brightness alike, down to the sensor's black level. A bare
            # belt is too bright for its contrast.
            unexplained = stats.brightness - base.brightness * stats.contrast / max(
                base.contrast, 1
            )
            return unexplained < BLACK_LEVEL * base.brightness
        return False

    def as_bright_as_product(self, stats: ImageStats) -> bool:
        base = self.baseline
        return bool(base and abs(stats.brightness / max(base.brightness, 1) - 1) <= TILE_DRIFT)

    def relit(self, pixels: Pixels, stats: ImageStats) -> Pixels | None:
        """The tile as it would be in the baseline's light, if the lamp is off by a little."""
        if (base := self.baseline) is None:
            return None
        light = self._light(stats, base)
        if stats.highlight < WHITE and base.highlight and light != 1:
            light = stats.highlight / base.highlight  # steadier than the mean
        if not HYSTERESIS < abs(light - 1) <= VOID_DRIFT:
            return None
        levels = np.minimum(np.arange(256) / light + 0.5, 255).astype(np.uint8)
        return levels.take(pixels)

    def void(self, reject: bool, per_object: bool, looks_sharp: bool) -> str | None:
        """Why the grade of the tile that was last followed means nothing, if it does not.

        A reject may well be darker or smoother than good product, so it is void only if the tiles
        before it were off too. A part's sharpness goes with its size, and is left to the model.
        `looks_sharp` says that the model checks for blur, and found none.
        """
        light, focus = self._brightness, self._sharpness
        # Judged by the tile as well, so that sorting resumes as soon as the picture is right.
        blurred = "focus" in self.alarms or (not reject and focus.stray)
        if blurred and focus.latest < (BLUR if looks_sharp else (1 + BLUR) / 2) and not per_object:
            return "focus"
        drifted = abs(light.average - 1) > VOID_DRIFT or (not reject and light.stray)
        return "lighting" if drifted and abs(light.latest - 1) > DRIFT / 2 else None

    def see_fog(self, time_ns: int) -> None:
        self._sharpness.take(0, self._weight(time_ns))
        self._alarm("focus", BLUR - self._sharpness.average, HYSTERESIS)

    def follow(self, stats: ImageStats, unfamiliar: bool | None, time_ns: int) -> str | None:
        """Take in a tile of product, and return what makes it unfit to learn from.

        `unfamiliar` is None if there is no model to say.
        """
        weight = self._weight(time_ns)
        self._unfamiliar += weight * (bool(unfamiliar) - self._unfamiliar)
        self._alarm("unfamiliar", self._unfamiliar - 0.6, hysteresis=0.3)
        if (base := self.baseline) is None:
            self._sharpness = _Share(1 - BLUR)
            self.alarms.discard("focus")
            if not unfamiliar:
                self._learn(stats)
            return "unfamiliar" if unfamiliar else None
        brightness = self._light(stats, base)
        # What is left in a fogged picture is mostly sensor noise, which is sharp.
        contrast = max(stats.contrast, 1) / max(base.contrast * brightness, 1)
        sharpness = stats.sharpness / max(base.sharpness, 1e-3)
        if contrast < HAZE:
            sharpness = min(sharpness, contrast / HAZE)
        self._brightness.take(brightness, weight)
        self._sharpness.take(sharpness, weight)
        self._alarm("lighting", abs(self._brightness.average - 1) - DRIFT, HYSTERESIS)
        self._alarm("focus", BLUR - self._sharpness.average, HYSTERESIS)
        if "lighting" in self.alarms or abs(brightness - 1) > TILE_DRIFT:
            return "lighting"
        if "focus" in self.alarms or sharpness < TILE_BLUR:
            return "focus"
        return "unfamiliar" if unfamiliar else None

    @staticmethod
    def _light(stats: ImageStats, base: ImageStats) -> float:
        """As a share of the baseline's."""
        brightness = stats.brightness / max(base.brightness, 1)
        if base.highlight and stats.highlight < WHITE:
            # Darker or paler product shifts the mean too, but only light moves the highlights.
            return sorted((brightness, stats.highlight / base.highlight, 1))[1]
        return brightness

    def _weight(self, time_ns: int) -> float:
        """Capped, so that the first tile after a pause does not raise an alarm on its own."""
        elapsed_ns, self._time_ns = max(0, time_ns - self._time_ns), time_ns
        return min(0.2, elapsed_ns / SMOOTHING_NS)

    def _alarm(self, code: str, excess: float, hysteresis: float) -> None:
        if excess > 0:
            self.alarms.add(code)
        elif excess < -hysteresis:
            self.alarms.discard(code)

    def _learn(self, stats: ImageStats) -> None:
        self._first.append(stats)
        if len(self._first) == BASELINE_TILES:
            self.baseline = typical_stats(self._first)
