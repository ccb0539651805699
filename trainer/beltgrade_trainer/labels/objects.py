"""The objects of a frame, each known by its box, and their own labels."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import astuple
from functools import lru_cache

from PIL import Image
from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade.box_pairs import pair_boxes
from beltgrade.images import encode_png
from beltgrade.model.verdict import Box
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.labels.labelling import UNLABELLED, frame_png, write_uploaded_labels
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import frames, objects, recipes

SAME_OVERLAP = 0.5  # of their union; two boxes that share less are of different objects
CROP_MARGIN = 1.25
LARGEST_CROP_PX = 256


class StoredObject(Answer):
    id: int
    frame_id: int
    box: Box
    crop: Box = Field(description="The part of the frame that its picture shows.")
    label: str | None


def label_boxes(
    db: Connection,
    frame_id: int,
    boxes: Iterable[tuple[Box, str]],
    *,
    actor: str,
    batch: str | None = None,
) -> None:
    """Store uploaded labels for boxes of a frame. Their classes must be the recipe's."""
    given, by_label = list(boxes), defaultdict(list)
    ids = objects_at(db, frame_id, [box for box, _ in given])
    for object_id, (_, label) in zip(ids, given, strict=True):
        by_label[label].append(object_id)
    for label, own in by_label.items():
        write_uploaded_labels(db, own, label, actor=actor, batch=batch, of=objects)


def objects_at(db: Connection, frame_id: int, boxes: Sequence[Box]) -> list[int]:
    """The id of the object in each box, which is stored if it is new."""
    recipe = find(db, frames, frame_id).recipe
    known = db.execute(objects.select().where(objects.c.frame_id == frame_id)).all()
    add = objects.insert().values(frame_id=frame_id, recipe=recipe).returning(objects.c.id)
    matches = match_boxes(boxes, [box_of(one) for one in known], SAME_OVERLAP)
    return [
        db.execute(add, {"box": astuple(box)}).scalar_one() if at is None else known[at].id
        for box, at in zip(boxes, matches, strict=True)
    ]


def match_boxes(found: Sequence[Box], drawn: Sequence[Box], least: float = 0) -> list[int | None]:
    """For each object that was found, the index of the box that is meant for it."""
    return pair_boxes([astuple(box) for box in found], [astuple(box) for box in drawn], least)


def labelled_objects(db: Connection, recipe: str) -> dict[int, list[Row]]:
    """By frame."""
    by_frame = defaultdict(list)
    own = objects.select().where(objects.c.recipe == recipe, objects.c.label.is_not(None))
    for one in db.execute(own.order_by(objects.c.id)):
        by_frame[one.frame_id].append(one)
    return dict(by_frame)


def object_queue(
    db: Connection, recipe: str, count: int = 48, without: Collection[int] = ()
) -> list[StoredObject]:
    """The objects most worth labelling, with some drawn at random among them."""
    find(db, recipes, recipe)
    waiting = (
        select(objects, frames.c.details["geometry"].label("geometry"))
        .join(frames, frames.c.id == objects.c.frame_id)
        .where(objects.c.recipe == recipe, objects.c.label.is_(None), UNLABELLED)
        .where(objects.c.queue_rank.is_not(None), objects.c.id.not_in(without))
    )
    return [
        StoredObject.of(one, box=box_of(one), crop=_crop(one, *one.geometry["tile_size_px"]))
        for one in db.execute(waiting.order_by(*objects.c["queue_rank", "id"]).limit(count))
    ]


def object_png(db: Connection, object_id: int) -> bytes:
    one = find(db, objects, object_id)
    frame = _decoded(frame_png(db, one.frame_id))
    crop = frame.crop(astuple(_crop(one, frame.height, frame.width)))
    crop.thumbnail((LARGEST_CROP_PX, LARGEST_CROP_PX))
    return encode_png(crop)


def box_of(one: Row) -> Box:
    return Box(*one.box)


@lru_cache(maxsize=2)  # a grid asks for many objects of one frame
def _decoded(png: bytes) -> Image.Image:
    return Image.open(io.BytesIO(png), formats=["PNG"]).copy()


def _crop(one: Row, height: int, width: int) -> Box:
    """A square around the object, as far as the frame has room for it."""
    box = box_of(one)
    side = CROP_MARGIN * max(box.right - box.left, box.bottom - box.top, 1)
    left, right = span((box.left + box.right) / 2, side, width)
    top, bottom = span((box.top + box.bottom) / 2, side, height)
    return Box(left, top, right, bottom)


def span(middle: float, length: float, most: int) -> tuple[int, int]:
    """The start and end of a stretch around `middle`, moved to lie between 0 and `most`."""
    size = min(round(length), most)
    start = min(max(round(middle - size / 2), 0), most - size)
    return start, start + size
