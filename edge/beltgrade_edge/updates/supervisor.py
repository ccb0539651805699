"""The deployed models at work: in force, in shadow or on probation, and going back from one."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from beltgrade.errors import BeltgradeError
from beltgrade.model.grading import Model
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.outbox.process_messages import Draft, ProcessMessage
from beltgrade_edge.updates.model_comparison import TIMED_FRAMES, ModelComparison
from beltgrade_edge.updates.model_store import Deployed, ModelStore, Probation
from beltgrade_edge.vision.observer import GradedFrame
from beltgrade_protocol.orders import Deployment, ModelFile
from beltgrade_protocol.records import Comparison, RolloutRecord, RolloutState
from beltgrade_protocol.wire import sentence

log = logging.getLogger(__name__)

MAX_STARTS = 3


class _Shadow(NamedTuple):
    deployment: Deployment
    model: str
    comparison: ModelComparison


class Supervisor:
    """It is given only models that are on disk and have passed their trial run."""

    def __init__(
        self, controls: Controls, store: ModelStore, send: Callable[[ProcessMessage], None]
    ) -> None:
        self._controls, self._store, self._send = controls, store, send
        self._probation: ModelComparison | None = None
        self.shadow: _Shadow | None = None

    def restore(self) -> None:
        """Put the models on disk back in force, before the first frame and with no network."""
        store = self._store
        if store.index_lost:
            # It would sort with the config's first model, which may be for another product.
            log.warning("the board is disarmed; check its recipe, then arm it again")
            self._controls.arm(False)
            store.change()
        # Counted before the model is loaded, since loading it may be what brings the board down.
        if (probation := store.index.probation) and probation.starts < MAX_STARTS:
            store.change(probation=probation.model_copy(update={"starts": probation.starts + 1}))
        elif probation:
            self._roll_back(f"the board stopped {MAX_STARTS} times in a row soon after starting")
        for recipe, deployed in store.index.recipes.items():
            self.put_in_force(recipe, deployed)
        self._watch_probation()

    def put_in_force(self, recipe: str, deployed: Deployed) -> str | None:
        """Returns why the model cannot be used, if so. No other model takes its place."""
        try:
            self._install(recipe, deployed)
        except BeltgradeError as error:
            log.warning("the model deployed for %s cannot be used: %s", recipe, error)
            self._controls.lose_model(recipe)
            return str(error)
        return None

    @property
    def missing(self) -> dict[str, ModelFile]:
        """By recipe, the deployed models that are not in force."""
        usable = self._controls.recipe_names
        recipes = self._store.index.recipes.items()
        return {name: one.model for name, one in recipes if one.model and name not in usable}

    def adopt(self, deployment: Deployment, new: bool) -> None:
        """`new`: its model is neither deployed for its recipe nor sorting already."""
        recipe, wanted, store = deployment.recipe, Deployed.of(deployment), self._store
        deployed, probation = store.deployed(recipe), store.index.probation
        changed = wanted != deployed or recipe not in self._controls.recipe_names
        if changed:
            self._install(recipe, wanted)
        on_probation = probation if probation and probation.recipe == recipe else None
        if new and deployment.probation:
            probation = Probation(
                counter=deployment.counter,
                recipe=recipe,
                previous=on_probation.previous if on_probation else deployed,
                guard=deployment.guard,
            )
        elif on_probation and not (wanted.model and deployment.probation):
            probation = None
        elif on_probation and not deployment.shadow:
            renewed = {"counter": deployment.counter, "guard": deployment.guard}
            probation = on_probation.model_copy(update=renewed)
        changes = {
            "recipes": store.index.recipes | {recipe: wanted},
            "replaced": store.index.replaced_after(deployed, wanted),
            "applied": deployment.counter,
        }
        if probation != store.index.probation:
            self._begin_probation(probation, **changes)
        else:
            store.change(**changes)
        if deployment.switch and self._controls.settings.recipe != recipe:
            self._controls.select_recipe(recipe)
        if changed or not deployment.shadow:
            self.report_in_force(deployment)

    def begin_shadow(self, deployment: Deployment, file: ModelFile, frame_ms: float) -> None:
        model = self._store.load(Deployed(model=file))
        assert model is not None
        view = self._controls.view
        view.check_model(model, self._controls.calibration)
        comparison = ModelComparison(
            self._with_configured_rejects(model, deployment.recipe),
            deployment.guard,
            view.budget_ms,
            frame_ms,
        )
        self.shadow = _Shadow(deployment, file.sha256, comparison)
        self.report(deployment.counter, file.sha256, "shadowing")

    def watch(self, frames: list[GradedFrame]) -> None:
        setup = self._controls.setup
        frames = [frame for frame in frames if frame.settings == setup.settings]
        probation = self._store.index.probation
        if self._probation and probation and setup.model and self.is_running(probation.recipe):
            self._probation.see(frames, setup.model)
            if failure := self._probation.failure:
                self._roll_back(failure)
            elif self._probation.finished:
                totals = self._probation.totals
                self._begin_probation(None)
                self.report(probation.counter, setup.settings.model, "confirmed", "", totals)
            elif probation.starts and self._probation.frames >= TIMED_FRAMES:
                self._store.change(probation=probation.model_copy(update={"starts": 0}))
        recipe = setup.settings.recipe
        if self.shadow and self.shadow.deployment.recipe == recipe and recipe not in self.missing:
            deployment, model, comparison = self.shadow
            seen = comparison.frames
            if setup.model:
                comparison.see(frames, setup.model)
            if (failure := comparison.failure) or comparison.finished or not setup.model:
                self.shadow = None
                state: RolloutState = "shadow_failed" if failure else "shadow_passed"
                self.report(deployment.counter, model, state, failure or "", comparison.totals)
            elif seen < TIMED_FRAMES <= comparison.frames:
                # Many belts' first few frames can add up to a whole trial.
                self.report(deployment.counter, model, "shadowing", "", comparison.totals)

    def report_in_force(self, deployment: Deployment) -> None:
        model = self._store.deployed(deployment.recipe).sha256
        probation = self._store.index.probation
        self.report(deployment.counter, model, "adopted")
        if not (probation and probation.recipe == deployment.recipe):
            self.report(deployment.counter, model, "confirmed")

    def report(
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

    def is_running(self, recipe: str) -> bool:
        return self._controls.settings.recipe == recipe

    def _roll_back(self, reason: str) -> None:
        probation = self._store.index.probation
        assert probation is not None
        comparison = self._probation.totals if self._probation else None
        recipe, previous = probation.recipe, probation.previous
        failed = self._store.deployed(recipe).sha256
        if problem := self.put_in_force(recipe, previous):
            reason = f"{reason}; the model before it cannot be used: {problem}"
        self._begin_probation(None, recipes=self._store.index.recipes | {recipe: previous})
        self.report(probation.counter, failed, "rolled_back", reason, comparison)

    def _install(self, recipe: str, deployed: Deployed) -> None:
        self._controls.install(recipe, self._store.load(deployed), deployed.sha256)

    def _begin_probation(self, probation: Probation | None, **changes: object) -> None:
        self._store.change(probation=probation, **changes)
        self._watch_probation()

    def _watch_probation(self) -> None:
        self._probation = other = None
        if (probation := self._store.index.probation) is None:
            return
        with contextlib.suppress(BeltgradeError):  # then only the time budget is watched
            other = self._store.load(probation.previous)
            other = other and self._with_configured_rejects(other, probation.recipe)
        other = other or self._controls.configured_model(probation.recipe)
        self._probation = ModelComparison(other, probation.guard, self._controls.view.budget_ms)

    def _with_configured_rejects(self, model: Model, recipe: str) -> Model:
        """The board's config may have other reject classes, limits and scale than the model."""
        config = self._controls.view.config
        model, table = model.at_scale(config.camera.mm_per_px), config.all_recipes.get(recipe)
        return model.with_settings(table.reject, limits=table.eject_if) if table else model
