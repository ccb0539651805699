"""The demo's steps: a few labels, a first model, and a better one from the belts' own vectors."""

import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from sqlalchemy import func, select

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_hil.demo import scattered_belt
from beltgrade_hil.demo.scoreboard import Scoreboard, balanced_error
from beltgrade_hil.fleet.belts import (
    MM_PER_PX,
    RECIPE,
    RELAXED_LIMITS,
    FleetBelt,
    board_table,
    camera,
    running,
)
from beltgrade_hil.fleet.lost_records import records_lost
from beltgrade_hil.fleet.site import train, upload_frames
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.simulator.belt import Belt, BeltSpec
from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.fleet import catalogue, control, recipes
from beltgrade_trainer.labels import uploads
from beltgrade_trainer.rollout import decisions
from beltgrade_trainer.service import Service
from beltgrade_trainer.settings import TrainerSettings, Training, Web
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import rollouts, vectors

ACTOR = "demo"
# So few rejects that nearly any draw leaves room to improve. Spots are learned from the good.
GOOD_LABELS, REJECT_LABELS, LABELS_SEED = 25, 4, 0
LABELS = GOOD_LABELS + REJECT_LABELS
CHECK_EACH, CHECK_SEED = 60, 99
WIDTH_PX, HEIGHT_PX = 1024, 128
CAMERA = camera((WIDTH_PX, HEIGHT_PX), fps=30)
# Rejects that are only a little worse than good rice, so that a few labels leave room to learn.
PRODUCT = {
    "lot_frames": 12,
    "products": {
        "good": {"weight": 2},
        "reject": {"weight": 1, "broken": 0.11, "discoloured": 0.015},
    },
}
FOREIGN_BODIES = {"per_m": 0.3, "size": [0.015, 0.03]}  # one in about four seconds on each belt
POOL_VECTORS = 300
FLEET_VECTORS_PER_S = 60  # far above a real fleet's rate, so that nobody waits for the pool
POOL_SHARE = 0.3  # of a short run, after which training starts with what there is
MOST_TIME_FACTOR = (
    2  # on a busy machine, a run may last this many times as long to finish its update
)
TRIAL_FRAMES = 30
POLL_S = 0.1
PROGRESS_S = 15.0


class _Stopped(Exception):
    """The time is up, or someone pressed Ctrl-C."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@cache
def _labelled_frames(seed: int, good: int, rejects: int) -> tuple[list[Pixels], list[str]]:
    """Frames of known product that never pass along a belt."""
    size = {"width_px": WIDTH_PX, "height_px": HEIGHT_PX, "mm_per_px": MM_PER_PX}
    belt = Belt(BeltSpec.model_validate({**PRODUCT, **size, "seed": seed}))
    frames = [*belt.samples("good", good), *belt.samples("reject", rejects)]
    return frames, ["good"] * good + ["reject"] * rejects


def _in_background(job: Callable[[], bytes]) -> Future[bytes]:
    """Unlike an executor's thread, this one does not hold up Ctrl-C."""
    future: Future[bytes] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except Exception as error:  # noqa: BLE001 - raised again by `result`
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class DemoSession:
    def __init__(
        self, folder: Path, belts: int, seconds: float | None, stop: threading.Event
    ) -> None:
        self._folder = folder
        self._count = belts
        self._bulk_count = belts - (belts >= scattered_belt.NUMBER)
        self._seconds = math.inf if seconds is None else seconds
        self._limit_s = MOST_TIME_FACTOR * self._seconds
        self._stop = stop
        self._belts: list[FleetBelt] = []
        self._without_lot: list[FleetBelt] = []
        self._scoreboard: Scoreboard | None = None
        self._start_s = math.inf

    def run(self, port: int, on_link: Callable[[str], None]) -> dict[str, Any] | None:
        """Returns the results, or None if it was stopped before the belts ran."""
        settings = TrainerSettings(
            folder=self._folder / "trainer",
            embedded_broker_port=0,
            web=Web(port=port),
            training=Training(quiet_s=10),
        )
        with Service(settings) as service:
            self._store, scattered = service.store, self._bulk_count < self._count
            try:
                grains = _in_background(scattered_belt.model) if scattered else None
                first_id = self._first_model()
                self._set_up_belts(service, first_id, self._grain_model(grains) if grains else None)
            except _Stopped:
                return None
            with running(self._belts):
                self._start_s, start_ns = time.monotonic(), time.monotonic_ns()
                self._scoreboard = scoreboard = Scoreboard(self._belts, start_ns)
                on_link(Accounts(service.store).sign_in_link(ACTOR, service.url))
                try:
                    self._improve(first_id, scoreboard)
                    self._limit_s = self._seconds
                    self._keep_sorting(scoreboard)
                except _Stopped:
                    end_ns = time.monotonic_ns()
                say("Stopping.")
            return scoreboard.results(end_ns) | {"records_lost": self._records_lost()}

    def _first_model(self) -> int:
        say(f"Training a first model on {LABELS} labelled frames. On a new machine this")
        say("also compiles the kernels, which takes up to a minute, once.")
        with self._store.write() as db:
            recipes.create_recipe(
                db, RECIPE, actor=ACTOR, classes=["good", "reject"], reject_classes=["reject"]
            )
            recipes.change_recipe(db, RECIPE, actor=ACTOR, trial_frames=TRIAL_FRAMES)
        frames, labels = _labelled_frames(LABELS_SEED, GOOD_LABELS, REJECT_LABELS)
        upload_frames(self._store, frames, labels, actor=ACTOR)
        model_id = train(self._store, ACTOR, self._pause)
        self._roll_out(model_id)
        return model_id

    def _grain_model(self, training: Future[bytes]) -> bytes:
        say(f"Training belt-{scattered_belt.NUMBER}'s model on handfuls of single grains.")
        while not training.done():
            self._pause()
        model = training.result()
        self._roll_out(uploads.add_model(self._store, scattered_belt.RECIPE, model, actor=ACTOR))
        return model

    def _set_up_belts(self, service: Service, model_id: int, grain_model: bytes | None) -> None:
        with self._store.read() as db:
            bulk_model = catalogue.model_data(db, model_id)
        say(f"Starting {self._count} simulated belt{'s' * (self._count > 1)}.")
        broker, key_file = service.broker.broker, service.public_key_file
        for number in range(1, self._count + 1):
            own = {
                "simulator": {
                    "belt": {**PRODUCT, "seed": number, "foreign_bodies": FOREIGN_BODIES}
                },
                "fleet": {
                    "vectors_per_minute": 60 * FLEET_VECTORS_PER_S / self._bulk_count,
                    "frames_per_hour": 1200,
                },
            }
            table, model = board_table(RELAXED_LIMITS, CAMERA, own), bulk_model
            if grain_model and number == scattered_belt.NUMBER:
                table, model = scattered_belt.table(), grain_model
            folder = self._folder / f"belt-{number}"
            self._belts.append(FleetBelt(folder, table, model, broker, key_file))
        self._without_lot = list(self._belts)

    def _improve(self, first_id: int, scoreboard: Scoreboard) -> None:
        self._progress("The belts are sorting, and sending the trainer unlabelled vectors.")
        live_error, wanted = self._test_error(first_id), POOL_VECTORS
        while True:
            pool = self._gather(wanted)
            self._progress(f"Training again: the same {LABELS} labels, and {pool} vectors.")
            model_id = train(self._store, ACTOR, self._pause)
            error = self._test_error(model_id)
            scores = f"On known product it errs on {error:.1%}, against {live_error:.1%}"
            if model_id != first_id and (error < live_error or not error):
                break
            self._progress(f"{scores}. That is no better, so it is not approved.")
            wanted = round(1.5 * pool)
        self._progress(f"{scores}. Approving it, as a person would.")
        rollout = self._roll_out(model_id)
        if rollout.stage == "done":
            while scoreboard.model_updates < self._bulk_count:  # until each has sorted with it
                self._pause()
            self._progress(f"Model {model_id} is live on every belt of {RECIPE}.")
        else:
            self._progress(f"The rollout was {rollout.stage}: {rollout.message}")

    def _gather(self, wanted: int) -> int:
        """Wait for so many vectors, and return how many there are."""
        while True:
            self._pause()
            self._without_lot = [belt for belt in self._without_lot if not self._start_lot(belt)]
            with self._store.read() as db:
                pool = db.scalar(select(func.count()).where(vectors.c.recipe == RECIPE)) or 0
            if pool >= wanted or (pool and self._elapsed_s >= POOL_SHARE * self._seconds):
                return pool

    def _test_error(self, model_id: int) -> float:
        """The check that stands in for a person's judgement. Nothing is trained on these frames."""
        with self._store.read() as db:
            model = catalogue.parse(catalogue.model_data(db, model_id))
        frames, labels = _labelled_frames(CHECK_SEED, CHECK_EACH, CHECK_EACH)
        return fmean(model.grade(f).label != label for f, label in zip(frames, labels, strict=True))

    def _start_lot(self, belt: FleetBelt) -> bool:
        """Give the dashboard's lot report something to show."""
        try:
            with self._store.write() as db:
                control.set_lot(db, belt.name, f"L-{self._belts.index(belt) + 101}", actor=ACTOR)
        except BeltgradeError:
            return False  # the trainer has not heard from it yet
        return True

    def _roll_out(self, model_id: int) -> Row:
        with self._store.write() as db:
            # Correcting the first model's mistakes may well move the reject rate.
            rollout_id = decisions.approve(db, model_id, actor=ACTOR, accept_rate_change=True)
        stage = None
        while True:
            with self._store.read() as db:
                rollout = find(db, rollouts, rollout_id)
            if rollout.stage not in decisions.UNDER_WAY:
                return rollout
            if self._belts and rollout.stage != stage:
                stage = rollout.stage
                message = {
                    "shadow": "Signed, sent, and running in shadow beside the live model.",
                    "one belt": f"Sorting on {rollout.first_board}, on probation.",
                    "all": "Going to every belt.",
                }
                self._progress(message[stage])
            self._pause()

    def _keep_sorting(self, scoreboard: Scoreboard) -> None:
        if self._seconds == math.inf:
            self._progress(
                "Sorting until Ctrl-C. Label some frames in the dashboard to train again."
            )
        while True:
            due_s = self._elapsed_s + PROGRESS_S
            while self._elapsed_s < due_s:
                self._pause()
            errors = [f"{balanced_error(counts):.1%}" for counts in scoreboard.verdicts.values()]
            self._progress(f"{scoreboard.frames:,} frames; error by model: {' -> '.join(errors)}")

    def _pause(self) -> None:
        if self._stop.wait(POLL_S) or self._elapsed_s >= self._limit_s:
            raise _Stopped
        if self._scoreboard:
            caught = self._scoreboard.foreign_bodies
            before = len(caught)
            self._scoreboard.update()
            if caught and not before:
                self._progress(f"A foreign body, which no label ever showed: {caught[0]}.")
            for belt in self._belts:
                if not belt.running:
                    raise BeltgradeError(f"{belt.name} stopped: {''.join(belt.log[-1:]).strip()}")

    def _records_lost(self) -> int:
        with suppress(TimeoutError):  # the last few may be on their way to the store
            wait_for(lambda: not records_lost(self._store, self._belts), limit_s=3)
        return records_lost(self._store, self._belts)

    @property
    def _elapsed_s(self) -> float:
        return time.monotonic() - self._start_s

    def _progress(self, message: str) -> None:
        say(f"{self._elapsed_s:6.1f} s  {message}")
