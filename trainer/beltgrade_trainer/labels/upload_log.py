"""Which pictures came together, so that an upload can be taken out again."""

import secrets

from pydantic import Field
from sqlalchemy import Connection, exists, func, select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.labels.batches import undo_labels
from beltgrade_trainer.labels.labelling import FRAMES_AT_ONCE
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.database import upsert
from beltgrade_trainer.store.lookup import any_row, find
from beltgrade_trainer.store.retention import delete_frames
from beltgrade_trainer.store.schema import frames, labels, trainings, uploads


class StoredUpload(Answer):
    id: str
    actor: str
    started_s: float
    pictures: int = Field(description="Those that were new to the recipe.")


class Undone(Answer):
    removed: int
    kept: int = Field(description="Pictures that have been labelled since by other means.")


def note_upload(db: Connection, recipe: str, upload: str | None, *, actor: str) -> str:
    """Start an upload, or go on with the one of this id. Returns its id."""
    upload = upload or secrets.token_hex(8)
    row = {"id": upload, "recipe": recipe, "actor": actor, "started_s": trainer_time_s(db)}
    db.execute(upsert(db, uploads).values(row).on_conflict_do_nothing())
    known = find(db, uploads, upload)
    if (known.recipe, known.actor) != (recipe, actor):
        raise BeltgradeError(f"another upload has the id {upload!r}; choose a new one")
    return upload


def recent_uploads(db: Connection, recipe: str, limit: int = 3) -> list[StoredUpload]:
    """Newest first, and only those that changed something."""
    pictures = select(func.count()).where(frames.c.upload == uploads.c.id).scalar_subquery()
    changed = (pictures > 0) | exists().where(labels.c.batch == uploads.c.id)
    own = select(uploads, pictures.label("pictures")).where(uploads.c.recipe == recipe, changed)
    newest = own.order_by(uploads.c.started_s.desc()).limit(limit)
    return [StoredUpload.of(row) for row in db.execute(newest)]


def undo_upload(db: Connection, upload: str, *, actor: str) -> Undone:
    """Remove the pictures that it added, and take back the labels that it gave to others."""
    recipe = find(db, uploads, upload).recipe
    if any_row(db, trainings.c.recipe == recipe, trainings.c.state == "running"):
        raise BeltgradeError(f"{recipe!r} is being trained on its pictures; wait for that to end")
    own = (labels.c.source == "upload") & labels.c.batch.is_not_distinct_from(upload)
    worked_on = exists().where(labels.c.frame_id == frames.c.id, ~own, labels.c.source != "rename")
    added = frames.c.upload == upload
    ids = db.scalars(select(frames.c.id).where(added, ~worked_on)).all()
    for first in range(0, len(ids), FRAMES_AT_ONCE):
        delete_frames(db, ids[first : first + FRAMES_AT_ONCE])
    undo_labels(db, recipe, (labels.c.batch == upload) & own, actor=actor)
    kept = db.execute(frames.update().where(added).values(upload=None)).rowcount
    db.execute(uploads.delete().where(uploads.c.id == upload))
    audit.record(db, actor, "undo upload", f"{len(ids)} images removed", recipe=recipe)
    return Undone(removed=len(ids), kept=kept)
