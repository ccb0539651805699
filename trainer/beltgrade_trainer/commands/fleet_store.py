"""`beltgrade fleet`: the audit log, backups and calibrations."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade.io.files import write_atomically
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
    from beltgrade_trainer.fleet import audit_log

    with reading(data) as db:
        changes = audit_log.list_changes(db, limit=count)
    rows = (change.model_dump(exclude={"id"}) for change in reversed(changes))
    print_rows(rows, as_json, "Nothing has been changed yet.")


@app.command()
def calibration(
    data: DataFolder,
    board: str,
    output: Annotated[Path, typer.Option("-o", "--output", help="A folder.")],
) -> None:
    """Save the calibration that a board last sent."""
    from beltgrade_trainer.ingest import records

    with reading(data) as db:
        files = records.calibration_files(db, board)
    if not files:
        raise BeltgradeError(f"{board!r} has sent no calibration")
    output.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(output / name, content)
        print(output / name)


@app.command("backup")
def back_up(data: DataFolder, file: Path) -> None:
    """Copy the store and the signing key into one new file. Keep it secret."""
    from beltgrade_trainer import settings
    from beltgrade_trainer.store import backup

    with _tidy_exit(), open_store(data, may_create=False) as store:
        backup.back_up(store, settings.read_settings(data), file, actor=shell_user())


@app.command()
def restore(data: DataFolder, file: Path) -> None:
    """Fill an empty store from a backup."""
    from beltgrade_trainer import settings
    from beltgrade_trainer.store import backup

    with _tidy_exit():
        backup.restore(file, settings.read_settings(data), actor=shell_user())


@contextmanager
def _tidy_exit() -> Iterator[None]:
    """Leave as on Ctrl-C, which removes the half-made copy and the signing key in it."""
    before = {
        number: signal.signal(number, lambda received, _: sys.exit(128 + received))
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) == signal.SIG_DFL  # `nohup` must keep working
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
