"""When to train: on request, after new labels, or when the product has drifted."""

import time
from collections import Counter
from typing import NamedTuple, TypeAlias

import numpy as np
from sqlalchemy import Connection, func, select

from beltgrade.errors import BeltgradeError
from beltgrade_protocol.wire import sentence
from beltgrade_trainer.fleet.alarms import Kind, raise_alarm
from beltgrade_trainer.fleet.recipes import label_counts, learns_limits_alone
from beltgrade_trainer.fleet.recipes import shortage as recipe_shortage
from beltgrade_trainer.labels import limit_changes
from beltgrade_trainer.labels.labelling import unpack_rows
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import Row, any_row, find, newest
from beltgrade_trainer.store.schema import (
    HOUR_S,
    alarms,
    boards,
    labels,
    models,
    recipes,
    trainings,
    vectors,
)

UNFAMILIAR_ALARMS = ("unfamiliar", "unfamiliar_run")
DRIFT_VECTORS = 200
# The shift of the mean vector, in standard deviations of single frames (root mean square over the
# features). Two samples of DRIFT_VECTORS from an unchanged product differ by about 0.1.
DRIFT_SHIFT = 0.5


class Train(NamedTuple):
    recipe: str
    training_id: int


class Compare(NamedTuple):
    """Score an uploaded candidate. It is scored again whenever the other two fields change."""

    model_id: int
    live_model_id: int | None = None
    last_label_id: int | None = None


class Rank(NamedTuple):
    """Put a recipe's labelling queue in order."""

    recipe: str


Job: TypeAlias = Train | Compare | Rank


def request_training(db: Connection, recipe: str, *, actor: str, cause: str = "request") -> int:
    """Queue a training and return its id. Asking again before it starts adds nothing."""
    row, counts = find(db, recipes, recipe), label_counts(db, recipe)[recipe]
    if (shortage := recipe_shortage(db, row, counts)) and not learns_limits_alone(db, row, counts):
        raise BeltgradeError(shortage)
    waiting = select(trainings.c.id).where(
        trainings.c.recipe == recipe, trainings.c.state == "waiting"
    )
    training_id: int | None = db.scalar(waiting)
    if training_id is None:
        insert = trainings.insert().values(
            recipe=recipe,
            cause=cause,
            actor=actor,
            requested_s=time.time(),
            last_label_id=last_label_id(db, recipe),
        )
        training_id = db.execute(insert.returning(trainings.c.id)).scalar_one()
        audit.record(db, actor, "request training", f"cause: {cause}", recipe=recipe)
    return training_id


def fail(db: Connection, job: Train, reason: object) -> None:
    message = sentence(reason)
    this = trainings.update().where(trainings.c.id == job.training_id)
    db.execute(this.values(state="failed", message=message, finished_s=time.time()))
    raise_alarm(db, Kind.TRAINING_FAILED, f"Training failed: {message}", recipe=job.recipe)


def last_label_id(db: Connection, recipe: str) -> int:
    return db.scalar(select(func.max(labels.c.id)).where(labels.c.recipe == recipe)) or 0


def queue_for_new_labels(db: Connection, settings: Training) -> None:
    for recipe in db.scalars(select(recipes.c.name)).all():
        last = newest(db, trainings, trainings.c.recipe == recipe)
        by_limit = func.count().filter(labels.c.source == limit_changes.SOURCE)
        changed, latest_s, is_limit_new = db.execute(
            select(func.count(), func.max(labels.c.at_s), by_limit).where(
                labels.c.source != "rename",
                labels.c.recipe == recipe,
                labels.c.id > (last.last_label_id if last else 0),
            )
        ).one()
        due = changed >= settings.new_labels and time.time() - latest_s >= settings.quiet_s
        if (due or is_limit_new) and not _shortage(db, recipe):
            request_training(db, recipe, actor=audit.TRAINER, cause="labels")


def find_drift(db: Connection, settings: Training) -> dict[str, str]:
    """Say how each drifting recipe has drifted since it was last trained. This only reads."""
    drifting = {}
    live = select(models).join(recipes, recipes.c.live_model_id == models.c.id)
    for model in db.execute(live).all():
        last = newest(db, trainings, trainings.c.recipe == model.recipe)
        since_s = max(model.created_s, last.requested_s if last else 0)
        recently = trainings.c.requested_s > time.time() - settings.drift_hours * HOUR_S
        if any_row(db, trainings.c.recipe == model.recipe, trainings.c.cause == "drift", recently):
            continue
        if board := _finding_it_unfamiliar(db, model.recipe, since_s):
            drifting[model.recipe] = f"{board} finds the product unfamiliar."
        elif (shift := _shift(db, model, since_s)) > DRIFT_SHIFT:
            drifting[model.recipe] = (
                f"The product's features have moved by {shift:.1f} standard deviations."
            )
    return drifting


def queue_for_drift(db: Connection, recipe: str, finding: str) -> None:
    raise_alarm(db, Kind.DRIFT, finding, recipe=recipe)
    if shortage := _shortage(db, recipe):
        # Noted as a training all the same, so that the alarm is not raised again at once.
        now_s = time.time()
        failed = {"state": "failed", "message": shortage, "finished_s": now_s}
        db.execute(
            trainings.insert().values(
                recipe=recipe, cause="drift", actor=audit.TRAINER, requested_s=now_s, **failed
            )
        )
    else:
        request_training(db, recipe, actor=audit.TRAINER, cause="drift")


def _finding_it_unfamiliar(db: Connection, recipe: str, since_s: float) -> str | None:
    board: str | None = db.scalar(
        select(alarms.c.board)
        .join(boards, boards.c.name == alarms.c.board)
        .where(alarms.c.cleared_s.is_(None), alarms.c.kind.in_(UNFAMILIAR_ALARMS))
        .where(boards.c.recipe == recipe, alarms.c.raised_s > since_s)
        .limit(1)
    )
    return board


def _shift(db: Connection, model: Row, since_s: float) -> float:
    pool = select(vectors.c.id, vectors.c.data).where(
        vectors.c.recipe == model.recipe,
        vectors.c.fingerprint == model.summary["fingerprint"],
        vectors.c.taken_s >= since_s,
    )
    first = db.execute(pool.order_by(vectors.c.id).limit(DRIFT_VECTORS)).all()
    if len(first) < DRIFT_VECTORS:
        return 0.0
    later = pool.where(vectors.c.id > first[-1].id).order_by(vectors.c.id.desc())
    last = db.execute(later.limit(DRIFT_VECTORS)).all()
    if len(last) < DRIFT_VECTORS:
        return 0.0
    both = [[unpack_rows(row.data)[0] for row in rows] for rows in (first, last)]
    [(length, _)] = Counter(map(len, both[0])).most_common(1)
    then, now = (np.array([one for one in rows if len(one) == length], float) for rows in both)
    if not len(now):
        return 0.0
    variance = (then.var(axis=0) + now.var(axis=0)) / 2
    shifts = (now.mean(axis=0) - then.mean(axis=0)) ** 2 / np.where(variance > 0, variance, np.inf)
    return float(np.sqrt(shifts.mean()))


def _shortage(db: Connection, recipe: str) -> str | None:
    return recipe_shortage(db, find(db, recipes, recipe), label_counts(db, recipe)[recipe])
