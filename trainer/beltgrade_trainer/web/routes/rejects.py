"""The gallery: pictures of what was rejected, and saying that one of them was good."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from beltgrade_protocol.wire import MAX_S
from beltgrade_trainer.api_types import Id, Line, Name, RequestBody
from beltgrade_trainer.labels import gallery
from beltgrade_trainer.reports import pictures
from beltgrade_trainer.web.access import Operator, Reading, State, Viewer, png_response

router = APIRouter(tags=["Rejects"])

When = Annotated[float | None, Query(ge=0, lt=MAX_S)]


class GoodClass(RequestBody):
    label: Name | None = Field(
        None, description="Needed only if several classes pass, and the model chose none of them."
    )


@router.get("/rejects")
def list_rejects(
    _: Viewer,
    db: Reading,
    lot: Line = "",
    board: Line = "",
    reason: Line = "",
    start_s: When = None,
    end_s: When = None,
    before: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 48,
) -> pictures.Gallery:
    """Those of a lot, or else of a window, by default the last seven days. Boards send a sample."""
    return pictures.gallery(
        db,
        lot=lot or None,
        board=board or None,
        reason=reason or None,
        start_s=start_s,
        end_s=end_s,
        before=before,
        limit=limit,
    )


@router.get("/rejects/{reject_id}/crop.png", response_class=Response)
def get_crop(reject_id: int, _: Viewer, db: Reading) -> Response:
    return png_response(gallery.crop_png(db, reject_id))


@router.get("/rejects/{reject_id}/tile.png", response_class=Response)
def get_tile(reject_id: int, _: Viewer, db: Reading) -> Response:
    """The whole tile, exactly as it was graded."""
    return png_response(gallery.tile_png(db, reject_id))


@router.put("/rejects/{reject_id}/good")
def mark_good(
    reject_id: int, body: GoodClass, state: State, caller: Operator
) -> gallery.StoredReject:
    """The next model learns an object by itself, and a tile once all its rejects are marked."""
    with state.store.write() as db:
        return gallery.mark_good(db, reject_id, body.label, actor=caller.name)


@router.delete("/rejects/{reject_id}/good")
def unmark_good(reject_id: int, state: State, caller: Operator) -> gallery.StoredReject:
    with state.store.write() as db:
        return gallery.unmark_good(db, reject_id, actor=caller.name)
