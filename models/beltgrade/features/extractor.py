"""The one feature pipeline: training, the command line and the board all describe frames here."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from beltgrade.arrays import Flags, Floats, Integers, Pixels
from beltgrade.errors import BeltgradeError, CrowdedError
from beltgrade.features.block import WHOLE, Block, Tiling
from beltgrade.features.descriptors import ObjectBlock
from beltgrade.features.descriptors.backbone import Backbone
from beltgrade.features.objects import ObjectFinder, Objects, Views
from beltgrade.features.parts import PartFinder
from beltgrade.features.parts.view import PartView
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.spec import FeatureSpec
from beltgrade.images import MIN_SIDE_PX, read_image
from beltgrade.progress import track

T = TypeVar("T")
# A file, a frame that is already in memory, or an object that was cut out of one for training.
Image: TypeAlias = Path | Pixels | Objects

_SUB_IMAGES = 16
_SMALLEST_SUB_IMAGE_PX = 32
_LONG_VECTOR = 4000  # beyond this, four sub-images, to bound the memory that training needs
_FILES_AT_ONCE = 256
_MOST_THREADS = 8  # each may hold some hundreds of MB for a large photo

_log = logging.getLogger(__name__)


class Measured(NamedTuple):
    """A row for each object of a frame, the most prominent first."""

    vectors: Floats
    boxes_px: Integers  # left, top, right, bottom
    sizes_px: Floats  # length, width, area
    cut_off: Flags
    clumps: Flags | None  # None if the finder cannot tell
    view: Callable[[int], PartView]
    owners: Callable[[], Integers]  # for each pixel of the frame, its object's row plus one, or 0


class Extractor:
    """Computes just the blocks of one spec. Safe to call from several threads."""

    def __init__(self, spec: FeatureSpec, threads: int = 1) -> None:
        self.spec, self.threads = spec, threads
        self._length, self._needs_colour = spec.length, spec.needs_colour
        families: dict[type[Block], list[tuple[Block, slice]]] = {}
        for block, span in zip(spec.blocks, spec.spans, strict=True):
            families.setdefault(type(block), []).append((block, span))
        self._passes = {
            family: (family.plan([block for block, _ in members]), [span for _, span in members])
            for family, members in families.items()
        }
        self._object_blocks = [block for block in spec.blocks if isinstance(block, ObjectBlock)]

    def vector(self, frame: Pixels | Objects) -> Floats | None:
        """The vector of the frame or, for a parts spec, of its most prominent object, if any."""
        if isinstance(self.spec.part, ObjectFinder):
            found = self._prominent(frame)
            return None if found is None else self.object_rows(found.views)[0]
        view = self.view(frame)
        return None if view is None else self.vector_of(view)

    def vector_of(self, view: Pyramid) -> Floats:
        return np.asarray(self._rows(view, WHOLE)[0])

    def describe(self, frame: Pixels | Objects) -> Floats | None:
        """As `vector`, then the vectors of the frame's sub-images, or of the object's other views.

        All rows share the frame's class, so their scatter shows a learner the noise for free.
        """
        if isinstance(self.spec.part, ObjectFinder):
            found = self._prominent(frame)
            return None if found is None else self.describe_object(found, 0)
        frame = self._checked(frame)
        if self.spec.part is None:
            most = _SUB_IMAGES if self._length <= _LONG_VECTOR else 4
            tiling = _square_tiling(frame.shape[0], frame.shape[1], most)
            return self._rows(Pyramid(frame, threads=self.threads), tiling)
        if (part := self.spec.part.find(frame)) is None:
            return None
        return np.concatenate([self._rows(v, WHOLE) for v in (part.view(), *part.other_views())])

    def view(self, frame: Pixels | Objects) -> Pyramid | None:
        """What the blocks read: the frame, or the most prominent object in it."""
        if isinstance(self.spec.part, ObjectFinder):
            found = self._prominent(frame)
            return None if found is None else found.views.view(0)
        if self.spec.part is None:
            return Pyramid(self._checked(frame), threads=self.threads)
        part = self.spec.part.find(self._checked(frame))
        return None if part is None else part.view()

    def measure_objects(self, frame: Pixels) -> Measured | None:
        """For a parts spec. None if the frame shows only belt. Raises CrowdedError."""
        if isinstance(self.spec.part, PartFinder):
            if not (parts := self.spec.part.find_all(self._checked(frame))):
                return None
            views = [part.view() for part in parts]
            return Measured(
                np.concatenate([self._rows(view, WHOLE) for view in views]),
                np.array([part.box_px for part in parts])[:, [1, 0, 3, 2]],
                np.concatenate([Views.of(view).sizes_px for view in views]),
                np.array([part.cut_off for part in parts]),
                None,
                views.__getitem__,
                lambda: reduce(np.maximum, (p.mask() * (k + 1) for k, p in enumerate(parts))),
            )
        if not (found := self.objects(frame)):
            return None
        vectors, sizes_px = self.object_rows(found.views), found.views.sizes_px
        return Measured(
            vectors,
            found.boxes_px,
            sizes_px,
            found.cut_off,
            found.clumps,
            found.views.view,
            found.owners,
        )

    def objects(self, frame: Pixels) -> Objects:
        """For a spec with an ObjectFinder. Raises CrowdedError."""
        if not isinstance(self.spec.part, ObjectFinder):
            raise BeltgradeError(
                "these features do not separate objects; train with --preset parts"
            )
        return self.spec.part.find(self._checked(frame))

    def describe_object(self, found: Objects, index: int) -> Floats:
        """One object's vector, then those of its other views."""
        one = found.only(index) if len(found) > 1 else found
        both = one.views, one.other_views(0)
        rows = np.concatenate([self.object_rows(views, skip=(Backbone,)) for views in both])
        if backbone := self.spec.backbone:
            # It is too slow for all of those views, so they take turns to show its own two.
            [span], each = self._passes[Backbone][1], backbone.describe_each(one.views.view(0))
            rows[0, span] = each.mean(axis=0)
            rows[1:, span] = each[np.arange(len(rows) - 1) % len(each)]
        return rows

    def object_rows(self, views: Views, skip: Sequence[type[Block]] = ()) -> Floats:
        """The preset's blocks measure all the views at once, and any other each in turn."""
        blocks = self._object_blocks
        if len(blocks) == len(self.spec.blocks):
            return np.concatenate(ObjectBlock.measure(blocks, views), axis=1, dtype=np.float32)
        skip = (ObjectBlock, *skip)
        rows = np.concatenate([self._rows(views.view(i), WHOLE, skip) for i in range(len(views))])
        for block, values in zip(blocks, ObjectBlock.measure(blocks, views), strict=True):
            rows[:, self.spec.spans[self.spec.blocks.index(block)]] = values
        return rows

    def _prominent(self, frame: Pixels | Objects) -> Objects | None:
        if isinstance(frame, Objects):
            return frame
        with suppress(CrowdedError):
            if found := self.objects(frame):
                return found.only(0)
        return None

    def _checked(self, frame: Pixels | Objects) -> Pixels:
        frame = check_frame(frame)
        if self._needs_colour and frame.ndim == 2:
            raise BeltgradeError(
                "the model reads colour but the image is grey; "
                "use colour images, or train on grey ones"
            )
        return frame

    def _rows(self, view: Pyramid, tiling: Tiling, skip: Sequence[type[Block]] = ()) -> Floats:
        rows = np.empty((1 if tiling == WHOLE else 1 + tiling.tiles, self._length), np.float32)
        for family, (run, spans) in self._passes.items():
            if family in skip:
                continue
            for span, values in zip(spans, run(view, tiling), strict=True):
                rows[:, span] = values
        return rows


def check_frame(frame: object) -> Pixels:
    if not isinstance(frame, np.ndarray) or frame.dtype != np.uint8:
        found = getattr(frame, "dtype", type(frame).__name__)
        raise BeltgradeError(
            f"a frame must be a uint8 array, not {found}; beltgrade.images.read_image makes one"
        )
    if frame.ndim < 2 or frame.shape[2:] not in ((), (3,)) or min(frame.shape[:2]) < MIN_SIDE_PX:
        raise BeltgradeError(
            f"a frame must be (height, width) grey or (height, width, 3) RGB with sides of at "
            f"least {MIN_SIDE_PX} pixels, not {frame.shape}"
        )
    return frame


def _square_tiling(height: int, width: int, most: int) -> Tiling:
    """Halve the longer side of the tiles until there are `most`, or they would be too small."""
    rows = columns = 1
    while rows * columns < most:
        if max(height // rows, width // columns) < 2 * _SMALLEST_SUB_IMAGE_PX:
            break
        if height // rows > width // columns:
            rows *= 2
        else:
            columns *= 2
    return Tiling(rows, columns)


def try_images(
    job: Callable[..., T], images: Sequence[Image], doing: str, with_image: bool = False
) -> Iterable[T | BeltgradeError]:
    """Run `job` on each image in order, in threads, with a progress bar. Errors name the file.

    It gets the pixels and, `with_image`, also the item of `images` that they came from.
    """

    def run(image: Image) -> T | BeltgradeError:
        try:
            frame = read_image(image) if isinstance(image, Path) else image
        except BeltgradeError as error:
            return BeltgradeError(str(error))  # without its traceback, which holds the pixels
        try:
            return job(frame, image) if with_image else job(frame)
        except BeltgradeError as error:
            return BeltgradeError(f"{image}: {error}") if isinstance(image, Path) else error

    def results() -> Iterator[T | BeltgradeError]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as workers:
            for start in range(0, len(images), _FILES_AT_ONCE):
                yield from workers.map(run, images[start : start + _FILES_AT_ONCE])

    return track(results(), doing, len(images))


def map_images(job: Callable[[Any], T], images: Sequence[Image], doing: str) -> Iterator[T]:
    """As `try_images`, but the first error is raised."""
    for result in try_images(job, images, doing):
        if isinstance(result, BeltgradeError):
            raise result
        yield result


def map_labelled(
    job: Callable[..., T], images: Sequence[Image], doing: str, with_image: bool = False
) -> list[T]:
    """Every image must be usable. All that are not are named, so that one run finds them."""
    results = list(try_images(job, images, doing, with_image))
    if errors := [result for result in results if isinstance(result, BeltgradeError)]:
        for error in errors[:-1]:
            _log.warning("%s", error)
        raise errors[-1]
    return [result for result in results if not isinstance(result, BeltgradeError)]


def map_usable(job: Callable[[Any], T], images: Sequence[Image], doing: str) -> dict[int, T]:
    """Results by position, for unlabelled images: a few bad ones are logged and left out."""
    results: dict[int, T] = {}
    errors = []
    for position, result in enumerate(try_images(job, images, doing)):
        if isinstance(result, BeltgradeError):
            errors.append(result)
        else:
            results[position] = result
        if 2 * len(errors) > len(images):
            raise errors[0]
    for error in errors:
        _log.warning("Left out: %s", error)
    return results


def describe_files(spec: FeatureSpec, images: Sequence[Image]) -> list[Floats | None]:
    return list(map_images(Extractor(spec).describe, images, "Describing images"))
