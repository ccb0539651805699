"""`beltgrade fleet`: boards, the commands that they take, and their alarms."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from sqlalchemy import Connection, select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer import control
from beltgrade_trainer.alarms import acknowledge
from beltgrade_trainer.commands.options import (
    DEFAULT_FOLDER,
    DataFolder,
    open_store,
    reading,
    shell_user,
    writing,
)
from beltgrade_trainer.commands.output import AsJson, plain, print_rows
from beltgrade_trainer.ingest.ledger import missing_records
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import alarms, bags, boards, commands, models

app = typer.Typer()

Boards = Annotated[list[str], typer.Argument(metavar="BOARD...")]


@app.command("boards")
def list_boards(data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List the boards, with what each is running."""
    with reading(data) as db:
        missing = missing_records(db)
        known = db.execute(select(*models.c["recipe", "sha256", "id"]).order_by(models.c.id))
        numbers = {(recipe, digest): number for recipe, digest, number in known}
        rows = [
            {
                "board": board.name,
                "state": board.health["state"] if control.is_online(board) else "offline",
                "armed": board.armed,
                "recipe": board.recipe,
                "model": numbers.get((board.recipe, board.model), board.model and "its own"),
                "sensitivity": board.sensitivity,
                "lot": board.lot,
                "missing_records": missing.get(board.name, 0),
                "seen_s": board.seen_s or None,
            }
            for board in db.execute(boards.select().where(~boards.c.retired).order_by("name"))
        ]
    print_rows(rows, as_json, "No board has reported yet.")


@app.command()
def arm(names: Boards, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Let boards fire their nozzles."""
    _tell(data, names, lambda db, board: control.arm(db, board, True, actor=shell_user()))


@app.command()
def disarm(names: Boards, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Stop boards from firing. They go on grading."""
    _tell(data, names, lambda db, board: control.arm(db, board, False, actor=shell_user()))


@app.command()
def switch(recipe: str, names: Boards, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Switch boards to a recipe."""
    _tell(data, names, lambda db, board: control.set_recipe(db, board, recipe, actor=shell_user()))


@app.command("lot")
def start_lot(lot: str, names: Boards, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Start a lot on boards. The name "" ends the lot."""
    _tell(data, names, lambda db, board: control.set_lot(db, board, lot, actor=shell_user()))


@app.command()
def sensitivity(value: float, names: Boards, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Set the sensitivity, from 0 to 1. Higher ejects more."""
    actor = shell_user()
    _tell(data, names, lambda db, board: control.set_sensitivity(db, board, value, actor=actor))


@app.command()
def snapshot(names: Boards, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Have boards send their current frame for labelling."""
    _tell(data, names, lambda db, board: control.snapshot(db, board, actor=shell_user()))


@app.command()
def pulse(
    board: str,
    lane: int = 0,
    yes: Annotated[bool, typer.Option("--yes", help="Everyone is clear of the nozzle.")] = False,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Fire one test pulse."""
    if not yes:
        raise BeltgradeError("this fires a nozzle; make sure everyone is clear, then add --yes")
    _tell(data, [board], lambda db, name: control.test_pulse(db, name, lane, actor=shell_user()))


@app.command()
def sample(
    board: str,
    seconds: Annotated[float, typer.Option(help="How long the bag takes to fill.")] = 10,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Keep frames while a bag is filled for the lab, and print the id to write on it."""
    with open_store(data) as store:
        with store.write() as db:
            bag = find(db, bags, control.take_sample(db, board, seconds, actor=shell_user()))
        if problem := _answer(store, bag.command_id):
            raise BeltgradeError(f"{board}: {problem}")
    print(bag.id)


@app.command()
def retire(board: str, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Stop expecting a board that has been taken out of service."""
    with writing(data) as db:
        control.retire(db, board, actor=shell_user())


@app.command("alarms")
def list_alarms(data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List the open alarms."""
    columns = alarms.c[
        "id", "raised_s", "board", "recipe", "kind", "acknowledged_by", "message", "advice"
    ]
    with reading(data) as db:
        rows = db.execute(select(*columns).where(alarms.c.cleared_s.is_(None)).order_by("id"))
        print_rows(rows.mappings(), as_json, "No alarm is open.")


@app.command("acknowledge")
def acknowledge_alarm(alarm: int, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Acknowledge an alarm."""
    with writing(data) as db:
        acknowledge(db, alarm, actor=shell_user())


def _tell(data: Path, names: list[str], order: Callable[[Connection, str], int]) -> None:
    """One board's trouble must not keep the command from the others, least of all "disarm"."""
    sent, problems = {}, []
    with open_store(data) as store:
        for board in dict.fromkeys(names):
            try:
                with store.write() as db:
                    sent[board] = order(db, board)
            except BeltgradeError as error:
                problems.append(str(error))
        for board, command_id in sent.items():
            if problem := _answer(store, command_id):
                problems.append(f"{board}: {problem}")
            else:
                print(f"{board}: done")
    if problems:
        raise BeltgradeError("; ".join(dict.fromkeys(problems)))


def _answer(store: Store, command_id: int) -> str | None:
    """Wait for the board, and return what went wrong."""
    while True:
        with store.read() as db:
            command = find(db, commands, command_id)
        if command.state != "waiting":
            return None if command.state == "done" else plain(command.reason or command.state)
        if time.time() > command.created_s + 2 * command.message["life_s"]:
            return "no answer; check that `beltgrade serve` is running"
        time.sleep(0.05)
