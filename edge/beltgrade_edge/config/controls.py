"""What can be changed while a board runs, and what it remembers over a power cut.

Every method may be called from any thread but the loop's. It does its slow work there, then
replaces one reference, which the loop reads once per frame: so changes land between two frames.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from beltgrade.errors import BeltgradeError
from beltgrade.io.config_files import Damaged, Section, read_stored
from beltgrade.io.files import sync_path, write_atomically
from beltgrade.model.grading import Model, match_classes
from beltgrade_edge.config.calibration import Calibration, ImageStats
from beltgrade_edge.config.recipes import Recipe, configured, load_recipe
from beltgrade_edge.config.schema import Config, RecipeConfig, Sensitivity
from beltgrade_edge.config.view import View
from beltgrade_protocol import wire
from beltgrade_protocol.verdict import Settings

log = logging.getLogger(__name__)

ARMED_FILE = "armed"  # a file of its own, since even a full disk lets it be deleted
SETTINGS_FILE = "settings.json"
MAX_NAME_LENGTH = 200
MOST_GOOD_LOST = 0.5
TEST_PULSE_MS = 50
LOST_RECIPE_CURE = "check the recipe, then arm the board again"

LaneStats = tuple[ImageStats | None, ...]  # one for each lane; None until it is known


class Adjustment(Section):
    """An operator's sensitivity. It lapses when someone edits the value that it replaced."""

    sensitivity: Sensitivity
    configured: float | None


class Remembered(Section):
    version: int = 1
    recipe: str | None = None
    lot: str = ""
    adjustments: dict[str, Adjustment] = Field(default_factory=dict)  # by recipe
    deployed: tuple[str, ...] = ()  # the recipes whose model came from the trainer
    optics: str = ""  # what the baselines and the bare belt were seen through
    bare_belts: LaneStats = ()
    baselines: dict[str, LaneStats] = Field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    settings: Settings
    model: Model | None
    baselines: LaneStats
    bare_belts: LaneStats
    baseline_resets: int
    ejects_good: bool  # at this sensitivity, going by the model's own test


class Controls:
    def __init__(
        self,
        config: Config,
        view: View,
        calibration: Calibration,
        pulse: Callable[[int, float], None],
    ) -> None:
        self._config, self._pulse = config, pulse
        self.view, self.calibration = view, calibration
        self._lock = threading.RLock()
        self._saving = threading.Lock()
        self._baseline_resets = 0
        self._baselines_to_keep: deque[tuple[Setup, LaneStats, LaneStats]] = deque()
        self.on_change: Callable[[Settings], None] = lambda settings: None  # must not wait
        self._unsaved: set[str] = set()
        self._armed = (config.state_dir / ARMED_FILE).exists()
        self._recall()
        camera = config.camera
        optics = f"{calibration.fingerprint} {camera.exposure_us} {camera.gain} {view.tile_size_px}"
        optics += " linear" * camera.linear
        if self._remembered.optics != optics or not camera.live:
            self._remember(optics=optics, baselines={}, bare_belts=())
        self._configured = {
            name: self._checked(load_recipe(name, recipe, config.threads))
            for name, recipe in config.all_recipes.items()
        }
        if config.fleet is None:  # a fleet's models are still to come
            models = [recipe.model for recipe in self._configured.values() if recipe.model]
            classes = sorted({name for model in models for name in model.classes})
            match_classes([name for nozzle in config.nozzles for name in nozzle.classes], classes)
        # These stay missing unless the fleet link puts their models back.
        deployed = self._remembered.deployed if config.fleet else ()
        self._recipes = self._configured | {n: Recipe(n, None, None, True) for n in deployed}
        self._publish()
        if problem := config.unsafe_wiring:
            log.error("this board stays disarmed: %s", problem)
            self.arm(False)
        if config.fleet is None:
            self.check_recipe()

    @property
    def settings(self) -> Settings:
        return self.setup.settings

    @property
    def model(self) -> Model | None:
        return self.setup.model

    @property
    def recipe_names(self) -> list[str]:
        """Those that can run."""
        return sorted(name for name, recipe in self._recipes.items() if not recipe.missing)

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved)

    def configured_model(self, recipe: str) -> Model | None:
        """The model that the config gives a recipe, whatever has been installed since."""
        return self._configured[recipe].model if recipe in self._configured else None

    def arm(self, armed: bool) -> None:
        if armed and (problem := self._config.unsafe_wiring):
            raise BeltgradeError(problem)
        with self._lock:
            self._armed = armed
            self._publish()
        self._store(ARMED_FILE, self._write_armed)

    def check_recipe(self) -> None:
        """Once every recipe is installed: disarm rather than sort with another product's."""
        if (recipe := self._remembered.recipe) is not None and recipe not in self._recipes:
            log.error("recipe %r is no longer on this board; %s", recipe, LOST_RECIPE_CURE)
            self.arm(False)
            self._change(recipe=None)

    def select_recipe(self, name: str) -> None:
        if name not in self._recipes:
            raise BeltgradeError(f"there is no recipe {name!r}; use {', '.join(self.recipe_names)}")
        self._change(recipe=name)

    def set_lot(self, lot: str) -> None:
        if len(lot) > MAX_NAME_LENGTH or not lot.isprintable():
            raise BeltgradeError(f"a lot is one line of at most {MAX_NAME_LENGTH} characters")
        self._change(lot=lot.strip())

    def set_sensitivity(self, sensitivity: float) -> None:
        if not 0 <= sensitivity <= 1:
            raise BeltgradeError("sensitivity goes from 0 to 1, and higher ejects more")
        with self._lock:
            name = self.settings.recipe
            change = Adjustment(sensitivity=sensitivity, configured=self._table(name).sensitivity)
            self._remember(adjustments=self._remembered.adjustments | {name: change})
        self._change()

    def install(self, recipe: str, model: Model | None, model_id: str | None) -> None:
        """Give a recipe a new model, or with None the one from the config again."""
        if model is None:
            new = self._configured.get(recipe, Recipe(recipe, None, None))
        else:
            model = configured(model, self._table(recipe), self._config.threads)
            new = self._checked(Recipe(recipe, model, model_id))
        self._replace(new, deployed=model is not None)

    def lose_model(self, recipe: str) -> None:
        """Its deployed model cannot be loaded. That is a fault until one is installed."""
        self._replace(Recipe(recipe, None, None, missing=True), deployed=True)

    def test_pulse(self, nozzle: int) -> None:
        self._pulse(nozzle, TEST_PULSE_MS)

    def reset_baseline(self) -> None:
        """Take the product as it looks from now on as normal."""
        with self._lock:
            self._baseline_resets += 1
            self._remember(baselines=self._remembered.baselines | {self.settings.recipe: ()})
            self._remember(bare_belts=())
        self._change()

    def keep_baselines(self, seen_under: Setup, product: LaneStats, bare_belts: LaneStats) -> None:
        """The loop may call this: it leaves the waiting to a thread."""
        self._baselines_to_keep.append((seen_under, product, bare_belts))
        threading.Thread(target=self._keep_oldest, name="save baselines", daemon=True).start()

    def _keep_oldest(self) -> None:
        """Threads get the lock in any order, so each takes what has waited longest."""
        with self._lock:
            setup, product, bare_belts = self._baselines_to_keep.popleft()
            if setup.baseline_resets != self._baseline_resets:
                return
            baselines = self._remembered.baselines | {setup.settings.recipe: product}
            self._remember(baselines=baselines, bare_belts=bare_belts)
        self._change()

    def _replace(self, recipe: Recipe, deployed: bool) -> None:
        with self._lock:
            before = set(self._remembered.deployed)
            after = before | {recipe.name} if deployed else before - {recipe.name}
            self._recipes = self._recipes | {recipe.name: recipe}
            self._remember(deployed=tuple(sorted(after)))
            self._publish()
        if after != before:
            self._store(SETTINGS_FILE, self._write_settings)

    def _recall(self) -> None:
        """A board that no longer knows its product still starts, so that it can be reached."""
        path = self._config.state_dir / SETTINGS_FILE
        try:
            self._remembered = read_stored(path, Remembered, LOST_RECIPE_CURE)
        except Damaged as error:
            log.error("%s", error)
            self._remembered, self._armed = Remembered(), False
            self._store(ARMED_FILE, self._write_armed)
            self._store(SETTINGS_FILE, self._write_settings)

    def _table(self, recipe: str) -> RecipeConfig:
        return self._config.all_recipes.get(recipe, RecipeConfig())

    def _checked(self, recipe: Recipe) -> Recipe:
        """Refuse a model that does not fit this board, and warm up the kernels that it needs."""
        if model := recipe.model:
            self.view.check_model(model, self.calibration)
            model = model.at_scale(self._config.camera.mm_per_px)
            recipe = replace(recipe, model=model)
            shape = (*self.view.tile_size_px, *self.view.shape[2:])
            tile = np.random.default_rng(0).integers(20, 30, shape, np.uint8)
            # A blob in the middle, so that a model for parts runs all the way too.
            tile[shape[0] // 3 : 2 * shape[0] // 3, shape[1] // 3 : 2 * shape[1] // 3] += 150
            model.grade(tile)
        return recipe

    def _remember(self, **changes: object) -> None:
        self._remembered = self._remembered.model_copy(update=changes)

    def _change(self, **changes: object) -> None:
        with self._lock:
            self._remember(**changes)
            self._publish()
        self._store(SETTINGS_FILE, self._write_settings)

    def _publish(self) -> None:
        remembered = self._remembered
        # A remembered recipe may be one that the fleet link has yet to install.
        recipe = self._recipes.get(
            remembered.recipe or "", self._recipes[self._config.first_recipe]
        )
        model, sensitivity = recipe.model, None
        adjustment = remembered.adjustments.get(recipe.name)
        if adjustment and adjustment.configured == self._table(recipe.name).sensitivity:
            sensitivity = adjustment.sensitivity
            model = model and model.with_settings(sensitivity=sensitivity)
        settings = Settings(
            recipe=recipe.name,
            model=recipe.model_id,
            collecting=model is None and not recipe.missing,
            reject_classes=tuple(map(wire.name, model.reject_classes if model else ())),
            limits=tuple(map(str, model.rules.limits)) if model and model.measurements else None,
            sensitivity=model.sensitivity if model else 0.5 if sensitivity is None else sensitivity,
            lot=wire.name(remembered.lot) if remembered.lot else None,
            armed=self._armed,
        )
        baselines, bare_belts = (
            stats if len(stats) == self.view.lanes else (None,) * self.view.lanes
            for stats in (remembered.baselines.get(recipe.name, ()), remembered.bare_belts)
        )
        ejects_good = model is not None and model.trade_off(model.sensitivity)[0] > MOST_GOOD_LOST
        self.setup = Setup(
            settings, model, baselines, bare_belts, self._baseline_resets, ejects_good
        )
        self.on_change(settings)

    def _store(self, name: str, write: Callable[[], None]) -> None:
        """A change that cannot be saved still holds until the next start, with an alarm."""
        with self._saving:
            try:
                write()
                self._unsaved.discard(name)
            except OSError as error:
                log.error("cannot save settings: %s", error)
                self._unsaved.add(name)

    def _write_settings(self) -> None:
        text = self._remembered.model_dump_json(indent=2)
        write_atomically(self._config.state_dir / SETTINGS_FILE, text.encode())

    def _write_armed(self) -> None:
        path = self._config.state_dir / ARMED_FILE
        if self._armed:
            write_atomically(path, b"")
        else:
            path.unlink(missing_ok=True)
            sync_path(path.parent)
