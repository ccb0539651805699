"""A recipe's models, and how its latest training and rollout stand."""

from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, select

from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.catalogue import get_model
from beltgrade_trainer.rollout.decisions import that_made_live
from beltgrade_trainer.store.lookup import Row, find, newest
from beltgrade_trainer.store.schema import boards, deployments, models, recipes, rollouts, trainings

RECENT_MODELS = 50


class StoredModel(Answer):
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


class TrainingStatus(Answer):
    id: int
    state: str
    message: str
    requested_s: float
    model_id: int | None


class BeltProgress(Answer):
    board: str
    online: bool
    adopted: bool
    state: str | None = Field(description="Its latest answer in this rollout.")
    reason: str | None


class RolloutStatus(Answer):
    id: int
    model_id: int
    stage: str
    message: str
    approved_by: str | None
    started_s: float
    ended_s: float | None
    evidence: dict[str, Any] = Field(description="By stage: both models' rejects, same frames.")
    belts: list[BeltProgress]


class RecipeOverview(Answer):
    models: list[StoredModel] = Field(
        description="The live model and the latest others, newest first."
    )
    training: TrainingStatus | None
    rollout: RolloutStatus | None
    previous_model_id: int | None = Field(description="The one that a rollback would return to.")


def recipe_overview(db: Connection, name: str, limit: int | None = RECENT_MODELS) -> RecipeOverview:
    recipe = find(db, recipes, name)
    made_live = that_made_live(db, recipe)
    latest = select(models.c.id).where(models.c.recipe == name).order_by(models.c.id.desc())
    listed = models.c.id.in_(latest.limit(limit)) | (models.c.id == recipe.live_model_id)
    query = select(*models.c[tuple(StoredModel.model_fields)]).where(listed)
    training = newest(db, trainings, trainings.c.recipe == name)
    return RecipeOverview(
        models=[StoredModel.of(row) for row in db.execute(query.order_by(models.c.id.desc()))],
        training=TrainingStatus.of(training) if training else None,
        rollout=_latest_rollout(db, rollouts.c.recipe == name),
        previous_model_id=made_live.previous_model_id if made_live else None,
    )


def rollout_of(db: Connection, model_id: int) -> RolloutStatus | None:
    return _latest_rollout(db, rollouts.c.model_id == model_id)


def _latest_rollout(db: Connection, condition: ColumnElement[bool]) -> RolloutStatus | None:
    rollout = newest(db, rollouts, condition)
    return RolloutStatus.of(rollout, belts=_progress(db, rollout)) if rollout else None


def _progress(db: Connection, rollout: Row) -> list[BeltProgress]:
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
            BeltProgress(
                board=name, online=online, adopted=model == sha256, state=state, reason=reason
            )
        )
    return progress
