"""What the trainer's subcommands have in common."""

from __future__ import annotations

import getpass
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from beltgrade.errors import BeltgradeError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from beltgrade_trainer.store.database import Store

DEFAULT_FOLDER = Path("beltgrade-data")

DataFolder = Annotated[
    Path,
    typer.Option(
        "--data",
        envvar="BELTGRADE_DATA",
        default_factory=lambda: DEFAULT_FOLDER,
        show_default=str(DEFAULT_FOLDER),
        help="The trainer's data folder.",
    ),
]


@contextmanager
def open_store(folder: Path, *, may_create: bool = True) -> Iterator[Store]:
    """Open an existing trainer's store. A mistyped folder must not become a new, empty fleet."""
    from sqlalchemy.exc import DBAPIError

    from beltgrade_trainer.settings import SETTINGS_FILE, read_settings
    from beltgrade_trainer.store.database import cause
    from beltgrade_trainer.store.opening import marks_of_use, open_folder_store

    settings = read_settings(folder)
    if not (
        settings.sqlite_file.exists() or (folder / SETTINGS_FILE).exists() or marks_of_use(folder)
    ):
        raise BeltgradeError(
            f"{folder} is not a trainer's data folder; give the right one with --data, "
            f"or start it with `beltgrade serve {folder}`"
        )
    with closing(open_folder_store(settings, may_create=may_create)) as store:
        try:
            yield store
        except DBAPIError as error:
            raise BeltgradeError(f"{store.name}: {cause(error)}") from None


def shell_user() -> str:
    """The actor, in the audit log, of whatever is done from the command line."""
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):  # a container's user may have no name
        return "command line"


@contextmanager
def reading(folder: Path) -> Iterator[Connection]:
    with open_store(folder) as store, store.read() as db:
        yield db


@contextmanager
def writing(folder: Path) -> Iterator[Connection]:
    with open_store(folder) as store, store.write() as db:
        yield db
