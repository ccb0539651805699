"""Bags that have no frames and will get none."""

from sqlalchemy import Connection, exists, or_

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.fleet.control import COMMAND_LIFE_S
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import any_row, find
from beltgrade_trainer.store.schema import bags, boards, commands, frames, lab_measurements

# A board may start on a bag as late as this, and its frames take a moment to be spooled.
LAST_FRAME_S = COMMAND_LIFE_S + 5

_delivered_to_s = boards.c.seen_s - boards.c.health["backlog_s"].as_float()

# An unanswered command proves nothing: its board may have obeyed, and be off the network.
HAS_FAILED = ~exists().where(frames.c.bag == bags.c.id) & or_(
    exists().where(commands.c.id == bags.c.command_id, commands.c.state == "refused"),
    exists().where(
        boards.c.name == bags.c.board,
        boards.c.retired | (_delivered_to_s > bags.c.end_s + LAST_FRAME_S),
    ),
)


def remove_bag(db: Connection, bag_id: str, *, actor: str) -> None:
    bag = find(db, bags, bag_id)
    if not any_row(db, bags.c.id == bag.id, HAS_FAILED):
        raise BeltgradeError(f"bag {bag.id} has frames, or may still get some, so it is kept")
    db.execute(lab_measurements.delete().where(lab_measurements.c.bag == bag.id))
    db.execute(bags.delete().where(bags.c.id == bag.id))
    detail = f"{bag.id}, whose result was {bag.label}" if bag.label else bag.id
    audit.record(db, actor, "remove bag", detail, board=bag.board, recipe=bag.recipe)
