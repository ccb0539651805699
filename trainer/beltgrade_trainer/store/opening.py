"""Opening a data folder's store. One that has been lost must not become a new, empty fleet."""

import shlex
from contextlib import suppress
from pathlib import Path

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.settings import TrainerSettings
from beltgrade_trainer.store.database import NoStore, Store

MARK_FILE, LOCK_FILE = "store.made", "serve.lock"


def marks_of_use(folder: Path) -> list[Path]:
    """Release 0.2.0 left no mark of its own, but `serve` left its lock file."""
    return [folder / name for name in (MARK_FILE, LOCK_FILE) if (folder / name).exists()]


def mark_as_used(folder: Path) -> None:
    with suppress(OSError):  # a report must still work on a full or read-only disk
        (folder / MARK_FILE).touch()


def open_folder_store(settings: TrainerSettings, *, may_create: bool = True) -> Store:
    """The store is made if the folder has never had one."""
    marks = marks_of_use(settings.folder)
    try:
        store = Store(
            settings.database_url, if_empty="create" if may_create and not marks else "refuse"
        )
    except NoStore as error:
        restore = f"beltgrade fleet restore FILE --data {shlex.quote(str(settings.folder))}"
        afresh = f", or delete {' and '.join(map(str, marks))} to start an empty fleet"
        raise BeltgradeError(
            f"{error}; put it back, or run `{restore}`{afresh if marks else ''}"
        ) from None
    mark_as_used(settings.folder)
    return store
