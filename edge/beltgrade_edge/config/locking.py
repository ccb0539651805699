"""Keeping a board's state folder, and so its camera and pins, to one program."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from beltgrade.errors import BeltgradeError


@contextmanager
def sole_use(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(parents=True, exist_ok=True)
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BeltgradeError(
                f"a board is already running from {state_dir}; stop it, or use `beltgrade control`"
            ) from error
        yield
    finally:
        os.close(folder)
