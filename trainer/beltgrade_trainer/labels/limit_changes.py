"""Making a recipe's bags and limits follow a change of its lab limit, with no new results."""

from sqlalchemy import Connection, literal, select

from beltgrade_trainer.fleet.lab_results import LabQuantity, is_over
from beltgrade_trainer.fleet.recipes import change_recipe, get_recipe
from beltgrade_trainer.labels.labelling import is_sample_of, write_labels
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import bags, frames, lab_measurements
from beltgrade_trainer.store.schema import former_lab_measurements as former

SOURCE = "lab limit"  # of the labels that follow from it


def follow_limit(
    db: Connection, recipe: str, old: LabQuantity, new: LabQuantity, *, actor: str
) -> None:
    if old.name != new.name:
        _swap_results(db, recipe, old.name, new.name)
        return
    _relabel(db, recipe, old, new, actor)
    limits = get_recipe(db, recipe).limits
    if old.limit != new.limit and str(old.limit) in limits:
        moved = [str(new.limit) if text == str(old.limit) else text for text in limits]
        change_recipe(db, recipe, actor=actor, limits=moved)


def _relabel(db: Connection, recipe: str, old: LabQuantity, new: LabQuantity, actor: str) -> None:
    """Only what the old limit decided changes, so a person's corrections stay.

    A bag has no class while its result, such as "<3", could be on either side of the limit.
    """

    def label(rule: LabQuantity, bag: Row) -> str | None:
        is_above = is_over(bag.value, bag.bound, rule.limit.value)
        return {True: rule.above, False: rule.at_or_below, None: None}[is_above]

    measured = select(bags, *lab_measurements.c["value", "bound"]).where(
        bags.c.recipe == recipe, lab_measurements.c.bag == bags.c.id
    )
    for bag in db.execute(measured).all():
        if label(old, bag) == bag.label != (now := label(new, bag)):
            db.execute(
                bags.update().where(bags.c.id == bag.id).values(label=now, labelled_by=actor)
            )
            theirs = db.execute(frames.select().filter_by(bag=bag.id, label=bag.label)).all()
            ids = [one.id for one in theirs if one.label or is_sample_of(db, bag, one)]
            write_labels(db, ids, now, actor=actor, source=SOURCE)


def _swap_results(db: Connection, recipe: str, old: str, new: str) -> None:
    """Results of another measurement must not be learned as this one. They return if it does."""
    result = ("bag", "value", "bound")
    own = select(bags.c.id).where(bags.c.recipe == recipe)
    present = lab_measurements.c.bag.in_(own)
    leaving = select(*lab_measurements.c[result], literal(old)).where(present)
    db.execute(former.insert().from_select([*result, "name"], leaving))
    db.execute(lab_measurements.delete().where(present))
    returning = former.c.bag.in_(own) & (former.c.name == new)
    rows = select(*former.c[result]).where(returning)
    db.execute(lab_measurements.insert().from_select(result, rows))
    db.execute(former.delete().where(returning))
