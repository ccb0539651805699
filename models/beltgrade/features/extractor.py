"""The one feature pipeline: training, the command line and the board all describe frames here."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.features.block import WHOLE, Block, Tiling
from beltgrade.features.parts import Part
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.spec import FeatureSpec
from beltgrade.images import MIN_SIDE_PX, read_image
from beltgrade.progress import track

T = TypeVar("T")
Image: TypeAlias = Path | Pixels  # a file, or a frame that is already in memory

_SUB_IMAGES = 16
_SMALLEST_SUB_IMAGE_PX = 32
_LONG_VECTOR = 4000  # beyond this, four sub-images, to bound the memory that training needs
_FILES_AT_ONCE = 256
_MOST_THREADS = 8  # each may hold some hundreds of MB for a large photo

_log = logging.getLogger(__name__)


class Extractor:
    """Computes just the blocks of one spec. Safe to call from several threads."""

    def __init__(self, spec: FeatureSpec, threads: int = 1) -> None:
        self.spec, self.threads = spec, threads
        self._length, self._needs_colour = spec.length, spec.needs_colour
        families: dict[type[Block], list[tuple[Block, slice]]] = {}
        for block, span in zip(spec.blocks, spec.spans, strict=True):
            families.setdefault(type(block), []).append((block, span))
        self._passes = [
            (family.plan([block for block, _ in members]), [span for _, span in members])
            for family, members in families.items()
        ]

    def measure(self, frame: Pixels) -> tuple[Floats | None, Part | None]:
        """The frame's vector and, for a parts spec, its part. Both are None if there is no part."""
        view, part = self.view(frame)
        return (None if view is None else self.vector_of(view)), part

    def vector_of(self, view: Pyramid) -> Floats:
        return np.asarray(self._rows(view, WHOLE)[0])

    def vector(self, frame: Pixels) -> Floats | None:
        return self.measure(frame)[0]

    def describe(self, frame: Pixels) -> Floats | None:
        """The frame's vector, then those of its sub-images, or of other views of its part.

        All rows share the frame's class, so their scatter shows a learner the noise for free.
        """
        view, part = self.view(frame)
        if view is None:
            return None
        if part is not None:
            return np.concatenate([self._rows(v, WHOLE) for v in (view, *part.other_views())])
        most = _SUB_IMAGES if self._length <= _LONG_VECTOR else 4
        return self._rows(view, _square_tiling(frame.shape[0], frame.shape[1], most))

    def view(self, frame: Pixels) -> tuple[Pyramid | None, Part | None]:
        """What the blocks read: the frame, or the part in it."""
        check_frame(frame)
        if self._needs_colour and frame.ndim == 2:
            raise BeltgradeError(
                "the model reads colour but the image is grey; "
                "use colour images, or train on grey ones"
            )
        if self.spec.part is None:
            return Pyramid(frame, threads=self.threads), None
        part = self.spec.part.find(frame)
        return (None if part is None else part.view()), part

    def _rows(self, view: Pyramid, tiling: Tiling) -> Floats:
        rows = np.empty((1 if tiling == WHOLE else 1 + tiling.tiles, self._length), np.float32)
        for run, spans in self._passes:
            for span, values in zip(spans, run(view, tiling), strict=True):
                rows[:, span] = values
        return rows


def check_frame(frame: Pixels) -> None:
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
    job: Callable[[Pixels], T], images: Sequence[Image], doing: str
) -> Iterable[T | BeltgradeError]:
    """Run `job` on each image in order, in threads, with a progress bar. Errors name the file."""

    def run(image: Image) -> T | BeltgradeError:
        try:
            frame = read_image(image) if isinstance(image, Path) else image
        except BeltgradeError as error:
            return BeltgradeError(str(error))  # without its traceback, which holds the pixels
        try:
            return job(frame)
        except BeltgradeError as error:
            return BeltgradeError(f"{image}: {error}") if isinstance(image, Path) else error

    def results() -> Iterator[T | BeltgradeError]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as workers:
            for start in range(0, len(images), _FILES_AT_ONCE):
                yield from workers.map(run, images[start : start + _FILES_AT_ONCE])

    return track(results(), doing, len(images))


def map_images(job: Callable[[Pixels], T], images: Sequence[Image], doing: str) -> Iterator[T]:
    """As `try_images`, but the first error is raised."""
    for result in try_images(job, images, doing):
        if isinstance(result, BeltgradeError):
            raise result
        yield result


def map_usable(job: Callable[[Pixels], T], images: Sequence[Image], doing: str) -> dict[int, T]:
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
