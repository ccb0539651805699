"""Finding the image files in folders as users keep them."""

import logging
import os
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from beltgrade.errors import BeltgradeError

IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp"}
    | {".heic", ".heif", ".avif"}
)
FORMAT_NAMES = "PNG, JPEG, HEIC, AVIF, TIFF, BMP, PGM or WebP"
HEAD_BYTES = 32  # enough for `kind_of`

# How each kind of file begins.
_READ_KINDS = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "PGM": rb"P[1-6]\s+[#\d]",
    "WebP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(?:....)*?avi[fs]",
    "HEIC": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
}
_UNREAD_KINDS = {
    "GIF": rb"GIF8[79]a",
    "JPEG XL": rb"\xff\x0a|....JXL ",
    "JPEG 2000": rb"....jP  |\xff\x4f\xff\x51",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "QOI": rb"qoif",
    "camera raw": rb"....ftypcrx |FUJIFILMCCD|IIR[OS]|IIU\0",
}
_OTHER_KINDS = {
    "video": rb"....ftyp|RIFF....AVI |\x1aE\xdf\xa3",
    "PDF": rb"%PDF",
    "ZIP": rb"PK\x03\x04",
    "NumPy": rb"\x93NUMPY",
    "icon": rb"\0\0\x01\0[^\0]\0",
    "SVG": rb"<svg",
}
_KINDS = {
    kind: re.compile(start, re.DOTALL)
    for kind, start in (_READ_KINDS | _UNREAD_KINDS | _OTHER_KINDS).items()
}
_RAW_SUFFIXES = (".dng", ".cr2", ".nef", ".arw", ".pef")  # these begin as a TIFF does
# Labels, of which there is one for each picture; then backups and unfinished downloads.
_NEVER_PICTURES = (".txt", ".xml", ".json", "~", ".bak", ".tmp", ".part", ".crdownload")
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})

_log = logging.getLogger(__name__)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def printable(name: str) -> str:
    """A file's name with its accents joined, as keyboards type them and macOS does not."""
    # Bytes that are not UTF-8, from an old archive say, could not be stored in a model or printed.
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def kind_of(name: str, head: bytes) -> str | None:
    """What a file is, such as "JPEG" or "video", by its first bytes."""
    kind = next((kind for kind, start in _KINDS.items() if start.match(head)), None)
    return "camera raw" if kind == "TIFF" and name.lower().endswith(_RAW_SUFFIXES) else kind


def is_read(kind: str | None) -> bool:
    return kind in _READ_KINDS


def pick_images(
    names: Iterable[str], read: Callable[[str, int], bytes], warn: Callable[[str], None]
) -> list[str]:
    """The pictures among these files. One with no usual extension is known by its first bytes."""
    images, unread = [], []
    for name in names:
        lower = name.lower()
        if lower[lower.rfind(".") :] in IMAGE_SUFFIXES:
            images.append(name)
        elif not lower.endswith(_NEVER_PICTURES):
            with suppress(OSError):
                kind = kind_of(name, read(name, HEAD_BYTES))
                images += [name] * is_read(kind)
                unread += [name] * (kind in _UNREAD_KINDS)
    if unread:
        warn(f"Left out {len(unread)} picture(s) such as {unread[0]}; save them as {FORMAT_NAMES}.")
    return images


def find_images(paths: Iterable[Path]) -> list[Path]:
    """Take files as they are named and search folders recursively. Each image is listed once."""
    found: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise BeltgradeError(f"{path} does not exist; check the path")
        if not path.is_dir():
            found.add(path)
        elif images := pick_images(map(str, list_files(path)), read_start, _log.warning):
            found.update(map(Path, images))
        else:
            raise no_images(path)
    return sorted(found, key=lambda path: path.parts)  # comparing paths is many times slower


def no_images(folder: object) -> BeltgradeError:
    return BeltgradeError(f"{folder} holds no images; add {FORMAT_NAMES} files to it")


def read_start(path: str | Path, size: int) -> bytes:
    if not Path(path).is_file():  # a pipe would never answer
        return b""
    with Path(path).open("rb") as file:
        return file.read(size)


def list_files(root: Path, skipped: Path | None = None) -> Iterator[Path]:
    """Every file beneath `root` that is not hidden, nor in the folder `skipped`.

    Data sets are often assembled from links, so they are followed. But each folder is read once,
    under its own name if it has one here, and no link is followed up to a folder that holds it.
    """
    folders, links = [root], deque[Path]()
    seen = {_identity(skipped)} if skipped and skipped.is_dir() else set()
    seen -= {_identity(root)}
    while folders or links:
        folder = folders.pop() if folders else links.popleft()
        if (identity := _identity(folder)) in seen:
            continue
        seen.add(identity)
        with os.scandir(folder) as listing:
            entries = sorted((e for e in listing if not is_hidden(e.name)), key=lambda e: e.name)
        for entry in entries:
            path = folder / entry.name
            if not (path.is_dir() if entry.is_symlink() else entry.is_dir()):
                yield path
            elif not entry.is_symlink():
                folders.append(path)
            elif not any(one.resolve().is_relative_to(path.resolve()) for one in (root, folder)):
                links.append(path)


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino
