"""The alarm for a belt whose estimate has parted from the lab's results."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, Select, func, select

from beltgrade_trainer.fleet.alarms import Kind, clear_alarm, raise_alarm
from beltgrade_trainer.reports.estimates import BagCheck, Estimator, contradict, lab_quantities
from beltgrade_trainer.reports.wording import figure
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import alarms, bags, boards, lab_measurements

BAGS_COMPARED = 2
BAGS_READ = 5  # some may have no frames, or none with an estimate


def update_lab_alarms(store: Store) -> None:
    """It stands until a later bag agrees, or the belt runs another recipe.

    A new model does not clear it, since only a bag can show that the model is right.
    """
    is_open = alarms.c.cleared_s.is_(None) & (alarms.c.kind == Kind.LAB_DISAGREES.code)
    with store.read() as db:
        due = _messages(db)
        standing = {one.board: one.message for one in db.execute(alarms.select().where(is_open))}
    if due != standing:
        with store.write() as db:
            for board in standing.keys() - due.keys():
                clear_alarm(db, Kind.LAB_DISAGREES, board=board)
            for board, message in due.items():
                raise_alarm(db, Kind.LAB_DISAGREES, message, board=board)


def _messages(db: Connection) -> dict[str, str]:
    by_board: dict[str, list[BagCheck]] = defaultdict(list)
    for check in Estimator(db).bag_checks(bags.c.id.in_(db.scalars(_latest_bags()).all())):
        if check.belt:
            by_board[check.board].append(check)
    limits = {limit.recipe: (name, limit.measurement) for name, limit in lab_quantities(db)}
    messages = {}
    for board, checks in by_board.items():
        latest = checks[-1]
        if latest.belt and not latest.agrees and contradict(checks[-BAGS_COMPARED:]):
            name, heading = limits[latest.recipe]
            lab, estimate, low, high = (
                figure(value, name) for value in (latest.lab, *vars(latest.belt).values())
            )
            messages[board] = (
                f"The belt and the lab disagree on {heading}: bag {latest.id} has "
                f"{latest.bound}{lab}, where the belt estimated {estimate} ({low} to {high})."
            )
    return messages


def _latest_bags() -> Select[Any]:
    """Those of each belt's present recipe that the lab has measured."""
    place = func.row_number().over(partition_by=bags.c.board, order_by=bags.c.start_s.desc())
    ranked = (
        select(bags.c.id, place.label("place"))
        .join(lab_measurements, lab_measurements.c.bag == bags.c.id)
        .join(boards, (boards.c.name == bags.c.board) & (boards.c.recipe == bags.c.recipe))
        .where(~boards.c.retired)
        .subquery()
    )
    return select(ranked.c.id).where(ranked.c.place <= BAGS_READ)
