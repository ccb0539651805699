"""Commands to boards. Each is a row, which `serve` signs, sends, and fills in with the answer."""

import secrets
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import ValidationError
from sqlalchemy import Connection, select

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_protocol.orders import Command, CommandAction
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.fleet.alarms import Kind, store_problem
from beltgrade_trainer.fleet.names import clean_name
from beltgrade_trainer.ingest.gaps import give_up_on, shared_since
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import TrainerClock, read_clock, trainer_time_s
from beltgrade_trainer.store.lookup import Row, any_row, find
from beltgrade_trainer.store.schema import alarms, bags, boards, commands, recipes

SILENCE_S = 4.0  # a board sends its health every second
COMMAND_LIFE_S = 10.0
RECIPE_LIFE_S = 30.0  # the board may have a model to fetch first
LONGEST_SWITCH_S = 360.0  # once the board has begun on it, as it may have kernels to compile
SHARED_NAME_S = 60.0  # two boards with one name take turns at the broker within this
SAMPLE_FRAMES = 10
# No vowels, and nothing that handwriting confuses. A letter comes first, so that no spreadsheet
# takes a bag's id for a number or a date.
BAG_LETTERS, BAG_DIGITS = "CFHJKMNPRTVWX", "3479"

_SETTINGS = (("arm", "disarm"), ("lot",), ("sensitivity",), ("recipe",))


class CommandStatus(Answer):
    id: int
    board: str
    action: str
    state: Literal["waiting", "done", "refused", "expired"]
    reason: str


def command_status(db: Connection, command_id: int) -> CommandStatus:
    return CommandStatus.of(find(db, commands, command_id))


def in_service(db: Connection) -> Sequence[str]:
    """The names of the boards that are not retired."""
    return db.scalars(select(boards.c.name).where(~boards.c.retired).order_by(boards.c.name)).all()


def arm(db: Connection, board: str, armed: bool, *, actor: str) -> int:
    return _order(db, board, "arm" if armed else "disarm", "", actor)


def set_lot(db: Connection, board: str, lot: str, *, actor: str) -> int:
    """Start a lot. An empty name ends the one that is running."""
    name = clean_name(lot, "lot") if lot.strip() else None
    return _order(db, board, "lot", name or "", actor, lot=name)


def set_sensitivity(db: Connection, board: str, value: float, *, actor: str) -> int:
    if not 0 <= value <= 1:
        raise BeltgradeError(f"sensitivity runs from 0 to 1, not {value:g}")
    return _order(db, board, "sensitivity", f"{value:g}", actor, sensitivity=value)


def set_recipe(db: Connection, board: str, recipe: str, *, actor: str) -> int:
    """Switch to one of the trainer's recipes, or to one in the board's own config."""
    recipe = clean_name(recipe, "recipe")
    own = (find(db, boards, board).status or {}).get("recipes", ())
    if recipe not in own:
        find(db, recipes, recipe)
    return _order(db, board, "recipe", recipe, actor, recipe=recipe)


def snapshot(db: Connection, board: str, *, actor: str) -> int:
    return _order(db, board, "snapshot", "", actor)


def test_pulse(db: Connection, board: str, lane: int, *, actor: str) -> int:
    return _order(db, board, "test_pulse", f"lane {lane}", actor, lane=lane)


def order_frames(
    db: Connection, board: str, bag: str, frames: int, seconds: float, *, actor: str
) -> int:
    """Ask for frames of product, spread over so many seconds, that carry this bag's id."""
    arguments = {"bag": bag, "window_s": seconds, "frames": frames}
    return _order(db, board, "sample", f"bag {bag}, {seconds:g} s", actor, **arguments)


def take_sample(db: Connection, board: str, seconds: float, *, actor: str) -> str:
    """Have a board keep frames while someone fills a bag, and return the id to write on it."""
    row = _online(db, board)
    if not any_row(db, recipes.c.name == (row.recipe or "")):
        raise NotFound(f"{board} runs {row.recipe!r}, which is not a recipe here; create it first")
    bag_id = _new_bag_id(db)
    command_id = order_frames(db, board, bag_id, SAMPLE_FRAMES, seconds, actor=actor)
    now_s = trainer_time_s(db)
    db.execute(
        bags.insert().values(
            id=bag_id,
            board=board,
            recipe=row.recipe,
            lot=row.lot,
            start_s=now_s,
            end_s=now_s + seconds,
            actor=actor,
            command_id=command_id,
        )
    )
    return bag_id


def retire(db: Connection, board: str, *, actor: str) -> None:
    """Stop expecting a board. Its history stays, and it comes back if it is ever heard again."""
    if is_online(find(db, boards, board), read_clock(db)):
        raise BeltgradeError(f"{board} is online; switch it off first")
    db.execute(boards.update().where(boards.c.name == board).values(retired=True, online=False))
    still_open = alarms.update().where(alarms.c.board == board, alarms.c.cleared_s.is_(None))
    db.execute(still_open.values(cleared_s=trainer_time_s(db)))
    give_up_on(db, board, trainer_time_s(db))
    audit.record(db, actor, "retire board", board=board)


def settle(db: Connection, command: Row, state: str, reason: str) -> None:
    """Record how a command ended. The audit log must not suggest a change that never happened."""
    since_s = command.created_s - SHARED_NAME_S
    if state == "done" and any_row(db, shared_since(command.board, since_s)):
        state = "refused"
        reason = (
            "two boards use this name, and only one of them has obeyed; go to the belts, and "
            "switch one board off"
        )
    db.execute(
        commands.update().where(commands.c.id == command.id).values(state=state, reason=reason)
    )
    if state != "done" or command.state == "expired":
        detail = f"{_in_words(command.action)} by {command.actor}" + (
            f": {reason}" if reason else ""
        )
        audit.record(db, audit.TRAINER, f"command {state}", detail, board=command.board)


def is_online(board: Row, clock: TrainerClock) -> bool:
    """The `online` column alone would stay true while `serve` is not running."""
    return bool(board.online and clock.since_s(board.seen_s) < SILENCE_S)


def _online(db: Connection, board: str) -> Row:
    row = find(db, boards, board)
    if is_online(row, read_clock(db)):
        return row
    if problem := store_problem(db):
        raise BeltgradeError(f"{problem} Until that is put right, {board} goes on as it was")
    if any_row(db, alarms.c.kind == Kind.BROKER_DOWN.code, alarms.c.cleared_s.is_(None)):
        raise BeltgradeError(f"the broker is out of reach, so {board} goes on as it was; check it")
    raise BeltgradeError(f"{board} is offline, or `beltgrade serve` is not running")


def _order(
    db: Connection, board: str, action: CommandAction, detail: str, actor: str, **arguments: Any
) -> int:
    row = _online(db, board)
    try:
        # Tied to the board's clock now, so that it goes stale even if it is only sent much later.
        command = Command(
            board=board,
            id=secrets.token_hex(8),
            boot=row.health["boot"],
            seen_s=row.health["at_s"],
            action=action,
            life_s=RECIPE_LIFE_S if action == "recipe" else COMMAND_LIFE_S,
            **arguments,
        )
    except ValidationError as error:
        raise BeltgradeError(first_problem(error)) from None
    # If an earlier "arm" were lost and sent again, it would undo a later "disarm".
    same_setting = commands.c.action.in_(next((same for same in _SETTINGS if action in same), ()))
    waiting = commands.select().where(commands.c.state == "waiting", commands.c.board == board)
    for earlier in db.execute(waiting.where(same_setting)).all():
        settle(db, earlier, "expired", "a later command replaced it")
    insert = commands.insert().values(
        board=board,
        action=action,
        actor=actor,
        created_s=trainer_time_s(db),
        token=command.id,
        message=command.model_dump(mode="json"),
    )
    audit.record(db, actor, _in_words(action), detail, board=board, recipe=row.recipe)
    command_id: int = db.execute(insert.returning(commands.c.id)).scalar_one()
    return command_id


def _in_words(action: str) -> str:
    return action.replace("_", " ")


def _new_bag_id(db: Connection) -> str:
    while True:
        letters = [secrets.choice(BAG_LETTERS + BAG_DIGITS * (place > 1)) for place in range(6)]
        bag_id = "".join(letters)
        if not any_row(db, bags.c.id == bag_id):
            return bag_id
