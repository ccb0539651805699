"""Changing what a belt does. The board has the last word, so each change is a command to follow."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field
from sqlalchemy import select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer import control
from beltgrade_trainer.answers import Answer, Line, Name, Wanted
from beltgrade_trainer.catalogue import load_model
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.dashboard_schema import throughputs
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import boards, commands, runs
from beltgrade_trainer.web.access import Admin, Here, Operator, Reading, Viewer
from beltgrade_trainer.web.shapes import Created

router = APIRouter(tags=["Control"])

RECENT_RUNS = 20
ENOUGH_VERDICTS = 2000


class Arming(Wanted):
    armed: bool


class RecipeChoice(Wanted):
    recipe: Name


class LotChoice(Wanted):
    lot: Line = Field(description="Empty ends the lot.")


class Sensitivity(Wanted):
    sensitivity: float = Field(ge=0, le=1, description="0.5 is neutral; higher ejects more.")


class Pulse(Wanted):
    lane: int = Field(0, ge=0, le=255)
    confirm: Literal[True] = Field(description="That nobody is near the nozzle.")


class Throughput(Wanted):
    kg_per_h: float | None = Field(gt=0, le=1e7, description="Null if it is not known.")


class Command(Answer):
    id: int
    board: str
    action: str
    state: Literal["waiting", "done", "refused", "expired"]
    reason: str


class Setting(Answer):
    sensitivity: float
    good_lost: float = Field(description="The share of good product that is ejected.")
    bad_missed: float = Field(description="The share of bad product that passes.")
    good_lost_kg_h: float | None = None
    bad_missed_kg_h: float | None = None


class TradeOff(Answer):
    labelled: int = Field(description="The labels whose cross-validation this comes from.")
    bad_share: float | None = Field(description="Of the feed, estimated from recent verdicts.")
    settings: list[Setting]


@router.post("/belts/{name}/arm", status_code=202)
def arm_or_disarm(name: str, wanted: Arming, site: Here, caller: Operator) -> Created:
    """Like every command, this answers with an id to follow at /api/commands/{id}."""
    with site.store.write() as db:
        return Created(id=control.arm(db, name, wanted.armed, actor=caller.name))


@router.post("/belts/{name}/recipe", status_code=202)
def switch_recipe(name: str, wanted: RecipeChoice, site: Here, caller: Operator) -> Created:
    with site.store.write() as db:
        return Created(id=control.set_recipe(db, name, wanted.recipe, actor=caller.name))


@router.post("/belts/{name}/lot", status_code=202)
def start_lot(name: str, wanted: LotChoice, site: Here, caller: Operator) -> Created:
    with site.store.write() as db:
        return Created(id=control.set_lot(db, name, wanted.lot.strip(), actor=caller.name))


@router.post("/belts/{name}/sensitivity", status_code=202)
def set_sensitivity(name: str, wanted: Sensitivity, site: Here, caller: Operator) -> Created:
    with site.store.write() as db:
        return Created(id=control.set_sensitivity(db, name, wanted.sensitivity, actor=caller.name))


@router.post("/belts/{name}/snapshot", status_code=202)
def take_snapshot(name: str, site: Here, caller: Operator) -> Created:
    """Send the next frame to the labelling queue."""
    with site.store.write() as db:
        return Created(id=control.snapshot(db, name, actor=caller.name))


@router.post("/belts/{name}/test-pulse", status_code=202)
def fire_test_pulse(name: str, wanted: Pulse, site: Here, caller: Operator) -> Created:
    """Fire a lane's nozzles once, even if the belt is disarmed."""
    with site.store.write() as db:
        return Created(id=control.test_pulse(db, name, wanted.lane, actor=caller.name))


@router.get("/commands/{command_id}")
def get_command(command_id: int, _: Viewer, db: Reading) -> Command:
    return Command.of(find(db, commands, command_id))


@router.put("/belts/{name}/throughput", status_code=204)
def set_throughput(name: str, wanted: Throughput, site: Here, caller: Operator) -> None:
    """The feed rate, which turns the sensitivity's shares into kg/h."""
    with site.store.write() as db:
        find(db, boards, name)
        db.execute(throughputs.delete().where(throughputs.c.board == name))
        if wanted.kg_per_h:
            db.execute(throughputs.insert().values(board=name, kg_per_h=wanted.kg_per_h))
        detail = f"{wanted.kg_per_h:g} kg/h" if wanted.kg_per_h else "not known"
        audit.record(db, caller.name, "set throughput", detail, board=name)


@router.delete("/belts/{name}", status_code=204)
def retire_belt(name: str, site: Here, caller: Admin) -> None:
    """Take a board that is gone for good off the fleet page. Its history stays."""
    with site.store.write() as db:
        control.retire(db, name, actor=caller.name)


@router.get("/belts/{name}/trade-off")
def get_trade_off(name: str, _: Viewer, db: Reading) -> TradeOff:
    """What each sensitivity would cost with the belt's present model. Nothing is changed."""
    board = find(db, boards, name)
    if board.model is None:
        raise BeltgradeError(f"{name} has no model yet")
    model = load_model(db, board.model)
    in_force = ((board.status or {}).get("settings") or {}).get("reject_classes")
    if in_force:
        model = model.with_settings(reject_classes=in_force)
    recent = db.execute(
        runs.select()
        .where(runs.c.board == name, runs.c.model == board.model)
        .order_by(runs.c.end_s.desc())
        .limit(RECENT_RUNS)
    )
    graded, bad = 0, 0.0
    for run in recent:
        rejects = run.ejected + run.suppressed
        if run.passed + rejects and graded < ENOUGH_VERDICTS:
            share = bad_share(rejects / (run.passed + rejects), *model.trade_off(run.sensitivity))
            graded += run.passed + rejects
            bad += share * (run.passed + rejects)
    feed_bad = bad / graded if graded else None
    kg_per_h = db.scalar(select(throughputs.c.kg_per_h).where(throughputs.c.board == name))
    settings = []
    for step in range(101):
        good_lost, bad_missed = model.trade_off(step / 100)
        setting = Setting(sensitivity=step / 100, good_lost=good_lost, bad_missed=bad_missed)
        if kg_per_h and feed_bad is not None:
            setting.good_lost_kg_h = kg_per_h * (1 - feed_bad) * good_lost
            setting.bad_missed_kg_h = kg_per_h * feed_bad * bad_missed
        settings.append(setting)
    return TradeOff(labelled=model.scores.labelled, bad_share=feed_bad, settings=settings)


def bad_share(reject_rate: float, good_lost: float, bad_missed: float) -> float:
    """The share of bad product that explains a reject rate, given the model's own two errors."""
    telling = 1 - good_lost - bad_missed
    if telling < 0.2:  # dividing by so little would only magnify noise
        return reject_rate
    return min(1.0, max(0.0, (reject_rate - good_lost) / telling))
