"""Frames and their objects, the queues of those worth labelling, and label history."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from beltgrade_trainer.api_types import Id, Line, Name, RequestBody
from beltgrade_trainer.labels.batches import Labelled, Seen, label_seen, undo_label
from beltgrade_trainer.labels.history import LabelChange, recipe_history
from beltgrade_trainer.labels.labelling import (
    StoredFrame,
    frame_png,
    get_frame,
    labelling_queue,
    set_label,
)
from beltgrade_trainer.labels.objects import StoredObject, object_png, object_queue
from beltgrade_trainer.web.access import (
    Operator,
    Reading,
    State,
    Viewer,
    png_response,
)

router = APIRouter(tags=["Labelling"])

MOST_AT_ONCE = 500

Count = Annotated[int, Query(ge=1, le=MOST_AT_ONCE)]


class NewLabel(RequestBody):
    label: Name | None = Field(description="One of the recipe's classes, or null for none.")


class NewLabels(NewLabel):
    seen: list[Seen] = Field(max_length=MOST_AT_ONCE)
    batch: Name | None = Field(None, description="Any new id, by which to undo them.")


class Turn(RequestBody):
    holder: Name = Field(description="Any id that stays the same for one labeller.")
    count: int = Field(20, ge=1, le=MOST_AT_ONCE)
    showing: list[Id] = Field([], max_length=MOST_AT_ONCE, description="Keep these from others.")
    without: list[Id] = Field([], max_length=2000, description="Such as those that were skipped.")


@router.get("/queue")
def get_labelling_queue(
    recipe: Name, _: Viewer, db: Reading, count: Count = 20
) -> list[StoredFrame]:
    """Unlabelled frames, the most useful first, with random ones mixed in."""
    return labelling_queue(db, recipe, count)


@router.post("/queue")
def take_frames(
    recipe: Name, body: Turn, state: State, _: Operator, db: Reading
) -> list[StoredFrame]:
    """Frames from the queue that no other holder gets, until 20 s after this one last asked."""
    best = partial(labelling_queue, db, recipe, without=body.without)
    return state.shares.take(f"frames of {recipe}", body.holder, body.count, body.showing, best)


@router.get("/objects/queue")
def get_object_queue(recipe: Name, _: Viewer, db: Reading, count: Count = 20) -> list[StoredObject]:
    """Unlabelled objects, the most useful first, with random ones mixed in."""
    return object_queue(db, recipe, count)


@router.post("/objects/queue")
def take_objects(
    recipe: Name, body: Turn, state: State, _: Operator, db: Reading
) -> list[StoredObject]:
    """Objects that no other holder gets, until 20 s after this one last asked."""
    best = partial(object_queue, db, recipe, without=body.without)
    return state.shares.take(f"objects of {recipe}", body.holder, body.count, body.showing, best)


@router.get("/objects/{object_id}.png", response_class=Response)
def get_object_picture(object_id: int, _: Viewer, db: Reading) -> Response:
    return png_response(object_png(db, object_id))


@router.get("/frames/{frame_id}.png", response_class=Response)
def get_picture(frame_id: int, _: Viewer, db: Reading) -> Response:
    return png_response(frame_png(db, frame_id))


@router.put("/frames/{frame_id}/label", status_code=204)
def label_frame(frame_id: int, body: NewLabel, state: State, caller: Operator) -> None:
    with state.store.write() as db:
        set_label(db, [frame_id], body.label, actor=caller.name)


@router.post("/labels")
def label_many(recipe: Name, body: NewLabels, state: State, caller: Operator) -> Labelled:
    """Label frames and objects, but not those that somebody has labelled since they were seen."""
    with state.store.write() as db:
        return label_seen(db, recipe, body.seen, body.label, actor=caller.name, batch=body.batch)


@router.post("/labels/undo")
def undo_my_last_label(
    recipe: Name, state: State, caller: Operator, batch: Name | None = None
) -> StoredFrame | None:
    """Undo that batch, or else the latest. Answers with a frame, or null if nothing was undone."""
    with state.store.write() as db:
        frame_id = undo_label(db, recipe, actor=caller.name, batch=batch)
        return None if frame_id is None else get_frame(db, frame_id)


@router.get("/labels")
def get_label_history(
    recipe: Name,
    _: Viewer,
    db: Reading,
    corrections: bool = False,
    search: Line = "",
    before: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 30,
) -> list[LabelChange]:
    """Newest first. With `corrections`, only changes to what had a label.

    Each word of `search` must be in the file's name, the belt, the lot, the person or the label.
    """
    return recipe_history(db, recipe, corrections, before, limit, search)
