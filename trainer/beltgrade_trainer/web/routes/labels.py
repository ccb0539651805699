"""Frames, the queue of those worth labelling, and the history of their labels."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import Field

from beltgrade_trainer.api_types import Created, Id, Line, Name, RequestBody
from beltgrade_trainer.fleet.recipes import get_recipe
from beltgrade_trainer.labels.batches import undo_label
from beltgrade_trainer.labels.history import LabelChange, recipe_history
from beltgrade_trainer.labels.labelling import (
    StoredFrame,
    frame_png,
    get_frame,
    labelling_queue,
    set_label,
)
from beltgrade_trainer.labels.uploads import upload_image
from beltgrade_trainer.web.access import (
    Operator,
    Reading,
    State,
    Upload,
    Viewer,
    file_body,
    png_response,
)

router = APIRouter(tags=["Labelling"])

MAX_IMAGE_BYTES = 25_000_000


class NewLabel(RequestBody):
    label: Name | None = Field(description="One of the recipe's classes, or null for none.")


@router.get("/queue")
def get_labelling_queue(
    recipe: Name, _: Viewer, db: Reading, count: Annotated[int, Query(ge=1, le=500)] = 20
) -> list[StoredFrame]:
    """Unlabelled frames, the most useful first, with random ones mixed in."""
    return labelling_queue(db, recipe, count)


@router.get("/frames/{frame_id}.png", response_class=Response)
def get_picture(frame_id: int, _: Viewer, db: Reading) -> Response:
    return png_response(frame_png(db, frame_id))


@router.put("/frames/{frame_id}/label", status_code=204)
def label_frame(frame_id: int, body: NewLabel, state: State, caller: Operator) -> None:
    with state.store.write() as db:
        set_label(db, [frame_id], body.label, actor=caller.name)


@router.post("/frames", status_code=201, **file_body(MAX_IMAGE_BYTES))
def upload_picture(
    recipe: Name,
    state: State,
    caller: Operator,
    data: Upload,
    name: Line = "the picture",
    label: Name | None = None,
    lot: Line = "",
) -> Created:
    """Add a picture to a recipe. The same picture twice is one frame."""
    with state.store.read() as db:
        classes = get_recipe(db, recipe).classes
    # An upload can make a new class, and classes are an admin's to change.
    if label not in (None, *classes) and not caller.may("admin"):
        raise HTTPException(403, f"{label!r} is not a class of {recipe}; only an admin can add one")
    frame_id = upload_image(
        state.store, recipe, name, data, actor=caller.name, label=label, lot=lot
    )
    return Created(id=frame_id)


@router.post("/labels/undo")
def undo_my_last_label(recipe: Name, state: State, caller: Operator) -> StoredFrame | None:
    """Answers with the frame, or null if there is nothing left to undo."""
    with state.store.write() as db:
        frame_id = undo_label(db, recipe, actor=caller.name)
        return None if frame_id is None else get_frame(db, frame_id)


@router.get("/labels")
def get_label_history(
    recipe: Name,
    _: Viewer,
    db: Reading,
    corrections: bool = False,
    before: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 30,
) -> list[LabelChange]:
    """Newest first. With `corrections`, only changes to frames that had a label."""
    return recipe_history(db, recipe, corrections, before, limit)
