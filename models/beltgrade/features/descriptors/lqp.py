"""Local quantized patterns: ternary codes of a 5x5 disc, mapped to words learned by k-means."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.errors import BeltgradeError
from beltgrade.features.block import Tiling
from beltgrade.features.descriptors.histograms import (
    CODES,
    FLIPS_AND_TURNS,
    Binning,
    CodeImages,
    Descriptor,
    SeparateBlock,
    count_codes,
    lowest_equivalent,
    root_shares,
)
from beltgrade.features.descriptors.patterns import LTP_THRESHOLD
from beltgrade.features.pyramid import Pyramid

WORDS = 100

# The eight directions at one pixel, then at two. The full disc's 24 samples would need a 16 MiB
# table, which misses a Pi's cache at every pixel; these 16 need 64 KiB.
_DIRECTIONS = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])
SAMPLES = np.concatenate([_DIRECTIONS, 2 * _DIRECTIONS]).astype(np.int64)

_PATTERNS = 2 ** len(SAMPLES)
_STEPS = 15  # a word's coordinates are stored as one hexadecimal digit each
_ROUNDS = 20
_MARGINS = np.full((2, 4), 2, np.int64)
_BINNING = Binning.of([0, 1], [np.arange(CODES) % WORDS, np.arange(CODES) % WORDS + WORDS])


class Lqp(Descriptor, SeparateBlock):
    """Shares of each word among the upper codes, then among the lower. It must first `learn`."""

    kind: Literal["lqp"] = "lqp"
    codebook: Annotated[str, Field(pattern=f"^([0-9a-f]{{{WORDS * len(SAMPLES)}}})?$")] = ""

    @property
    def family(self) -> str:
        return "lqp"

    @property
    def length(self) -> int:
        return _BINNING.bins * self.grid**2

    def learn(self, frames: Sequence[Pyramid]) -> Self:
        counts = np.zeros(_PATTERNS)
        for frame in frames:
            patterns = split_patterns(frame.grey(self.level))[:, 2:-2, 2:-2]
            if (mask := frame.mask) is not None:
                patterns = patterns[:, mask[:: 2**self.level, :: 2**self.level][2:-2, 2:-2]]
            counts += np.bincount(patterns.ravel(), minlength=_PATTERNS)
        counts[0] += 1  # frames too small to code must still give a codebook
        words = _cluster(np.bincount(_representatives(self.merged), counts).astype(np.float64))
        return self.model_copy(update={"codebook": "".join(f"{digit:x}" for digit in words.flat)})

    def describe(self, frame: Pyramid, tiling: Tiling) -> Floats:
        if not self.codebook:
            raise BeltgradeError(f"{self.name} has no codebook: learn one from training images")
        patterns = split_patterns(frame.grey(self.level))
        words = np.empty(patterns.shape, np.uint8)
        _look_up(patterns.reshape(-1), _table(self.codebook, self.merged), words.reshape(-1))
        counts = count_codes(CodeImages(words, _MARGINS), frame, self.level, self.grid, tiling)
        return root_shares(counts, _BINNING)


def split_patterns(image: Pixels) -> Integers:
    """Each pixel's upper and lower 16-bit code, as LTP splits them; zero on the border."""
    patterns = np.zeros((2, *image.shape), np.uint16)
    _split(image, SAMPLES, LTP_THRESHOLD, patterns)
    return patterns


@cache
def _representatives(merged: bool) -> Integers:
    patterns = np.arange(_PATTERNS, dtype=np.int32)
    orders = [(*order, *(8 + j for j in order)) for order in FLIPS_AND_TURNS]
    return lowest_equivalent(patterns, orders) if merged else patterns


def _coordinates(patterns: Integers) -> Floats:
    return (_STEPS * (patterns[:, None] >> np.arange(len(SAMPLES)) & 1)).astype(np.float32)


def _nearest(points: Floats, words: Floats) -> Integers:
    # Small whole numbers are exact in float32, so every machine breaks ties alike.
    return np.asarray(((words**2).sum(axis=1) - points @ (2 * words.T)).argmin(axis=1))


def _cluster(counts: Floats) -> Integers:
    """k-means over the patterns seen, weighted by count and started from the commonest."""
    seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    points, weights = _coordinates(seen), counts[seen]
    words = np.resize(points, (WORDS, len(SAMPLES)))
    for _ in range(_ROUNDS):
        owners = _nearest(points, words)
        totals = np.bincount(owners, weights, WORDS)
        sums = np.stack([np.bincount(owners, weights * axis, WORDS) for axis in points.T], axis=1)
        previous = words.copy()
        words[totals > 0] = np.round(sums[totals > 0] / totals[totals > 0, None])
        if np.array_equal(words, previous):
            break
    return words.astype(np.int64)


@lru_cache(maxsize=64)
def _table(codebook: str, merged: bool) -> Pixels:
    words = np.array([int(digit, 16) for digit in codebook], np.float32).reshape(WORDS, -1)
    batches = np.split(_representatives(merged), 16)
    return np.concatenate([_nearest(_coordinates(b), words) for b in batches]).astype(np.uint8)


@kernel(reads("uint8", 2), reads("int64", 2), "int64", writes("uint16", 3))
def _split(image: Pixels, samples: Integers, threshold: int, patterns: Integers) -> None:
    height, width = image.shape
    limit = np.int16(threshold)
    for y in range(2, height - 2):
        centres, upper, lower = image[y, 2:], patterns[0, y, 2:], patterns[1, y, 2:]
        for j in range(len(samples)):
            neighbours, bit = image[y + samples[j, 0], 2 + samples[j, 1] :], np.uint16(1 << j)
            for x in range(width - 4):
                rise = np.int16(np.int16(neighbours[x]) - np.int16(centres[x]))
                upper[x] |= bit * (rise >= limit)
                lower[x] |= bit * (rise <= -limit)


@kernel(reads("uint16", 1), reads("uint8", 1), writes("uint8", 1))
def _look_up(patterns: Integers, table: Pixels, words: Pixels) -> None:
    for i in range(len(words)):
        words[i] = table[patterns[i]]
