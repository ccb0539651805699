"""Who gave which label to which frame or object, and when."""

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, case, or_, select

from beltgrade_trainer.api_types import Answer, page
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import frames, labels, objects, recipes
from beltgrade_trainer.store.search import has_text

_current = case((labels.c.object_id.is_(None), frames.c.label), else_=objects.c.label)
CHANGES = (
    select(labels, _current.label("current"), *frames.c["name", "board", "lot"])
    .join_from(labels, frames, frames.c.id == labels.c.frame_id)
    .outerjoin(objects, objects.c.id == labels.c.object_id)
)


class LabelChange(Answer):
    id: int
    frame_id: int
    object_id: int | None = Field(description="Null if the label is the whole frame's.")
    name: str = Field(description="An upload's file name.")
    board: str | None
    lot: str
    at_s: float
    actor: str
    source: str
    previous: str | None
    label: str | None
    current: str | None = Field(description="The frame's or the object's label now.")


def of_recipe(db: Connection, recipe: str) -> ColumnElement[bool]:
    """A condition on `CHANGES`. A label keeps the name that its recipe had at the time."""
    former = db.scalar(select(recipes.c.former_names).where(recipes.c.name == recipe)) or []
    return labels.c.recipe.in_([recipe, *former]) & (frames.c.recipe == recipe)


def as_named_now(db: Connection, recipe: str, column: ColumnElement[str]) -> ColumnElement[str]:
    """A column of `labels`, which keeps the name that a class had at the time."""
    former = db.scalar(select(recipes.c.former_classes).where(recipes.c.name == recipe)) or []
    renamed = [((labels.c.id <= last_id) & (column == then), now) for last_id, then, now in former]
    return case(*renamed, else_=column) if renamed else column


def recipe_history(
    db: Connection, recipe: str, corrections: bool, before: int | None, limit: int, search: str = ""
) -> list[LabelChange]:
    """Newest first. With `corrections`, only changes to what had a label."""
    query = CHANGES.where(of_recipe(db, recipe))
    for word in search.split():
        texts = (*frames.c["name", "board", "lot"], labels.c.actor, _current)
        query = query.where(or_(*(has_text(text, word) for text in texts)))
    if corrections:
        query = query.where(labels.c.previous.is_not(None))
    return [LabelChange.of(row) for row in page(db, query, before, limit)]


def frame_history(db: Connection, frame_id: int) -> list[LabelChange]:
    """Oldest first, with those of its objects."""
    query = CHANGES.where(labels.c.frame_id == find(db, frames, frame_id).id)
    return [LabelChange.of(row) for row in db.execute(query.order_by(labels.c.id))]
