"""Bringing a board to what its latest deployment says, and back again if that goes badly."""

import contextlib
import logging
import queue
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.model import Model
from beltgrade_edge.controls import Controls
from beltgrade_edge.link import signing
from beltgrade_edge.link.download import Download
from beltgrade_edge.link.holdings import Held, Holdings, Probation
from beltgrade_edge.link.orders import Chunk, Deployment, ModelFile
from beltgrade_edge.link.parcels import Draft, Parcel, Standing
from beltgrade_edge.link.records import Alarm, Comparison, RolloutRecord, RolloutState
from beltgrade_edge.link.rivalry import TIMED_FRAMES, Rivalry, over_budget
from beltgrade_edge.link.trial import trial_run
from beltgrade_edge.link.wire import sentence, sha256
from beltgrade_edge.records import GradedFrame

log = logging.getLogger(__name__)

TICK_S = 0.05
STALLED_S = 30.0
MAX_STARTS = 3
REFUSALS_A_MINUTE = 20
_STALLED = Alarm(
    code="model_download",
    text="A new model is not arriving whole, so the old one stays. Check the trainer and the link.",
)


class _Superseded(Exception):
    """A newer deployment came, or the board is stopping."""


class _Shadow(NamedTuple):
    deployment: Deployment
    model: str
    rivalry: Rivalry


class Updater:
    """All but `hear`, `frames` and `stop` belong to the one thread that calls `step`."""

    def __init__(
        self,
        board: str,
        key: Ed25519PublicKey,
        controls: Controls,
        holdings: Holdings,
        send: Callable[[Parcel], None],
        trial: Callable[[Path, Pixels, int, Callable[[], None], Model | None], float] = trial_run,
    ) -> None:
        self.frames: deque[GradedFrame] = deque(maxlen=32)
        self._board = board
        self._key = key
        self._controls = controls
        self._holdings = holdings
        self._send = send
        self._trial = trial
        self._inbox: queue.Queue[tuple[str, bytes]] = queue.Queue(64)
        self._stopping = False
        self._next: Deployment | None = None
        self._begun = 0  # the highest counter taken up since this start
        self._download: Download | None = None
        self._frame_ms: dict[str, float] = {}  # of the models that have had their trial run
        self._last_frame: GradedFrame | None = None
        self._shadow: _Shadow | None = None
        self._probation: Rivalry | None = None
        self._refused: deque[tuple[float, str]] = deque(maxlen=REFUSALS_A_MINUTE)
        self._standing: Standing | None = None

    def restore(self) -> None:
        """Put the models on disk back in force, before the first frame and with no network."""
        holdings = self._holdings
        if holdings.forgotten:
            # It would sort with the config's first model, which may be for another product.
            log.warning("the board is disarmed; check its recipe, then arm it again")
            self._controls.arm(False)
            holdings.change()
        # Counted before the model is loaded, since loading it may be what brings the board down.
        if (probation := holdings.index.probation) and probation.starts < MAX_STARTS:
            holdings.change(probation=probation.model_copy(update={"starts": probation.starts + 1}))
        elif probation:
            self._roll_back(f"the board stopped {MAX_STARTS} times in a row soon after starting")
        for recipe, held in holdings.index.recipes.items():
            try:
                self._install(recipe, held)
            except BeltgradeError as error:
                log.warning("the model deployed for %s cannot be used: %s", recipe, error)
                self._install(recipe, Held())
                holdings.change(recipes=holdings.index.recipes | {recipe: Held()}, applied=0)
        if holdings.index.probation:
            self._watch_probation(holdings.index.probation)
        self._tell_standing()

    def hear(self, kind: str, payload: bytes) -> None:
        with contextlib.suppress(queue.Full):  # the trainer repeats a deployment not taken up
            self._inbox.put_nowait((kind, payload))

    def stop(self) -> None:
        self._stopping = True

    def step(self) -> None:
        self._tick()
        if (deployment := self._next) is None:
            return
        self._next = None
        try:
            self._follow(deployment)
        except _Superseded:
            pass
        finally:
            self._download = None

    def _tick(self) -> None:
        with contextlib.suppress(queue.Empty):
            kind, payload = self._inbox.get(timeout=TICK_S)
            if kind == Deployment.kind:
                self._consider(payload)
            elif kind == Chunk.kind and self._download:
                with contextlib.suppress(BeltgradeError):  # it will be asked for again
                    self._download.take(Chunk.decode(payload, self._board), time.monotonic())
        self._watch([self.frames.popleft() for _ in range(len(self.frames))])
        self._tell_standing()

    def _wait(self, file: ModelFile) -> None:
        """A download or a trial goes on if the newer deployment would only begin it again."""
        self._tick()
        if self._stopping or (self._next and file != self._first_need(self._next)):
            raise _Superseded

    def _first_need(self, deployment: Deployment) -> ModelFile | None:
        """A change to what sorts, such as a rollback, must not wait for a shadow."""
        recipe = deployment.recipe
        switches = deployment.switch and not self._is_running(recipe)
        in_force = self._held(recipe) == Held.of(deployment) and not switches
        return deployment.shadow if in_force else deployment.model

    def _give_way(self) -> None:
        if self._next:
            raise _Superseded

    def _consider(self, payload: bytes) -> None:
        highest = max(self._holdings.index.counter, self._begun)
        try:
            deployment = signing.verify(Deployment, payload, self._board, self._key)
            if deployment.counter < highest:
                raise BeltgradeError(
                    f"deployment {deployment.counter} was replayed; this board is at {highest}"
                )
        except BeltgradeError as error:
            # A retained message comes again at each reconnection, and junk may come in floods.
            now_s, digest, refused = time.monotonic(), sha256(payload), self._refused
            flood = len(refused) == refused.maxlen and now_s - refused[0][0] < 60
            if not flood and all(digest != known for _, known in refused):
                refused.append((now_s, digest))
                self._report(None, None, "refused", str(error))
            return
        # The same counter is taken up once after each start, to finish what a restart cut short.
        if deployment.counter > self._begun:
            self._begun, self._next = deployment.counter, deployment

    def _follow(self, deployment: Deployment) -> None:
        counter, wanted = deployment.counter, Held.of(deployment)
        self._shadow = None
        if counter > self._holdings.index.counter:
            self._holdings.change(counter=counter)
        try:
            if counter > self._holdings.index.applied:
                self._apply(deployment, wanted)
            elif not deployment.shadow and self._held(deployment.recipe) == wanted:
                self._report_in_force(deployment)  # the restart may have swallowed the first report
        except (BeltgradeError, OSError) as error:
            self._report(counter, wanted.sha256, "refused", str(error))
            return
        if deployment.shadow:
            try:
                self._begin_shadow(deployment, deployment.shadow)
            except (BeltgradeError, OSError) as error:
                self._report(counter, deployment.shadow.sha256, "shadow_failed", str(error))

    def _apply(self, deployment: Deployment, wanted: Held) -> None:
        recipe, holdings = deployment.recipe, self._holdings
        running = self._is_running(recipe) and self._controls.settings.model_id == wanted.sha256
        new = wanted.model if wanted.model != self._held(recipe).model and not running else None
        if wanted.model:
            # A rollback goes to a model that has run here, and cannot wait for a trial.
            ran_here = not deployment.probation and holdings.read(wanted.model) is not None
            self._fetch(wanted.model)
            if new and not ran_here:
                self._try(new)
        # Read only now: a probation may have ended while the model was on its way.
        held, probation = self._held(recipe), holdings.index.probation
        changed = wanted != held or recipe not in self._controls.recipe_names
        if changed:
            self._install(recipe, wanted)
        on_probation = probation if probation and probation.recipe == recipe else None
        if new and deployment.probation:
            probation = Probation(
                counter=deployment.counter,
                recipe=recipe,
                previous=on_probation.previous if on_probation else held,
                guard=deployment.guard,
            )
        elif on_probation and not (wanted.model and deployment.probation):
            probation = None
        elif on_probation and not deployment.shadow:
            renewed = {"counter": deployment.counter, "guard": deployment.guard}
            probation = on_probation.model_copy(update=renewed)
        recipes = holdings.index.recipes | {recipe: wanted}
        if probation != holdings.index.probation:
            self._begin_probation(probation, recipes=recipes, applied=deployment.counter)
        else:
            holdings.change(recipes=recipes, applied=deployment.counter)
        if deployment.switch and self._controls.settings.recipe != recipe:
            self._controls.select_recipe(recipe)
        if wanted.sensitivity not in (None, held.sensitivity) and self._is_running(recipe):
            assert wanted.sensitivity is not None
            self._controls.set_sensitivity(wanted.sensitivity)  # over an operator's earlier one
        if changed or not deployment.shadow:
            self._report_in_force(deployment)

    def _fetch(self, file: ModelFile) -> None:
        if self._holdings.read(file) is not None:
            return
        download = self._download = Download(self._board, file, time.monotonic())
        while (data := download.result()) is None:
            if request := download.request(time.monotonic()):
                self._send(request)
            self._wait(file)
        self._download = None
        self._holdings.add(file, data)
        self._give_way()

    def _try(self, file: ModelFile) -> float:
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
        path, wait = self._holdings.path(file), partial(self._wait, file)
        frame_ms = self._trial(path, tiles, view.config.threads, wait, self._controls.model)
        if overrun := over_budget(frame_ms, view.budget_ms):
            raise BeltgradeError(overrun)
        self._frame_ms[file.sha256] = frame_ms
        self._give_way()
        return frame_ms

    def _begin_shadow(self, deployment: Deployment, file: ModelFile) -> None:
        self._fetch(file)
        frame_ms = self._try(file)
        model = self._holdings.load(Held(model=file, reject_classes=deployment.reject_classes))
        assert model is not None
        view = self._controls.view
        view.check_model(model, self._controls.calibration.correction)
        rivalry = Rivalry(
            self._as_rival(model, deployment.recipe), deployment.guard, view.budget_ms, frame_ms
        )
        self._shadow = _Shadow(deployment, file.sha256, rivalry)
        self._report(deployment.counter, file.sha256, "shadowing")

    def _begin_probation(self, probation: Probation | None, **changes: object) -> None:
        self._holdings.change(probation=probation, **changes)
        self._probation = None
        if probation:
            self._watch_probation(probation)

    def _watch_probation(self, probation: Probation) -> None:
        rival = None
        with contextlib.suppress(BeltgradeError):  # then only the time budget is watched
            rival = self._holdings.load(probation.previous)
            rival = rival and self._as_rival(rival, probation.recipe)
        rival = rival or self._controls.configured_model(probation.recipe)
        self._probation = Rivalry(rival, probation.guard, self._controls.view.budget_ms)

    def _as_rival(self, model: Model, recipe: str) -> Model:
        """The board's config may name other reject classes than the model does."""
        table = self._controls.view.config.all_recipes.get(recipe)
        return model.with_settings(reject_classes=table.reject if table else None)

    def _watch(self, frames: list[GradedFrame]) -> None:
        setup = self._controls.setup
        self._last_frame = frames[-1] if frames else self._last_frame
        frames = [frame for frame in frames if frame.settings == setup.settings]
        probation = self._holdings.index.probation
        if self._probation and probation and setup.model and self._is_running(probation.recipe):
            self._probation.see(frames, setup.model)
            if objection := self._probation.objection:
                self._roll_back(objection)
            elif self._probation.finished:
                comparison = self._probation.comparison
                self._begin_probation(None)
                self._report(
                    probation.counter, setup.settings.model_id, "confirmed", "", comparison
                )
            elif probation.starts and self._probation.frames >= TIMED_FRAMES:
                self._holdings.change(probation=probation.model_copy(update={"starts": 0}))
        if self._shadow and self._is_running(self._shadow.deployment.recipe):
            deployment, model, rivalry = self._shadow
            seen = rivalry.frames
            if setup.model:
                rivalry.see(frames, setup.model)
            if (objection := rivalry.objection) or rivalry.finished or not setup.model:
                self._shadow = None
                state: RolloutState = "shadow_failed" if objection else "shadow_passed"
                self._report(deployment.counter, model, state, objection or "", rivalry.comparison)
            elif seen < TIMED_FRAMES <= rivalry.frames:
                # Many belts' first few frames can add up to a whole trial.
                self._report(deployment.counter, model, "shadowing", "", rivalry.comparison)

    def _roll_back(self, reason: str) -> None:
        probation = self._holdings.index.probation
        assert probation is not None
        comparison = self._probation.comparison if self._probation else None
        recipe, previous = probation.recipe, probation.previous
        failed = self._held(recipe).sha256
        try:
            self._install(recipe, previous)
        except BeltgradeError as error:
            reason, previous = f"{reason}; the model before it cannot be used: {error}", Held()
            self._install(recipe, previous)
        self._begin_probation(None, recipes=self._holdings.index.recipes | {recipe: previous})
        self._report(probation.counter, failed, "rolled_back", reason, comparison)

    def _install(self, recipe: str, held: Held) -> None:
        self._controls.install(recipe, self._holdings.load(held), held.sha256)

    def _held(self, recipe: str) -> Held:
        return self._holdings.index.recipes.get(recipe, Held())

    def _is_running(self, recipe: str) -> bool:
        return self._controls.settings.recipe == recipe

    def _report_in_force(self, deployment: Deployment) -> None:
        model, probation = self._held(deployment.recipe).sha256, self._holdings.index.probation
        self._report(deployment.counter, model, "adopted")
        if not (probation and probation.recipe == deployment.recipe):
            self._report(deployment.counter, model, "confirmed")

    def _report(
        self,
        counter: int | None,
        model: str | None,
        state: RolloutState,
        reason: str = "",
        comparison: Comparison | None = None,
    ) -> None:
        level = logging.WARNING if reason else logging.INFO
        log.log(level, "deployment %s: %s%s", counter or "?", state, reason and f": {reason}")
        fields = {"counter": counter, "model": model, "state": state, "comparison": comparison}
        self._send(Draft(RolloutRecord, {**fields, "reason": sentence(reason)}))

    def _tell_standing(self) -> None:
        stalled = self._download and time.monotonic() - self._download.progress_s > STALLED_S
        standing = Standing(
            counter=self._holdings.index.counter,
            shadow=self._shadow.model if self._shadow else None,
            recipes=tuple(self._controls.recipe_names),
            alarm=_STALLED if stalled else None,
        )
        if standing != self._standing:
            self._standing = standing
            self._send(standing)
