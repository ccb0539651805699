"""One trainer to a data folder, since two would evict each other from the broker."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.store.opening import LOCK_FILE


@contextmanager
def sole_trainer(folder: Path) -> Iterator[None]:
    """The kernel drops the lock if we are killed."""
    with (folder / LOCK_FILE).open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BeltgradeError(f"a trainer is running in {folder} already") from None
        yield


def is_served(folder: Path) -> bool:
    try:
        with (folder / LOCK_FILE).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
