"""Sample bags, and the lab's results for them."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from beltgrade.io.tables import MAX_TABLE_BYTES
from beltgrade_trainer.api_types import Line, Name, RequestBody
from beltgrade_trainer.fleet.control import take_sample
from beltgrade_trainer.fleet.failed_bags import remove_bag
from beltgrade_trainer.fleet.recipes import LabLimit
from beltgrade_trainer.labels import lab
from beltgrade_trainer.labels.lab import Bag, LabResult
from beltgrade_trainer.web.access import (
    Admin,
    Asked,
    Operator,
    Reading,
    State,
    Upload,
    Viewer,
    file_body,
)

router = APIRouter(tags=["Lab"])


class SampleRequest(RequestBody):
    seconds: float = Field(10, ge=1, le=600, description="How long the bag is being filled.")


@router.post("/belts/{name}/samples", status_code=202)
def take_a_sample(
    name: str, body: SampleRequest, state: State, caller: Operator, asked: Asked
) -> Bag:
    """Start a bag: its id goes on the bag, and frames from this window are kept under it."""
    with state.store.write() as db:
        return lab.get_bag(db, take_sample(db, name, body.seconds, actor=caller.name, intent=asked))


@router.get("/bags")
def list_bags(
    _: Viewer,
    db: Reading,
    waiting: bool = False,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> list[Bag]:
    """Newest first. With `waiting`, only those that have no result yet."""
    return lab.list_bags(db, waiting, limit)


@router.delete("/bags/{bag_id}", status_code=204)
def remove_failed_bag(bag_id: str, state: State, caller: Operator) -> None:
    """Only one that has no frames, and will get none."""
    with state.store.write() as db:
        remove_bag(db, bag_id, actor=caller.name)


@router.post("/lab/preview", **file_body(MAX_TABLE_BYTES))
def preview_lab_results(
    _: Operator, data: Upload, db: Reading, name: Line = "the file"
) -> list[LabResult]:
    """What importing this CSV or xlsx file would do. Nothing is changed."""
    return lab.plan_import(db, data, name)


@router.post("/lab/import", **file_body(MAX_TABLE_BYTES))
def import_lab_results(
    state: State, caller: Operator, data: Upload, name: Line = "the file"
) -> list[LabResult]:
    """Label the frames of every new or changed bag. A second import changes nothing."""
    return lab.import_results(state.store, data, name, actor=caller.name)


@router.put("/lab/limit", status_code=204)
def set_lab_limit(recipe: Name, body: LabLimit, state: State, caller: Admin) -> None:
    """Bags with a measurement are labelled anew, and a model is trained if any label changes."""
    with state.store.write() as db:
        lab.set_limit(db, recipe, body, actor=caller.name)
