"""The rows that `beltgrade fleet` lists. Their keys are the fields of its JSON."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from sqlalchemy import Connection, func, select

from beltgrade_trainer.fleet.control import is_online
from beltgrade_trainer.ingest.ledger import missing_records
from beltgrade_trainer.rollout.catalogue import model_numbers
from beltgrade_trainer.store.lookup import find, not_created
from beltgrade_trainer.store.schema import alarms, audit, boards, frames, labels, models, recipes

Rows: TypeAlias = Iterable[Mapping[Any, Any]]


def of_boards(db: Connection) -> Rows:
    missing, numbers = missing_records(db), model_numbers(db)
    return [
        {
            "board": board.name,
            "state": board.health["state"] if is_online(board) else "offline",
            "armed": board.armed,
            "recipe": board.recipe,
            "model": numbers.get((board.recipe, board.model), board.model and "its own"),
            "sensitivity": board.sensitivity,
            "lot": board.lot,
            "missing_records": missing.get(board.name, 0),
            "seen_s": board.seen_s or None,
        }
        for board in db.execute(boards.select().where(~boards.c.retired).order_by("name"))
    ]


def of_alarms(db: Connection) -> Rows:
    columns = alarms.c[
        "id", "raised_s", "board", "recipe", "kind", "acknowledged_by", "message", "advice"
    ]
    still_open = select(*columns).where(alarms.c.cleared_s.is_(None))
    return db.execute(still_open.order_by("id")).mappings()


def of_recipes(db: Connection, only: str | None = None) -> Rows:
    own = select(func.count()).where(frames.c.recipe == recipes.c.name)
    query = select(
        recipes.c.name.label("recipe"),
        *recipes.c["classes", "reject_classes", "preset", "automatic"],
        recipes.c.live_model_id.label("live_model"),
        own.where(frames.c.label.is_not(None)).scalar_subquery().label("labelled"),
        own.where(frames.c.label.is_(None)).scalar_subquery().label("unlabelled"),
    )
    query = query.where(recipes.c.name == only) if only else query
    return db.execute(query.order_by(recipes.c.name)).mappings()


def recipes_to_create(db: Connection) -> Iterable[str]:
    """What to do about each that boards run, and the trainer does not have."""
    unknown = boards.c.recipe.not_in(select(recipes.c.name))
    run = select(boards.c.recipe).where(~boards.c.retired, boards.c.recipe.is_not(None), unknown)
    return map(not_created, db.scalars(run.distinct().order_by(boards.c.recipe)))


def of_models(db: Connection, recipe: str) -> Rows:
    find(db, recipes, recipe)
    own = select(*models.c["id", "state", "origin", "created_s", "summary"])
    return [
        {
            "model": model.id,
            "state": model.state,
            "origin": model.origin,
            "created_s": model.created_s,
            "labelled": model.summary["labelled"],
            "unlabelled": model.summary["unlabelled"],
            "cross_validated_error": model.summary["balanced_error"],
        }
        for model in db.execute(own.where(models.c.recipe == recipe).order_by("id"))
    ]


def of_labels(db: Connection, frame_id: int) -> Rows:
    find(db, frames, frame_id)
    changes = select(*labels.c["at_s", "label", "source", "actor"])
    return db.execute(changes.where(labels.c.frame_id == frame_id).order_by(labels.c.id)).mappings()


def of_changes(db: Connection, count: int) -> Rows:
    latest = select(*audit.c["at_s", "actor", "action", "board", "recipe", "detail"])
    return db.execute(latest.order_by(audit.c.id.desc()).limit(count)).mappings().all()[::-1]
