"""A recipe's models, what its belts eject, and how its latest training and rollout stand."""

from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, select

from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.catalogue import get_model
from beltgrade_trainer.fleet.ejection import Difference, differences
from beltgrade_trainer.rollout.decisions import that_made_live
from beltgrade_trainer.rollout.warnings import read_cameras, warnings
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
    differences: list[Difference] = Field(description="From what the recipe asks to eject.")
    warnings: list[str] = Field(description="What else to know before approving it.")


class InForce(Answer):
    """Belts that eject alike, by their own word."""

    model_id: int | None = Field(description="Null for no model, or one that is a board's own.")
    has_model: bool
    reject_classes: list[str]
    limits: list[str]
    differences: list[Difference] = Field(description="From what the recipe asks to eject.")
    belts: list[str]
    disarmed: list[str]
    offline: list[str] = Field(description="Those of them for which this is only the last word.")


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
    in_force: list[InForce]
    training: TrainingStatus | None
    rollout: RolloutStatus | None
    previous_model_id: int | None = Field(description="The one that a rollback would return to.")


def recipe_overview(db: Connection, name: str, limit: int | None = RECENT_MODELS) -> RecipeOverview:
    recipe = find(db, recipes, name)
    made_live = that_made_live(db, recipe)
    latest = select(models.c.id).where(models.c.recipe == name).order_by(models.c.id.desc())
    listed = models.c.id.in_(latest.limit(limit)) | (models.c.id == recipe.live_model_id)
    query = select(*(column for column in models.c if column.name != "trained_on")).where(listed)
    cameras = read_cameras(db, name)
    training = newest(db, trainings, trainings.c.recipe == name)
    return RecipeOverview(
        models=[
            StoredModel.of(
                row,
                differences=differences(row.summary, recipe),
                warnings=warnings(row, recipe, cameras),
            )
            for row in db.execute(query.order_by(models.c.id.desc()))
        ],
        in_force=in_force(db, recipe),
        training=TrainingStatus.of(training) if training else None,
        rollout=_latest_rollout(db, rollouts.c.recipe == name),
        previous_model_id=made_live.previous_model_id if made_live else None,
    )


def in_force(db: Connection, recipe: Row) -> list[InForce]:
    reported = boards.c.status["settings"].label("settings")
    own = select(*boards.c["name", "online", "armed", "model"], reported).where(
        boards.c.recipe == recipe.name, ~boards.c.retired
    )
    groups: dict[tuple[str | None, str], InForce] = {}
    for board in db.execute(own.order_by(boards.c.name)).all():
        # A board's own config may replace either of its model's.
        settings = board.settings or {}
        ejects = {"reject_classes": settings.get("reject_classes", [])}
        if settings.get("limits") is not None:
            ejects["limits"] = settings["limits"]
        if (key := (board.model, str(ejects))) not in groups:
            groups[key] = _ejected_with(db, recipe, board.model, ejects)
        groups[key].belts.append(board.name)
        if not board.armed:
            groups[key].disarmed.append(board.name)
        if not board.online:
            groups[key].offline.append(board.name)
    return list(groups.values())


def _ejected_with(
    db: Connection, recipe: Row, digest: str | None, ejects: dict[str, Any]
) -> InForce:
    model = newest(db, models, models.c.recipe == recipe.name, models.c.sha256 == digest)
    summary = (model.summary if model else {"classes": recipe.classes}) | ejects
    return InForce(
        model_id=model.id if model else None,
        has_model=digest is not None,
        reject_classes=summary["reject_classes"],
        limits=summary.get("limits", []),
        differences=differences(summary, recipe) if digest else [],
        belts=[],
        disarmed=[],
        offline=[],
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
