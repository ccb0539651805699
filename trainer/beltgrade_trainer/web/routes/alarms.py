"""Alarms, and the webhooks that hear of them."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from sqlalchemy import Connection

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.answers import Answer, Line, RequestBody
from beltgrade_trainer.fleet.alarms import acknowledge
from beltgrade_trainer.store.dashboard_schema import webhooks
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import alarms
from beltgrade_trainer.web.access import Admin, CurrentSite, Operator, Reading, Viewer
from beltgrade_trainer.web.shapes import Id, page
from beltgrade_trainer.web.webhooks import add_webhook, call, remove_webhook, travels_unencrypted

router = APIRouter(tags=["Alarms"])


class Alarm(Answer):
    id: int
    board: str | None
    recipe: str | None
    kind: str
    severity: str = Field(description='"fault" if it has shut the valves, or else "warning".')
    message: str
    advice: str = Field(description="What to do about it.")
    raised_s: float
    cleared_s: float | None
    acknowledged_s: float | None
    acknowledged_by: str | None


class Acknowledgement(RequestBody):
    ids: list[Id] = Field(max_length=2000)


class NewWebhook(RequestBody):
    url: str = Field(max_length=2000, pattern=r"^[^\x00-\x1f\x7f]*$")


class Webhook(Answer):
    id: int
    url: str
    tried_s: float | None
    problem: str | None = Field(description="Why the last call failed.")
    unencrypted: bool = Field(description="An http:// address that an earlier release accepted.")


class WebhookSecret(Answer):
    secret: str = Field(description="The HMAC-SHA256 key of X-Beltgrade-Signature. Shown once.")


def open_alarms(db: Connection, board: str | None = None) -> list[Alarm]:
    """Those that nobody has acknowledged come first, and of them the faults, newest first."""
    query = alarms.select().where(alarms.c.cleared_s.is_(None))
    if board is not None:
        query = query.where(alarms.c.board == board)
    found = [Alarm.of(row) for row in db.execute(query)]
    return sorted(
        found, key=lambda one: (bool(one.acknowledged_s), one.severity != "fault", -one.id)
    )


@router.get("/alarms/open")
def list_open_alarms(_: Viewer, db: Reading) -> list[Alarm]:
    return open_alarms(db)


@router.get("/alarms")
def list_alarms(
    _: Viewer,
    db: Reading,
    before: Id | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    board: Line | None = None,
) -> list[Alarm]:
    """Open and past alarms, newest first. For the next page, pass the last id as `before`."""
    query = alarms.select() if board is None else alarms.select().filter_by(board=board)
    return [Alarm.of(row) for row in page(db, query, before, limit)]


@router.post("/alarms/acknowledge", status_code=204)
def acknowledge_alarms(wanted: Acknowledgement, site: CurrentSite, caller: Operator) -> None:
    with site.store.write() as db:
        for alarm_id in wanted.ids:
            acknowledge(db, alarm_id, actor=caller.name)


@router.get("/webhooks")
def list_webhooks(_: Admin, db: Reading) -> list[Webhook]:
    rows = db.execute(webhooks.select().order_by(webhooks.c.id))
    return [Webhook.of(row, unencrypted=travels_unencrypted(row.url)) for row in rows]


@router.post("/webhooks", status_code=201)
def create_webhook(wanted: NewWebhook, site: CurrentSite, caller: Admin) -> WebhookSecret:
    """Every new alarm is posted to this address as JSON, and again until it answers 2xx."""
    with site.store.write() as db:
        return WebhookSecret(secret=add_webhook(db, wanted.url.strip(), actor=caller.name))


@router.post("/webhooks/{webhook_id}/test", status_code=204)
def test_webhook(webhook_id: int, site: CurrentSite, caller: Admin) -> None:
    """Post a message with no alarms in it."""
    with site.store.read() as db:
        webhook = find(db, webhooks, webhook_id)
    if problem := call(webhook, f"A test of beltgrade's alarms, sent by {caller.name}.", []):
        raise BeltgradeError(f"the test failed: {problem}")


@router.delete("/webhooks/{webhook_id}", status_code=204)
def delete_webhook(webhook_id: int, site: CurrentSite, caller: Admin) -> None:
    with site.store.write() as db:
        remove_webhook(db, webhook_id, actor=caller.name)
