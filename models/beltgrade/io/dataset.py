"""A labelled data set on disk, in any of the layouts that `layouts` knows."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from beltgrade.errors import BeltgradeError
from beltgrade.images import of_one_depth
from beltgrade.io.copies import CopyFinder, joined_groups
from beltgrade.io.image_files import (
    find_images,
    is_hidden,
    list_files,
    no_images,
    printable,
    read_start,
)
from beltgrade.io.index import Cell
from beltgrade.io.layouts import CLASS_FOLDERS, Entry, Layout, find_layout, good_class
from beltgrade.io.listing import TEST, TRAIN, VALID, Listing
from beltgrade.io.numbers import decimal_marks, is_blank, read_number
from beltgrade.io.tables import heading_key
from beltgrade.model.geometry import Geometry

_log = logging.getLogger(__name__)


class _Later(Sequence[str]):
    """A list that is worked out when it is first read."""

    def __init__(self, work_out: Callable[[], list[str]]) -> None:
        self._work_out = work_out

    @cached_property
    def _items(self) -> list[str]:
        return self._work_out()

    def __getitem__(self, place: Any) -> Any:
        return self._items[place]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return self._items == other


@dataclass(frozen=True)
class Dataset:
    """Parallel lists. Images of one group are near relatives, which a split must keep together.

    Copies are found from the pixels. So that no image is decoded twice, that waits until `groups`
    is first read, by when training has seen them all.
    """

    folder: Path
    paths: list[Path]
    labels: list[str]
    groups: Sequence[str]
    splits: list[str] = field(default_factory=list)  # empty if it comes with no split
    columns: Mapping[str, list[Cell | None]] = field(default_factory=dict)  # of its index
    layout: str = CLASS_FOLDERS
    rejects: tuple[str, ...] | None = None  # if the layout says which classes are flaws

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.labels)))

    def take(self, rows: Iterable[int]) -> Self:
        kept = list(rows)
        return replace(
            self,
            paths=[self.paths[row] for row in kept],
            labels=[self.labels[row] for row in kept],
            groups=_Later(lambda: [self.groups[row] for row in kept]),
            splits=[self.splits[row] for row in kept] if self.splits else [],
            columns={name: [cells[row] for row in kept] for name, cells in self.columns.items()},
        )

    def rows_of(self, split: str) -> list[int]:
        """For testing, an image that shares a group with a training image does not count."""
        rows = [row for row, own in enumerate(self.splits) if own == split]
        if split == TRAIN or not rows:
            return rows
        trained = {self.groups[row] for row in self.rows_of(TRAIN)}
        return [row for row in rows if self.groups[row] not in trained]

    def test_rows(self) -> list[int]:
        return self.rows_of(TEST) or self.rows_of(VALID)

    def training(self) -> Self:
        if not self.splits:
            return self
        own = self.take(self.rows_of(TRAIN))
        rejects = tuple(name for name in self.rejects or () if name in own.classes)
        return replace(own, rejects=rejects or None)

    def for_comparing(self) -> Self:
        """Without its split, if that leaves some class nothing to learn from or to test on."""
        tested = self.take(self.test_rows()).classes
        learned = Counter(self.training().labels)
        if not self.splits or (
            tested == self.classes and min(map(learned.__getitem__, tested)) > 1
        ):
            return self
        _log.warning("Its split lacks some class on one side, so the images are split anew.")
        return replace(self, splits=[])

    def numbers(self, column: str) -> list[float]:
        """A column of the index, with NaN where it is blank."""
        alike = [name for name in self.columns if heading_key(name) == heading_key(column)]
        alike = [name for name in alike if name.casefold() == column.casefold()] or alike
        if len(alike) != 1:
            others = ", ".join(repr(name) for name in self.columns if name)
            cure = f"choose one of {others}" if others else "add an index.csv with that and 'file'"
            raise BeltgradeError(f"{self.folder} has no column {column!r} in its index; {cure}")
        cells = self.columns[alike[0]]
        marks = decimal_marks(cell.text for cell in cells if cell)
        return [_number(cell, marks, "%" in alike[0]) for cell in cells]

    def summary(self) -> str:
        """One sentence that says how the folder was understood."""
        photos = dict(zip(self.paths, self.splits or [""] * len(self.paths), strict=True))
        counts = Counter(photos.values())
        each = ", ".join(
            f"{counts[name]:,} {name}" for name in (TRAIN, VALID, TEST) if counts[name]
        )
        names = ", ".join(self.classes[:20]) + " and more" * (len(self.classes) > 20)
        return (
            f"Read {printable(str(self.folder))} as {self.layout}: {len(photos):,} images"
            f"{f' ({each})' * bool(each)} of {names}."
        )


def read_dataset(folder: Path, unlabelled: Path | None = None, good_alone: bool = False) -> Dataset:
    """List the images without decoding them. One that nothing gives a group is its own group.

    The `unlabelled` folder is not taken for a class, should it lie beside the class folders. With
    `good_alone`, one class will do, and so will images in no class folder.
    """
    return dataset_of(Path(folder), read_layout(Path(folder), unlabelled), good_alone)


def dataset_of(folder: Path, layout: Layout, good_alone: bool) -> Dataset:
    if layout.unread:
        raise BeltgradeError(
            f"{folder / layout.unread} seems to label the images, in a form that is not read; "
            "export them as YOLO or COCO, or head a sheet 'file' and 'label', or if all are good "
            "product, put them in a folder named good"
        )
    entries = layout.entries
    classes = {entry.label for entry in entries}
    classes |= {box.label for entry in entries for box in entry.boxes or ()}
    has_boxes = any(entry.boxes for entry in entries)
    if len(classes) < 2 and not has_boxes and not (good_alone and classes):
        found = f"only {min(classes)!r}" if classes and layout.labelled else "none"
        raise BeltgradeError(
            f"{folder} needs {'images of good product, or ' * good_alone}a folder of images for "
            f"each of two or more classes, such as good and reject, and has {found}"
        )
    photos = of_one_depth([folder / e.name for e in entries], Geometry.of_folder(folder).bits)
    for photo, entry in zip(photos, entries, strict=True):
        photo.boxes = entry.boxes
    copies, good = CopyFinder(photos), good_class(classes)
    dataset = Dataset(
        folder,
        list(photos),
        [entry.label for entry in entries],
        _Later(lambda: _join_groups(entries, copies.pairs())),
        [entry.split for entry in entries if entry.split],
        {name: [cells.get(e.name) for e in entries] for name, cells in layout.columns.items()},
        layout.description,
    )
    if good and dataset.splits and dataset.training().classes == (good,):
        return replace(dataset, rejects=tuple(sorted(classes - {good})))
    return dataset


def read_layout(folder: Path, unlabelled: Path | None = None) -> Layout:
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise BeltgradeError(f"{folder} {problem}; give a folder that holds one folder per class")
    start = len(folder.parts)
    names = ("/".join(path.parts[start:]) for path in list_files(folder, unlabelled))
    files = Listing(str(folder), names, lambda name, size: read_start(folder / name, size))
    layout = find_layout(files)
    tops = {name.partition("/")[0] for name in files.images}
    if any(printable(top) == entry.label for top in tops for entry in layout.entries[:1]):
        # A class whose images were never copied in would otherwise just be missing from the model.
        for name in sorted(set(os.listdir(folder)) - tops):  # noqa: PTH208 - there may be many
            path = folder / name
            is_pool = unlabelled is not None and path.resolve() == unlabelled.resolve()
            if path.is_dir() and not (is_hidden(name) or is_pool):
                raise no_images(path)
    return layout


def find_pool(unlabelled: Path | None, dataset: Dataset) -> list[Path]:
    """The images in `unlabelled` that are not the data set's own."""
    if unlabelled is None:
        return []
    labelled = {path.resolve() for path in dataset.paths}
    pool = [path for path in find_images([unlabelled]) if path.resolve() not in labelled]
    if not pool:
        raise BeltgradeError(
            f"every image in {unlabelled} is one of the labelled ones; give --unlabelled a folder "
            "of other images, outside the class folders"
        )
    return list(of_one_depth(pool, like=dataset.paths[0]))


def _number(cell: Cell | None, marks: set[str], is_percentage: bool) -> float:
    if cell is None or is_blank(cell.text) or cell.text.casefold() == "nan":
        return math.nan
    try:
        number = read_number(cell.text, marks, is_percentage)
    except BeltgradeError as error:
        raise BeltgradeError(f"{cell.where}: {error}") from error
    return math.nan if number.bound else number.value  # ">20" may be 21 or 60


def _join_groups(entries: Sequence[Entry], copies: Sequence[tuple[int, int]]) -> list[str]:
    """Put each image in one group with its copies, so that none of them tests another."""
    groups = [entry.group or printable(entry.name) for entry in entries]
    if mixed := {tuple(sorted(p)) for p in copies if entries[p[0]].label != entries[p[1]].label}:
        more = f" So are {len(mixed) - 1:,} more pairs." * (len(mixed) > 1)
        names = (printable(entries[row].name) for row in min(mixed))
        _log.warning("%s and %s are one image in two classes; remove one.%s", *names, more)
    return joined_groups(groups, copies, {entry.group for entry in entries})
