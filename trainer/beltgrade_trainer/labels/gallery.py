"""Pictures of what was rejected, and a person's word that one of those things was good."""

import io
from typing import Any

from PIL import Image
from pydantic import Field
from sqlalchemy import Column, Connection, ScalarSelect, Select, func, select

from beltgrade.errors import BeltgradeError
from beltgrade.images import encode_png
from beltgrade.model.limits import Limit
from beltgrade.model.verdict import Box, Verdict
from beltgrade_protocol.records import RejectRecord
from beltgrade_protocol.verdict import Action
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.labels import labelling
from beltgrade_trainer.labels.objects import objects_at, span
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import (
    frames,
    models,
    objects,
    recipes,
    reject_pictures,
    rejects,
)
from beltgrade_trainer.store.totals import USUAL_REJECT_REASON

CROP_SHAPE = 4 / 3
LEAST_CROP_PX = 72  # in height; a speck means little without the product around it
CROP_MARGIN = 1.6
LARGEST_CROP_PX = 320

_pictures = reject_pictures.c


def _of_its_model(column: Column[Any]) -> ScalarSelect[Any]:
    digest = _pictures.details["model"].as_string()
    own = select(column).where(models.c.recipe == _pictures.recipe, models.c.sha256 == digest)
    return own.order_by(models.c.id.desc()).limit(1).scalar_subquery()


REJECTS: Select[*tuple[Any, ...]] = (
    select(
        rejects,
        *_pictures["recipe", "board", "lot", "taken_s", "details"],
        func.coalesce(objects.c.label, frames.c.label).label("learned_as"),
        _of_its_model(models.c.id).label("model_id"),
        _of_its_model(models.c.summary).label("model_summary"),
    )
    .join_from(rejects, reject_pictures, _pictures.id == rejects.c.picture_id)
    .outerjoin(frames, frames.c.id == _pictures.frame_id)
    .outerjoin(objects, objects.c.id == rejects.c.object_id)
)


class StoredReject(Answer):
    id: int
    picture_id: int = Field(description="Rejects that were found in one tile share it.")
    board: str
    lane: int
    recipe: str
    lot: str
    taken_s: float
    model_id: int | None
    reason: str
    grade: Verdict = Field(description="With a `box`, unless the whole tile was rejected.")
    limits: list[str] = Field(description="Those of its model's limits that it is outside.")
    action: Action | None = Field(description="Null if it was counted in a neighbouring tile.")
    suppressed_by: str | None
    size_px: tuple[int, int] = Field(description="The tile's height and width.")
    crop: Box = Field(description="The part of the tile that its crop shows.")
    object_id: int | None = Field(description="Set if it is labelled apart from its tile.")
    good_by: str | None = Field(description="Who said that it was good.")
    learned_as: str | None = Field(
        description="An object's own label, or else the tile's, which it gets once every reject in "
        "it is said to be good."
    )


def described(row: Row) -> StoredReject:
    """`row` comes from the query `REJECTS`."""
    size_px = row.details["geometry"]["tile_size_px"]
    crop = _crop_box(row.grade.get("box"), *size_px)
    measured, is_cut = row.grade.get("measurements", {}), row.grade.get("cut_off", False)
    limits = (row.model_summary or {}).get("limits", ())
    outside = [text for text in limits if Limit.parse(text).ejects(measured, is_cut)]
    return StoredReject.of(
        row, lane=row.details["lane"], size_px=size_px, crop=crop, limits=outside
    )


def get_reject(db: Connection, reject_id: int) -> StoredReject:
    return described(
        db.execute(REJECTS.where(rejects.c.id == find(db, rejects, reject_id).id)).one()
    )


def add_picture(db: Connection, record: RejectRecord, taken_s: float) -> None:
    rows = [
        one.model_dump(mode="json") | {"reason": one.grade.reason or USUAL_REJECT_REASON}
        for one in record.rejects
    ]
    picture = labelling.tile_columns(record, taken_s) | {"reason": rows[0]["reason"]}
    insert = reject_pictures.insert().values(png=record.png, **picture)
    picture_id = db.execute(insert.returning(_pictures.id)).scalar_one()
    db.execute(rejects.insert(), [row | {"picture_id": picture_id} for row in rows])


def tile_png(db: Connection, reject_id: int) -> bytes:
    png: bytes = find(db, reject_pictures, find(db, rejects, reject_id).picture_id).png
    return png


def crop_png(db: Connection, reject_id: int) -> bytes:
    box = get_reject(db, reject_id).crop
    tile = Image.open(io.BytesIO(tile_png(db, reject_id)), formats=["PNG"])
    crop = tile.crop((box.left, box.top, box.right, box.bottom))
    crop.thumbnail((LARGEST_CROP_PX, LARGEST_CROP_PX))
    return encode_png(crop)


def mark_good(
    db: Connection, reject_id: int, label: str | None = None, *, actor: str
) -> StoredReject:
    """`label` is needed only if several classes pass, and the model chose none of them."""
    reject = get_reject(db, reject_id)
    recipe = find(db, recipes, reject.recipe)
    passing = [name for name in recipe.classes if name not in recipe.reject_classes]
    if label is not None:
        label = labelling.known_class(db, recipe.name, label)
    elif reject.grade.label in passing:
        label = reject.grade.label
    elif len(passing) == 1:
        [label] = passing
    if label not in passing:
        names = ", ".join(passing) or "it has none yet"
        raise BeltgradeError(f"name one of the classes that pass in {recipe.name!r} ({names})")
    return _set_good(db, reject, label, actor)


def unmark_good(db: Connection, reject_id: int, *, actor: str) -> StoredReject:
    return _set_good(db, get_reject(db, reject_id), None, actor)


def _set_good(db: Connection, reject: StoredReject, label: str | None, actor: str) -> StoredReject:
    if find(db, rejects, reject.id).good_as == label:
        return reject
    this = rejects.update().where(rejects.c.id == reject.id)
    db.execute(this.values(good_as=label, good_by=label and actor))
    detail = f"reject {reject.id}: {f'it was {label}' if label else 'not good after all'}"
    audit.record(db, actor, "label" if label else "undo label", detail, recipe=reject.recipe)
    picture = find(db, reject_pictures, reject.picture_id)
    if picture.frame_id is None and reject.grade.box and _learns_by_box(db, reject.recipe):
        _store_objects(db, picture)
    if (object_id := find(db, rejects, reject.id).object_id) is not None:
        labelling.write_labels(db, [object_id], label, actor=actor, source="gallery", of=objects)
    else:
        _label_tile(db, find(db, reject_pictures, picture.id), actor)
    return get_reject(db, reject.id)


def _learns_by_box(db: Connection, name: str) -> bool:
    """A finder of release 0.2.0 learns from the labels of whole frames only."""
    recipe = find(db, recipes, name)
    if not catalogue.finds_objects(db, recipe):
        return False
    current = catalogue.current_model(db, recipe)
    if current is None or current.summary["preset"] != recipe.preset:
        return True
    return catalogue.load_model(db, current.sha256).spec.learns_finder


def _store_objects(db: Connection, picture: Row) -> None:
    """All of its rejects at once, so that two whose boxes overlap remain two objects."""
    own = db.execute(rejects.select().where(rejects.c.picture_id == picture.id))
    boxes = {one.id: Box(**one.grade["box"]) for one in own if one.grade.get("box")}
    ids = objects_at(db, _copy_to_frames(db, picture), list(boxes.values()))
    for reject_id, object_id in zip(boxes, ids, strict=True):
        db.execute(rejects.update().where(rejects.c.id == reject_id).values(object_id=object_id))


def _label_tile(db: Connection, picture: Row, actor: str) -> None:
    """A tile that also holds a stone must not teach the model that stones are good."""
    said = set(db.scalars(select(rejects.c.good_as).where(rejects.c.picture_id == picture.id)))
    agreed = said.pop() if len(said) == 1 else None
    if agreed or picture.frame_id is not None:
        frame_id = picture.frame_id or _copy_to_frames(db, picture)
        labelling.write_labels(db, [frame_id], agreed, actor=actor, source="gallery")


def _copy_to_frames(db: Connection, picture: Row) -> int:
    """The copy stays when retention deletes the picture."""
    same = {name: getattr(picture, name) for name in ("recipe", "board", "lot", "taken_s")}
    frame_id = labelling.add_frame(
        db,
        picture.png,
        reason="rejected",
        sha256=sha256(picture.png),
        details=picture.details,
        **same,
    )
    db.execute(reject_pictures.update().where(_pictures.id == picture.id).values(frame_id=frame_id))
    return frame_id


def _crop_box(box: dict[str, int] | None, height: int, width: int) -> Box:
    """A window of one shape around the box. For a whole tile, its middle."""
    if box is None:
        middle_x, middle_y, rows = width / 2, height / 2, float(height)
    else:
        middle_x, middle_y = (box["left"] + box["right"]) / 2, (box["top"] + box["bottom"]) / 2
        needed = max(box["bottom"] - box["top"], (box["right"] - box["left"]) / CROP_SHAPE)
        rows = max(CROP_MARGIN * needed, LEAST_CROP_PX)
    left, right = span(middle_x, rows * CROP_SHAPE, width)
    top, bottom = span(middle_y, rows, height)
    return Box(left, top, right, bottom)
