"""Stands in for a QA lead at the dashboard: watches, labels, retrains, approves and rolls back."""

import http.client
import json
import random
import time
from collections import Counter
from contextlib import closing, suppress
from typing import Any

from beltgrade_hil.fleet.belts import RECIPE
from beltgrade_hil.fleet.site import ACTOR, LocalSite
from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.rollout.decisions import UNDER_WAY

LABELS_AT_ONCE = 6
OF_RECIPE = f"?recipe={RECIPE}"
PAGES = (
    *("trends", "alarms", "lots", "audit", "recipes", "reports/lot?lot={lot}", "belts/{belt}"),
    *("belts/{belt}/chart", "belts/{belt}/preview.jpg", "belts/{belt}/texture"),
)


class _NoAnswer(Exception):
    """The trainer is down or has refused, so this task waits for its next turn."""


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
        self._due_s = 0.0
        self._rounds = 0
        self._may_roll_back = False

    def step(self) -> None:
        with suppress(_NoAnswer):
            self._look()
        with suppress(_NoAnswer):
            self._tend_models()

    def _look(self) -> None:
        belt, page = self._chance.choice(self._site.belts), self._chance.choice(PAGES)
        self._call("GET", "belts")
        self._call("GET", page.format(belt=belt.name, lot=self._lot))
        self.unanswered.discard(page)

    def _tend_models(self) -> None:
        catalogue = json.loads(self._call("GET", f"models{OF_RECIPE}"))
        rollout = catalogue["rollout"]
        if rollout and rollout["approved_by"] and rollout["stage"] in UNDER_WAY:
            return
        if candidates := [m["id"] for m in catalogue["models"] if m["state"] == "candidate"]:
            self._call("POST", f"models/{candidates[0]}/approve", {"accept_rate_change": True})
            self._may_roll_back = self._rounds % 2 == 1
        elif self._may_roll_back:
            self._may_roll_back = False
            self._call("POST", f"roll-back{OF_RECIPE}")
        elif time.monotonic() >= self._due_s:
            self._label()
            self._due_s, self._rounds = time.monotonic() + self._retrain_s, self._rounds + 1
            for belt in self._site.belts:
                with suppress(_NoAnswer):
                    self._call("POST", f"belts/{belt.name}/lot", {"lot": self._lot})

    def _label(self) -> None:
        """From the simulator's truth. The trainer retrains by itself once labels have changed."""
        belts = {belt.name: belt for belt in self._site.belts}
        queue = json.loads(self._call("GET", f"queue{OF_RECIPE}&count=50"))
        familiar = [frame for frame in queue if frame["board"] and frame["reason"] != "unfamiliar"]
        if len(familiar) < LABELS_AT_ONCE:
            raise _NoAnswer
        for frame in familiar[:LABELS_AT_ONCE]:
            taken_s = frame["taken_s"] - time.time() + time.monotonic()
            label = belts[frame["board"]].truth(round(taken_s * 1e9))
            self._call("GET", f"frames/{frame['id']}.png")
            self._call("PUT", f"frames/{frame['id']}/label", {"label": label})

    @property
    def _lot(self) -> str:
        return f"L-{self._rounds}"

    def _call(self, method: str, route: str, body: Any = None) -> bytes:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        web = self._site.trainer.settings.web
        try:
            with closing(http.client.HTTPConnection(web.host, web.port, timeout=30)) as trainer:
                trainer.request(method, f"/api/{route}", body and json.dumps(body), headers)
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
