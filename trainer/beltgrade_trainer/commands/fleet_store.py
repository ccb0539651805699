"""`beltgrade fleet`: the audit log, backups and calibrations."""

from pathlib import Path
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands.options import (
    DEFAULT_FOLDER,
    DataFolder,
    open_store,
    reading,
    shell_user,
)
from beltgrade_trainer.commands.output import AsJson, print_rows

app = typer.Typer()


@app.command("audit")
def list_changes(
    count: Annotated[int, typer.Option(min=1, max=10**9)] = 50,
    data: DataFolder = DEFAULT_FOLDER,
    as_json: AsJson = False,
) -> None:
    """List the latest changes, and who made them."""
    from beltgrade_trainer.commands import listings

    with reading(data) as db:
        print_rows(listings.of_changes(db, count), as_json, "Nothing has been changed yet.")


@app.command()
def calibration(
    board: str,
    output: Annotated[Path, typer.Option("-o", "--output", help="A folder.")],
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Save the calibration that a board last sent."""
    from beltgrade.files import write_atomically
    from beltgrade_trainer.ingest.records import calibration_files

    with reading(data) as db:
        files = calibration_files(db, board)
    if not files:
        raise BeltgradeError(f"{board!r} has sent no calibration")
    output.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(output / name, content)
        print(output / name)


@app.command("backup")
def back_up(file: Path, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Copy the store and the signing key into one new file. Keep it secret."""
    from beltgrade_trainer.settings import read_settings
    from beltgrade_trainer.store import backup

    with open_store(data) as store:
        backup.back_up(store, read_settings(data), file, actor=shell_user())


@app.command()
def restore(file: Path, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Fill an empty store from a backup."""
    from beltgrade_trainer.settings import read_settings
    from beltgrade_trainer.store import backup

    backup.restore(file, read_settings(data), actor=shell_user())
