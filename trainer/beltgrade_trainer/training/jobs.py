"""The worker process's jobs: training, scoring an upload, and ordering the labelling queue."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam
from threadpoolctl import threadpool_limits

from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import MOST_FRAMES, evenly
from beltgrade.features.objects import ObjectFinder
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from beltgrade.handfuls import LEARNING_PHOTOS, finder_for
from beltgrade.learners.label_queue import choose_to_label
from beltgrade.model.file import model_bytes
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade.model.objects import object_measurements
from beltgrade.spots.learning import MOST_GOOD, MOST_REJECTS, learn_spots
from beltgrade.training import fit_model
from beltgrade_trainer.fleet import catalogue
from beltgrade_trainer.fleet.alarms import Kind, clear_alarm
from beltgrade_trainer.fleet.recipes import FEWEST_LABELS, get_recipe, shortage
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import frames, trainings
from beltgrade_trainer.training import training_set
from beltgrade_trainer.training.comparison import compare, compare_file
from beltgrade_trainer.training.holdout import Example, Holdout, choose_holdout, example_of
from beltgrade_trainer.training.queue import (
    Compare,
    Job,
    Rank,
    Train,
    fail,
    last_label_id,
)

log = logging.getLogger(__name__)

RANKED_FROM, RANKED = 500, 100  # the best of the newest


class Jobs:
    def __init__(self, store: Store, settings: Training) -> None:
        self._store, self._settings = store, settings

    def __call__(self, job: Job) -> None:
        # One core, so that the rest are left to ingest.
        with threadpool_limits(1):
            match job:
                case Train():
                    self._train_or_fail(job)
                case Rank():
                    self._rank(job.recipe)
                case Compare():
                    compare_file(self._store, job.model_id)

    def _train_or_fail(self, job: Train) -> None:
        with self._store.write() as db:
            claim = (
                trainings.update()
                .where(trainings.c.id == job.training_id, trainings.c.state == "waiting")
                .values(state="running", last_label_id=last_label_id(db, job.recipe))
            )
            if (training := db.execute(claim.returning(trainings)).first()) is None:
                return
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
            labelled = training_set.labelled_frames(db, recipe.name)
            suited, geometry = training_set.alike(labelled)
            spec, current = _spec_and_model(db, recipe, suited)
            live = catalogue.current_model(db, recipe) if recipe.live_model_id else None
        if suited and _needs_finder(spec, current, suited, geometry):
            spec = self._with_finder(spec, suited)
        described = training_set.describe(self._store, spec, [frame.id for frame in suited])
        with self._store.read() as db:
            examples = _usable(db, recipe, [frame for frame in suited if frame.id in described])
        # What a person has put right in the gallery must be learned, not held out.
        corrected = {frame.id for frame in suited if frame.reason == "rejected"}
        is_good_alone = len({one.label for one in examples}) == 1
        holdout = choose_holdout(examples, corrected.union(live.trained_on if live else ()))
        if is_good_alone and live is None:  # nothing to compare, and it estimates its own loss
            holdout = Holdout([], by_lot=False)
        held = set(holdout.examples)
        trained_on = [one for one in examples if one not in held]
        classes = {one.label for one in trained_on}
        rejects = [] if is_good_alone else _rejects(recipe, classes, is_first=current is None)
        pool = training_set.draw_pool(
            self._store, recipe.name, spec, geometry, self._settings.pool_size, seed=training.id
        )
        by_label = [one.frame_id for one in sorted(trained_on, key=lambda one: one.label)]
        taught = [(one, rows) for one in trained_on for rows in described[one.frame_id]]
        model = fit_model(
            spec,
            [rows for _, rows in taught],
            [one.label for one, _ in taught],
            groups=[one.group for one, _ in taught],
            frames=training_set.pictures(self._store, evenly(by_label, MOST_FRAMES)),
            pool=pool,
            reject_classes=rejects,
            geometry=geometry,
        )
        model = self._with_spots(model, trained_on, corrected)
        limits = current.rules.limits if current else ()
        if current:
            measured = object_measurements(spec, geometry)
            kept = [limit for limit in limits if limit.measurement in measured]
            model = model.with_settings(sensitivity=current.sensitivity, limits=kept)
        comparison = compare(self._store, model, live, holdout)
        message = _summary(len(labelled), len(examples), len(trained_on), len(pool))
        if is_good_alone:
            message = f"Learned {len(trained_on)} frames of good product."
        elif not model.reject_classes:
            message += " It ejects no class, until the recipe names its reject classes."
        elif not recipe.reject_classes:
            guessed = ", ".join(model.reject_classes)
            message += f" The recipe named no reject classes, so going by the names: {guessed}."
        if len(taught) > len(trained_on):
            message += f" The labelled frames showed {len(taught)} objects."
        if lost := [str(limit) for limit in limits if limit not in model.rules.limits]:
            message += f" It cannot measure, and so no longer ejects, {', '.join(lost)}."
        if model.spots is None:
            message += " It has too few good frames to look for foreign bodies."
        if lacking := [name for name in recipe.reject_classes if name not in model.classes]:
            message += f" It has not learned {', '.join(lacking)}, for lack of labels."
        self._finish(
            training, recipe.reject_classes, model_bytes(model), trained_on, comparison, message
        )

    def _with_finder(self, spec: FeatureSpec, labelled: Sequence[Row]) -> FeatureSpec:
        """The spec with a finder learned from these frames."""
        some = _of_every_class([example_of(frame) for frame in labelled], LEARNING_PHOTOS)
        with training_set.picture_files(self._store, [one.frame_id for one in some]) as files:
            finder = finder_for(files, [one.label for one in some])
        return FeatureSpec(blocks=spec.blocks, part=finder)

    def _with_spots(self, model: Model, examples: list[Example], corrected: set[int]) -> Model:
        """Only so many pictures are read, and those that a person has put right come first."""
        chosen = []
        for is_reject, most in ((False, MOST_GOOD), (True, MOST_REJECTS)):
            side = [one for one in examples if (one.label in model.reject_classes) == is_reject]
            first = [one for one in side if one.frame_id in corrected][-(most // 2) :]
            rest = [one for one in side if one not in first]
            chosen += first + _of_every_class(rest, most - len(first))
        with training_set.picture_files(self._store, [one.frame_id for one in chosen]) as files:
            labels, groups = [one.label for one in chosen], [one.group for one in chosen]
            return learn_spots(model, files, labels, groups)

    def _finish(
        self,
        training: Row,
        reject_classes: list[str],
        data: bytes,
        trained_on: list[Example],
        comparison: dict[str, Any] | None,
        message: str,
    ) -> None:
        # Reading the file back is slow at this priority, so it must not hold up other writers.
        catalogue.parse(data)
        with self._store.write() as db:
            recipe = get_recipe(db, training.recipe)
            if recipe.reject_classes != reject_classes:
                raise BeltgradeError("the recipe's reject classes changed meanwhile; train again")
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
                    trained_on=[one.frame_id for one in trained_on],
                    comparison=comparison,
                )
            done = {"state": "done", "message": message, "finished_s": time.time()}
            this = trainings.update().where(trainings.c.id == training.id)
            db.execute(this.values(model_id=model_id, **done))
            clear_alarm(db, Kind.TRAINING_FAILED, recipe=recipe.name)
            waiting = frames.update().where(
                frames.c.recipe == recipe.name, frames.c.label.is_(None)
            )
            db.execute(waiting.values(queue_rank=None))  # the new model is unsure of other frames

    def _rank(self, name: str) -> None:
        waiting = (frames.c.recipe == name, frames.c.label.is_(None), frames.c.bag.is_(None))
        with self._store.read() as db:
            newest = frames.select().where(*waiting).order_by(frames.c.id.desc())
            shortlist = db.execute(newest.limit(RANKED_FROM)).all()
            spec, model = _spec_and_model(db, get_recipe(db, name), shortlist)
        if not shortlist:
            return
        described = training_set.describe(self._store, spec, [frame.id for frame in shortlist])
        ids, best = list(described), []
        if ids:
            vectors = np.array([each[0][0] for each in described.values()])
            ranking_model = model if model and model.spec == spec else None
            best = choose_to_label(ranking_model, vectors, min(RANKED, len(ids)))
        with self._store.write() as db:
            considered = frames.update().where(*waiting, frames.c.id <= shortlist[0].id)
            db.execute(considered.values(queue_rank=RANKED))
            if best:
                ranks = [{"frame": ids[at], "queue_rank": rank} for rank, at in enumerate(best)]
                db.execute(frames.update().where(frames.c.id == bindparam("frame")), ranks)


def _of_every_class(examples: list[Example], most: int) -> list[Example]:
    by_class: dict[str, list[Example]] = defaultdict(list)
    for one in examples:
        by_class[one.label].append(one)
    return [one for own in by_class.values() for one in evenly(own, max(most // len(by_class), 1))]


def _spec_and_model(
    db: Connection, recipe: Row, seen: Sequence[Row]
) -> tuple[FeatureSpec, Model | None]:
    """Keep to the current model's features, which are those of the vectors that boards send."""
    current = catalogue.current_model(db, recipe)
    model = catalogue.load_model(db, current.sha256) if current else None
    colour = all(training_set.view_of(frame).colour for frame in seen)
    same_preset = current and current.summary["preset"] == recipe.preset
    if model and same_preset and (colour or not model.spec.needs_colour):
        return model.spec, model
    return preset(recipe.preset, colour), model


def _needs_finder(
    spec: FeatureSpec, current: Model | None, labelled: Sequence[Row], geometry: Geometry
) -> bool:
    """A new finder makes the boards' vectors useless, so it waits for a new class or scale."""
    return isinstance(spec.part, ObjectFinder) and not (
        current
        and current.spec == spec
        and {frame.label for frame in labelled} <= set(current.classes)
        and current.geometry.mm_per_px == geometry.mm_per_px
    )


def _rejects(recipe: Row, classes: set[str], is_first: bool) -> list[str] | None:
    """None leaves it to the classes' names, which only a new recipe that names none may do."""
    rejects = [name for name in recipe.reject_classes if name in classes]
    if recipe.reject_classes and not rejects:
        raise BeltgradeError(
            f"the recipe ejects {recipe.reject_classes[0]!r}, which needs {FEWEST_LABELS} labelled "
            "frames that can be used; label some recent ones"
        )
    return rejects if rejects or not is_first else None


def _usable(db: Connection, recipe: Row, labelled: list[Row]) -> list[Example]:
    counts = Counter(frame.label for frame in labelled)
    if shortage(db, recipe, counts):
        raise BeltgradeError(
            f"only {len(labelled)} labelled frames can be used, as the others show no part or "
            "were taken with other camera settings; label some recent frames"
        )
    return [example_of(frame) for frame in labelled if counts[frame.label] >= FEWEST_LABELS]


def _summary(labelled: int, usable: int, trained_on: int, unlabelled: int) -> str:
    message = f"Trained on {trained_on} labelled and {unlabelled} unlabelled frames."
    if usable > trained_on:
        message += f" {usable - trained_on} more labels were held out to score it."
    else:
        message += " There were too few unseen labels to compare it on."
    if labelled > usable:
        message += (
            f" {labelled - usable} were left out: they show no part, have other camera settings,"
            " or are alone in their class."
        )
    return message
