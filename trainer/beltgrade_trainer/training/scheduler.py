"""Handing the worker process whatever is due."""

import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import URL, Connection, func, select

from beltgrade_trainer.labels.labelling import UNLABELLED
from beltgrade_trainer.runtime.worker import Worker, WorkerDied
from beltgrade_trainer.settings import TrainerSettings, Training
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import frames, labels, models, recipes, trainings
from beltgrade_trainer.training import queue
from beltgrade_trainer.training.queue import Compare, Job, Rank, Train, fail

NICENESS = 10  # ingest comes first
LABEL_CHECK_S, DRIFT_CHECK_S, RANKING_S = 1.0, 30.0, 10.0


class Scheduler:
    def __init__(self, store: Store, settings: TrainerSettings) -> None:
        self._store, self._settings = store, settings.training
        build = partial(_build_worker, settings.database_url, settings.training)
        self._worker: Worker[Job, None] = Worker("training", build, NICENESS)
        self._next_s: dict[str, float] = {}
        self._compared: set[Compare] = set()
        self._stopping = False
        with store.write() as db:
            interrupted = trainings.update().where(trainings.c.state == "running")
            db.execute(interrupted.values(state="waiting"))

    def step(self) -> None:
        """Do whatever is due. This takes as long as a training does."""
        if self._is_time("labels", LABEL_CHECK_S):
            with self._store.write() as db:
                queue.queue_for_new_labels(db, self._settings)
        if self._is_time("drift", DRIFT_CHECK_S):
            with self._store.read() as db:
                drifting = queue.find_drift(db, self._settings)
            for recipe, finding in drifting.items():
                with self._store.write() as db:
                    queue.queue_for_drift(db, recipe, finding)
        with self._store.read() as db:
            waiting = select(trainings.c.recipe, trainings.c.id).where(
                trainings.c.state == "waiting"
            )
            job = db.execute(waiting.order_by(trainings.c.id).limit(1)).first()
            unranked = _with_unranked_frames(db) if self._is_time("ranking", RANKING_S) else []
            uploads = _uploaded_candidates(db)
        for upload in uploads - self._compared:
            self._run(upload)
        self._compared = uploads
        if job:
            self._run(Train(*job))
        for recipe in unranked:
            self._run(Rank(recipe))
            self._next_s["ranking"] = time.monotonic() + RANKING_S

    def close(self) -> None:
        self._stopping = True
        self._worker.close()

    def _run(self, job: Job) -> None:
        try:
            self._worker(job)
        except WorkerDied as error:
            # One cut short by a shutdown starts again with `serve`.
            if isinstance(job, Train) and not self._stopping:
                with self._store.write() as db:
                    fail(db, job, f"{error}; read the log, and check that there is memory to spare")

    def _is_time(self, task: str, every_s: float) -> bool:
        if time.monotonic() < self._next_s.get(task, 0):
            return False
        self._next_s[task] = time.monotonic() + every_s
        return True


def _uploaded_candidates(db: Connection) -> set[Compare]:
    last_label = select(func.max(labels.c.id)).where(labels.c.recipe == recipes.c.name)
    waiting = (
        select(models.c.id, recipes.c.live_model_id, last_label.scalar_subquery())
        .join(recipes, recipes.c.name == models.c.recipe)
        .where(models.c.origin == "file", models.c.state == "candidate")
    )
    jobs = (Compare(*row) for row in db.execute(waiting))
    return {job for job in jobs if job.last_label_id}


def _with_unranked_frames(db: Connection) -> list[str]:
    unranked = select(frames.c.id).where(
        frames.c.recipe == recipes.c.name,
        UNLABELLED,
        frames.c.queue_rank.is_(None),
    )
    return list(db.scalars(select(recipes.c.name).where(unranked.exists())))


def _build_worker(url: str | URL, settings: Training) -> Callable[[Job], None]:
    # Imported here, in the worker, so that `serve` itself never loads the learners.
    from beltgrade_trainer.training.jobs import Jobs

    return Jobs(Store(url, if_empty="refuse"), settings)
