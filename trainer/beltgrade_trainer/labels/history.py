"""Who gave which label to which frame, and when."""

from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade_trainer.api_types import Answer, page
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import frames, labels

_CHANGES = select(labels, frames.c.label.label("current")).join(
    frames, frames.c.id == labels.c.frame_id
)


class LabelChange(Answer):
    id: int
    frame_id: int
    at_s: float
    actor: str
    source: str
    previous: str | None
    label: str | None
    current: str | None = Field(description="The frame's label now.")


def recipe_history(
    db: Connection, recipe: str, corrections: bool, before: int | None, limit: int
) -> list[LabelChange]:
    """Newest first. With `corrections`, only changes to frames that had a label."""
    query = _CHANGES.where(labels.c.recipe == recipe)
    if corrections:
        query = query.where(labels.c.previous.is_not(None))
    return [LabelChange.of(row) for row in page(db, query, before, limit)]


def frame_history(db: Connection, frame_id: int) -> list[LabelChange]:
    """Oldest first."""
    query = _CHANGES.where(labels.c.frame_id == find(db, frames, frame_id).id)
    return [LabelChange.of(row) for row in db.execute(query.order_by(labels.c.id))]
