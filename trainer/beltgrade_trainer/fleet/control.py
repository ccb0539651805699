"""Commands to boards. Each is a row, which `serve` signs, sends, and fills in with the answer."""

import secrets
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import ValidationError
from sqlalchemy import Connection, select

from beltgrade.errors import BeltgradeError, first_problem
from beltgrade_protocol.orders import Command, CommandAction
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.errors import NotFound, Outdated
from beltgrade_trainer.fleet.alarms import Kind, picture_problem, store_problem
from beltgrade_trainer.fleet.intent import Intent
from beltgrade_trainer.fleet.names import clean_name
from beltgrade_trainer.ingest.gaps import give_up_on, shared_since
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import TrainerClock, read_clock, trainer_time_s
from beltgrade_trainer.store.lookup import Row, any_row, find, newest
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
_TAKEN_BACK = "its sender cancelled it after it had gone"


class CommandStatus(Answer):
    id: int
    board: str
    action: str
    actor: str
    state: Literal["waiting", "done", "refused", "expired", "cancelled"]
    reason: str


def command_status(db: Connection, command_id: int) -> CommandStatus:
    return CommandStatus.of(find(db, commands, command_id))


def waiting_commands(db: Connection, board: str) -> Sequence[Row]:
    waiting = commands.select().filter_by(state="waiting", board=board)
    return db.execute(waiting.order_by(commands.c.id)).all()


def in_service(db: Connection) -> Sequence[str]:
    """The names of the boards that are not retired."""
    return db.scalars(select(boards.c.name).where(~boards.c.retired).order_by(boards.c.name)).all()


def arm(
    db: Connection, board: str, armed: bool, *, actor: str, intent: Intent | None = None
) -> int:
    return _order(db, board, "arm" if armed else "disarm", "", actor, intent)


def set_lot(
    db: Connection, board: str, lot: str, *, actor: str, intent: Intent | None = None
) -> int:
    """Start a lot. An empty name ends the one that is running."""
    name = clean_name(lot, "lot") if lot else None
    return _order(db, board, "lot", name or "", actor, intent, lot=name)


def set_sensitivity(
    db: Connection, board: str, value: float, *, actor: str, intent: Intent | None = None
) -> int:
    if not 0 <= value <= 1:
        raise BeltgradeError(f"sensitivity runs from 0 to 1, not {value:g}")
    return _order(db, board, "sensitivity", f"{value:g}", actor, intent, sensitivity=value)


def set_recipe(
    db: Connection, board: str, recipe: str, *, actor: str, intent: Intent | None = None
) -> int:
    """Switch to one of the trainer's recipes, or to one in the board's own config."""
    recipe = clean_name(recipe, "recipe")
    own = (find(db, boards, board).status or {}).get("recipes", ())
    if recipe not in own:
        find(db, recipes, recipe)
    return _order(db, board, "recipe", recipe, actor, intent, recipe=recipe)


def snapshot(db: Connection, board: str, *, actor: str, intent: Intent | None = None) -> int:
    return _order(db, board, "snapshot", "", actor, intent)


def test_pulse(
    db: Connection, board: str, lane: int, *, actor: str, intent: Intent | None = None
) -> int:
    return _order(db, board, "test_pulse", f"lane {lane}", actor, intent, lane=lane)


def order_frames(
    db: Connection,
    board: str,
    bag: str,
    frames: int,
    seconds: float,
    *,
    actor: str,
    intent: Intent | None = None,
) -> int:
    """Ask for frames of product, spread over so many seconds, that carry this bag's id."""
    arguments = {"bag": bag, "window_s": seconds, "frames": frames}
    return _order(db, board, "sample", f"bag {bag}, {seconds:g} s", actor, intent, **arguments)


def take_sample(
    db: Connection, board: str, seconds: float, *, actor: str, intent: Intent | None = None
) -> str:
    """Have a board keep frames while someone fills a bag, and return the id to write on it."""
    if intent and (first := _repeated(db, board, "sample", intent)):
        return str(first.message["bag"])
    row = _online(db, board)
    if not any_row(db, recipes.c.name == (row.recipe or "")):
        raise NotFound(f"{board} runs {row.recipe!r}, which is not a recipe here; create it first")
    bag_id = _new_bag_id(db)
    command_id = order_frames(db, board, bag_id, SAMPLE_FRAMES, seconds, actor=actor, intent=intent)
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


def cancel(db: Connection, board: str, key: str, *, actor: str) -> CommandStatus:
    """Withdraw the command with this key. Only one that has not arrived yet is surely stopped.

    Any other may be on its way to the board. It is not sent again, and ends as usual.
    """
    find(db, boards, board)
    this = (commands.c.board == board, commands.c.token == key)
    if not any_row(db, *this):
        row = {"board": board, "token": key, "actor": actor, "created_s": trainer_time_s(db)}
        db.execute(commands.insert().values(**row, action="", state="cancelled", message={}))
    db.execute(commands.update().where(*this).filter_by(state="waiting").values(reason=_TAKEN_BACK))
    return CommandStatus.of(db.execute(commands.select().where(*this)).one())


def is_taken_back(command: Row) -> bool:
    return bool(command.reason == _TAKEN_BACK)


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
    db: Connection,
    board: str,
    action: CommandAction,
    detail: str,
    actor: str,
    intent: Intent | None,
    **arguments: Any,
) -> int:
    intent = intent or Intent()
    if first := _repeated(db, board, action, intent):
        return int(first.id)
    row = _online(db, board)
    age_s = intent.age_s
    life_s = round((RECIPE_LIFE_S if action == "recipe" else COMMAND_LIFE_S) - age_s, 1)
    if life_s <= 0:
        raise Outdated(f"the order took {age_s:.0f} s to arrive, so nothing was done; try again")
    intent.was.check(row)
    if action in ("snapshot", "sample") and (problem := picture_problem(db, board)):
        raise BeltgradeError(f"there is no usable picture on {board}. {problem}")
    try:
        # Tied to the board's clock now, so that it goes stale even if it is only sent much later.
        command = Command(
            board=board,
            id=intent.key,
            boot=row.health["boot"],
            seen_s=row.health["at_s"],
            action=action,
            life_s=life_s,
            **arguments,
        )
    except ValidationError as error:
        raise BeltgradeError(first_problem(error)) from None
    _take_turn(db, board, action, intent)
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


def _repeated(db: Connection, board: str, action: CommandAction, intent: Intent) -> Row | None:
    first = newest(db, commands, commands.c.board == board, commands.c.token == intent.key)
    if first and first.action != action:
        fate = "was cancelled" if first.state == "cancelled" else "has another order's key"
        raise Outdated(f"the order {fate}, so nothing was done")
    return first


def _take_turn(db: Connection, board: str, action: CommandAction, intent: Intent) -> None:
    """Of the commands on one setting, that which was given last counts."""
    same = next((same for same in _SETTINGS if action in same), ())
    age_s, clock = intent.age_s, read_clock(db)
    latest = newest(db, commands, commands.c.board == board, commands.c.action.in_(same))
    # Stopping never gives way.
    if latest and action != "disarm" and clock.since_s(latest.created_s) < age_s:
        raise Outdated(f"{latest.actor} has given {board} a later order; nothing was changed")
    waiting = waiting_commands(db, board)
    for earlier in waiting:
        if getattr(intent.was, earlier.action, None) is not None:
            changing = f"{earlier.actor} is changing the {earlier.action} of {board} just now"
            raise Outdated(f"{changing}; nothing was changed")
    for earlier in waiting:
        # If an earlier "arm" were lost and sent again, it would undo a later "disarm".
        if earlier.action in same:
            settle(db, earlier, "expired", "a later command replaced it")


def _in_words(action: str) -> str:
    return action.replace("_", " ")


def _new_bag_id(db: Connection) -> str:
    while True:
        letters = [secrets.choice(BAG_LETTERS + BAG_DIGITS * (place > 1)) for place in range(6)]
        bag_id = "".join(letters)
        if not any_row(db, bags.c.id == bag_id):
            return bag_id
