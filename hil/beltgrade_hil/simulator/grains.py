"""Drawing grains. Every grain follows from a hash of its place, so any rows can be drawn alone."""

from functools import cache

import numpy as np

from beltgrade.arrays import Floats, Pixels
from beltgrade.compiled import inline, kernel, reads, writes

SPRITE_PX = 32
BAND_PX = 16  # grains are dealt out in bands of this many rows
SIZES = 9  # from short and round to long and slender
VARIANTS = 96
LAYERS = 3
BELT_GREY = 38
CARD_GREY = 215
GREY_STAIN = 0.62
RGB_STAINS = (0.85, 0.6, 0.3)  # discoloured grains are brown
GRAIN_AREA_PX = 230  # of a whole grain of middle size

# Columns of the table that says what lies on each band of each lane.
DEPTH, BROKEN, DISCOLOURED, SIZE = range(4)


@cache
def sprites() -> Pixels:
    """Grains by (size, broken, variant, opacity or shade, row, column)."""
    rng = np.random.default_rng(0)
    shape = (SIZES, 2, VARIANTS, 1, 1)

    def spread(low: float, high: float) -> Floats:
        return rng.uniform(low, high, shape).astype(np.float32)

    size = np.linspace(-1, 1, SIZES, dtype=np.float32).reshape(-1, 1, 1, 1, 1)
    half_length_px = (12.5 + 2 * size) * spread(0.93, 1.05)
    half_width_px = (5.6 - 1.2 * size) * spread(0.9, 1.1)
    angle = spread(0, 2 * np.pi)
    fracture_px, slant = spread(-0.3, 0.2) * half_length_px, spread(-0.5, 0.5)
    y, x = np.mgrid[:SPRITE_PX, :SPRITE_PX].astype(np.float32) - np.float32(SPRITE_PX / 2 - 0.5)
    grains = np.empty((SIZES, 2, VARIANTS, 2, SPRITE_PX, SPRITE_PX), np.uint8)
    # In small pieces, since large temporary arrays would stay in the heap of the board's process.
    for kind in np.ndindex(SIZES, 2):
        cos, sin = np.cos(angle[kind]), np.sin(angle[kind])
        along_px, across_px = x * cos + y * sin, y * cos - x * sin
        length_px, width_px = half_length_px[kind], half_width_px[kind]
        radius = np.sqrt((along_px / length_px) ** 2 + (across_px / width_px) ** 2)
        end_px = fracture_px[kind] + slant[kind] * across_px if kind[1] else SPRITE_PX
        opacity = np.minimum((1 - radius) * width_px, end_px - along_px) + 0.5
        shade = 0.5 + 0.45 * np.sqrt(np.clip(1 - radius**2, 0, 1))
        grains[kind] = 255 * np.stack([np.clip(opacity, 0, 1), shade], axis=1)
    return grains


@inline
def _stir(state: np.uint64) -> np.uint64:
    """One step of SplitMix64."""
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def _draw(state: np.uint64, field: int) -> float:
    """One of four independent numbers in [0, 1) that a state holds."""
    return float((state >> np.uint64(16 * field)) & np.uint64(0xFFFF)) / 65536


@kernel(writes("uint8", 2), "int64", reads("float64", 3), reads("uint8", 6), "int64", "float64")
def scatter(
    canvas: Pixels, first_band: int, bands: Floats, grains: Pixels, seed: int, stain: float
) -> None:
    """Draw the grains of `bands` (band, lane, column). The canvas has a sprite's margin.

    `stain` is the brightness of a discoloured grain, as a share of a sound one's.
    """
    lanes = bands.shape[1]
    lane_px = (canvas.shape[1] - SPRITE_PX) / lanes
    for layer in range(LAYERS):
        for band in range(bands.shape[0]):
            for lane in range(lanes):
                mix = bands[band, lane]
                place = ((first_band + band) * LAYERS + layer) * lanes + lane
                state = _stir(_stir(np.uint64(seed)) ^ np.uint64(place))
                # Broken grains are half the size, so the same weight holds more of them.
                area_px = GRAIN_AREA_PX * (1 - mix[BROKEN] / 2)
                count = mix[DEPTH] * BAND_PX * lane_px / area_px / LAYERS
                for _ in range(int(count + _draw(state, 0))):
                    where = _stir(state)
                    state = _stir(where)
                    top = band * BAND_PX + int(_draw(where, 0) * BAND_PX)
                    left = int((lane + _draw(where, 1)) * lane_px)
                    size = int((mix[SIZE] + 1) / 2 * (SIZES - 1) + _draw(where, 2))
                    broken = int(_draw(state, 0) < mix[BROKEN])
                    grain = grains[min(size, SIZES - 1), broken, int(_draw(where, 3) * VARIANTS)]
                    gain = (0.72 + 0.06 * layer) * (1 + 0.12 * _draw(state, 1))
                    if _draw(state, 2) < mix[DISCOLOURED]:
                        gain *= stain
                    level = np.uint16(256 * gain)
                    for row in range(SPRITE_PX):
                        line = canvas[top + row, left : left + SPRITE_PX]
                        opacity, shade = grain[0, row], grain[1, row]
                        for x in range(len(line)):
                            cover = np.uint16(opacity[x])
                            lit = np.uint16(np.uint16(shade[x] * level) >> 8)
                            below = np.uint16(line[x] * np.uint16(256 - cover))
                            line[x] = np.uint16(below + np.uint16(lit * cover)) >> 8


@kernel(
    reads("uint8", 2),
    "int64",
    reads("float32", 1),
    reads("float32", 1),
    writes("uint8", 2),
    allocates=False,
)
def expose(canvas: Pixels, top: int, light: Floats, noise: Floats, frame: Pixels) -> None:
    """Cut a frame from the canvas, last row first; light each column, and add sensor noise."""
    height, width = frame.shape
    for row in range(height):
        line = canvas[top + row, SPRITE_PX // 2 :]
        grain, out = noise[row * width :], frame[height - 1 - row]
        for x in range(width):
            level = np.float32(line[x]) * light[x] + grain[x]
            out[x] = np.int32(min(max(level, np.float32(0)), np.float32(255)))
