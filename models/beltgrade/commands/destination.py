"""Checking where a result will go before the long work of making it."""

import os
from collections.abc import Collection
from pathlib import Path

from beltgrade.errors import BeltgradeError


def check_destination(path: Path, suffixes: Collection[str] = ()) -> None:
    if path.is_dir():
        raise BeltgradeError(f"cannot write {path}, which is a folder; name a file")
    if suffixes and path.suffix.lower() not in suffixes:
        raise BeltgradeError(
            f"cannot write {path}; name a file that ends in {' or '.join(suffixes)}"
        )
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise BeltgradeError(f"cannot write {path}; choose a folder that exists and is writable")
