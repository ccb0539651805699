"""`beltgrade fleet`: the audit log, backups and calibrations."""

from pathlib import Path
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically
from beltgrade_trainer.commands import lazy
from beltgrade_trainer.commands.options import DataFolder, open_store, reading, shell_user
from beltgrade_trainer.commands.output import AsJson, print_rows

app = typer.Typer()


@app.command("audit")
def list_changes(
    data: DataFolder,
    count: Annotated[int, typer.Option(min=1, max=10**9)] = 50,
    as_json: AsJson = False,
) -> None:
    """List the latest changes, and who made them."""
    with reading(data) as db:
        print_rows(lazy.listings.of_changes(db, count), as_json, "Nothing has been changed yet.")


@app.command()
def calibration(
    data: DataFolder,
    board: str,
    output: Annotated[Path, typer.Option("-o", "--output", help="A folder.")],
) -> None:
    """Save the calibration that a board last sent."""
    with reading(data) as db:
        files = lazy.records.calibration_files(db, board)
    if not files:
        raise BeltgradeError(f"{board!r} has sent no calibration")
    output.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(output / name, content)
        print(output / name)


@app.command("backup")
def back_up(data: DataFolder, file: Path) -> None:
    """Copy the store and the signing key into one new file. Keep it secret."""
    with open_store(data) as store:
        lazy.backup.back_up(store, lazy.settings.read_settings(data), file, actor=shell_user())


@app.command()
def restore(data: DataFolder, file: Path) -> None:
    """Fill an empty store from a backup."""
    lazy.backup.restore(file, lazy.settings.read_settings(data), actor=shell_user())
