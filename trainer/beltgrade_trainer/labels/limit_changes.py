"""Making a recipe's bags and limits follow a change of its lab limit, with no new results."""

from sqlalchemy import Connection, literal, select

from beltgrade_trainer.fleet.lab_results import LabQuantity
from beltgrade_trainer.fleet.recipes import change_recipe, get_recipe
from beltgrade_trainer.labels.labelling import write_labels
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
    """Only what the old limit decided changes, so a person's corrections stay."""

    def label(rule: LabQuantity, value: float) -> str:
        return rule.above if value > rule.limit.value else rule.at_or_below

    measured = select(bags.c.id, bags.c.label, lab_measurements.c.value).where(
        bags.c.recipe == recipe, lab_measurements.c.bag == bags.c.id
    )
    for bag, was, value in db.execute(measured).all():
        if label(old, value) == was != (now := label(new, value)):
            db.execute(bags.update().where(bags.c.id == bag).values(label=now, labelled_by=actor))
            theirs = select(frames.c.id).where(frames.c.bag == bag, frames.c.label == was)
            write_labels(db, db.scalars(theirs).all(), now, actor=actor, source=SOURCE)


def _swap_results(db: Connection, recipe: str, old: str, new: str) -> None:
    """Results of another measurement must not be learned as this one. They return if it does."""
    own = select(bags.c.id).where(bags.c.recipe == recipe)
    present = lab_measurements.c.bag.in_(own)
    leaving = select(*lab_measurements.c["bag", "value"], literal(old)).where(present)
    db.execute(former.insert().from_select(["bag", "value", "name"], leaving))
    db.execute(lab_measurements.delete().where(present))
    returning = former.c.bag.in_(own) & (former.c.name == new)
    rows = select(*former.c["bag", "value"]).where(returning)
    db.execute(lab_measurements.insert().from_select(["bag", "value"], rows))
    db.execute(former.delete().where(returning))
