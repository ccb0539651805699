"""A quantity's estimate over many tiles, and how it compares with the lab's results."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, select

from beltgrade.quantity.names import interval_names, quantity_name
from beltgrade.quantity.precision import Precision
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.lab_results import is_lower_bound
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.measurements import Entry
from beltgrade_trainer.store.schema import bags, frames, lab_limits, lab_measurements, models


class Estimate(Answer):
    estimate: float
    low: float = Field(description="With `high`, the 90% interval of what the lab would find.")
    high: float


class BagCheck(Answer):
    id: str
    board: str
    recipe: str
    start_s: float
    lab: float = Field(description="The lab's result.")
    bound: str = Field(description='Such as "<", if that is no exact number.')
    belt: Estimate | None = Field(description="Of the bag's own frames, as they were graded then.")
    agrees: bool | None = Field(description="Whether the lab's result is within that interval.")


class _Part(NamedTuple):
    weight: float
    estimate: float
    low: float
    high: float


class Estimator:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._precision = cache(partial(_read_precision, db))

    def estimate(
        self, name: str, by_model: Mapping[str | None, Sequence[Entry]]
    ) -> Estimate | None:
        """Models learn from the same bags, so their errors are taken to add up, not to cancel."""
        found = (self._part(name, model, entries) for model, entries in by_model.items())
        if not (parts := [part for part in found if part]):
            return None
        weight = sum(part.weight for part in parts)
        return Estimate(
            **{
                field: sum(part.weight * getattr(part, field) for part in parts) / weight
                for field in Estimate.model_fields
            }
        )

    def _part(self, name: str, model: str | None, entries: Sequence[Entry]) -> _Part | None:
        groups = [[one for one in entries if one.name == key] for key in interval_names(name)]
        if not all(groups):
            return None
        weights = [sum(one.weight for one in group) for group in groups]
        mean, low, high = (
            sum(one.sum for one in group) / weight
            for group, weight in zip(groups, weights, strict=True)
        )
        # Without the model, all that is known is one tile's interval, which is wider.
        if precision := self._precision(model):
            low, high = precision.interval(mean, sum(one.verdicts for one in groups[0]))
            mean, low, high = map(precision.clip, (mean, low, high))
        return _Part(weights[0], mean, low, high)

    def bag_checks(self, *where: ColumnElement[bool]) -> list[BagCheck]:
        """The bags that have a measurement from the lab, oldest first."""
        measured = bags.join(lab_measurements, lab_measurements.c.bag == bags.c.id)
        query = select(
            *bags.c["id", "board", "recipe", "start_s"], *lab_measurements.c["value", "bound"]
        )
        found = self._db.execute(query.select_from(measured).where(*where)).all()
        if not found:
            return []
        details = frames.c.details
        grade = details["grade", "unfamiliar"], details["grade", "measurements"]
        graded = select(frames.c.bag, details["model"], *grade).where(
            frames.c.bag.in_(select(bags.c.id).select_from(measured).where(*where))
        )
        seen: dict[str, dict[str | None, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for bag_id, model, unfamiliar, means in self._db.execute(graded):
            if means and not unfamiliar:
                count = max(means.get("count", 1), 1)  # a tile of objects has their mean
                seen[bag_id][model] += [
                    Entry(name, None, "", count, count, count * means[name], 0, ())
                    for name in means
                ]
        names = {one.recipe: name for name, one in lab_quantities(self._db)}
        checks = []
        for bag in sorted(found, key=lambda bag: bag.start_s):
            belt = self.estimate(names.get(bag.recipe, ""), seen[bag.id])
            agrees = belt and not _miss(belt, bag.value, bag.bound)
            checks.append(BagCheck.of(bag, lab=bag.value, belt=belt, agrees=agrees))
        return checks


def _miss(belt: Estimate, lab: float, bound: str) -> float:
    """How far the lab's result is outside the interval, at the least."""
    under, over = max(belt.low - lab, 0), max(lab - belt.high, 0)
    if not bound:
        return max(under, over)
    return over if is_lower_bound(bound) else under


def _read_precision(db: Connection, model: str | None) -> Precision | None:
    stored = select(models.c.summary["quantity", "precision"]).where(models.c.sha256 == model)
    fields = db.scalar(stored.limit(1))
    return Precision(**fields) if fields else None


def lab_quantities(db: Connection) -> list[tuple[str, Row]]:
    """Each recipe's lab limit, with the name that a model gives to its measurement."""
    return [(quantity_name(one.measurement), one) for one in db.execute(lab_limits.select())]


def contradict(checks: Iterable[BagCheck]) -> bool:
    """Whether these bags, oldest first, show that the belt's estimate is off.

    One result in ten lies outside a 90% interval by chance. So it takes the last two, or most of
    several, or one that is over twice as far from the estimate as the interval's end.
    """
    misses = [
        _miss(one.belt, one.lab, one.bound) / max(one.belt.high - one.belt.estimate, 1e-9)
        for one in checks
        if one.belt
    ]
    outside = [miss > 0 for miss in misses]
    repeated = sum(outside[-2:]) == 2 or sum(outside) > max(len(outside) / 2, 1)
    return repeated or max(misses, default=0) > 1
