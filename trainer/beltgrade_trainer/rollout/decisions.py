"""Approving, rejecting and rolling back. These change what boards should run; `serve` sends it."""

import time
from typing import Any

from sqlalchemy import Connection

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.errors import Outdated, check_unchanged
from beltgrade_trainer.fleet.recipes import adopt_settings
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import Row, find, newest
from beltgrade_trainer.store.schema import models, recipes, rollouts

UNDER_WAY = ("shadow", "one belt", "all")


def approve(
    db: Connection,
    model_id: int,
    *,
    actor: str,
    accept_rate_change: bool = False,
    was: str | None = None,
) -> int:
    """Let a model go on from shadow to one belt and then to all. Returns its rollout's id.

    With `accept_rate_change`, a reject rate unlike the live model's does not roll it back.
    `was` is the model's state as the caller saw it.
    """
    model = find(db, models, model_id)
    check_unchanged(f"model {model_id}", was, model.state)
    if model.state in ("live", "rolling out"):
        raise BeltgradeError(f"model {model_id} is {model.state} already")
    rollout = under_way(db, model.recipe)
    if rollout and rollout.approved_by is not None:
        raise BeltgradeError(
            f"model {rollout.model_id} is still rolling out; wait for it, or roll it back"
        )
    if rollout and rollout.model_id != model_id:
        end(db, rollout, "cancelled", f"model {model_id} was approved instead", "superseded")
        rollout = None
    if model.origin == "file" and model.state not in ("retired", "rolled back"):
        adopt_settings(db, model, actor=actor)
    rollout = rollout or start(db, model)
    change(
        db,
        rollout,
        approved_by=actor,
        approved_s=time.time(),
        accept_rate_change=accept_rate_change,
        message="approved",
    )
    set_state(db, model_id, "rolling out")
    detail = f"model {model_id}" + (", accepting a new reject rate" if accept_rate_change else "")
    audit.record(db, actor, "approve model", detail, recipe=model.recipe)
    return int(rollout.id)


def reject(db: Connection, model_id: int, *, actor: str) -> None:
    model = find(db, models, model_id)
    if model.state != "candidate":
        raise BeltgradeError(f"model {model_id} is {model.state}; only a candidate can be rejected")
    rollout = under_way(db, model.recipe)
    if rollout and rollout.model_id == model_id:
        end(db, rollout, "cancelled", f"rejected by {actor}", "rejected")
    set_state(db, model_id, "rejected")
    audit.record(db, actor, "reject model", f"model {model_id}", recipe=model.recipe)


def roll_back(db: Connection, recipe: str, *, actor: str, was: int | None = None) -> int | None:
    """Stop the approved rollout, or else undo the last one. Returns the live model's id.

    `was` is the model that the caller means to withdraw. No other is.
    """
    rollout = under_way(db, recipe)
    if rollout is None or rollout.approved_by is None:
        rollout = that_made_live(db, find(db, recipes, recipe))
    if was is not None and (rollout is None or rollout.model_id != was):
        state = find(db, models, was).state
        now = "being replaced" if state == "live" else state
        raise Outdated(f"model {was} is {now} by now; nothing was changed")
    if rollout is None or (rollout.stage == "done" and rollout.previous_model_id is None):
        raise BeltgradeError(f"{recipe!r} has no earlier model to go back to")
    undo(db, rollout, f"rolled back by {actor}", actor=actor)
    previous: int | None = rollout.previous_model_id
    return previous


def undo(db: Connection, rollout: Row, reason: str, *, actor: str) -> None:
    if rollout.stage in ("all", "done"):
        # Whatever was being tried against this model has lost its point of comparison.
        if (other := under_way(db, rollout.recipe)) and other.id != rollout.id:
            end(db, other, "cancelled", "the live model was rolled back", "candidate")
        make_live(db, rollout.recipe, rollout.previous_model_id)
    end(db, rollout, "rolled back", reason, "rolled back")
    detail = f"model {rollout.model_id}: {reason}"
    audit.record(db, actor, "roll back", detail, recipe=rollout.recipe)


def under_way(db: Connection, recipe: str) -> Row | None:
    active = rollouts.select().where(rollouts.c.recipe == recipe, rollouts.c.stage.in_(UNDER_WAY))
    return db.execute(active).first()


def that_made_live(db: Connection, recipe: Row) -> Row | None:
    of_live = rollouts.c.recipe == recipe.name, rollouts.c.model_id == recipe.live_model_id
    return newest(db, rollouts, *of_live, rollouts.c.stage == "done")


def start(db: Connection, model: Row) -> Row:
    insert = rollouts.insert().values(
        recipe=model.recipe,
        model_id=model.id,
        previous_model_id=find(db, recipes, model.recipe).live_model_id,
        stage="shadow",
        evidence={},
        started_s=time.time(),
    )
    return db.execute(insert.returning(rollouts)).one()


def change(db: Connection, rollout: Row, **values: Any) -> None:
    if any(getattr(rollout, name) != value for name, value in values.items()):
        db.execute(rollouts.update().where(rollouts.c.id == rollout.id).values(values))


def end(db: Connection, rollout: Row, stage: str, message: str, model_state: str) -> None:
    change(db, rollout, stage=stage, message=message, ended_s=time.time())
    set_state(db, rollout.model_id, model_state)


def make_live(db: Connection, recipe: str, model_id: int | None) -> None:
    was_live = models.update().where(models.c.recipe == recipe, models.c.state == "live")
    db.execute(was_live.values(state="retired"))
    db.execute(recipes.update().where(recipes.c.name == recipe).values(live_model_id=model_id))
    if model_id is not None:
        set_state(db, model_id, "live")


def set_state(db: Connection, model_id: int, state: str) -> None:
    db.execute(models.update().where(models.c.id == model_id).values(state=state))
