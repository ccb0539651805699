"""`beltgrade fleet`: boards, the commands that they take, and their alarms."""

import sys
import textwrap
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands.options import (
    DEFAULT_FOLDER,
    DataFolder,
    open_store,
    reading,
    shell_user,
    writing,
)
from beltgrade_trainer.commands.output import AsJson, moment, plain, print_rows

app = typer.Typer()

Boards = Annotated[list[str] | None, typer.Argument(metavar="BOARD")]
Every = Annotated[bool, typer.Option("--all", help="Every board that is not retired.")]


@app.command("boards")
def list_boards(data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List the boards, with what each is running."""
    from beltgrade_trainer.commands import listings

    with reading(data) as db:
        print_rows(listings.of_boards(db), as_json, "No board has reported yet.")


@app.command()
def arm(names: Boards = None, every: Every = False, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Let boards fire their nozzles."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands.orders import tell

    tell(data, names, every, control.arm, True)


@app.command()
def disarm(names: Boards = None, every: Every = False, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Stop boards from firing. They go on grading."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands.orders import tell

    tell(data, names, every, control.arm, False)


@app.command()
def switch(
    recipe: str, names: Boards = None, every: Every = False, data: DataFolder = DEFAULT_FOLDER
) -> None:
    """Switch boards to a recipe."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands import listings
    from beltgrade_trainer.commands.orders import tell

    tell(data, names, every, control.set_recipe, recipe)
    with reading(data) as db:
        for row in listings.of_boards(db):
            was_told = every or row["board"] in (names or ())
            if was_told and (row["recipe"], row["model"]) == (recipe, None):
                note = f"{row['board']} has no model for {recipe}: it collects, and ejects nothing."
                print(plain(note), file=sys.stderr)


@app.command("lot")
def start_lot(
    lot: str, names: Boards = None, every: Every = False, data: DataFolder = DEFAULT_FOLDER
) -> None:
    """Start a lot on boards. The name "" ends the lot."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands.orders import tell

    tell(data, names, every, control.set_lot, lot)


@app.command()
def sensitivity(
    value: float, names: Boards = None, every: Every = False, data: DataFolder = DEFAULT_FOLDER
) -> None:
    """Set the sensitivity, from 0 to 1. Higher ejects more."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands.orders import tell

    tell(data, names, every, control.set_sensitivity, value)


@app.command()
def snapshot(names: Boards = None, every: Every = False, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Have boards send their current frame for labelling."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands.orders import tell

    tell(data, names, every, control.snapshot)


@app.command()
def pulse(
    board: str,
    lane: int = 0,
    yes: Annotated[bool, typer.Option("--yes", help="Everyone is clear of the nozzle.")] = False,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Fire one test pulse."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands.orders import tell

    if not yes:
        raise BeltgradeError("this fires a nozzle; make sure everyone is clear, then add --yes")
    tell(data, [board], False, control.test_pulse, lane)


@app.command()
def sample(
    board: str,
    seconds: Annotated[float, typer.Option(help="How long the bag takes to fill.")] = 10,
    data: DataFolder = DEFAULT_FOLDER,
) -> None:
    """Keep frames while a bag is filled for the lab. Prints the id to write on it."""
    from beltgrade_trainer import control
    from beltgrade_trainer.commands.orders import wait_for_answer
    from beltgrade_trainer.store.lookup import find
    from beltgrade_trainer.store.schema import bags

    with open_store(data) as store:
        with store.write() as db:
            bag = find(db, bags, control.take_sample(db, board, seconds, actor=shell_user()))
        if problem := wait_for_answer(store, bag.command_id):
            raise BeltgradeError(f"{board}: {problem}")
    print(bag.id)


@app.command()
def retire(board: str, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Stop expecting a board that has been taken out of service."""
    from beltgrade_trainer import control

    with writing(data) as db:
        control.retire(db, board, actor=shell_user())


@app.command("alarms")
def list_alarms(data: DataFolder = DEFAULT_FOLDER, as_json: AsJson = False) -> None:
    """List the open alarms."""
    from beltgrade_trainer.commands import listings

    with reading(data) as db:
        alarms = list(listings.of_alarms(db))
    if as_json or not alarms:
        print_rows(alarms, as_json, "No alarm is open.")
        return
    for alarm in alarms:
        source = alarm["board"] or alarm["recipe"] or "fleet"
        seen = f", acknowledged by {alarm['acknowledged_by']}" if alarm["acknowledged_by"] else ""
        print(plain(f"{alarm['id']}  {moment(alarm['raised_s'])}  {source}: {alarm['kind']}{seen}"))
        for text in filter(None, (alarm["message"], alarm["advice"])):
            print(textwrap.indent(textwrap.fill(plain(text), 76), "    "))


@app.command("acknowledge")
def acknowledge_alarm(alarm: int, data: DataFolder = DEFAULT_FOLDER) -> None:
    """Acknowledge an alarm."""
    from beltgrade_trainer.alarms import acknowledge

    with writing(data) as db:
        acknowledge(db, alarm, actor=shell_user())
