"""Giving a recipe, or one of its classes, another name."""

from sqlalchemy import Connection, func, select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.fleet import ejection
from beltgrade_trainer.fleet.names import clean_name, match_class
from beltgrade_trainer.labels.labelling import known_class, write_labels
from beltgrade_trainer.store import audit, schema
from beltgrade_trainer.store.lookup import Row, any_row, find
from beltgrade_trainer.store.schema import (
    bags,
    boards,
    lab_limits,
    models,
    recipes,
    rejects,
    trainings,
)

# These say what happened at the time, or what a board says now.
_KEEP_THE_NAME = ("audit", "boards", "deployments", "labels", "runs")


def rename_recipe(db: Connection, name: str, new_name: str, *, actor: str) -> str:
    """Returns the name as it is stored."""
    recipe, new_name = _idle_recipe(db, name), clean_name(new_name, "recipe")
    if new_name == name:
        return name
    if any_row(db, recipes.c.name == new_name):
        raise BeltgradeError(f"there is a recipe {new_name!r} already; choose another name")
    # A board keeps its model and its settings under the name, and may be sorting with them.
    running = select(boards.c.name).where(boards.c.recipe.in_((name, new_name)), ~boards.c.retired)
    if belts := db.scalars(running.order_by(boards.c.name)).all():
        raise BeltgradeError(f"first put {', '.join(belts)} on another recipe")
    for table in schema.metadata.tables.values():
        if "recipe" in table.c and table.name not in _KEEP_THE_NAME:
            db.execute(table.update().where(table.c.recipe == name).values(recipe=new_name))
    this = recipes.update().where(recipes.c.name == name)
    db.execute(this.values(name=new_name, former_names=[*recipe.former_names, name]))
    audit.record(db, actor, "rename recipe", f"it was {name}", recipe=new_name)
    return new_name


def rename_class(db: Connection, name: str, old: str, new: str, *, actor: str) -> None:
    """Labels follow at once. Belts use the new name once the candidate for it is approved."""
    recipe, old, new = _idle_recipe(db, name), known_class(db, name, old), clean_name(new, "class")
    if new == old:
        return
    if taken := match_class(new, (one for one in recipe.classes if one != old)):
        raise BeltgradeError(f"{name!r} has a class {taken!r} already; choose another name")
    lists = {
        key: [new if one == old else one for one in getattr(recipe, key)]
        for key in ("classes", "reject_classes")
    }
    last_label_id = db.scalar(select(func.max(schema.labels.c.id))) or 0
    lists["former_classes"] = [
        [last_id, then, new if now == old else now]
        for last_id, then, now in [*recipe.former_classes, [last_label_id, old, old]]
    ]
    db.execute(recipes.update().where(recipes.c.name == name).values(lists))
    for table in (schema.frames, schema.objects):
        ids = db.scalars(select(table.c.id).where(table.c.recipe == name, table.c.label == old))
        write_labels(db, ids.all(), new, actor=actor, source="rename", of=table)
    for column in (bags.c.label, lab_limits.c.at_or_below, lab_limits.c.above):
        own = column.table.update().where(column.table.c.recipe == name, column == old)
        db.execute(own.values({column.name: new}))
    pictures = select(schema.reject_pictures.c.id).where(schema.reject_pictures.c.recipe == name)
    marked = rejects.update().where(rejects.c.picture_id.in_(pictures), rejects.c.good_as == old)
    db.execute(marked.values(good_as=new))
    for model in db.execute(select(*models.c["id", "summary"]).filter_by(recipe=name)).all():
        _note_in_model(db, model, old, new)
    audit.record(db, actor, "rename class", f"{old} to {new}", recipe=name)
    ejection.offer_conformed(db, find(db, recipes, name), actor=actor)


def _note_in_model(db: Connection, model: Row, old: str, new: str) -> None:
    """A model's file never changes, so its summary says what its classes are called now."""
    before = model.summary.get("renamed", {})
    now = {own: before.get(own, own) for own in model.summary["classes"]}
    if new in now.values():  # it knows a class that the recipe has since lost, by that very name
        return
    now = {own: new if called == old else called for own, called in now.items()}
    renamed = {own: called for own, called in now.items() if called != own}
    this = models.update().where(models.c.id == model.id)
    db.execute(this.values(summary=model.summary | {"renamed": renamed}))


def _idle_recipe(db: Connection, name: str) -> Row:
    recipe = find(db, recipes, name)
    if any_row(db, trainings.c.recipe == name, trainings.c.state.in_(("waiting", "running"))):
        raise BeltgradeError(f"{name!r} is being trained; wait for that to end")
    return recipe
