"""Training, comparing, approving and rolling back models."""

from fastapi import APIRouter, Response
from pydantic import Field

from beltgrade_protocol.orders import MAX_MODEL_BYTES
from beltgrade_trainer.api_types import Created, Id, Name, RequestBody
from beltgrade_trainer.fleet.catalogue import get_model, model_file
from beltgrade_trainer.labels.uploads import add_model
from beltgrade_trainer.rollout.decisions import approve, reject, roll_back
from beltgrade_trainer.rollout.overview import RecipeOverview, recipe_overview
from beltgrade_trainer.training.queue import request_training
from beltgrade_trainer.web.access import (
    Admin,
    Operator,
    Reading,
    State,
    Upload,
    Viewer,
    download,
    file_body,
)

router = APIRouter(tags=["Models"])


class Approval(RequestBody):
    accept_rate_change: bool = Field(
        False, description="Do not roll back because the reject rate differs from the live model's."
    )
    was: Name | None = Field(None, description="Refuse with 409 unless this is still its state.")


@router.get("/models")
def list_models(recipe: Name, _: Viewer, db: Reading) -> RecipeOverview:
    """A recipe's models, with its latest training and rollout."""
    return recipe_overview(db, recipe)


@router.post("/trainings", status_code=202)
def train_now(recipe: Name, state: State, caller: Operator) -> Created:
    """The result is a candidate, which sorts nothing until it is approved."""
    with state.store.write() as db:
        return Created(id=request_training(db, recipe, actor=caller.name))


@router.post("/models", status_code=201, **file_body(MAX_MODEL_BYTES))
def upload_model(recipe: Name, state: State, caller: Admin, data: Upload) -> Created:
    """Make a model file the recipe's candidate. The recipe is created if need be."""
    return Created(id=add_model(state.store, recipe, data, actor=caller.name))


@router.get("/models/{model_id}/file", response_class=Response)
def download_model(model_id: int, _: Viewer, db: Reading) -> Response:
    model = get_model(db, model_id)
    name = f"{model.recipe}-{model_id}.model"
    return download(model_file(db, model.sha256), "application/octet-stream", name)


@router.post("/models/{model_id}/approve", status_code=204)
def approve_model(model_id: int, body: Approval, state: State, caller: Admin) -> None:
    """Send it to one belt, and if all goes well there, to the rest."""
    with state.store.write() as db:
        approve(db, model_id, actor=caller.name, **body.model_dump())


@router.post("/models/{model_id}/reject", status_code=204)
def reject_model(model_id: int, state: State, caller: Admin) -> None:
    with state.store.write() as db:
        reject(db, model_id, actor=caller.name)


@router.post("/roll-back", status_code=204)
def roll_back_recipe(recipe: Name, state: State, caller: Admin, was: Id | None = None) -> None:
    """Stop the rollout under way, or else return to the model before the live one.

    With `was`, it is refused with 409 unless that is the model which would be withdrawn.
    """
    with state.store.write() as db:
        roll_back(db, recipe, actor=caller.name, was=was)
