"""Changing what a belt does. The board has the last word, so each change is a command to follow."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Path
from pydantic import Field

from beltgrade_trainer.api_types import Created, Line, Name, RequestBody
from beltgrade_trainer.fleet import belts, control
from beltgrade_trainer.fleet.intent import Intent, Was
from beltgrade_trainer.fleet.trade_off import TradeOff, trade_off
from beltgrade_trainer.web.access import KEY, Admin, Asked, Operator, Reading, State, Viewer

router = APIRouter(tags=["Control"])


class SettingChange(RequestBody):
    was: Was = Field(Was(), description="If the belt has moved on from these, the answer is 409.")

    def meant(self, asked: Intent) -> Intent:
        return replace(asked, was=self.was)


class Arming(SettingChange):
    armed: bool


class RecipeChoice(SettingChange):
    recipe: Name


class LotChoice(SettingChange):
    lot: Line = Field(description="Empty ends the lot.")


class Sensitivity(SettingChange):
    sensitivity: float = Field(ge=0, le=1, description="0.5 is neutral; higher ejects more.")


class PulseRequest(RequestBody):
    lane: int = Field(0, ge=0, le=255)
    confirm: Literal[True] = Field(description="That nobody is near the nozzle.")


class Throughput(RequestBody):
    kg_per_h: float | None = Field(gt=0, le=1e7, description="Null if it is not known.")


@router.post("/belts/{name}/arm", status_code=202)
def arm_or_disarm(name: str, body: Arming, state: State, caller: Operator, asked: Asked) -> Created:
    """Like every command, this answers with an id to follow at /api/commands/{id}."""
    return _send(state, caller, body.meant(asked), control.arm, name, body.armed)


@router.post("/belts/{name}/recipe", status_code=202)
def switch_recipe(
    name: str, body: RecipeChoice, state: State, caller: Operator, asked: Asked
) -> Created:
    return _send(state, caller, body.meant(asked), control.set_recipe, name, body.recipe)


@router.post("/belts/{name}/lot", status_code=202)
def start_lot(name: str, body: LotChoice, state: State, caller: Operator, asked: Asked) -> Created:
    return _send(state, caller, body.meant(asked), control.set_lot, name, body.lot)


@router.post("/belts/{name}/sensitivity", status_code=202)
def set_sensitivity(
    name: str, body: Sensitivity, state: State, caller: Operator, asked: Asked
) -> Created:
    return _send(state, caller, body.meant(asked), control.set_sensitivity, name, body.sensitivity)


@router.post("/belts/{name}/snapshot", status_code=202)
def take_snapshot(name: str, state: State, caller: Operator, asked: Asked) -> Created:
    """Send the next frame to the labelling queue."""
    return _send(state, caller, asked, control.snapshot, name)


@router.post("/belts/{name}/test-pulse", status_code=202)
def fire_test_pulse(
    name: str, body: PulseRequest, state: State, caller: Operator, asked: Asked
) -> Created:
    """Fire a lane's nozzles once, even if the belt is disarmed."""
    return _send(state, caller, asked, control.test_pulse, name, body.lane)


@router.delete("/belts/{name}/commands/{key}")
def cancel_command(
    name: str, key: Annotated[str, Path(pattern=KEY)], state: State, caller: Operator
) -> control.CommandStatus:
    """Withdraw a command by its Idempotency-Key. Unless this answers "cancelled", it has gone."""
    with state.store.write() as db:
        return control.cancel(db, name, key, actor=caller.name)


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


def _send(
    state: State, caller: Operator, intent: Intent, order: Callable[..., int], *arguments: object
) -> Created:
    with state.store.write() as db:
        return Created(id=order(db, *arguments, actor=caller.name, intent=intent))
