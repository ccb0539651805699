"""Training, comparing, approving and rolling back models."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field
from sqlalchemy import Connection, select

from beltgrade_protocol.orders import MAX_MODEL_BYTES
from beltgrade_trainer.answers import Answer, Name, RequestBody
from beltgrade_trainer.fleet.recipes import get_recipe
from beltgrade_trainer.labels.uploads import add_model
from beltgrade_trainer.rollout.catalogue import get_model, model_file
from beltgrade_trainer.rollout.decisions import approve, reject, roll_back, that_made_live
from beltgrade_trainer.store.lookup import Row, newest
from beltgrade_trainer.store.schema import boards, deployments, models, rollouts, trainings
from beltgrade_trainer.training.queue import request_training
from beltgrade_trainer.web.access import (
    Admin,
    CurrentSite,
    Operator,
    Reading,
    Upload,
    Viewer,
    file_body,
)
from beltgrade_trainer.web.shapes import Created, download

router = APIRouter(tags=["Models"])

RECENT_MODELS = 50


class Approval(RequestBody):
    accept_rate_change: bool = Field(
        False, description="Do not roll back because the reject rate differs from the live model's."
    )


class Model(Answer):
    id: int
    sha256: str
    state: str
    origin: str
    actor: str
    created_s: float
    summary: dict[str, Any] = Field(description="Its classes, and its cross-validated scores.")
    comparison: dict[str, Any] | None = Field(
        description="It and the model that was live, on labels that neither trained on."
    )


class Training(Answer):
    id: int
    state: str
    message: str
    requested_s: float
    model_id: int | None


class Progress(Answer):
    board: str
    online: bool
    adopted: bool
    state: str | None = Field(description="Its latest answer in this rollout.")
    reason: str | None


class Rollout(Answer):
    id: int
    model_id: int
    stage: str
    message: str
    approved_by: str | None
    started_s: float
    ended_s: float | None
    evidence: dict[str, Any] = Field(description="By stage: both models' rejects, same frames.")
    belts: list[Progress]


class Catalogue(Answer):
    models: list[Model] = Field(description="The live model and the latest others, newest first.")
    training: Training | None
    rollout: Rollout | None
    previous_model_id: int | None = Field(description="The one that a rollback would return to.")


@router.get("/models")
def list_models(recipe: Name, _: Viewer, db: Reading) -> Catalogue:
    """A recipe's models, with its latest training and rollout."""
    row = get_recipe(db, recipe)
    made_live = that_made_live(db, row)
    latest = select(models.c.id).where(models.c.recipe == recipe).order_by(models.c.id.desc())
    listed = models.c.id.in_(latest.limit(RECENT_MODELS)) | (models.c.id == row.live_model_id)
    query = select(*models.c[tuple(Model.model_fields)]).where(listed).order_by(models.c.id.desc())
    training = newest(db, trainings, trainings.c.recipe == recipe)
    rollout = newest(db, rollouts, rollouts.c.recipe == recipe)
    return Catalogue(
        models=[Model.of(model) for model in db.execute(query)],
        training=Training.of(training) if training else None,
        rollout=Rollout.of(rollout, belts=_progress(db, rollout)) if rollout else None,
        previous_model_id=made_live.previous_model_id if made_live else None,
    )


@router.post("/trainings", status_code=202)
def train_now(recipe: Name, site: CurrentSite, caller: Operator) -> Created:
    """The result is a candidate, which sorts nothing until it is approved."""
    with site.store.write() as db:
        return Created(id=request_training(db, recipe, actor=caller.name))


@router.post("/models", status_code=201, **file_body(MAX_MODEL_BYTES))
def upload_model(recipe: Name, site: CurrentSite, caller: Admin, data: Upload) -> Created:
    """Make a model file the recipe's candidate. The recipe is created if need be."""
    return Created(id=add_model(site.store, recipe, data, actor=caller.name))


@router.get("/models/{model_id}/file", response_class=Response)
def download_model(model_id: int, _: Viewer, db: Reading) -> Response:
    model = get_model(db, model_id)
    name = f"{model.recipe}-{model_id}.model"
    return download(model_file(db, model.sha256), "application/octet-stream", name)


@router.post("/models/{model_id}/approve", status_code=204)
def approve_model(model_id: int, wanted: Approval, site: CurrentSite, caller: Admin) -> None:
    """Send it to one belt, and if all goes well there, to the rest."""
    with site.store.write() as db:
        approve(db, model_id, actor=caller.name, accept_rate_change=wanted.accept_rate_change)


@router.post("/models/{model_id}/reject", status_code=204)
def reject_model(model_id: int, site: CurrentSite, caller: Admin) -> None:
    with site.store.write() as db:
        reject(db, model_id, actor=caller.name)


@router.post("/roll-back", status_code=204)
def roll_back_recipe(recipe: Name, site: CurrentSite, caller: Admin) -> None:
    """Stop the rollout under way, or else return to the model before the live one."""
    with site.store.write() as db:
        roll_back(db, recipe, actor=caller.name)


def _progress(db: Connection, rollout: Row) -> list[Progress]:
    sha256 = get_model(db, rollout.model_id).sha256
    sent = select(*deployments.c["board", "state", "reason"]).where(
        deployments.c.rollout_id == rollout.id
    )
    answers = {board: rest for board, *rest in db.execute(sent.order_by(deployments.c.counter))}
    on_recipe = select(*boards.c["name", "online", "model"]).where(
        boards.c.recipe == rollout.recipe, ~boards.c.retired
    )
    progress = []
    for name, online, model in db.execute(on_recipe.order_by(boards.c.name)):
        state, reason = answers.get(name, (None, None))
        progress.append(
            Progress(board=name, online=online, adopted=model == sha256, state=state, reason=reason)
        )
    return progress
