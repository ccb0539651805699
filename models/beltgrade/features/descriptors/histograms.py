"""What the descriptors share: counting one-byte codes by grid cell and tile, and binning them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import Field

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.compiled import inline, kernel, reads, writes
from beltgrade.features.block import Block, Pass, Tiling
from beltgrade.features.pyramid import Pyramid

CODES = 256

Grid: TypeAlias = Literal[1, 4, 8]

# The flips and quarter turns of a square, as orders of the neighbours E, NE, N ... SE.
TURNS = tuple(tuple((j + start) % 8 for j in range(8)) for start in (0, 2, 4, 6))
FLIPS_AND_TURNS = TURNS + tuple(order[:1] + order[:0:-1] for order in TURNS)

_TALLIES = 8
_UNWEIGHTED = np.empty((0, 0), np.int32)


class CodeImages(NamedTuple):
    """One or more codes for each pixel of an image."""

    codes: Pixels  # (planes, height, width)
    margins: Integers  # (planes, 4): uncoded pixels at the top, bottom, left and right
    weights: Integers | None = None  # (height, width) int32; otherwise each pixel counts once


class Binning(NamedTuple):
    """Code c of plane ``planes[k]`` is added to bin ``tables[k, c]``."""

    planes: Integers
    tables: Integers
    bins: int

    @classmethod
    def of(cls, planes: Sequence[int], tables: Sequence[Integers]) -> Self:
        stacked = np.array(tables, np.int64)
        return cls(np.array(planes, np.int64), stacked, int(stacked.max()) + 1)


class Descriptor(Block):
    """A histogram for each cell of a grid, on one pyramid level. Of a part, only its pixels."""

    level: Annotated[int, Field(ge=0, le=5)] = 0
    grid: Grid = 1
    merged: bool = False  # codes that are equal under flips and quarter turns share a bin

    @property
    @abstractmethod
    def family(self) -> str:
        """The descriptor's name without its level and grid."""

    @property
    def name(self) -> str:
        merged = "-sym" if self.merged else ""
        return f"{self.family}{merged}@{self.level}{grid_suffix(self.grid)}"


class SeparateBlock(Block):
    """A block that shares no work with others of its kind."""

    @abstractmethod
    def describe(self, frame: Pyramid, tiling: Tiling) -> Floats:
        """This block's rows, as a `Pass` returns them."""

    @classmethod
    def plan(cls, blocks: Sequence[Self]) -> Pass:
        return lambda frame, tiling: [block.describe(frame, tiling) for block in blocks]


def grid_suffix(grid: int) -> str:
    return f"/{grid}x{grid}" if grid > 1 else ""


def count_codes(
    images: CodeImages, frame: Pyramid, level: int, grid: int, tiling: Tiling
) -> Integers:
    """Return counts shaped (planes, whole frame + tiles, cells, 256).

    Each tile has a grid of its own. Counts are integers, so the whole frame's do not depend on
    the tiling.
    """
    weights = images.weights
    if frame.mask is not None:
        inside = np.ascontiguousarray(frame.mask[:: 2**level, :: 2**level], np.int32)
        weights = inside if weights is None else weights * inside
    rows = 1 + tiling.tiles if tiling.tiles > 1 else 1
    counts = np.zeros((len(images.codes), rows, grid * grid, CODES), np.int64)
    weights = _UNWEIGHTED if weights is None else weights
    _count(images.codes, images.margins, weights, grid, tiling.rows, tiling.columns, counts)
    return counts


def root_shares(counts: Integers, binning: Binning) -> Floats:
    """Bin the counts. Each row has unit length, or is zero if it had no pixel to code."""
    _, rows, cells, _ = counts.shape
    values = np.empty((rows, cells * binning.bins), np.float32)
    _root_shares(counts, binning.planes, binning.tables, values)
    return values


def number_classes(keys: Integers) -> Integers:
    """Give equal keys the same bin, numbered from 0 in the keys' order."""
    return np.unique(keys, return_inverse=True)[1].reshape(-1)


def reorder_bits(codes: Integers, order: Sequence[int]) -> Integers:
    """Bit j of the result is bit ``order[j]`` of the code."""
    return np.asarray(sum((codes >> source & 1) << j for j, source in enumerate(order)))


def lowest_equivalent(codes: Integers, orders: Sequence[Sequence[int]]) -> Integers:
    """The lowest code that each can be reordered into."""
    return np.asarray(np.min([reorder_bits(codes, order) for order in orders], axis=0))


@inline
def _count_line(line: Pixels, tally: Integers) -> None:
    # Neighbours often share a code, and adding to one counter twice running stalls the CPU.
    rounds = len(line) // _TALLIES
    for i in range(rounds):
        for k in range(_TALLIES):
            tally[k, line[_TALLIES * i + k]] += 1
    for k, code in enumerate(line[_TALLIES * rounds :]):
        tally[k, code] += 1


@inline
def _weigh_line(line: Pixels, weights: Integers, tally: Integers) -> None:
    for x in range(len(line)):
        tally[x % _TALLIES, line[x]] += weights[x]


@kernel(reads("uint8", 3), reads("int64", 2), reads("int32", 2), *["int64"] * 3, writes("int64", 4))
def _count(
    codes: Pixels,
    margins: Integers,
    weights: Integers,
    grid: int,
    tile_rows: int,
    tile_columns: int,
    counts: Integers,
) -> None:
    """Count in patches so fine that both the frame's cells and each tile's are made of them."""
    planes, height, width = codes.shape
    down, across = grid * tile_rows, grid * tile_columns
    tally = np.empty(
        (_TALLIES, CODES + 8), np.int64
    )  # padded, so that the rows do not alias in cache
    for plane, i, j in np.ndindex(planes, down, across):
        top = max(i * height // down, margins[plane, 0])
        bottom = min((i + 1) * height // down, height - margins[plane, 1])
        left = max(j * width // across, margins[plane, 2])
        right = max(left, min((j + 1) * width // across, width - margins[plane, 3]))
        tally[:] = 0
        for y in range(top, bottom):
            if weights.size:
                _weigh_line(codes[plane, y, left:right], weights[y, left:right], tally)
            else:
                _count_line(codes[plane, y, left:right], tally)
        total = tally[0]
        whole = counts[plane, 0, i // tile_rows * grid + j // tile_columns]
        for code in range(CODES):
            for k in range(1, _TALLIES):
                total[code] += tally[k, code]
            whole[code] += total[code]
        if counts.shape[1] > 1:
            tile = i // grid * tile_columns + j // grid
            counts[plane, 1 + tile, i % grid * grid + j % grid] = total[:CODES]


@kernel(reads("int64", 4), reads("int64", 1), reads("int64", 2), writes("float32", 2))
def _root_shares(counts: Integers, planes: Integers, tables: Integers, values: Floats) -> None:
    _, rows, cells, _ = counts.shape
    bins = values.shape[1] // cells
    binned = np.empty(cells * bins, np.int64)
    for row in range(rows):
        binned[:] = 0
        for k, cell in np.ndindex(len(planes), cells):
            for code in range(CODES):
                binned[cell * bins + tables[k, code]] += counts[planes[k], row, cell, code]
        scale = 1.0 / max(binned.sum(), 1)
        for i in range(len(binned)):
            values[row, i] = np.sqrt(binned[i] * scale)
