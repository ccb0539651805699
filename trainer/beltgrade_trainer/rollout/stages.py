"""Moving each rollout on, or back, as the boards' reports come in."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from sqlalchemy import Connection, func, select

from beltgrade_protocol.orders import Guard
from beltgrade_trainer.fleet.alarms import Kind, raise_alarm
from beltgrade_trainer.rollout import automatic, decisions, restored_store
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import RECENT_S, deployments, models, recipes, rollouts, tallies
from beltgrade_trainer.store.totals import GRADED, added

log = logging.getLogger(__name__)

BUSY_WINDOW_S = 30
WAITING_FOR_A_PERSON = "waiting for approval"


def advance(db: Connection, fleet: Sequence[Row], started_s: float) -> None:
    """`fleet` holds the boards that are not retired. `started_s` is when this trainer started."""
    for rollout, reason in restored_store.abandoned_rollouts(db, fleet, started_s):
        _fail(db, rollout, reason)
    _undo_late_failures(db)
    _start_candidates(db)
    boards: dict[str, list[Row]] = defaultdict(list)
    for board in fleet:
        boards[board.recipe].append(board)
    for rollout in _under_way(db):
        _Step(db, rollout, boards[rollout.recipe]).take()


def _under_way(db: Connection) -> Sequence[Row]:
    return db.execute(rollouts.select().where(rollouts.c.stage.in_(decisions.UNDER_WAY))).all()


def _start_candidates(db: Connection) -> None:
    candidates = select(models.c.id, models.c.recipe).where(models.c.state == "candidate")
    for model in db.execute(candidates.order_by(models.c.id.desc())).all():
        rollout = decisions.under_way(db, model.recipe)
        if rollout and rollout.approved_by is None and rollout.model_id < model.id:
            decisions.end(db, rollout, "cancelled", f"model {model.id} is newer", "superseded")
            rollout = None
        if rollout is None:
            decisions.start(db, model)


def _undo_late_failures(db: Connection) -> None:
    """A rollout is done once every belt has adopted, but each belt's probation runs on."""
    failures = (
        select(rollouts, deployments.c.board, deployments.c.reason)
        .join(recipes, recipes.c.live_model_id == rollouts.c.model_id)
        .join(deployments, deployments.c.rollout_id == rollouts.c.id)
        .where(rollouts.c.stage == "done", deployments.c.state == "rolled_back")
    )
    for rollout in {row.id: row for row in db.execute(failures)}.values():
        _fail(db, rollout, f"{rollout.board}: {rollout.reason}")


def _fail(db: Connection, rollout: Row, reason: str) -> None:
    decisions.undo(db, rollout, reason, actor=audit.TRAINER)
    message = f"Model {rollout.model_id} was rolled back. {reason}"
    raise_alarm(db, Kind.ROLLED_BACK, message, recipe=rollout.recipe)


class _Step:
    """Moves one rollout on by one stage, if it is ready."""

    def __init__(self, db: Connection, rollout: Row, boards: list[Row]) -> None:
        self._db, self._rollout, self._boards = db, rollout, boards
        self._online = [board for board in boards if board.online]
        self._model = find(db, models, rollout.model_id)
        sent = deployments.select().where(deployments.c.rollout_id == rollout.id)
        rows = db.execute(sent.order_by(deployments.c.counter)).all()
        # A trial under the usual limit says nothing once a person has lifted that limit.
        rows = [row for row in rows if not self._is_outdated(row)]
        # A board that crashed may be sent the model again before its report of that arrives.
        rows.sort(key=lambda row: row.state == "rolled_back")
        self._shadows = {row.board: row for row in rows if row.shadow == self._model.sha256}
        self._trials = {row.board: row for row in rows if row.model == self._model.sha256}

    def take(self) -> None:
        self._note_evidence()
        match self._rollout.stage:
            case "shadow":
                self._in_shadow()
            case "one belt":
                self._on_one_belt()
            case _:
                self._on_all_belts()

    def _in_shadow(self) -> None:
        failure = _first(self._shadows, "shadow_failed")
        able = [b for b in self._online if _state(self._shadows, b) != "refused"]
        if self._online and not able:
            failure = _first(self._shadows, "refused")
        if self._model.state == "superseded":
            decisions.end(self._db, self._rollout, "cancelled", "it was withdrawn", "superseded")
        elif self._rollout.approved_by is None:
            if failure:
                self._set_message(f"{WAITING_FOR_A_PERSON}, but it failed in shadow on {failure}")
            else:
                self._approve_or_wait()
        elif failure:
            _fail(self._db, self._rollout, f"In shadow on {failure}")
        elif not self._boards:
            self._go_everywhere()
        elif board := self._choose_first_board():
            self._go_to_one_belt(board)
        else:
            self._set_message(
                "in shadow, waiting for frames" if able else "waiting for a belt to be online"
            )

    def _on_one_belt(self) -> None:
        name = self._rollout.first_board
        trial = self._trials.get(name)
        if failure := _first(self._trials, "rolled_back", "refused"):
            _fail(self._db, self._rollout, f"On {failure}")
        elif failure := _first(self._shadows, "shadow_failed"):
            _fail(self._db, self._rollout, f"In shadow on {failure}")
        elif (trial and trial.state == "confirmed") or not self._boards:
            self._go_everywhere()
        elif all(board.name != name for board in self._online):
            if board := self._choose_first_board() or next(iter(self._online), None):
                self._go_to_one_belt(board)
            else:
                self._set_message("waiting for a belt to be online")
        elif not self._graded.get(name):
            # It has stopped, or runs empty, so its trial would never end.
            board = self._choose_first_board()
            if board and self._graded.get(board.name):
                self._go_to_one_belt(board)

    def _on_all_belts(self) -> None:
        if failure := _first(self._trials, "rolled_back"):
            _fail(self._db, self._rollout, f"On {failure}")
            return
        behind = [board for board in self._online if board.model != self._model.sha256]
        refusing = [board.name for board in behind if _state(self._trials, board) == "refused"]
        if len(behind) > len(refusing):
            self._set_message(
                f"adopted by {len(self._online) - len(behind)} of {len(self._online)} belts"
            )
            return
        message = f"live, but refused by {', '.join(refusing)}" if refusing else "live"
        decisions.change(
            self._db, self._rollout, stage="done", message=message, ended_s=time.time()
        )

    def _choose_first_board(self) -> Row | None:
        """One on which the candidate has passed, or failing that one with no model to compare."""
        passed = [b for b in self._online if _state(self._shadows, b) == "shadow_passed"]
        if passed := passed or self._passed_together():
            return max(passed, key=lambda board: self._graded.get(board.name, 0))
        unshadowed = [
            board
            for board in self._online
            if board.model in (None, self._model.sha256) or self._is_left_alone(board)
        ]
        nothing_to_compare = len(unshadowed) == len(self._online)
        return next(iter(unshadowed), None) if nothing_to_compare else None

    def _is_left_alone(self, board: Row) -> bool:
        """It keeps a model that a restored store does not know, so it is sent no shadow."""
        return restored_store.is_ahead(board) and board.model != board.sent_model

    def _passed_together(self) -> list[Row]:
        """The belts that are part-way through their shadows, once those add up to a whole one.

        Each of the other belts still finishes its own, and any of them can stop the rollout.
        """
        begun = {
            name: row
            for name, row in self._shadows.items()
            if row.state == "shadowing" and row.comparison
        }
        if not begun:
            return []
        guard = Guard.model_validate(next(iter(begun.values())).message["guard"])
        seen = _pooled(begun.values())
        shift = abs(seen["candidate_rejects"] - seen["live_rejects"])
        if seen["frames"] < guard.tiles or shift > guard.max_reject_shift * seen["frames"]:
            return []
        return [board for board in self._online if board.name in begun]

    @cached_property
    def _graded(self) -> dict[str, int]:
        """How much each belt has graded lately. The busiest finishes a trial soonest."""
        graded = func.sum(added(tallies.c, GRADED))
        lately = select(tallies.c.board, graded).where(
            tallies.c.span_s == RECENT_S,
            tallies.c.board.in_([board.name for board in self._online]),
            tallies.c.start_s > int(time.time() - BUSY_WINDOW_S),
        )
        rows = self._db.execute(lately.group_by(tallies.c.board))
        return {board: int(count) for board, count in rows}

    def _go_to_one_belt(self, board: Row) -> None:
        decisions.change(
            self._db,
            self._rollout,
            stage="one belt",
            first_board=board.name,
            message=f"on trial on {board.name}",
        )
        self._log("try on one belt", board.name)

    def _go_everywhere(self) -> None:
        decisions.make_live(self._db, self._rollout.recipe, self._model.id)
        decisions.change(self._db, self._rollout, stage="all", message="going to every belt")
        self._log("make live", None)

    def _approve_or_wait(self) -> None:
        recipe = find(self._db, recipes, self._rollout.recipe)
        if not recipe.automatic:
            self._set_message(WAITING_FOR_A_PERSON)
        elif doubt := automatic.doubt(self._db, recipe, self._model):
            self._set_message(f"{WAITING_FOR_A_PERSON}, since {doubt}")
        else:
            decisions.approve(self._db, self._model.id, actor=audit.TRAINER)

    def _is_outdated(self, deployment: Row) -> bool:
        strict = deployment.message["guard"]["max_reject_shift"] < 1
        passed = deployment.state == "shadow_passed"
        return bool(self._rollout.accept_rate_change and strict and not passed)

    def _note_evidence(self) -> None:
        first = self._rollout.first_board
        stages = {
            "shadow": list(self._shadows.values()),
            "one belt": [row for row in self._trials.values() if row.board == first],
            "all": [row for row in self._trials.values() if row.board != first],
        }
        evidence = {stage: seen for stage, rows in stages.items() if (seen := _pooled(rows))}
        decisions.change(self._db, self._rollout, evidence=self._rollout.evidence | evidence)

    def _set_message(self, message: str) -> None:
        decisions.change(self._db, self._rollout, message=message)

    def _log(self, action: str, board: str | None) -> None:
        detail, recipe = f"model {self._model.id}", self._rollout.recipe
        log.info("%s: %s: %s", recipe, detail, action)
        audit.record(self._db, audit.TRAINER, action, detail, board=board, recipe=recipe)


def _pooled(sent: Iterable[Row]) -> dict[str, int]:
    """The comparisons of several boards, added up."""
    compared = [row.comparison for row in sent if row.comparison]
    keys = {"frames": "tiles"} | {key: key for key in ("candidate_rejects", "live_rejects")}
    return {name: sum(one[key] for one in compared) for name, key in keys.items() if compared}


def _state(sent: dict[str, Row], board: Row) -> str | None:
    return sent[board.name].state if board.name in sent else None


def _first(sent: dict[str, Row], *states: str) -> str | None:
    """Name a board whose deployment is in one of these states, with its reason."""
    return next((f"{r.board}: {r.reason}" for r in sent.values() if r.state in states), None)
