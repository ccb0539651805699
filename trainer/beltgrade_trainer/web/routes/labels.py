"""Frames, the queue of those worth labelling, and the history of their labels."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import Field
from sqlalchemy import select

from beltgrade_trainer.answers import Answer, Line, Name, RequestBody
from beltgrade_trainer.fleet.recipes import get_recipe
from beltgrade_trainer.labels.labelling import frame_png, labelling_queue, set_label, undo_label
from beltgrade_trainer.labels.uploads import upload_image
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import frames, labels
from beltgrade_trainer.web.access import CurrentSite, Operator, Reading, Upload, Viewer, file_body
from beltgrade_trainer.web.routes.belts import Grade
from beltgrade_trainer.web.shapes import Created, Id, page

router = APIRouter(tags=["Labelling"])

MAX_IMAGE_BYTES = 25_000_000


class NewLabel(RequestBody):
    label: Name | None = Field(description="One of the recipe's classes, or null for none.")


class Frame(Answer):
    id: int
    board: str | None
    name: str = Field(description="An upload's file name.")
    lot: str
    bag: str | None
    taken_s: float
    reason: str = Field(description='Why it was kept. "random" frames give an honest score.')
    label: str | None
    grade: Grade | None = Field(description="What the belt's model made of it.")


class LabelChange(Answer):
    id: int
    frame_id: int
    at_s: float
    actor: str
    source: str
    previous: str | None
    label: str | None
    current: str | None = Field(description="The frame's label now.")


@router.get("/queue")
def get_labelling_queue(
    recipe: Name, _: Viewer, db: Reading, count: Annotated[int, Query(ge=1, le=500)] = 20
) -> list[Frame]:
    """Unlabelled frames, the most useful first, with random ones mixed in."""
    return [_frame(row) for row in labelling_queue(db, recipe, count)]


@router.get("/frames/{frame_id}.png", response_class=Response)
def get_picture(frame_id: int, _: Viewer, db: Reading) -> Response:
    png = frame_png(db, frame_id)
    return Response(png, media_type="image/png", headers={"Cache-Control": "private, max-age=600"})


@router.put("/frames/{frame_id}/label", status_code=204)
def label_frame(frame_id: int, wanted: NewLabel, site: CurrentSite, caller: Operator) -> None:
    with site.store.write() as db:
        set_label(db, [find(db, frames, frame_id).id], wanted.label, actor=caller.name)


@router.post("/frames", status_code=201, **file_body(MAX_IMAGE_BYTES))
def upload_picture(
    recipe: Name,
    site: CurrentSite,
    caller: Operator,
    data: Upload,
    name: Line = "the picture",
    label: Name | None = None,
    lot: Line = "",
) -> Created:
    """Add a picture to a recipe. The same picture twice is one frame."""
    with site.store.read() as db:
        classes = get_recipe(db, recipe).classes
    # An upload can make a new class, and classes are an admin's to change.
    if label not in (None, *classes) and not caller.may("admin"):
        raise HTTPException(403, f"{label!r} is not a class of {recipe}; only an admin can add one")
    frame_id = upload_image(site.store, recipe, name, data, actor=caller.name, label=label, lot=lot)
    return Created(id=frame_id)


@router.post("/labels/undo")
def undo_my_last_label(recipe: Name, site: CurrentSite, caller: Operator) -> Frame | None:
    """Answers with the frame, or null if there is nothing left to undo."""
    with site.store.write() as db:
        frame_id = undo_label(db, recipe, actor=caller.name)
        return None if frame_id is None else _frame(find(db, frames, frame_id))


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
    query = (
        select(labels, frames.c.label.label("current"))
        .join(frames, frames.c.id == labels.c.frame_id)
        .where(labels.c.recipe == recipe)
    )
    if corrections:
        query = query.where(labels.c.previous.is_not(None))
    return [LabelChange.of(row) for row in page(db, query, before, limit)]


def _frame(row: Row) -> Frame:
    return Frame.of(row, grade=row.details.get("grade"))
