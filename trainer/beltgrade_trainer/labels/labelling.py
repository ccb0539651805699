"""Frames, and their labels. A label is never overwritten: each change is a new row."""

import io
import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from sqlalchemy import Connection, Table, bindparam, exists, select

from beltgrade.arrays import Floats
from beltgrade.errors import BeltgradeError
from beltgrade.model.verdict import Verdict
from beltgrade_protocol.records import FrameRecord, TileRecord
from beltgrade_protocol.wire import sha256
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.names import match_class
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.lookup import Row, any_row, find
from beltgrade_trainer.store.schema import alarms, bags, frames, images, labels, objects, recipes

RANDOM_EVERY = 4  # in the queue; only frames drawn blindly can score a model honestly
FRAMES_AT_ONCE = 1000
PICTURE_ALARMS = ("focus", "lighting")
ALARM_DELAY_S = 10.0  # a board raises those once the picture has been poor for a while

# A bag's frames wait for the lab. Those that its result did not label need a person's eye.
UNLABELLED = frames.c.label.is_(None) & (
    frames.c.bag.is_(None) | exists().where(bags.c.id == frames.c.bag, bags.c.label.is_not(None))
)
HAS_LABELLED_OBJECT = exists().where(
    objects.c.frame_id == frames.c.id, objects.c.label.is_not(None)
)

_ADD_FRAME, _ADD_IMAGE = frames.insert().returning(frames.c.id), images.insert()
_LABELS_NOW = {
    table: select(*table.c["id", "recipe", "label"], frame_id.label("frame_id")).where(
        table.c.id.in_(bindparam("ids", expanding=True))
    )
    for table, frame_id in ((frames, frames.c.id), (objects, objects.c.frame_id))
}


class StoredFrame(Answer):
    id: int
    board: str | None
    name: str = Field(description="An upload's file name.")
    lot: str
    bag: str | None
    taken_s: float
    reason: str = Field(description='Why it was kept. "random" frames give an honest score.')
    label: str | None
    grade: Verdict | None = Field(description="What the belt's model made of it.")


def _described(row: Row) -> StoredFrame:
    return StoredFrame.of(row, grade=row.details.get("grade"))


def add_frame(db: Connection, png: bytes, **columns: Any) -> int:
    row = {"taken_s": trainer_time_s(db)} | columns
    frame_id: int = db.execute(_ADD_FRAME, row).scalar_one()
    db.execute(_ADD_IMAGE, {"frame_id": frame_id, "png": png})
    return frame_id


def tile_columns(record: TileRecord, taken_s: float) -> dict[str, Any]:
    """Where and when a board took a tile, and what it made of it."""
    details = record.model_dump(mode="json", include={"lane", "geometry", "grade", "healthy"})
    return {
        "recipe": record.settings.recipe or "",
        "board": record.board,
        "lot": record.settings.lot or "",
        "taken_s": taken_s,
        "details": details | {"model": record.settings.model},
    }


def add_board_frame(db: Connection, record: FrameRecord, taken_s: float) -> int:
    bag = db.execute(
        bags.select().where(bags.c.id == (record.bag or ""), bags.c.board == record.board)
    ).first()
    frame_id = add_frame(
        db,
        record.png,
        **tile_columns(record, taken_s),
        bag=bag.id if bag else None,
        reason=record.reason,
        sha256=sha256(record.png),
        kept=bag is not None,
    )
    if bag and bag.label is not None and is_sample_of(db, bag, find(db, frames, frame_id)):
        write_labels(db, [frame_id], bag.label, actor=bag.labelled_by, source="lab", check=False)
    return frame_id


def set_label(
    db: Connection,
    ids: Iterable[int],
    label: str | None,
    *,
    actor: str,
    of: Table = frames,
    batch: str | None = None,
) -> int:
    """Label frames or objects, or with None take their label away. Returns how many changed."""
    changed = write_labels(db, ids, label, actor=actor, source="person", of=of, batch=batch)
    for one in changed:
        detail = f"{noun(of)} {one.id}: {one.label or 'no label'} to {label or 'no label'}"
        audit.record(db, actor, "label", detail, recipe=one.recipe)
    return len(changed)


def write_labels(
    db: Connection,
    ids: Iterable[int],
    label: str | None,
    *,
    actor: str,
    source: str,
    of: Table = frames,
    batch: str | None = None,
    undoes: int | None = None,
    check: bool = True,
) -> list[Row]:
    """`of` is `frames` or `objects`. Returns the id, recipe and former label of each changed."""
    ids, changed = list(dict.fromkeys(ids)), []
    spelled = cache(
        lambda recipe: known_class(db, recipe, label) if check and label is not None else label
    )
    for first in range(0, len(ids), FRAMES_AT_ONCE):
        some = ids[first : first + FRAMES_AT_ONCE]
        storable = [one for one in some if abs(one) < 2**63]
        found = {one.id: one for one in db.execute(_LABELS_NOW[of], {"ids": storable})}
        named = (found.get(one) or find(db, of, one) for one in some)
        changed += [one for one in named if one.label != spelled(one.recipe)]
    if changed:
        new = [{"row": one.id, "label": spelled(one.recipe)} for one in changed]
        db.execute(of.update().where(of.c.id == bindparam("row")), new)
        # Without a rank, a frame has the queue of objects filled up again.
        kept = {"kept": True} | ({"queue_rank": None} if of is objects else {})
        touched = [{"row": frame_id} | kept for frame_id in {one.frame_id for one in changed}]
        db.execute(frames.update().where(frames.c.id == bindparam("row")), touched)
        common: dict[str, Any] = {"source": source, "undoes": undoes, "batch": batch}
        common |= {"actor": actor, "at_s": trainer_time_s(db)}
        history = [
            common
            | {"frame_id": one.frame_id, "object_id": one.id if of is objects else None}
            | {"recipe": one.recipe, "label": spelled(one.recipe), "previous": one.label}
            for one in changed
        ]
        db.execute(labels.insert(), history)
    return changed


def write_uploaded_labels(
    db: Connection, ids: list[int], label: str, *, actor: str, batch: str | None, of: Table = frames
) -> None:
    """What a person or the lab has said since an earlier upload stays."""
    key = labels.c.frame_id if of is frames else labels.c.object_id
    own = labels.c.object_id.is_(None)
    if of is objects:  # by their frames, which have an index
        own = labels.c.frame_id.in_(select(objects.c.frame_id).where(objects.c.id.in_(ids)))
    undoing = labels.alias()
    is_undone = exists().where(
        undoing.c.frame_id == labels.c.frame_id, undoing.c.undoes == labels.c.id
    )
    by_others = labels.c.source.not_in(("upload", "rename", "undo"))
    decided = set(db.scalars(select(key).where(own, key.in_(ids), by_others, ~is_undone)))
    free = [one for one in ids if one not in decided]
    write_labels(db, free, label, actor=actor, source="upload", of=of, batch=batch)


def noun(table: Table) -> str:
    return table.name.removesuffix("s")


def label_bag(db: Connection, bag_id: str, label: str, *, actor: str) -> int:
    """Give a lab result to a bag's frames, including any that are still in a board's spool."""
    bag = find(db, bags, bag_id)
    label = known_class(db, bag.recipe, label)
    # The same result again must not undo what someone has corrected since.
    if label == bag.label:
        return 0
    db.execute(bags.update().where(bags.c.id == bag_id).values(label=label, labelled_by=actor))
    members = db.execute(frames.select().where(frames.c.bag == bag_id)).all()
    usable = [frame.id for frame in members if is_sample_of(db, bag, frame)]
    changed = write_labels(db, usable, label, actor=actor, source="lab")
    detail = f"bag {bag_id} is {label} ({len(changed)} frames)"
    audit.record(db, actor, "label bag", detail, board=bag.board, recipe=bag.recipe)
    return len(changed)


def labelling_queue(
    db: Connection, recipe: str, count: int = 20, without: Collection[int] = ()
) -> list[StoredFrame]:
    """The frames most worth labelling, with some drawn at random among them."""
    find(db, recipes, recipe)
    waiting = frames.select().where(
        frames.c.recipe == recipe, UNLABELLED, ~HAS_LABELLED_OBJECT, frames.c.id.not_in(without)
    )
    # Hashes put frames in an order that has nothing to do with what they show.
    blind = waiting.where(frames.c.reason == "random").order_by(frames.c.sha256)
    drawn = list(db.execute(blind.limit(count // RANDOM_EVERY)))
    best = waiting.where(frames.c.id.not_in([frame.id for frame in drawn])).order_by(
        frames.c.queue_rank.is_(None), frames.c.queue_rank, frames.c.id.desc()
    )
    queue = list(db.execute(best.limit(count - len(drawn))))
    for place, frame in enumerate(drawn, start=1):
        queue.insert(place * RANDOM_EVERY - 1, frame)
    return [_described(frame) for frame in queue]


def get_frame(db: Connection, frame_id: int) -> StoredFrame:
    return _described(find(db, frames, frame_id))


def frame_png(db: Connection, frame_id: int) -> bytes:
    find(db, frames, frame_id)
    png: bytes = find(db, images, frame_id).png
    return png


def named_frame(db: Connection, name: str) -> int:
    """The id of a frame, given that or the file FRAME.png that it was saved as."""
    path = Path(name)
    if not re.fullmatch(r"[0-9]{1,18}", path.stem):
        raise BeltgradeError(f"{name!r} is neither a frame's number nor a file that `queue` saved")
    frame_id = int(path.stem)
    # Any other folder of numbered images would label the wrong frames.
    if name != path.stem and path.read_bytes() != frame_png(db, frame_id):
        raise BeltgradeError(f"{name} is not frame {frame_id}; add new images with `fleet upload`")
    return frame_id


def pack_rows(rows: Floats) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, rows.astype("<f4"))
    return buffer.getvalue()


def unpack_rows(data: bytes) -> Floats:
    rows: Floats = np.load(io.BytesIO(data))
    return rows


def known_class(db: Connection, recipe: str, label: str) -> str:
    classes = find(db, recipes, recipe).classes
    if (match := match_class(label, classes)) is None:
        raise BeltgradeError(
            f"{label!r} is not a class of {recipe!r} ({', '.join(classes) or 'it has none yet'}); "
            "add it to the recipe first"
        )
    return match


def is_sample_of(db: Connection, bag: Row, frame: Row) -> bool:
    """Empty belt, a dark frame or the next product says nothing about what was in the bag.

    Unfamiliar product is not "healthy" either, but a label is just what it needs. Fog is
    unfamiliar too, and only the board's alarm about its picture tells the two apart.
    """
    if frame.recipe != bag.recipe:
        return False
    if frame.details.get("healthy", True):
        return True
    grade = frame.details.get("grade") or {}
    drifted = grade.get("unfamiliar") and grade.get("judgement", "graded") == "graded"
    return bool(drifted) and not any_row(
        db,
        alarms.c.board == frame.board,
        alarms.c.kind.in_(PICTURE_ALARMS),
        alarms.c.raised_s <= frame.taken_s + ALARM_DELAY_S,
        alarms.c.cleared_s.is_(None) | (alarms.c.cleared_s >= frame.taken_s),
    )
