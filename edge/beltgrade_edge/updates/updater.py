"""Following deployments: checking each, fetching its models, and giving them a trial run."""

import contextlib
import logging
import queue
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.model.grading import Model
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.outbox.process_messages import ProcessMessage
from beltgrade_edge.updates.download import Download
from beltgrade_edge.updates.model_comparison import over_budget
from beltgrade_edge.updates.model_store import Deployed, ModelStore
from beltgrade_edge.updates.supervisor import Supervisor
from beltgrade_edge.updates.trial import trial_run
from beltgrade_edge.vision.observer import GradedFrame
from beltgrade_protocol import signing
from beltgrade_protocol.orders import Chunk, Deployment, ModelFile
from beltgrade_protocol.records import Alarm
from beltgrade_protocol.wire import name, sha256

log = logging.getLogger(__name__)

TICK_S = 0.05
RECOVER_EVERY_S = 60.0
STALLED_S = 30.0
REFUSALS_A_MINUTE = 20
_STALLED = Alarm(
    code="model_download",
    text="A model is not arriving whole, so nothing has changed. Check the trainer and the link.",
)


class _Superseded(Exception):
    """A newer deployment came, or the board is stopping."""


class Updater:
    """All but `receive`, `frames`, `status` and `stop` belong to the thread that calls `step`."""

    def __init__(
        self,
        board: str,
        key: Ed25519PublicKey,
        controls: Controls,
        store: ModelStore,
        send: Callable[[ProcessMessage], None],
        trial: Callable[[Path, Pixels, int, Callable[[], None], Model | None], float] = trial_run,
    ) -> None:
        self.frames: deque[GradedFrame] = deque(maxlen=32)
        self.status: dict[str, Any] = {}  # its fields of the board's status; replaced whole
        self._board = board
        self._key = key
        self._controls = controls
        self._store = store
        self._send = send
        self._trial = trial
        self._inbox: queue.Queue[tuple[str, bytes]] = queue.Queue(64)
        self._stopping = False
        self._next: Deployment | None = None
        self._begun = 0  # the highest counter taken up since this start
        self._recover_s = 0.0  # when missing models are next fetched
        self._download: Download | None = None
        self._frame_ms: dict[str, float] = {}  # of the models that have had their trial run
        self._last_frame: GradedFrame | None = None
        self._supervisor = Supervisor(controls, store, send)
        self._refused: deque[tuple[float, str]] = deque(maxlen=REFUSALS_A_MINUTE)

    def restore(self) -> None:
        self._supervisor.restore()
        self._update_status()

    def receive(self, kind: str, payload: bytes) -> None:
        with contextlib.suppress(queue.Full):  # the trainer repeats a deployment not taken up
            self._inbox.put_nowait((kind, payload))

    def stop(self) -> None:
        self._stopping = True

    def step(self) -> None:
        self._tick()
        deployment, self._next = self._next, None
        try:
            if deployment:
                self._follow(deployment)
            elif time.monotonic() >= self._recover_s:
                self._recover()
        except _Superseded:
            pass
        finally:
            self._download = None

    def _tick(self) -> None:
        with contextlib.suppress(queue.Empty):
            kind, payload = self._inbox.get(timeout=TICK_S)
            if kind == Deployment.kind:
                self._check_deployment(payload)
            elif kind == Chunk.kind and self._download:
                with contextlib.suppress(BeltgradeError):  # it will be asked for again
                    self._download.take(Chunk.decode(payload, self._board), time.monotonic())
        frames = [self.frames.popleft() for _ in range(len(self.frames))]
        self._last_frame = frames[-1] if frames else self._last_frame
        self._supervisor.watch(frames)
        self._update_status()

    def _wait(self, file: ModelFile) -> None:
        """A download or a trial goes on if the newer deployment would only begin it again."""
        self._tick()
        if self._stopping or (self._next and file != self._first_model_needed(self._next)):
            raise _Superseded

    def _first_model_needed(self, deployment: Deployment) -> ModelFile | None:
        """A change to what sorts, such as a rollback, must not wait for a shadow."""
        recipe = deployment.recipe
        switches = deployment.switch and not self._supervisor.is_running(recipe)
        in_force = self._store.deployed(recipe) == Deployed.of(deployment) and not switches
        lost = recipe in self._supervisor.missing
        return deployment.shadow if in_force and not lost else deployment.model

    def _stop_if_superseded(self) -> None:
        if self._next:
            raise _Superseded

    def _check_deployment(self, payload: bytes) -> None:
        highest = max(self._store.index.counter, self._begun)
        try:
            deployment = signing.verify(Deployment, payload, self._board, self._key)
            if deployment.counter < highest:
                raise BeltgradeError(
                    f"deployment {deployment.counter} was replayed; this board is at {highest}"
                )
        except BeltgradeError as error:
            # A retained message comes again at each reconnection, and bad ones may be many.
            now_s, digest, refused = time.monotonic(), sha256(payload), self._refused
            too_many = len(refused) == refused.maxlen and now_s - refused[0][0] < 60
            if not too_many and all(digest != known for _, known in refused):
                refused.append((now_s, digest))
                self._supervisor.report(None, None, "refused", str(error))
            return
        # The same counter is taken up once after each start, to finish what a restart cut short.
        if deployment.counter > self._begun:
            self._begun, self._next = deployment.counter, deployment

    def _follow(self, deployment: Deployment) -> None:
        counter, wanted = deployment.counter, Deployed.of(deployment)
        store, supervisor = self._store, self._supervisor
        supervisor.shadow = None
        if counter > store.index.counter:
            store.change(counter=counter)
        try:
            if counter > store.index.applied:
                self._apply(deployment)
            elif store.deployed(deployment.recipe) == wanted:
                if deployment.recipe in supervisor.missing:
                    self._fetch_again(deployment.recipe)
                if not deployment.shadow:
                    supervisor.report_in_force(deployment)  # a restart may have lost the first
        except (BeltgradeError, OSError) as error:
            supervisor.report(counter, wanted.sha256, "refused", str(error))
            return
        if file := deployment.shadow:
            try:
                self._fetch(file)
                supervisor.begin_shadow(deployment, file, self._run_trial(file))
            except (BeltgradeError, OSError) as error:
                supervisor.report(counter, file.sha256, "shadow_failed", str(error))

    def _apply(self, deployment: Deployment) -> None:
        new, settings = False, self._controls.settings
        if file := deployment.model:
            running = (settings.recipe, settings.model) == (deployment.recipe, file.sha256)
            new = not running and file != self._store.deployed(deployment.recipe).model
            # A rollback goes to a model that has run here, and cannot wait for a trial.
            ran_here = not deployment.probation and file.sha256 in self._store.index.replaced
            self._fetch(file)
            if new and not ran_here:
                self._run_trial(file)
        self._supervisor.adopt(deployment, new)

    def _recover(self) -> None:
        """Fetch the deployed models that are missing or damaged, the running recipe's first."""
        if not (missing := self._supervisor.missing):
            return
        for recipe in sorted(missing, key=self._supervisor.is_running, reverse=True):
            try:
                self._fetch_again(recipe)
            except (BeltgradeError, OSError) as error:
                log.warning("the model for %s is still missing: %s", recipe, error)
        self._recover_s = time.monotonic() + RECOVER_EVERY_S

    def _fetch_again(self, recipe: str) -> None:
        if file := self._supervisor.missing.get(recipe):
            self._fetch(file)
        # A probation may have ended meanwhile, so the index is read again.
        if problem := self._supervisor.put_in_force(recipe, self._store.deployed(recipe)):
            raise BeltgradeError(problem)

    def _fetch(self, file: ModelFile) -> None:
        if self._store.read(file) is not None:
            return
        download = self._download = Download(self._board, file, time.monotonic())
        while (data := download.result()) is None:
            if request := download.request(time.monotonic()):
                self._send(request)
            self._wait(file)
        self._download = None
        self._store.add(file, data)
        self._stop_if_superseded()

    def _run_trial(self, file: ModelFile) -> float:
        """Returns the ms that the model takes for a frame."""
        if file.sha256 in self._frame_ms:
            return self._frame_ms[file.sha256]
        view = self._controls.view
        tiles: Pixels
        if self._last_frame:
            tiles = np.stack([tile.pixels for tile in self._last_frame.tiles])
        else:
            shape = (view.lanes, *view.tile_size_px, *view.shape[2:])
            tiles = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        path, wait = self._store.path(file), partial(self._wait, file)
        frame_ms = self._trial(path, tiles, view.config.threads, wait, self._controls.model)
        if overrun := over_budget(frame_ms, view.budget_ms):
            raise BeltgradeError(overrun)
        self._frame_ms[file.sha256] = frame_ms
        self._stop_if_superseded()
        return frame_ms

    def _update_status(self) -> None:
        stalled = self._download and time.monotonic() - self._download.progress_s > STALLED_S
        self.status = {
            "counter": self._store.index.counter,
            "shadow": shadow.model if (shadow := self._supervisor.shadow) else None,
            "recipes": tuple(map(name, self._controls.recipe_names)),
            "models": {
                name(recipe): deployed.sha256
                for recipe, deployed in self._store.index.recipes.items()
                if deployed.sha256
            },
            "alarms": [_STALLED] if stalled else [],
        }
