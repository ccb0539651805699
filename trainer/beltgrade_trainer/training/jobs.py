"""The worker process's two jobs: training a candidate, and ordering the labelling queue."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam
from threadpoolctl import threadpool_limits

from beltgrade.errors import BeltgradeError
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.model import Model
from beltgrade.model_file import model_bytes
from beltgrade.querying import choose_to_label
from beltgrade.training import fit_model
from beltgrade_trainer import catalogue
from beltgrade_trainer.alarms import Kind, clear_alarm
from beltgrade_trainer.recipes import get_recipe
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import frames, trainings
from beltgrade_trainer.training import material
from beltgrade_trainer.training.comparison import score
from beltgrade_trainer.training.holdout import Example, Holdout, choose_holdout
from beltgrade_trainer.training.queue import FEWEST_LABELS, last_label_id
from beltgrade_trainer.training.scheduler import Job, fail

log = logging.getLogger(__name__)

RANKED_FROM, RANKED = 500, 100  # the best of the newest
PICKED_BY_MODEL = ("uncertain", "unfamiliar")


class Jobs:
    def __init__(self, store: Store, settings: Training) -> None:
        self._store, self._settings = store, settings

    def __call__(self, job: Job) -> None:
        # One core, so that the rest are left to ingest.
        with threadpool_limits(1):
            if job.training_id is None:
                self._rank(job.recipe)
            elif training := self._claim(job):
                self._train_or_fail(job, training)

    def _claim(self, job: Job) -> Row | None:
        with self._store.write() as db:
            claim = (
                trainings.update()
                .where(trainings.c.id == job.training_id, trainings.c.state == "waiting")
                .values(state="running", last_label_id=last_label_id(db, job.recipe))
            )
            return db.execute(claim.returning(trainings)).first()

    def _train_or_fail(self, job: Job, training: Row) -> None:
        try:
            self._train(training)
        except BaseException as error:  # it must not stay "running", even after Ctrl-C
            expected = isinstance(error, BeltgradeError)
            with self._store.write() as db:
                fail(db, job, error if expected else f"{type(error).__name__}: {error}")
            if not isinstance(error, Exception):
                raise
            if not expected:
                log.exception("training %r failed", job.recipe)

    def _train(self, training: Row) -> None:
        with self._store.read() as db:
            recipe = get_recipe(db, training.recipe)
            own = frames.select().where(frames.c.recipe == recipe.name, frames.c.label.is_not(None))
            labelled = db.execute(own.order_by(frames.c.id)).all()
            suited, geometry = material.alike(labelled)
            spec, current = _spec_and_model(db, recipe, suited)
            live = catalogue.current_model(db, recipe) if recipe.live_model_id else None
            rival = catalogue.load_model(db, live.sha256) if live else None
        described = material.describe(self._store, spec, [frame.id for frame in suited])
        examples = _usable([frame for frame in suited if frame.id in described])
        holdout = choose_holdout(examples, set(live.trained_on) if live else set())
        taught = [one for one in examples if one.frame_id not in holdout.frame_ids]
        classes = {one.label for one in taught}
        pool = material.draw_pool(
            self._store, recipe.name, spec, self._settings.pool_size, seed=training.id
        )
        model = fit_model(
            spec,
            [described[one.frame_id] for one in taught],
            [one.label for one in taught],
            groups=[one.group for one in taught],
            pool=pool,
            reject_classes=[name for name in recipe.reject_classes if name in classes] or None,
            geometry=geometry,
        )
        if current:
            model = model.with_settings(sensitivity=current.sensitivity)
        comparison = self._compare(model, rival, examples, holdout)
        if comparison:
            comparison["live_model_id"] = recipe.live_model_id
        message = _account(len(labelled), len(examples), len(taught), len(pool))
        if not model.reject_classes:
            message += " It ejects nothing, until the recipe names its reject classes."
        self._finish(training, model_bytes(model), taught, comparison, message)

    def _compare(
        self, candidate: Model, live: Model | None, examples: list[Example], holdout: Holdout
    ) -> dict[str, Any] | None:
        held = [one for one in examples if one.frame_id in holdout.frame_ids]
        if not held:
            return None
        # Frames that the live model was unsure of would count unfairly against it.
        blind = [one for one in held if one.blind]
        is_fair = {one.label for one in blind} == {one.label for one in held}
        held = blind if is_fair else held
        classes = sorted({*candidate.classes, *(live.classes if live else ())})
        truth = [one.label for one in held]
        unseen = "neither model has seen" if live else "it has not seen"
        note = f"Scored on {len(held)} labelled frames that {unseen}"
        if holdout.by_lot:
            note += ", and no lot is on both sides."
        else:
            note += ", but from lots seen in training, which flatters. Label another lot."
        if not is_fair:
            note += " Some were picked for being hard, so errors on the belt should be fewer."
        return {
            "classes": classes,
            "frames": len(held),
            "groups": len({one.group for one in held}),
            "by_lot": holdout.by_lot,
            "note": note,
            "candidate": score(classes, truth, self._answers(candidate, held)),
            "live": score(classes, truth, self._answers(live, held)) if live else None,
        }

    def _answers(self, model: Model, held: list[Example]) -> list[str]:
        described = material.describe(self._store, model.spec, [one.frame_id for one in held])
        answers = {}
        if described:
            verdicts = model.grade_vectors(np.array([rows[0] for rows in described.values()]))
            answers = dict(zip(described, (verdict.label for verdict in verdicts), strict=True))
        return [answers.get(one.frame_id, "") for one in held]

    def _finish(
        self,
        training: Row,
        data: bytes,
        taught: list[Example],
        comparison: dict[str, Any] | None,
        message: str,
    ) -> None:
        # Reading the file back is slow at this priority, so it must not hold up other writers.
        catalogue.parse(data)
        with self._store.write() as db:
            recipe = get_recipe(db, training.recipe)
            model_id = catalogue.find_same(db, recipe.name, data)
            if model_id is not None:
                message = f"Nothing has changed since model {model_id}."
            else:
                model_id = catalogue.add_candidate(
                    db,
                    recipe,
                    data,
                    actor=training.actor,
                    origin=training.cause,
                    trained_on=[one.frame_id for one in taught],
                    comparison=comparison,
                )
            done = {"state": "done", "message": message, "finished_s": time.time()}
            this = trainings.update().where(trainings.c.id == training.id)
            db.execute(this.values(model_id=model_id, **done))
            clear_alarm(db, Kind.TRAINING_FAILED, recipe=recipe.name)
            waiting = frames.update().where(
                frames.c.recipe == recipe.name, frames.c.label.is_(None)
            )
            db.execute(waiting.values(queue_rank=None))  # the new model has other doubts

    def _rank(self, name: str) -> None:
        waiting = (frames.c.recipe == name, frames.c.label.is_(None), frames.c.bag.is_(None))
        with self._store.read() as db:
            newest = frames.select().where(*waiting).order_by(frames.c.id.desc())
            shortlist = db.execute(newest.limit(RANKED_FROM)).all()
            spec, model = _spec_and_model(db, get_recipe(db, name), shortlist)
        if not shortlist:
            return
        described = material.describe(self._store, spec, [frame.id for frame in shortlist])
        ids, best = list(described), []
        if ids:
            vectors = np.array([rows[0] for rows in described.values()])
            judge = model if model and model.spec == spec else None
            best = choose_to_label(judge, vectors, min(RANKED, len(ids)))
        with self._store.write() as db:
            considered = frames.update().where(*waiting, frames.c.id <= shortlist[0].id)
            db.execute(considered.values(queue_rank=RANKED))
            if best:
                ranks = [{"frame": ids[at], "queue_rank": rank} for rank, at in enumerate(best)]
                db.execute(frames.update().where(frames.c.id == bindparam("frame")), ranks)


def _spec_and_model(
    db: Connection, recipe: Row, seen: Sequence[Row]
) -> tuple[FeatureSpec, Model | None]:
    """Keep to the current model's features, which are those of the vectors that boards send."""
    current = catalogue.current_model(db, recipe)
    model = catalogue.load_model(db, current.sha256) if current else None
    colour = all(material.view_of(frame).colour for frame in seen)
    same_preset = current and current.summary["preset"] == recipe.preset
    if model and same_preset and (colour or not model.spec.needs_colour):
        return model.spec, model
    return preset(recipe.preset, colour), model


def _usable(labelled: list[Row]) -> list[Example]:
    counts = Counter(frame.label for frame in labelled)
    if sum(count >= FEWEST_LABELS for count in counts.values()) < 2:
        raise BeltgradeError(
            f"only {len(labelled)} labelled frames can be used, as the others show no part or "
            "were taken with other camera settings; label some recent frames"
        )
    return [
        Example(
            frame.id, frame.label, _group(frame), frame.bag, frame.reason not in PICKED_BY_MODEL
        )
        for frame in labelled
        if counts[frame.label] >= FEWEST_LABELS
    ]


def _group(frame: Row) -> str:
    if frame.lot:
        return f"lot {frame.lot.casefold()}"
    return f"bag {frame.bag}" if frame.bag else f"frame {frame.id}"


def _account(labelled: int, usable: int, taught: int, unlabelled: int) -> str:
    message = f"Trained on {taught} labelled and {unlabelled} unlabelled frames."
    if usable > taught:
        message += f" {usable - taught} more labels were held out to score it."
    else:
        message += " There were too few unseen labels to compare it on."
    if labelled > usable:
        message += (
            f" {labelled - usable} were left out: they show no part, have other camera settings,"
            " or are alone in their class."
        )
    return message
