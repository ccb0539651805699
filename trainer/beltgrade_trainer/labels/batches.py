"""Labels that one person gives at once: checked against what they saw, and undone together."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Select, Table, exists

from beltgrade_trainer.api_types import Answer, Id, Name, RequestBody
from beltgrade_trainer.errors import Outdated
from beltgrade_trainer.labels.history import CHANGES, as_named_now, of_recipe
from beltgrade_trainer.labels.labelling import known_class, noun, set_label, write_labels
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import Row, newest
from beltgrade_trainer.store.schema import frames, labels, objects

_undoing = labels.alias()
_NOT_UNDONE = ~exists().where(
    _undoing.c.frame_id == labels.c.frame_id, _undoing.c.undoes == labels.c.id
)


class Seen(RequestBody):
    """A frame, or one object of it, as its labeller saw it."""

    frame_id: Id
    object_id: Id | None = None
    was: Name | None = Field(None, description="Its label then, or null for none.")


class Labelled(Answer):
    changed: int
    left: list[str] = Field(description="Why each of the others was left as it is.")


def label_seen(
    db: Connection,
    recipe: str,
    seen: Sequence[Seen],
    label: str | None,
    *,
    actor: str,
    batch: str | None = None,
) -> Labelled:
    """Label those that nobody has changed since they were seen. It is safe to repeat."""
    label = label and known_class(db, recipe, label)
    changed, left = 0, []
    for one in seen:
        table, key = _target(one)
        now = db.execute(table.select().where(table.c.id == key, table.c.recipe == recipe)).first()
        if now is None:
            left.append(f"{noun(table)} {key} is no longer stored")
        elif now.label in (one.was, label):
            changed += set_label(db, [key], label, actor=actor, of=table, batch=batch)
        else:
            left.append(_changed_meanwhile(db, one))
    return Labelled(changed=changed, left=left)


def undo_label(db: Connection, recipe: str, *, actor: str, batch: str | None = None) -> int | None:
    """Take back this person's batch, or else their latest that stands. Returns a frame's id."""
    own = of_recipe(db, recipe) & (labels.c.actor == actor) & (labels.c.source == "person")
    which = labels.c.batch == batch
    if batch is None:
        latest = _standing(db, recipe).where(own).order_by(labels.c.id.desc()).limit(1)
        if (change := db.execute(latest).first()) is None:
            return None
        which = labels.c.batch == change.batch if change.batch else labels.c.id == change.id
    if not (undone := undo_labels(db, recipe, own & which, actor=actor)):
        if replaced := db.execute(CHANGES.where(own, which, _NOT_UNDONE)).first():
            raise Outdated(f"{_changed_meanwhile(db, replaced)}, so nothing was undone")
        return None
    for change in undone:
        table, key = _target(change)
        detail = f"{noun(table)} {key}: back to {change.back_to or 'no label'}"
        audit.record(db, actor, "undo label", detail, recipe=recipe)
    return int(undone[0].frame_id)


def undo_labels(
    db: Connection, recipe: str, which: ColumnElement[bool], *, actor: str
) -> Sequence[Row]:
    """Take back those of these changes that still stand, and return them."""
    changes = db.execute(_standing(db, recipe).where(which).order_by(labels.c.id)).all()
    for change in changes:
        table, key = _target(change)
        write_labels(
            db, [key], change.back_to, actor=actor, source="undo", of=table, undoes=change.id
        )
    return changes


def _standing(db: Connection, recipe: str) -> Select[*tuple[Any, ...]]:
    """Changes that nothing has replaced, each with the label that undoing it goes `back_to`."""
    given, previous = (as_named_now(db, recipe, one) for one in labels.c["label", "previous"])
    stands = CHANGES.selected_columns.current.is_not_distinct_from(given)
    return CHANGES.add_columns(previous.label("back_to")).where(_NOT_UNDONE, stands)


def _target(one: Seen | Row) -> tuple[Table, int]:
    return (frames, one.frame_id) if one.object_id is None else (objects, one.object_id)


def _changed_meanwhile(db: Connection, one: Seen | Row) -> str:
    table, key = _target(one)
    same = labels.c.frame_id == one.frame_id, labels.c.object_id == one.object_id
    if (last := newest(db, labels, *same)) is None:
        return f"{noun(table)} {key} has no label"
    now = f"labelled {noun(table)} {key} {last.label}"
    return f"{last.actor} has {now if last.label else f'cleared the label of {noun(table)} {key}'}"
