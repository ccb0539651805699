"""Checking where a result will go before the long work of making it."""

import os
from collections.abc import Collection
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade.io.image_files import IMAGE_SUFFIXES
from beltgrade.io.index import INDEX_NAMES
from beltgrade.model.geometry import GEOMETRY_FILE

PICTURES = (".png", ".svg", ".pdf")


def check_destination(path: Path, suffixes: Collection[str] = ()) -> None:
    """An earlier result may be replaced. What cannot be made again, such as a photo, may not."""
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a device or a pipe"
        raise BeltgradeError(f"cannot write {path}, which is {kind}; name a file")
    if suffixes and path.suffix.lower() not in suffixes:
        raise BeltgradeError(
            f"cannot write {path}; name a file that ends in {' or '.join(suffixes)}"
        )
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise BeltgradeError(f"cannot write {path}; choose a folder that exists and is writable")
    if path.exists() and _is_input(path):
        raise BeltgradeError(
            f"{path} is an image or part of a data set, and would be overwritten; name another file"
        )


def _is_input(path: Path) -> bool:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        with path.open("rb") as file:
            start = file.read(256)
        return bool(start) and b"Matplotlib" not in start  # which signs every plot that it draws
    return path.name.lower() in (*INDEX_NAMES, GEOMETRY_FILE)
