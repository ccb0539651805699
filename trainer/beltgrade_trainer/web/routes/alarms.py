"""Alarms, and the webhooks that hear of them."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from beltgrade_trainer.api_types import Answer, Id, Line, RequestBody
from beltgrade_trainer.fleet import webhooks
from beltgrade_trainer.fleet.alarms import StoredAlarm, acknowledge, alarm_history, open_alarms
from beltgrade_trainer.web.access import Admin, Operator, Reading, State, Viewer

router = APIRouter(tags=["Alarms"])


class Acknowledgement(RequestBody):
    ids: list[Id] = Field(max_length=2000)


class NewWebhook(RequestBody):
    url: str = Field(max_length=2000, pattern=r"^[^\x00-\x1f\x7f]*$")


class WebhookSecret(Answer):
    secret: str = Field(description="The HMAC-SHA256 key of X-Beltgrade-Signature. Shown once.")


@router.get("/alarms/open")
def list_open_alarms(_: Viewer, db: Reading) -> list[StoredAlarm]:
    return open_alarms(db)


@router.get("/alarms")
def list_alarms(
    _: Viewer,
    db: Reading,
    before: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    board: Line | None = None,
) -> list[StoredAlarm]:
    """Open and past alarms, newest first. For the next page, pass the last id as `before`."""
    return alarm_history(db, board, before, limit)


@router.post("/alarms/acknowledge", status_code=204)
def acknowledge_alarms(body: Acknowledgement, state: State, caller: Operator) -> None:
    with state.store.write() as db:
        for alarm_id in body.ids:
            acknowledge(db, alarm_id, actor=caller.name)


@router.get("/webhooks")
def list_webhooks(_: Admin, db: Reading) -> list[webhooks.Webhook]:
    return webhooks.list_webhooks(db)


@router.post("/webhooks", status_code=201)
def create_webhook(body: NewWebhook, state: State, caller: Admin) -> WebhookSecret:
    """Every new alarm is posted to this address as JSON, and again until it answers 2xx."""
    with state.store.write() as db:
        return WebhookSecret(secret=webhooks.add_webhook(db, body.url.strip(), actor=caller.name))


@router.post("/webhooks/{webhook_id}/test", status_code=204)
def test_webhook(webhook_id: int, state: State, caller: Admin) -> None:
    """Post a message with no alarms in it."""
    webhooks.send_test(state.store, webhook_id, actor=caller.name)


@router.delete("/webhooks/{webhook_id}", status_code=204)
def delete_webhook(webhook_id: int, state: State, caller: Admin) -> None:
    with state.store.write() as db:
        webhooks.remove_webhook(db, webhook_id, actor=caller.name)
