"""Every object in a frame: where it lies, and whether it is whole and alone."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.compiled import kernel, reads, writes
from beltgrade.errors import CrowdedError
from beltgrade.features.objects.background import (
    BORDER,
    SMALLEST_SIDE,
    UNITS,
    Background,
    reduced_planes,
)
from beltgrade.features.objects.blobs import AREA, BOTTOM, LEFT, RIGHT, TOP, find_blobs
from beltgrade.features.objects.separation import separate
from beltgrade.features.objects.views import Views, random_changes, render

MAX_OBJECTS = 1000  # in one frame

_TOO_MANY = f"there are more than {MAX_OBJECTS:,} objects"
_CLUMP = 1.4  # times the area of the largest single object
_CUT_OFF_HANDICAP = 0.3  # a whole object is more prominent than a larger one partly out of view
_CROP_MARGIN = 6

Area = Annotated[float, Field(ge=4, le=10**9)]


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects of one frame, the most prominent first. Images are at the finder's resolution."""

    planes: Pixels  # (channels, height, width)
    differences: Integers  # from the belt; this and the labels have a border
    labels: Integers
    numbers: Integers  # each object's value in the labels
    table: Floats  # a row for each, with the columns of blobs.py
    belts: Floats  # (n, channels): the belt's colour under each
    inner: tuple[int, int, int, int]  # the top, left, bottom and right of what the frame shows
    cut_off: Flags
    clumps: Flags  # too large to be one object
    boxes_px: Integers  # (n, 4): left, top, right and bottom in the frame
    step: int  # pixels of the frame along one pixel of these images
    shape: tuple[int, ...]  # of the frame
    source: Path | None = None

    def __len__(self) -> int:
        return len(self.table)

    def __str__(self) -> str:
        left, top, right, bottom = self.boxes_px[0]
        return f"{self.source or 'a frame'} at x={(left + right) // 2}, y={(top + bottom) // 2}"

    @property
    def areas_px(self) -> Floats:
        """Counted in whole pixels of the finder; `views.sizes_px` is finer."""
        return self.table[:, AREA] * self.step**2

    @cached_property
    def views(self) -> Views:
        """Each object with its long axis level and its heavier end to the left."""
        return render(self, slice(None))

    def other_views(self, index: int) -> Views:
        """One object as it might also have looked. The same object always gets the same ones."""
        changes = random_changes(zlib.crc32(self.views.cover_of(index).tobytes()))
        return render(self, np.full(len(changes), index), changes)

    def owners(self) -> Integers:
        """For each pixel of the frame, its object's index plus one, or 0."""
        ranks = np.zeros(len(self) + 1, np.int16)
        ranks[self.numbers] = np.arange(1, len(self) + 1)
        squares = ranks[self.labels[BORDER:-BORDER, BORDER:-BORDER]]
        owners = squares.repeat(self.step, axis=0).repeat(self.step, axis=1)
        return np.pad(owners, [(0, self.shape[k] - owners.shape[k]) for k in (0, 1)])

    def named(self, image: object) -> Self:
        """A copy that messages can name, if it is from a file."""
        return replace(self, source=image) if isinstance(image, Path) else self

    def only(self, index: int) -> Self:
        """One object, cropped so that it does not keep the frame in memory."""
        top, left = np.maximum(self.table[index, :2].astype(int) - BORDER - _CROP_MARGIN, 0)
        bottom, right = self.table[index, 2:4].astype(int) - BORDER + _CROP_MARGIN
        bordered = slice(top, bottom + 2 * BORDER), slice(left, right + 2 * BORDER)
        rows, corner = [index], np.array([top, left, top, left])
        table = self.table[rows]
        table[:, :4] -= corner
        return replace(
            self,
            planes=self.planes[:, top:bottom, left:right].copy(),
            differences=self.differences[bordered].copy(),
            labels=self.labels[bordered].copy(),
            table=table,
            inner=tuple((self.inner - corner).tolist()),
            **{
                n: vars(self)[n][rows]
                for n in ("numbers", "belts", "cut_off", "clumps", "boxes_px")
            },
        )


class Blobs(NamedTuple):
    """A frame part of the way through the finder: outlined, but not yet cut into objects."""

    planes: Pixels
    background: Background
    labels: Integers
    table: Floats
    step: int
    shape: tuple[int, ...]


class ObjectFinder(BaseModel):
    """Finds all that differs from the belt in brightness or hue. Training sets the fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Literal["objects"] = "objects"
    step: Annotated[int, Field(ge=1, le=256)] = 1  # the frame is read in squares of this side
    min_area_px: Area = 64  # anything smaller is dust
    max_area_px: Area = 10**9  # of a single object
    # Objects are cut apart where they narrow to this share of their thickness. Zero never cuts.
    neck: Annotated[float, Field(ge=0, le=1)] = 0.6
    seams: bool = False  # whether a thin valley in the contrast counts as a gap
    # If bare belt seems to vary by more grey levels than this, product has hidden it.
    max_noise: Annotated[float, Field(ge=1, le=1000)] = 1000

    def find(self, frame: Pixels) -> Objects:
        """Raises CrowdedError, and early, for too many objects or a belt that cannot be seen."""
        return self._separate(self.outline(frame))

    def outline(self, frame: Pixels) -> Blobs:
        step = min(self.step, min(frame.shape[:2]) // SMALLEST_SIDE)
        planes = reduced_planes(frame, step)
        belt = Background.of(planes)
        if belt.floor > self.max_noise * UNITS:
            raise CrowdedError("no bare belt can be seen")
        least = max(round(self.min_area_px / step**2), 4)
        labels, table = find_blobs(belt.differences, belt.floor, least, MAX_OBJECTS + 1)
        if len(table) > MAX_OBJECTS:
            raise CrowdedError(_TOO_MANY)
        return Blobs(planes, belt, labels, table, step, frame.shape)

    def separate(self, blobs: Blobs) -> Objects:
        return self._separate(blobs._replace(labels=blobs.labels.copy()))

    def _separate(self, blobs: Blobs) -> Objects:
        """This uses up the blobs' labels."""
        belt, step = blobs.background, blobs.step
        limits = self.neck, self.seams, self.min_area_px / step**2, self.max_area_px / step**2
        table = separate(belt.differences, blobs.labels, blobs.table, limits, MAX_OBJECTS + 1)
        if len(table) > MAX_OBJECTS:
            raise CrowdedError(_TOO_MANY)
        belts, boxes_px = np.empty((len(table), len(belt.cells))), np.empty((len(table), 4), int)
        prominence = np.empty(len(table))
        _place(table, belt.cells, belt.cell_side, step, *belt.inner, belts, boxes_px, prominence)
        order = (-prominence).argsort(kind="stable")
        table = table.take(order, axis=0)  # quicker than an index
        return Objects(
            blobs.planes,
            belt.differences,
            blobs.labels,
            order + 1,
            table,
            belts.take(order, axis=0),
            belt.inner,
            prominence[order] < table[:, AREA],
            table[:, AREA] > _CLUMP * limits[-1],
            boxes_px.take(order, axis=0),
            step,
            blobs.shape,
        )


@kernel(
    reads("float64", 2),
    reads("float32", 3),
    *["int64"] * 6,
    writes("float64", 2),
    writes("int64", 2),
    writes("float64", 1),
)
def _place(
    table: Floats,
    cells: Floats,
    side: int,
    step: int,
    first_row: int,
    first_column: int,
    end_row: int,
    end_column: int,
    belts: Floats,
    boxes_px: Integers,
    prominence: Floats,
) -> None:
    for k, row in enumerate(table):
        top, left = int(row[TOP]) - BORDER, int(row[LEFT]) - BORDER
        bottom, right = int(row[BOTTOM]) - BORDER, int(row[RIGHT]) - BORDER
        y = min((top + bottom) // (2 * side), cells.shape[1] - 1)
        x = min((left + right) // (2 * side), cells.shape[2] - 1)
        for channel in range(len(cells)):
            belts[k, channel] = cells[channel, y, x]
        for column, edge in enumerate((left, top, right, bottom)):
            boxes_px[k, column] = edge * step
        whole = first_row < top and first_column < left and bottom < end_row and right < end_column
        prominence[k] = row[AREA] * (1.0 if whole else _CUT_OFF_HANDICAP)
