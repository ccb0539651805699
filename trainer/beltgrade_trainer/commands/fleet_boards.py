"""`beltgrade fleet`: boards, the commands that they take, and their alarms."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.commands.options import DataFolder, open_store, reading, shell_user, writing
from beltgrade_trainer.commands.output import AsJson, columns, moment, note, plain, print_rows

app = typer.Typer()

Boards = Annotated[list[str] | None, typer.Argument(metavar="BOARD")]
Every = Annotated[bool, typer.Option("--all", help="Every board that is not retired.")]


@app.command("boards")
def list_boards(data: DataFolder, as_json: AsJson = False) -> None:
    """List the boards, with what each is running."""
    from beltgrade_trainer.fleet import belts
    from beltgrade_trainer.ingest import ledger

    with reading(data) as db:
        found, missing = belts.list_belts(db), ledger.missing_records(db)
    rows = (
        columns(belt, "name as board", "state", "armed", "recipe")
        | {"model": belt.model_id or (belt.model and "its own")}
        | columns(belt, "sensitivity", "lot")
        | {"missing_records": missing.get(belt.name, 0), "seen_s": belt.seen_s or None}
        for belt in found
    )
    print_rows(rows, as_json, "No board has reported yet.")


@app.command()
def arm(data: DataFolder, names: Boards = None, every: Every = False) -> None:
    """Let boards fire their nozzles."""
    from beltgrade_trainer.fleet import control

    _send(data, names, every, control.arm, True)


@app.command()
def disarm(data: DataFolder, names: Boards = None, every: Every = False) -> None:
    """Stop boards from firing. They go on grading."""
    from beltgrade_trainer.fleet import control

    _send(data, names, every, control.arm, False)


@app.command()
def switch(data: DataFolder, recipe: str, names: Boards = None, every: Every = False) -> None:
    """Switch boards to a recipe."""
    from beltgrade_trainer.fleet import belts, control

    _send(data, names, every, control.set_recipe, recipe)
    with reading(data) as db:
        for belt in belts.list_belts(db):
            was_told = every or belt.name in (names or ())
            if was_told and (belt.recipe, belt.model) == (recipe, None):
                note(f"{belt.name} has no model for {recipe}: it collects, and ejects nothing.")


@app.command("lot")
def start_lot(data: DataFolder, lot: str, names: Boards = None, every: Every = False) -> None:
    """Start a lot on boards. The name "" ends the lot."""
    from beltgrade_trainer.fleet import control

    _send(data, names, every, control.set_lot, lot)


@app.command()
def sensitivity(data: DataFolder, value: float, names: Boards = None, every: Every = False) -> None:
    """Set the sensitivity, from 0 to 1. Higher ejects more."""
    from beltgrade_trainer.fleet import control

    _send(data, names, every, control.set_sensitivity, value)


@app.command()
def snapshot(data: DataFolder, names: Boards = None, every: Every = False) -> None:
    """Have boards send their current frame for labelling."""
    from beltgrade_trainer.fleet import control

    _send(data, names, every, control.snapshot)


@app.command()
def pulse(
    data: DataFolder,
    board: str,
    lane: int = 0,
    yes: Annotated[bool, typer.Option("--yes", help="Everyone is clear of the nozzle.")] = False,
) -> None:
    """Fire one test pulse."""
    from beltgrade_trainer.fleet import control

    if not yes:
        raise BeltgradeError("this fires a nozzle; make sure everyone is clear, then add --yes")
    _send(data, [board], False, control.test_pulse, lane)


@app.command()
def sample(
    data: DataFolder,
    board: str,
    seconds: Annotated[float, typer.Option(help="How long the bag takes to fill.")] = 10,
) -> None:
    """Keep frames while a bag is filled for the lab. Prints the id to write on it."""
    from beltgrade_trainer.commands import waiting
    from beltgrade_trainer.fleet import control
    from beltgrade_trainer.store import lookup, schema

    with open_store(data) as store:
        with store.write() as db:
            bag_id = control.take_sample(db, board, seconds, actor=shell_user())
            command_id = lookup.find(db, schema.bags, bag_id).command_id
        if problem := waiting.wait_for_answer(store, command_id):
            raise BeltgradeError(f"{board}: {problem}")
    print(bag_id)


@app.command()
def retire(data: DataFolder, board: str) -> None:
    """Stop expecting a board that has been taken out of service."""
    from beltgrade_trainer.fleet import control

    with writing(data) as db:
        control.retire(db, board, actor=shell_user())


@app.command("alarms")
def list_alarms(data: DataFolder, as_json: AsJson = False) -> None:
    """List the open alarms."""
    from beltgrade_trainer.fleet import alarms

    with reading(data) as db:
        found = sorted(alarms.open_alarms(db), key=lambda alarm: alarm.id)
    if as_json or not found:
        print_rows(map(dict, found), as_json, "No alarm is open.")
        return
    for alarm in found:
        source = alarm.board or alarm.recipe or "fleet"
        seen = f", acknowledged by {alarm.acknowledged_by}" if alarm.acknowledged_by else ""
        kind = alarm.kind + (f", caused by {alarm.caused_by}" if alarm.caused_by else "")
        print(plain(f"{alarm.id}  {moment(alarm.raised_s)}  {source}: {kind}{seen}"))
        for text in filter(None, (alarm.message, alarm.advice)):
            print(textwrap.indent(textwrap.fill(plain(text), 76), "    "))


@app.command("acknowledge")
def acknowledge_alarm(data: DataFolder, alarm: int) -> None:
    """Acknowledge an alarm."""
    from beltgrade_trainer.fleet import alarms

    with writing(data) as db:
        alarms.acknowledge(db, alarm, actor=shell_user())


def _send(
    data: Path, names: list[str] | None, every: bool, order: Callable[..., int], *arguments: object
) -> None:
    """`order` is one of `control`'s functions, and `arguments` follow the board's name."""
    from beltgrade_trainer.commands import waiting
    from beltgrade_trainer.fleet import control
    from beltgrade_trainer.fleet.intent import Intent

    if bool(names) == every:
        raise BeltgradeError("either name the boards or give --all")
    sent, problems = {}, []
    with open_store(data) as store:
        intent = Intent()
        with store.write() as db:
            if not (boards := names or control.in_service(db)):
                raise BeltgradeError("no board has reported yet")
            for board in dict.fromkeys(boards):
                # One board's trouble must not keep "disarm", least of all, from the others.
                try:
                    sent[board] = order(db, board, *arguments, actor=shell_user(), intent=intent)
                except BeltgradeError as error:
                    problems.append(str(error))
        for board, command_id in sent.items():
            if problem := waiting.wait_for_answer(store, command_id):
                problems.append(f"{board}: {problem}")
            else:
                print(f"{board}: done")
    if problems:
        raise BeltgradeError("; ".join(dict.fromkeys(problems)))
