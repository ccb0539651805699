import hmac
import json
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from beltgrade.errors import BeltgradeError
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_trainer.fleet.alarms import Kind, raise_alarm
from beltgrade_trainer.fleet.webhooks import add_webhook, send_pending
from beltgrade_trainer.service import Service
from beltgrade_trainer.settings import TrainerSettings, Web
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import webhooks
from tests.trainer.helpers import rows
from tests.trainer.web.helpers import answer, refusal


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.calls.append((self.path, self.headers["X-Beltgrade-Signature"], body))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}/hook?key=private"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def go_offline(store, *boards, message="It is silent"):
    with store.write() as db:
        for board in boards:
            raise_alarm(db, Kind.OFFLINE, message, board=board)


def test_a_new_alarm_is_posted_with_its_advice_and_a_signature(web, receiver):
    go_offline(web.store, "before")
    secret = answer(web.admin.post("webhooks", json={"url": receiver.url}))["secret"]
    go_offline(web.store, "belt-1", message="<!channel>")
    send_pending(web.store)
    [(path, signature, body)] = receiver.calls

    assert path == "/hook?key=private"
    assert signature == f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"
    message = json.loads(body)
    assert [(one["board"], one["message"]) for one in message["alarms"]] == [
        ("belt-1", "<!channel>")
    ]
    assert message["text"] == f"belt-1: &lt;!channel&gt;. {Kind.OFFLINE.value}"
    assert "private" not in web.admin.get("audit").text

    answer(web.admin.post("webhooks/1/test"))
    receiver.status = 500
    assert "status 500" in refusal(web.admin.post("webhooks/1/test"), 400)


def test_a_failing_webhook_says_so_and_is_an_alarm_until_it_answers_or_is_removed(web, receiver):
    def trouble():
        problems = [webhook["problem"] for webhook in web.get("webhooks")]
        return problems, [alarm["kind"] for alarm in web.get("alarms/open")]

    answer(web.admin.post("webhooks", json={"url": receiver.url}))
    receiver.status = 500
    refusal(web.admin.post("webhooks/1/test"), 400)
    assert trouble() == (["it answered with status 500"], ["webhook_failing"])
    assert "private" not in web.admin.get("alarms/open").text
    receiver.status = 200
    send_pending(web.store, lambda: time.time() + 30)
    assert trouble() == ([None], [])

    receiver.status = 500
    go_offline(web.store, "belt-1")
    send_pending(web.store)
    assert trouble()[1] == ["offline", "webhook_failing"]
    answer(web.admin.delete("webhooks/1"))
    assert trouble() == ([], ["offline"])


def test_alarms_wait_in_order_for_a_receiver_that_is_failing(store, receiver):
    with store.write() as db:
        add_webhook(db, receiver.url, actor="x")
    boards = [f"belt-{number}" for number in range(25)]
    go_offline(store, *boards)
    receiver.status = 307
    for now_s in (0, 1, 29):
        send_pending(store, lambda now_s=now_s: now_s)
    assert len(receiver.calls) == 1  # it neither followed the redirect nor hammered the receiver
    assert "307" in rows(store, webhooks)[0].problem

    receiver.status, receiver.calls = 204, []
    for _ in range(3):
        send_pending(store, lambda: 30)
    told = [alarm["board"] for *_, body in receiver.calls for alarm in json.loads(body)["alarms"]]
    assert told == [*boards, None]  # and last of its own failure
    assert rows(store, webhooks)[0].problem is None


def test_an_alarm_that_one_ingest_worker_commits_late_is_not_skipped(
    new_postgresql_database, receiver
):
    with closing(Store(new_postgresql_database())) as store:
        with store.write() as db:
            add_webhook(db, receiver.url, actor="x")
        sender = threading.Thread(target=send_pending, args=[store])
        with store.write(alone=False) as slow:
            raise_alarm(slow, Kind.OFFLINE, "It is silent", board="first")
            with store.write(alone=False) as quick:
                raise_alarm(quick, Kind.OFFLINE, "It is silent", board="second")
            sender.start()
            sender.join(0.3)
        sender.join()
        send_pending(store)
    told = [alarm["board"] for *_, body in receiver.calls for alarm in json.loads(body)["alarms"]]
    assert told == ["first", "second"]


def test_an_address_that_cannot_be_called_is_not_stored(sqlite_store):
    for url in (
        "127.0.0.1/hook",
        "ftp://127.0.0.1",
        "http://",
        "http://a:b@127.0.0.1",
        "http://[x",
    ):
        with sqlite_store.write() as db, pytest.raises(BeltgradeError, match="address"):
            add_webhook(db, url, actor="x")
    assert not rows(sqlite_store, webhooks)


def test_plain_http_elsewhere_is_refused_and_a_stored_one_is_not_called(web, receiver, monkeypatch):
    """The receiver is on loopback, and is only made out to be elsewhere."""
    answer(web.admin.post("webhooks", json={"url": receiver.url}))
    monkeypatch.setattr("beltgrade_trainer.fleet.webhooks.is_loopback", lambda _: False)
    assert "https://" in refusal(web.admin.post("webhooks", json={"url": receiver.url}), 400)

    [listed] = web.get("webhooks")
    assert listed["unencrypted"] and "not called" in listed["problem"]
    go_offline(web.store, "belt-1")
    send_pending(web.store)
    assert "not called" in refusal(web.admin.post("webhooks/1/test"), 400)
    assert not receiver.calls


def test_the_running_trainer_calls_webhooks(tmp_path, receiver):
    settings = TrainerSettings(folder=tmp_path, web=Web(port=0), embedded_broker_port=0)
    with Service(settings) as service:
        with service.store.write() as db:
            add_webhook(db, receiver.url, actor="x")
        go_offline(service.store, "belt-1")
        [(_, _, body)] = wait_for(lambda: receiver.calls, "the webhook's call")
    assert json.loads(body)["alarms"][0]["board"] == "belt-1"
