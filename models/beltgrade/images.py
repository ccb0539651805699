"""Turning image files into 8-bit grey or RGB arrays."""

import io
import logging
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import Image

from beltgrade.arrays import Integers, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.io.decoding import MAX_PIXELS as MAX_PIXELS
from beltgrade.io.decoding import MIN_SIDE_PX as MIN_SIDE_PX
from beltgrade.io.decoding import Samples, decode, is_in_colour
from beltgrade.io.image_files import is_hidden
from beltgrade.io.photos import Photo

_NEIGHBOURS = 9
_DEPTH_SAMPLE = 200  # about how many files of a set are asked how many bits they need

_File = TypeVar("_File", str, Path)

_log = logging.getLogger(__name__)


def read_image(path: str | os.PathLike[str], bits: int | None = None) -> Pixels:
    """Return the upright image: (height, width) if the file is grey, else (height, width, 3).

    `bits` is the camera's depth, for a 16-bit file that does not say how much of that is used.
    """
    photo = path if isinstance(path, Photo) else Photo(path)
    samples = _read_samples(photo)
    if not samples.stated_bits and not bits:
        # By its values alone, a dark 12-bit frame is a bright 10-bit one. Its fellows can tell.
        bits = photo.bits() if photo.bits else _bits_of_folder(photo, samples.values.shape)
    pixels = _to_pixels(samples, bits)
    if photo.on_read:
        photo.on_read(pixels)
    return pixels


def decode_image(data: bytes, name: str, bits: int | None = None) -> Pixels:
    """As `read_image`, for a file held in memory. `name` is for messages."""
    return _to_pixels(decode(io.BytesIO(data), name), bits)


def bits_used(data: bytes, name: str) -> int | None:
    """The least depth that holds a 16-bit file's values; None if the file states its own."""
    samples = decode(io.BytesIO(data), name)
    return None if samples.stated_bits else _bits_needed(samples.values)


def has_colour(path: Path) -> bool:
    """Whether `read_image` gives RGB. Only the header is read."""
    with _opened(path) as file:
        return is_in_colour(file, str(path))


class _Depth:
    """The one depth of a set of files: the most that any of a sample from each folder needs."""

    def __init__(self, paths: Sequence[Path], stated: int | None, like: "_Depth | None") -> None:
        self.known, self._paths, self._like, self._lock = stated, paths, like, threading.Lock()

    def __call__(self) -> int:
        with self._lock:
            if self.known is None:
                self.known = (self._like and self._like()) or self._survey()
            return self.known

    def _survey(self) -> int:
        needs: dict[Path, int] = {}
        for path in chain.from_iterable(depth_sample(self._paths)):
            with suppress(BeltgradeError):  # a damaged file is reported when its own turn comes
                samples = _read_samples(path)
                if not samples.stated_bits:
                    needs[path] = _bits_needed(samples.values)
                    if len(self._paths) == 1:
                        return max(needs[path], _bits_of_folder(path, samples.values.shape))
        bits = max(needs.values(), default=0)
        deepest = [path for path in needs if needs[path] == bits]
        if 20 * len(deepest) < len(needs):
            message = "All are read as %d-bit images because of a few, such as %s."
            _log.warning(message, bits, deepest[0])
        return bits


def depth_sample(paths: Sequence[_File]) -> list[list[_File]]:
    """Some files from each folder, whose values will tell the depth of the whole set."""
    folders: dict[Path, list[_File]] = {}
    for path in paths:
        folders.setdefault(Path(path).parent, []).append(path)
    each = max(1, _DEPTH_SAMPLE // max(len(folders), 1))
    return [own[:: -(len(own) // -each)] for own in folders.values()]


def of_one_depth(
    paths: Sequence[Path], bits: int | None = None, like: Path | None = None
) -> list[Photo]:
    """The same files, to be read at one depth: `bits`, that of the set of `like`, or their own."""
    depth = _Depth(paths, bits, _depth_of(like))
    photos = list(map(Photo, paths))
    for photo in photos:
        photo.bits = depth
    return photos


def bits_read(image: object) -> int | None:
    """The depth at which this file's set has been read, if any of its files left that open."""
    depth = _depth_of(image)
    return (depth.known or None) if depth else None


def _depth_of(image: object) -> _Depth | None:
    return image.bits if isinstance(image, Photo) and isinstance(image.bits, _Depth) else None


def encode_png(pixels: Pixels | Image.Image) -> bytes:
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    buffer = io.BytesIO()
    # Camera noise barely compresses, so higher levels cost a board time and save little.
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _read_samples(path: Path) -> Samples:
    with _opened(path) as file:
        return decode(file, str(path))


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise BeltgradeError(f"cannot read {path}: {error.strerror}") from error


def _bits_needed(values: Integers) -> int:
    # Only depths that cameras commonly have: each extra one is another step for frames to straddle.
    largest = int(values.max())
    return next(bits for bits in (10, 12, 16) if largest < 1 << bits)


def _bits_of_folder(path: Path, shape: tuple[int, ...]) -> int:
    changed_ns = path.parent.stat().st_mtime_ns
    return _usual_bits(path.absolute().parent, changed_ns, path.suffix).get(shape, 0)


@lru_cache(maxsize=64)
def _usual_bits(folder: Path, changed_ns: int, suffix: str) -> dict[tuple[int, ...], int]:
    """For each image shape, the depth that most of a sample of the folder's files agree on.

    `changed_ns` is only there to expire the cached answer.
    """
    paths: list[Path] = []
    with suppress(OSError):
        paths = sorted(p for p in folder.iterdir() if p.suffix == suffix and not is_hidden(p.name))
    votes: dict[tuple[int, ...], Counter[int]] = {}
    for path in paths[:: max(1, len(paths) // _NEIGHBOURS)]:
        with suppress(BeltgradeError):  # a damaged neighbour is reported when its own turn comes
            values, _, stated_bits, _ = _read_samples(path)
            if not stated_bits:
                votes.setdefault(values.shape, Counter())[_bits_needed(values)] += 1
    return {
        shape: bits
        for shape, counts in votes.items()
        for bits, count in counts.items()
        if count >= 3 and 2 * count > counts.total()
    }


def _to_pixels(samples: Samples, least_bits: int | None) -> Pixels:
    values, alpha = samples.values, samples.alpha
    bits = samples.stated_bits or max(_bits_needed(values), least_bits or 0)
    if bits > 8:
        values = np.minimum(values >> (bits - 8), 255)
    if samples.white_is_zero:
        values = 255 - values
    if alpha is not None:
        if alpha.itemsize > 1:
            # Opaque is 65535 to some writers and the camera's own maximum to others.
            alpha = alpha >> (max(bits, _bits_needed(alpha)) - 8)
        # What a transparent pixel hides is arbitrary, so it becomes dark, like a belt.
        weight = alpha.astype(np.uint16)
        values = (values * (weight[..., None] if values.ndim == 3 else weight) + 127) // 255
    return np.ascontiguousarray(values, np.uint8)
