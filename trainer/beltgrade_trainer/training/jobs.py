"""The worker process's jobs: training, scoring an upload, and ordering the labelling queue."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection
from threadpoolctl import threadpool_limits

from beltgrade.errors import BeltgradeError
from beltgrade.features.changes import MOST_FRAMES, evenly
from beltgrade.model.file import model_bytes
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade.quantity.features import for_quantity
from beltgrade.spots.learning import MOST_GOOD, MOST_REJECTS, learn_spots
from beltgrade.training import fit_model
from beltgrade_trainer.fleet import catalogue, ejection
from beltgrade_trainer.fleet.alarms import Kind, clear_alarm
from beltgrade_trainer.fleet.backbones import next_backbone
from beltgrade_trainer.fleet.lab_results import learnable_quantity
from beltgrade_trainer.fleet.recipes import (
    FEWEST_GOOD_ALONE,
    FEWEST_LABELS,
    adopt_settings,
    get_recipe,
    label_counts,
    learns_limits_alone,
    shortage,
)
from beltgrade_trainer.labels.good_product import GOOD
from beltgrade_trainer.settings import Training
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row
from beltgrade_trainer.store.schema import frames, trainings
from beltgrade_trainer.training import features, ranking, training_set
from beltgrade_trainer.training.comparison import compare, compare_file
from beltgrade_trainer.training.copies import with_copies_grouped
from beltgrade_trainer.training.holdout import Example, Holdout, choose_holdout, example_of, kind_of
from beltgrade_trainer.training.quantities import learn_quantity, settle_quantity
from beltgrade_trainer.training.queue import (
    Compare,
    Job,
    Rank,
    Train,
    fail,
    last_label_id,
)

log = logging.getLogger(__name__)

SIZED_FRAMES, SIZED_OBJECTS = 100, 1000  # the most that a model of limits alone learns from


class _Trained(NamedTuple):
    model: Model
    message: str
    frame_ids: Sequence[int] = ()  # those whose labels it has seen
    comparison: dict[str, Any] | None = None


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
                    ranking.rank(self._store, job.recipe)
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
            counts = label_counts(db, recipe.name)[recipe.name]
            is_unlabelled = shortage(db, recipe, counts) and learns_limits_alone(db, recipe, counts)
        trained = (
            self._for_limits(recipe) if is_unlabelled else self._on_labels(recipe, training.id)
        )
        self._finish(training, recipe, trained)

    def _on_labels(self, recipe: Row, seed: int) -> _Trained:
        with self._store.read() as db:
            labelled = training_set.labelled_frames(db, recipe.name)
            suited, geometry = training_set.alike(labelled)
            given = training_set.examples_in(db, recipe.name, suited)
            labels = len(training_set.examples_in(db, recipe.name, labelled))
            spec, current = features.spec_and_model(db, recipe, suited)
            live = catalogue.current_model(db, recipe) if recipe.live_model_id else None
            lab = learnable_quantity(db, recipe.name)
            spec = spec.with_backbone(next_backbone(db, recipe, current))
        given = with_copies_grouped(self._store, given, suited)
        spec = for_quantity(spec) if lab else spec
        spec = features.settle_spec(self._store, recipe.name, spec, current, given, geometry)
        described = training_set.describe(self._store, spec, [frame.id for frame in suited])
        rows_of = training_set.rows_taught(given, described)
        with self._store.read() as db:
            examples = _usable(db, recipe, list(rows_of))
        # What a person has put right in the gallery must be learned, not held out.
        corrected = {frame.id for frame in suited if _is_corrected(frame)}
        is_good_alone = len({one.label for one in examples}) == 1
        holdout = choose_holdout(examples, corrected.union(live.trained_on if live else ()))
        if is_good_alone and live is None:  # nothing to compare, and it estimates its own loss
            holdout = Holdout([], by_lot=False)
        held = set(holdout.examples)
        trained_on = [one for one in examples if one not in held]
        classes = {one.label for one in trained_on}
        rejects = [] if is_good_alone else _rejects(recipe, classes, is_first=current is None)
        pool = training_set.draw_pool(
            self._store, recipe.name, spec, geometry, self._settings.pool_size, seed=seed
        )
        by_label = {one.frame_id: None for one in sorted(trained_on, key=lambda one: one.label)}
        taught = [(one, rows) for one in trained_on for rows in rows_of[one]]
        model = fit_model(
            spec,
            [rows for _, rows in taught],
            [one.label for one, _ in taught],
            groups=[one.group for one, _ in taught],
            frames=training_set.pictures(self._store, evenly(list(by_label), MOST_FRAMES)),
            pool=pool,
            reject_classes=rejects,
            geometry=geometry,
        )
        measured: list[Example] = []
        if lab:
            usable = {one: rows_of[one] for one in examples}
            model, measured = learn_quantity(
                self._store, model, recipe.name, lab.name, usable, trained_on, pool
            )
        model = self._with_spots(model, trained_on, suited)
        if current:
            model = model.with_settings(sensitivity=current.sensitivity)
        comparison = compare(self._store, recipe.name, model, live, holdout)
        if comparison and held.intersection(measured):
            comparison["quantity"] = None
        message = _summary(labels, len(examples), trained_on, len(pool))
        if is_good_alone:
            message = f"Learned {len(trained_on)} {kind_of(trained_on)} of good product."
        elif not model.reject_classes:
            message += " It ejects no class, until the recipe names its reject classes."
        elif not recipe.reject_classes:
            guessed = ", ".join(model.reject_classes)
            message += f" The recipe named no reject classes, so going by the names: {guessed}."
        if len(taught) > len(trained_on):
            message += f" The labelled frames showed {len(taught)} objects."
        if not model.finds_spots:
            message += " It has too few good frames to look for foreign bodies."
        if lab:
            message += settle_quantity(self._store, recipe, lab, model)
        seen = {*by_label, *(one.frame_id for one in measured)}
        return _Trained(model, message, sorted(seen), comparison)

    def _for_limits(self, recipe: Row) -> _Trained:
        """A model that finds and measures objects. It is not told that any of them is good."""
        with self._store.read() as db:
            newest = training_set.unbiased_frames(db, recipe.name, Geometry(), SIZED_FRAMES)
            suited, geometry = training_set.alike(newest[::-1])
            spec, current = features.spec_and_model(db, recipe, suited)
        name = next((one for one in recipe.classes if one not in recipe.reject_classes), GOOD)
        given = [example_of(frame)._replace(label=name) for frame in suited]
        spec = features.settle_spec(self._store, recipe.name, spec, current, given, geometry)
        ids = [one.frame_id for one in given]
        rows_of = training_set.rows_taught(given, training_set.describe(self._store, spec, ids))
        taught = evenly([(one, rows) for one in rows_of for rows in rows_of[one]], SIZED_OBJECTS)
        if len(taught) < FEWEST_GOOD_ALONE:
            raise BeltgradeError(
                f"the frames show {len(taught)} objects, and limits with no labels need "
                f"{FEWEST_GOOD_ALONE}; let a belt collect more, or upload pictures"
            )
        model = fit_model(
            spec,
            [rows for _, rows in taught],
            [name] * len(taught),
            frames=training_set.pictures(self._store, evenly(ids, MOST_FRAMES)),
            reject_classes=[],
            geometry=geometry,
        )
        return _Trained(model, f"Learned to find and measure objects, from {len(taught)} of them.")

    def _with_spots(self, model: Model, examples: list[Example], labelled: list[Row]) -> Model:
        """Only so many pictures are read, and those that a person has put right come first."""
        frame_of, of_frame = {frame.id: frame for frame in labelled}, defaultdict(list)
        for one in examples:
            of_frame[one.frame_id].append(one)
        # One example stands for all of a frame's objects that have its label.
        examples = list({(one.frame_id, one.label, not one.box): one for one in examples}.values())
        chosen = []
        for is_reject, most in ((False, MOST_GOOD), (True, MOST_REJECTS)):
            side = [one for one in examples if (one.label in model.reject_classes) == is_reject]
            first = [one for one in side if _is_corrected(frame_of[one.frame_id])][-(most // 2) :]
            rest = [one for one in side if one not in first]
            chosen += first + features.of_every_class(rest, most - len(first))
        with training_set.picture_files(self._store, [one.frame_id for one in chosen]) as files:
            labels, groups = [one.label for one in chosen], [one.group for one in chosen]
            photos = [
                training_set.standing_for(file, one, of_frame[one.frame_id], frame_of[one.frame_id])
                for file, one in zip(files, chosen, strict=True)
            ]
            return learn_spots(model, photos, labels, groups)

    def _finish(self, training: Row, recipe: Row, trained: _Trained) -> None:
        """`recipe` is as it was at the start. The model follows any edit that was made since."""

        def as_asked(recipe: Row) -> bytes:
            # A recipe that has named none all along leaves a first model its guess.
            keeps = not (recipe.reject_classes or named)
            asked = ejection.conformed(trained.model, recipe)
            return model_bytes(asked.with_settings(trained.model.reject_classes if keeps else None))

        named, message = recipe.reject_classes, trained.message
        # Reading the file back is slow at this priority, so it must not hold up other writers.
        catalogue.parse(as_asked(recipe))
        with self._store.write() as db:
            preset, recipe = recipe.preset, get_recipe(db, training.recipe)
            model_id = catalogue.find_same(db, recipe.name, data := as_asked(recipe))
            if model_id is not None:
                message = f"Nothing has changed since model {model_id}."
            else:
                model_id = catalogue.add_candidate(
                    db,
                    recipe,
                    data,
                    actor=training.actor,
                    origin=training.cause,
                    trained_on=trained.frame_ids,
                    comparison=trained.comparison,
                    preset=preset,
                )
                row = catalogue.get_model(db, model_id)
                if not recipe.reject_classes:
                    adopt_settings(db, row, actor=training.actor)
                unlike = ejection.differences(row.summary, get_recipe(db, recipe.name))
                message += "".join(f" It {one.text}." for one in unlike)
            done = {"state": "done", "message": message, "finished_s": time.time()}
            this = trainings.update().where(trainings.c.id == training.id)
            db.execute(this.values(model_id=model_id, **done))
            clear_alarm(db, Kind.TRAINING_FAILED, recipe=recipe.name)
            waiting = frames.update().where(
                frames.c.recipe == recipe.name, frames.c.label.is_(None)
            )
            db.execute(waiting.values(queue_rank=None))  # the new model is unsure of other frames


def _is_corrected(frame: Row) -> bool:
    return bool(frame.reason == "rejected")


def _rejects(recipe: Row, classes: set[str], is_first: bool) -> list[str] | None:
    """None leaves it to the classes' names, which only a new recipe that names none may do."""
    rejects = [name for name in recipe.reject_classes if name in classes]
    if recipe.reject_classes and not rejects:
        raise BeltgradeError(
            f"the recipe ejects {recipe.reject_classes[0]!r}, which needs {FEWEST_LABELS} labelled "
            "frames that can be used; label some recent ones"
        )
    return rejects if rejects or not is_first else None


def _usable(db: Connection, recipe: Row, examples: list[Example]) -> list[Example]:
    counts: Counter[str | None] = Counter(one.label for one in examples)
    if shortage(db, recipe, counts):
        raise BeltgradeError(
            f"only {len(examples)} labelled frames can be used, as the others show no part or "
            "were taken with other camera settings; label some recent frames"
        )
    return [one for one in examples if counts[one.label] >= FEWEST_LABELS]


def _summary(labelled: int, usable: int, examples: list[Example], unlabelled: int) -> str:
    trained_on = len(examples)
    message = f"Trained on {trained_on} labelled and {unlabelled} unlabelled {kind_of(examples)}."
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
