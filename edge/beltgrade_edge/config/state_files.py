"""The board's state folder: reading its files, syncing them, and keeping it to one program."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import Document, refuse_newer


class Damaged(BeltgradeError):
    pass


def read_stored(path: Path, kind: type[Document], cure: str) -> Document:
    """Read a JSON file that the board wrote itself. A missing one gives the defaults."""
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(path, content, kind)
        return kind.model_validate(content)
    except FileNotFoundError:
        return kind()
    except BeltgradeError:
        raise
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{path} is damaged; {cure}") from error


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
