"""Finding the image files in folders as users keep them."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from beltgrade.errors import BeltgradeError

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp"}
)
FORMAT_NAMES = "PNG, JPEG, TIFF, BMP, PGM or WebP"

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".gif", ".dng", ".cr2", ".nef", ".arw")

_log = logging.getLogger(__name__)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Take files as they are named and search folders recursively. Each image is listed once."""
    found: set[Path] = set()
    unread: list[Path] = []
    for path in paths:
        if not path.exists():
            raise BeltgradeError(f"{path} does not exist; check the path")
        images = [path]
        if path.is_dir():
            files = list(_search(path, frozenset()))
            images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
            unread += [file for file in files if file.suffix.lower() in _UNREAD_SUFFIXES]
        if not images:
            raise BeltgradeError(f"{path} holds no images; add {FORMAT_NAMES} files to it")
        found.update(images)
    if unread:
        message = "Left out %d picture(s) such as %s; save them as %s."
        _log.warning(message, len(unread), min(unread), FORMAT_NAMES)
    return sorted(found, key=lambda path: path.parts)  # comparing paths is many times slower


def _search(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    # Data sets are often assembled from links, so they are followed, but not in circles.
    if (real := folder.resolve()) in ancestors:
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_hidden(entry.name)]
    for entry in entries:
        path = folder / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():
            yield from _search(path, ancestors | {real})
        else:
            yield path
