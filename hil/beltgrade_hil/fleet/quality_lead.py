"""Stands in for a QA lead at the dashboard: watches, labels, retrains, approves and rolls back."""

import http.client
import json
import random
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from beltgrade.images import encode_png
from beltgrade_hil.fleet.belts import RECIPE, FleetBelt
from beltgrade_hil.fleet.site import ACTOR, LocalSite
from beltgrade_hil.fleet.soak_recipes import RECIPES, SoakRecipe
from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.rollout.decisions import UNDER_WAY

LABELS_AT_ONCE = 6
PAGES = (
    *("trends", "alarms", "lots", "audit", "recipes", "reports/lot?lot={lot}", "belts/{belt}"),
    *("belts/{belt}/chart", "belts/{belt}/preview.jpg", "belts/{belt}/texture"),
    *("rejects", "objects/queue?recipe={recipe}"),
)


class _NoAnswer(Exception):
    """The trainer is down or has refused, so this task waits for its next turn."""


@dataclass
class _Progress:
    due_s: float = 0.0
    rounds: int = 0
    approvals: int = 0
    may_roll_back: bool = False


class QualityLead:
    """Works through the web API alone. `step` does one task, and never raises for a refusal."""

    def __init__(self, site: LocalSite, chance: random.Random, retrain_s: float) -> None:
        self.answers: Counter[int] = Counter()  # by HTTP status
        self.crashes: Counter[str] = Counter()  # the routes that answered 500
        self.unanswered = set(PAGES)
        self._site, self._chance, self._retrain_s = site, chance, retrain_s
        accounts = Accounts(site.store)
        user_id = accounts.add(ACTOR, "admin", actor=ACTOR)
        self._token = accounts.create_token(user_id, "soak", "admin", actor=ACTOR)
        self._belts: dict[str, list[FleetBelt]] = {}
        for belt in site.belts:
            self._belts.setdefault(belt.config.recipe or RECIPE, []).append(belt)
        self.recipes = {name: _Progress() for name in self._belts}
        self._turns = cycle(recipe for recipe in RECIPES if recipe.name in self.recipes)

    def step(self) -> None:
        recipe = next(self._turns)
        with suppress(_NoAnswer):
            self._look(recipe.name)
        with suppress(_NoAnswer):
            self._tend_models(recipe)

    def _look(self, recipe: str) -> None:
        belt, page = self._chance.choice(self._belts[recipe]), self._chance.choice(PAGES)
        self._call("GET", "belts")
        self._call("GET", page.format(belt=belt.name, lot=self._lot(recipe), recipe=recipe))
        self.unanswered.discard(page)

    def _tend_models(self, recipe: SoakRecipe) -> None:
        progress = self.recipes[recipe.name]
        catalogue = json.loads(self._call("GET", f"models?recipe={recipe.name}"))
        rollout = catalogue["rollout"]
        if rollout and rollout["approved_by"] and rollout["stage"] in UNDER_WAY:
            return
        if candidates := [m["id"] for m in catalogue["models"] if m["state"] == "candidate"]:
            self._call("POST", f"models/{candidates[0]}/approve", {"accept_rate_change": True})
            progress.approvals += 1
            progress.may_roll_back = progress.approvals % 2 == 1
        elif progress.may_roll_back:
            progress.may_roll_back = False
            self._call("POST", f"roll-back?recipe={recipe.name}")
        elif time.monotonic() >= progress.due_s:
            # The trainer retrains by itself once labels have changed.
            (self._upload_handfuls if recipe.preset == "parts" else self._label_frames)(recipe)
            progress.due_s = time.monotonic() + self._retrain_s
            progress.rounds += 1
            for belt in self._belts[recipe.name]:
                with suppress(_NoAnswer):
                    self._call("POST", f"belts/{belt.name}/lot", {"lot": self._lot(recipe.name)})

    def _label_frames(self, recipe: SoakRecipe) -> None:
        """From the simulator's truth."""
        belts = {belt.name: belt for belt in self._belts[recipe.name]}
        queue = json.loads(self._call("GET", f"queue?recipe={recipe.name}&count=50"))
        labels = {}
        for frame in queue:
            if frame["board"] and frame["reason"] != "unfamiliar":
                belt = belts[frame["board"]]
                taken_ns = round((frame["taken_s"] - time.time() + time.monotonic()) * 1e9)
                at_mm, frame_mm = belt.world.timeline.position_mm(taken_ns), belt.belt.spec.frame_mm
                if not belt.belt.bodies(at_mm - frame_mm, at_mm + frame_mm):
                    labels[frame["id"]] = belt.truth(taken_ns)
        if len(labels) < LABELS_AT_ONCE:
            raise _NoAnswer
        for frame_id, label in islice(labels.items(), LABELS_AT_ONCE):
            self._call("GET", f"frames/{frame_id}.png")
            self._call("PUT", f"frames/{frame_id}/label", {"label": label})

    def _upload_handfuls(self, recipe: SoakRecipe) -> None:
        photos = recipe.photos(seed=2 + self.recipes[recipe.name].rounds, each=1)
        for frame, label in zip(*photos, strict=True):
            self._call("POST", f"frames?recipe={recipe.name}&label={label}", encode_png(frame))

    def _lot(self, recipe: str) -> str:
        return f"{recipe}-{self.recipes[recipe].rounds}"

    def _call(self, method: str, route: str, body: Any = None) -> bytes:
        headers = {"Authorization": f"Bearer {self._token}"}
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body), "application/json"
        web = self._site.trainer.settings.web
        try:
            with closing(http.client.HTTPConnection(web.host, web.port, timeout=30)) as trainer:
                trainer.request(method, f"/api/{route}", body, headers)
                response = trainer.getresponse()
                answer = response.read()
        except (OSError, http.client.HTTPException):
            raise _NoAnswer from None
        self.answers[response.status] += 1
        if response.status == http.HTTPStatus.INTERNAL_SERVER_ERROR:
            self.crashes[f"{method} {route}"] += 1
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise _NoAnswer
        return answer
