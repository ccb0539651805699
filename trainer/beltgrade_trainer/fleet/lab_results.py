"""What a recipe's lab results offer for learning the lab's number itself."""

from typing import NamedTuple

from sqlalchemy import Connection, Select, func, select

from beltgrade.model.limits import Limit
from beltgrade.quantity.names import FEWEST_BAGS, quantity_name
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import bags, frames, lab_limits, lab_measurements


class LabQuantity(NamedTuple):
    name: str
    limit: Limit  # the lab's, as one on the estimate
    at_or_below: str
    above: str


def is_over(value: float, bound: str, limit: float) -> bool | None:
    """None if it could be on either side: "<0.1" is a result when the limit is 5, but not "<10"."""
    is_above = value >= limit if bound == ">" else value > limit
    return None if bound and is_above != is_lower_bound(bound) else is_above


def is_lower_bound(bound: str) -> bool:
    return bound.startswith((">", "≥"))


def lab_quantity(db: Connection, recipe: str) -> LabQuantity | None:
    if (rule := db.execute(lab_limits.select().filter_by(recipe=recipe)).first()) is None:
        return None
    name = quantity_name(rule.measurement)
    limit = Limit(measurement=name, side=">", value=rule.limit)
    return LabQuantity(name, limit, rule.at_or_below, rule.above)


def learnable_quantity(db: Connection, recipe: str) -> LabQuantity | None:
    """None unless the recipe has a lab limit, and enough bags with different results."""
    if (quantity := lab_quantity(db, recipe)) is None:
        return None
    own = _measured(recipe).subquery()
    counts = select(func.count(own.c.bag.distinct()), func.count(own.c.value.distinct()))
    bag_count, results = db.execute(counts).one()
    return quantity if bag_count >= FEWEST_BAGS and results > 1 else None


def measured_frames(db: Connection, recipe: str) -> dict[int, float]:
    """Their bags' results, by frame."""
    return {row.id: row.value for row in db.execute(_measured(recipe))}


def _measured(recipe: str) -> Select[Row]:
    """A frame that someone gave another label than its bag's is not typical of the bag.

    A bound such as ">20" gives a bag its class, but is no number to learn.
    """
    return (
        select(frames.c.id, frames.c.bag, lab_measurements.c.value)
        .join(bags, (bags.c.id == frames.c.bag) & (bags.c.label == frames.c.label))
        .join(lab_measurements, lab_measurements.c.bag == bags.c.id)
        .where(bags.c.recipe == recipe, frames.c.recipe == recipe, lab_measurements.c.bound == "")
    )
