"""Adding pictures to a recipe, one at a time or as a data set, and taking them out again."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from beltgrade.images import bits_used
from beltgrade.model.geometry import Geometry
from beltgrade_trainer.accounts.users import Caller
from beltgrade_trainer.api_types import Created, Line, Name, RequestBody
from beltgrade_trainer.fleet.catalogue import finds_objects
from beltgrade_trainer.fleet.recipes import get_recipe
from beltgrade_trainer.labels.upload_log import StoredUpload, Undone, recent_uploads, undo_upload
from beltgrade_trainer.labels.upload_plan import DrawnBox, Plan, Split, Target, plan_browser_upload
from beltgrade_trainer.labels.uploads import upload_boxes, upload_image
from beltgrade_trainer.rollout.warnings import misfit, read_cameras
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import frames, uploads
from beltgrade_trainer.web.access import Operator, Reading, State, Upload, Viewer, file_body

router = APIRouter(tags=["Labelling"])

MAX_IMAGE_BYTES = 25_000_000
MAX_LISTING_BYTES = 64_000_000


class Uploaded(Created):
    warning: str | None = Field(description="Why the recipe's belts could not use its model.")


class NewBoxes(RequestBody):
    boxes: list[DrawnBox]
    upload: Name | None = None


def _check_classes(recipe: Row, labels: Iterable[str | None], caller: Caller) -> None:
    """An upload can make a new class, and classes are an admin's to change."""
    new = [label for label in labels if label not in (None, *recipe.classes)]
    if new and not caller.may("admin"):
        raise HTTPException(
            403, f"{new[0]!r} is not a class of {recipe.name}; only an admin can add one"
        )


@router.post("/uploads/plan", **file_body(MAX_LISTING_BYTES))
def plan_an_upload(recipe: Name, state: State, caller: Operator, data: Upload) -> Plan:
    """Say what each picture of a folder is to be sent with. Nothing is stored.

    The body is JSON: the folder's `title`, and its `files` in Base64, by path. Sheets and labels
    are sent whole, and of any other file the first 32 bytes will do.
    """
    with state.store.read() as db:
        row = get_recipe(db, recipe)
        target = Target.of(db, row)
    plan = plan_browser_upload(data, target)
    _check_classes(row, plan.new_classes, caller)
    return plan


@router.post("/uploads/depth", **file_body(MAX_IMAGE_BYTES))
def measure_depth(_: Operator, data: Upload) -> int | None:
    """How many of its 16 bits a picture needs, or null if it states its depth."""
    return bits_used(data, "the picture")


@router.post("/frames", status_code=201, **file_body(MAX_IMAGE_BYTES))
def upload_picture(
    recipe: Name,
    state: State,
    caller: Operator,
    data: Upload,
    name: Line = "the picture",
    label: Name | None = None,
    lot: Line = "",
    split: Split = "",
    bits: Annotated[int | None, Query(ge=9, le=16)] = None,
    mm_per_px: Annotated[float | None, Query(gt=0, le=1e9)] = None,
    correction: Name | None = None,
    upload: Name | None = None,
) -> Uploaded:
    """Add a picture to a recipe. The same picture twice is one frame.

    Pictures that are sent with one new `upload` id can be taken out again together.
    """
    with state.store.read() as db:
        _check_classes(get_recipe(db, recipe), [label], caller)
    frame_id = upload_image(
        state.store,
        recipe,
        name,
        data,
        actor=caller.name,
        label=label,
        lot=lot,
        split=split,
        geometry=Geometry(bits=bits, mm_per_px=mm_per_px, correction=correction),
        upload_id=upload,
    )
    with state.store.read() as db:
        size_px = find(db, frames, frame_id).details["geometry"]["tile_size_px"]
        takes_any_size = finds_objects(db, get_recipe(db, recipe))
        how = None if takes_any_size else misfit(read_cameras(db, recipe), size_px)
    return Uploaded(id=frame_id, warning=how and f"{name} is {how}")


@router.post("/frames/{frame_id}/boxes", status_code=204)
def upload_its_boxes(frame_id: int, body: NewBoxes, state: State, caller: Operator) -> None:
    """Label a picture's objects, as an annotation tool has drawn them."""
    with state.store.write() as db:
        recipe = get_recipe(db, find(db, frames, frame_id).recipe)
        _check_classes(recipe, [box.label for box in body.boxes], caller)
        upload_boxes(db, frame_id, body.boxes, actor=caller.name, upload_id=body.upload)


@router.get("/uploads")
def list_uploads(recipe: Name, _: Viewer, db: Reading) -> list[StoredUpload]:
    """The latest three."""
    return recent_uploads(db, recipe)


@router.delete("/uploads/{upload}")
def take_upload_out(upload: Name, state: State, caller: Operator) -> Undone:
    """Remove the pictures that it added, and take back the labels that it gave."""
    with state.store.write() as db:
        if find(db, uploads, upload).actor != caller.name and not caller.may("admin"):
            raise HTTPException(403, "only an admin can undo somebody else's upload")
        return undo_upload(db, upload, actor=caller.name)
