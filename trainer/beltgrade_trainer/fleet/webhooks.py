"""Telling other systems about alarms: in order, and again until they answer."""

import hashlib
import hmac
import http.client
import json
import secrets
import ssl
import time
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field
from sqlalchemy import Connection, func, select

from beltgrade.errors import BeltgradeError
from beltgrade_protocol.mqtt.broker_config import is_loopback
from beltgrade_trainer.api_types import Answer
from beltgrade_trainer.fleet.alarms import Kind, StoredAlarm, clear_alarm, open_alarms, raise_alarm
from beltgrade_trainer.store import audit
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import alarms, webhooks

MESSAGE_VERSION = 1
NOT_SENT = {"acknowledged_s", "acknowledged_by"}
TIMEOUT_S = 5
RETRY_S = 30
ALARMS_PER_CALL = 20  # a power cut raises an alarm for every belt at once
NOT_CALLED = "plain http:// to another machine is not called; add the address again with https://"


class Webhook(Answer):
    id: int
    url: str
    tried_s: float | None
    problem: str | None = Field(description="Why the last call failed, or why none is made.")
    unencrypted: bool = Field(
        description="An http:// address on another machine. It is not called."
    )


def list_webhooks(db: Connection) -> list[Webhook]:
    return [
        Webhook.of(row, unencrypted=True, problem=NOT_CALLED)
        if _is_unencrypted(row.url)
        else Webhook.of(row, unencrypted=False)
        for row in db.execute(webhooks.select().order_by(webhooks.c.id))
    ]


def add_webhook(db: Connection, url: str, *, actor: str) -> str:
    """Return the secret that signs its calls. It hears only of alarms from now on."""
    try:
        address = urlsplit(url)
        (address.hostname or "").encode("idna")
        usable = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isascii():
        raise BeltgradeError("write the whole address, starting with https://")
    if address.username is not None:
        raise BeltgradeError("leave the name and password out of the address; calls are signed")
    if _is_unencrypted(url):
        raise BeltgradeError(
            "use https://; http:// is only for a receiver on the trainer's machine"
        )
    secret = secrets.token_hex(32)
    latest = db.scalar(select(func.max(alarms.c.id))) or 0
    db.execute(webhooks.insert().values(url=url, secret=secret, sent_to=latest))
    audit.record(db, actor, "add webhook", _host(url))
    return secret


def remove_webhook(db: Connection, webhook_id: int, *, actor: str) -> None:
    webhook = find(db, webhooks, webhook_id)
    db.execute(webhooks.delete().where(webhooks.c.id == webhook_id))
    audit.record(db, actor, "remove webhook", _host(webhook.url))
    _watch_failures(db)


def send_test(store: Store, webhook_id: int, *, actor: str) -> None:
    with store.read() as db:
        webhook = find(db, webhooks, webhook_id)
    problem = _post(webhook, f"A test of beltgrade's alarms, sent by {actor}.", [])
    _note_call(store, webhook, tried_s=time.time(), problem=problem)
    if problem:
        raise BeltgradeError(f"the test failed: {problem}")


def _post(webhook: Row, text: str, raised: list[dict[str, Any]]) -> str | None:
    """Post one message, and return what went wrong, if anything. Redirects are not followed."""
    if _is_unencrypted(webhook.url):
        return NOT_CALLED
    # Chat programs show `text`, and take these three characters for markup.
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = json.dumps({"version": MESSAGE_VERSION, "text": text, "alarms": raised}).encode()
    signature = hmac.new(webhook.secret.encode(), body, hashlib.sha256).hexdigest()
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"beltgrade/{version('beltgrade')}",
        "X-Beltgrade-Signature": f"sha256={signature}",
    }
    address = urlsplit(webhook.url)
    target = (address.path or "/") + (f"?{address.query}" if address.query else "")
    connection = (
        http.client.HTTPSConnection(
            address.netloc, timeout=TIMEOUT_S, context=ssl.create_default_context()
        )
        if address.scheme == "https"
        else http.client.HTTPConnection(address.netloc, timeout=TIMEOUT_S)
    )
    try:
        with closing(connection):
            connection.request("POST", target, body, headers)
            status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        return f"no answer ({error})"[:200]
    return None if 200 <= status < 300 else f"it answered with status {status}"


def send_pending(store: Store, now_s: Callable[[], float] = time.time) -> None:
    with store.read() as db:
        hooks = db.execute(webhooks.select()).all()
    for webhook in hooks:
        if webhook.problem and 0 <= now_s() - webhook.tried_s < RETRY_S:
            continue
        raised = _alarms_after(store, webhook.sent_to)
        if not raised and not webhook.problem:
            continue
        text = "\n".join(map(_line, raised)) or "beltgrade's alarms reach this address again."
        problem = _post(webhook, text, raised)
        sent_to = raised[-1]["id"] if raised and not problem else webhook.sent_to
        _note_call(store, webhook, sent_to=sent_to, tried_s=now_s(), problem=problem)


def _note_call(store: Store, webhook: Row, **outcome: object) -> None:
    with store.write() as db:
        db.execute(webhooks.update().where(webhooks.c.id == webhook.id).values(outcome))
        _watch_failures(db)


def _watch_failures(db: Connection) -> None:
    failing = select(webhooks.c.url).where(webhooks.c.problem.is_not(None))
    if hosts := sorted({_host(url) for url in db.scalars(failing)}):
        raise_alarm(db, Kind.WEBHOOK_FAILING, f"Alarms are not reaching {', '.join(hosts)}.")
    else:
        clear_alarm(db, Kind.WEBHOOK_FAILING)


def _alarms_after(store: Store, alarm_id: int) -> list[dict[str, Any]]:
    query = alarms.select().where(alarms.c.id > alarm_id).order_by(alarms.c.id)
    # Ingest workers commit in any order. Waiting for them all keeps a lower id from being skipped.
    with store.write() as db:
        rows = db.execute(query.limit(ALARMS_PER_CALL)).all()
        with_causes = {alarm.id: alarm for alarm in open_alarms(db)} if rows else {}
    found = (with_causes.get(row.id) or StoredAlarm.of(row) for row in rows)
    return [alarm.model_dump(exclude=NOT_SENT) for alarm in found]


def _line(alarm: dict[str, Any]) -> str:
    source = alarm["board"] or alarm["recipe"] or "fleet"
    return f"{source}: {alarm['message'].rstrip('.')}. {alarm['advice']}".rstrip()


def _is_unencrypted(url: str) -> bool:
    """The address often holds a password, and alarms describe the plant."""
    address = urlsplit(url)
    return address.scheme != "https" and not is_loopback(address.hostname or "")


def _host(url: str) -> str:
    """Viewers read the audit log, and the rest of a webhook's address is often its password."""
    return urlsplit(url).netloc
