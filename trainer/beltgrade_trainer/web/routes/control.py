"""Changing what a belt does. The board has the last word, so each change is a command to follow."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from beltgrade_trainer.answers import Answer, Line, Name, RequestBody
from beltgrade_trainer.fleet import control
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.dashboard_schema import throughputs
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import boards, commands
from beltgrade_trainer.web.access import Admin, CurrentSite, Operator, Reading, Viewer
from beltgrade_trainer.web.shapes import Created
from beltgrade_trainer.web.trade_off import TradeOff, trade_off

router = APIRouter(tags=["Control"])


class Arming(RequestBody):
    armed: bool


class RecipeChoice(RequestBody):
    recipe: Name


class LotChoice(RequestBody):
    lot: Line = Field(description="Empty ends the lot.")


class Sensitivity(RequestBody):
    sensitivity: float = Field(ge=0, le=1, description="0.5 is neutral; higher ejects more.")


class Pulse(RequestBody):
    lane: int = Field(0, ge=0, le=255)
    confirm: Literal[True] = Field(description="That nobody is near the nozzle.")


class Throughput(RequestBody):
    kg_per_h: float | None = Field(gt=0, le=1e7, description="Null if it is not known.")


class Command(Answer):
    id: int
    board: str
    action: str
    state: Literal["waiting", "done", "refused", "expired"]
    reason: str


@router.post("/belts/{name}/arm", status_code=202)
def arm_or_disarm(name: str, wanted: Arming, site: CurrentSite, caller: Operator) -> Created:
    """Like every command, this answers with an id to follow at /api/commands/{id}."""
    with site.store.write() as db:
        return Created(id=control.arm(db, name, wanted.armed, actor=caller.name))


@router.post("/belts/{name}/recipe", status_code=202)
def switch_recipe(name: str, wanted: RecipeChoice, site: CurrentSite, caller: Operator) -> Created:
    with site.store.write() as db:
        return Created(id=control.set_recipe(db, name, wanted.recipe, actor=caller.name))


@router.post("/belts/{name}/lot", status_code=202)
def start_lot(name: str, wanted: LotChoice, site: CurrentSite, caller: Operator) -> Created:
    with site.store.write() as db:
        return Created(id=control.set_lot(db, name, wanted.lot.strip(), actor=caller.name))


@router.post("/belts/{name}/sensitivity", status_code=202)
def set_sensitivity(name: str, wanted: Sensitivity, site: CurrentSite, caller: Operator) -> Created:
    with site.store.write() as db:
        return Created(id=control.set_sensitivity(db, name, wanted.sensitivity, actor=caller.name))


@router.post("/belts/{name}/snapshot", status_code=202)
def take_snapshot(name: str, site: CurrentSite, caller: Operator) -> Created:
    """Send the next frame to the labelling queue."""
    with site.store.write() as db:
        return Created(id=control.snapshot(db, name, actor=caller.name))


@router.post("/belts/{name}/test-pulse", status_code=202)
def fire_test_pulse(name: str, wanted: Pulse, site: CurrentSite, caller: Operator) -> Created:
    """Fire a lane's nozzles once, even if the belt is disarmed."""
    with site.store.write() as db:
        return Created(id=control.test_pulse(db, name, wanted.lane, actor=caller.name))


@router.get("/commands/{command_id}")
def get_command(command_id: int, _: Viewer, db: Reading) -> Command:
    return Command.of(find(db, commands, command_id))


@router.put("/belts/{name}/throughput", status_code=204)
def set_throughput(name: str, wanted: Throughput, site: CurrentSite, caller: Operator) -> None:
    """The feed rate, which turns the sensitivity's shares into kg/h."""
    with site.store.write() as db:
        find(db, boards, name)
        db.execute(throughputs.delete().where(throughputs.c.board == name))
        if wanted.kg_per_h:
            db.execute(throughputs.insert().values(board=name, kg_per_h=wanted.kg_per_h))
        detail = f"{wanted.kg_per_h:g} kg/h" if wanted.kg_per_h else "not known"
        audit.record(db, caller.name, "set throughput", detail, board=name)


@router.delete("/belts/{name}", status_code=204)
def retire_belt(name: str, site: CurrentSite, caller: Admin) -> None:
    """Take a board that is gone for good off the fleet page. Its history stays."""
    with site.store.write() as db:
        control.retire(db, name, actor=caller.name)


@router.get("/belts/{name}/trade-off")
def get_trade_off(name: str, _: Viewer, db: Reading) -> TradeOff:
    """What each sensitivity would cost with the belt's present model. Nothing is changed."""
    return trade_off(db, name)
