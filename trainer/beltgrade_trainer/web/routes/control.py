"""Changing what a belt does. The board has the last word, so each change is a command to follow."""

from typing import Literal

from fastapi import APIRouter
from pydantic import Field

from beltgrade_trainer.api_types import Created, Line, Name, RequestBody
from beltgrade_trainer.fleet import belts, control
from beltgrade_trainer.fleet.trade_off import TradeOff, trade_off
from beltgrade_trainer.web.access import Admin, Operator, Reading, State, Viewer

router = APIRouter(tags=["Control"])


class Arming(RequestBody):
    armed: bool


class RecipeChoice(RequestBody):
    recipe: Name


class LotChoice(RequestBody):
    lot: Line = Field(description="Empty ends the lot.")


class Sensitivity(RequestBody):
    sensitivity: float = Field(ge=0, le=1, description="0.5 is neutral; higher ejects more.")


class PulseRequest(RequestBody):
    lane: int = Field(0, ge=0, le=255)
    confirm: Literal[True] = Field(description="That nobody is near the nozzle.")


class Throughput(RequestBody):
    kg_per_h: float | None = Field(gt=0, le=1e7, description="Null if it is not known.")


@router.post("/belts/{name}/arm", status_code=202)
def arm_or_disarm(name: str, body: Arming, state: State, caller: Operator) -> Created:
    """Like every command, this answers with an id to follow at /api/commands/{id}."""
    with state.store.write() as db:
        return Created(id=control.arm(db, name, body.armed, actor=caller.name))


@router.post("/belts/{name}/recipe", status_code=202)
def switch_recipe(name: str, body: RecipeChoice, state: State, caller: Operator) -> Created:
    with state.store.write() as db:
        return Created(id=control.set_recipe(db, name, body.recipe, actor=caller.name))


@router.post("/belts/{name}/lot", status_code=202)
def start_lot(name: str, body: LotChoice, state: State, caller: Operator) -> Created:
    with state.store.write() as db:
        return Created(id=control.set_lot(db, name, body.lot, actor=caller.name))


@router.post("/belts/{name}/sensitivity", status_code=202)
def set_sensitivity(name: str, body: Sensitivity, state: State, caller: Operator) -> Created:
    with state.store.write() as db:
        return Created(id=control.set_sensitivity(db, name, body.sensitivity, actor=caller.name))


@router.post("/belts/{name}/snapshot", status_code=202)
def take_snapshot(name: str, state: State, caller: Operator) -> Created:
    """Send the next frame to the labelling queue."""
    with state.store.write() as db:
        return Created(id=control.snapshot(db, name, actor=caller.name))


@router.post("/belts/{name}/test-pulse", status_code=202)
def fire_test_pulse(name: str, body: PulseRequest, state: State, caller: Operator) -> Created:
    """Fire a lane's nozzles once, even if the belt is disarmed."""
    with state.store.write() as db:
        return Created(id=control.test_pulse(db, name, body.lane, actor=caller.name))


@router.get("/commands/{command_id}")
def get_command(command_id: int, _: Viewer, db: Reading) -> control.CommandStatus:
    return control.command_status(db, command_id)


@router.put("/belts/{name}/throughput", status_code=204)
def set_throughput(name: str, body: Throughput, state: State, caller: Operator) -> None:
    """The feed rate, which turns the sensitivity's shares into kg/h."""
    with state.store.write() as db:
        belts.set_throughput(db, name, body.kg_per_h, actor=caller.name)


@router.delete("/belts/{name}", status_code=204)
def retire_belt(name: str, state: State, caller: Admin) -> None:
    """Take a board that is gone for good off the fleet page. Its history stays."""
    with state.store.write() as db:
        control.retire(db, name, actor=caller.name)


@router.get("/belts/{name}/trade-off")
def get_trade_off(name: str, _: Viewer, db: Reading) -> TradeOff:
    """What each sensitivity would cost with the belt's present model. Nothing is changed."""
    return trade_off(db, name)
