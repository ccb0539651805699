"""`beltgrade fleet`: boards, the commands that they take, and their alarms."""

import textwrap
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands import lazy
from beltgrade_trainer.commands.options import DataFolder, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, moment, note, plain, print_rows

app = typer.Typer()

Boards = Annotated[list[str] | None, typer.Argument(metavar="BOARD")]
Every = Annotated[bool, typer.Option("--all", help="Every board that is not retired.")]


@app.command("boards")
def list_boards(data: DataFolder, as_json: AsJson = False) -> None:
    """List the boards, with what each is running."""
    with reading(data) as db:
        print_rows(lazy.listings.of_boards(db), as_json, "No board has reported yet.")


@app.command()
def arm(data: DataFolder, names: Boards = None, every: Every = False) -> None:
    """Let boards fire their nozzles."""
    lazy.orders.tell(data, names, every, lazy.control.arm, True)


@app.command()
def disarm(data: DataFolder, names: Boards = None, every: Every = False) -> None:
    """Stop boards from firing. They go on grading."""
    lazy.orders.tell(data, names, every, lazy.control.arm, False)


@app.command()
def switch(data: DataFolder, recipe: str, names: Boards = None, every: Every = False) -> None:
    """Switch boards to a recipe."""
    lazy.orders.tell(data, names, every, lazy.control.set_recipe, recipe)
    with reading(data) as db:
        for row in lazy.listings.of_boards(db):
            was_told = every or row["board"] in (names or ())
            if was_told and (row["recipe"], row["model"]) == (recipe, None):
                note(f"{row['board']} has no model for {recipe}: it collects, and ejects nothing.")


@app.command("lot")
def start_lot(data: DataFolder, lot: str, names: Boards = None, every: Every = False) -> None:
    """Start a lot on boards. The name "" ends the lot."""
    lazy.orders.tell(data, names, every, lazy.control.set_lot, lot)


@app.command()
def sensitivity(data: DataFolder, value: float, names: Boards = None, every: Every = False) -> None:
    """Set the sensitivity, from 0 to 1. Higher ejects more."""
    lazy.orders.tell(data, names, every, lazy.control.set_sensitivity, value)


@app.command()
def snapshot(data: DataFolder, names: Boards = None, every: Every = False) -> None:
    """Have boards send their current frame for labelling."""
    lazy.orders.tell(data, names, every, lazy.control.snapshot)


@app.command()
def pulse(
    data: DataFolder,
    board: str,
    lane: int = 0,
    yes: Annotated[bool, typer.Option("--yes", help="Everyone is clear of the nozzle.")] = False,
) -> None:
    """Fire one test pulse."""
    if not yes:
        raise BeltgradeError("this fires a nozzle; make sure everyone is clear, then add --yes")
    lazy.orders.tell(data, [board], False, lazy.control.test_pulse, lane)


@app.command()
def sample(
    data: DataFolder,
    board: str,
    seconds: Annotated[float, typer.Option(help="How long the bag takes to fill.")] = 10,
) -> None:
    """Keep frames while a bag is filled for the lab. Prints the id to write on it."""
    print(lazy.orders.take_sample(data, board, seconds))


@app.command()
def retire(data: DataFolder, board: str) -> None:
    """Stop expecting a board that has been taken out of service."""
    with writing(data) as db:
        lazy.control.retire(db, board, actor=shell_user())


@app.command("alarms")
def list_alarms(data: DataFolder, as_json: AsJson = False) -> None:
    """List the open alarms."""
    with reading(data) as db:
        found = list(lazy.listings.of_alarms(db))
    if as_json or not found:
        print_rows(found, as_json, "No alarm is open.")
        return
    for alarm in found:
        source = alarm["board"] or alarm["recipe"] or "fleet"
        seen = f", acknowledged by {alarm['acknowledged_by']}" if alarm["acknowledged_by"] else ""
        print(plain(f"{alarm['id']}  {moment(alarm['raised_s'])}  {source}: {alarm['kind']}{seen}"))
        for text in filter(None, (alarm["message"], alarm["advice"])):
            print(textwrap.indent(textwrap.fill(plain(text), 76), "    "))


@app.command("acknowledge")
def acknowledge_alarm(data: DataFolder, alarm: int) -> None:
    """Acknowledge an alarm."""
    with writing(data) as db:
        lazy.alarms.acknowledge(db, alarm, actor=shell_user())
