"""A store, its backup and its settings, from a 0.2.0 trainer with two simulated boards."""

import hashlib
import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from unittest import mock
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from beltgrade import load
from tests.released.helpers import (
    STORED,
    assert_kept,
    beltgrade,
    free_port,
    json_lines,
    stored_bytes,
    stored_json,
    wait_until,
)

LAST = ("back up", "restore")


@pytest.fixture
def answers():
    return stored_json("trainer/answers.json.gz")


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    shutil.copy(STORED / "trainer" / "trainer.toml", folder)
    return folder


def unpack(name, path):
    path.write_bytes(stored_bytes(f"trainer/{name}.gz"))
    return path


@pytest.mark.parametrize("source", ["store", "backup"])
def test_every_listing_and_report_says_what_it_said(source, data, tmp_path, answers):
    if source == "store":
        unpack("0004.db", data / "fleet.db")
    else:
        beltgrade("fleet", "restore", unpack("0004.backup", tmp_path / "backup"), "--data", data)
        assert (data / "signing.key").exists()

    # The report on a lot that is still open runs up to the present.
    with mock.patch.object(time, "time", lambda: answers["now_s"]):
        for words, old in answers["fleet"]:
            new = json_lines(beltgrade("fleet", *words, "--json", "--data", data))
            if words[0] == "audit":  # one has "back up" as its last change, the other "restore"
                old, new = ([r for r in rows if r["action"] not in LAST] for rows in (old, new))
            if words == ["report", "none"]:
                # 0.2.0 took the two commands that ended another lot for starts of this one.
                *old[0]["changes"], one, other = old[0]["changes"]
                for ending in (one, other):
                    assert ending["action"] == "lot" and ending["at_s"] > old[0]["end_s"] + 20
            if words[0] == "report" and old[0]["lot"] is not None:
                # 0.2.0 also listed what was done with other lots' bags.
                own = {bag["id"] for bag in old[0]["bags"]}
                old[0]["changes"] = [
                    one
                    for one in old[0]["changes"]
                    if not (bag := re.match(r"bag (\w+)", one["detail"])) or bag[1] in own
                ]
            if words[0] == "boards":
                # With no trainer listening, silence says nothing of a board that was not yet lost.
                for before, now in zip(old, new, strict=True):
                    if (before["state"], now["state"]) == ("offline", "unknown"):
                        before["state"] = "unknown"
            assert_kept(old, new, " ".join(words))
    assert beltgrade("users", "list", "--data", data) == answers["users"]

    for number, digest in answers["model_sha256"].items():
        beltgrade("fleet", "download", number, "-o", file := tmp_path / number, "--data", data)
        assert hashlib.sha256(file.read_bytes()).hexdigest() == digest
        load(file)
    beltgrade("fleet", "calibration", "line-1", "-o", tmp_path, "--data", data)
    calibration = stored_bytes("board/board.state/calibration.json")
    assert (tmp_path / "calibration.json").read_bytes() == calibration


def test_the_trainer_carries_on_and_takes_what_its_board_had_waiting(
    data, tmp_path, answers, peer, start
):
    port, settings = free_port(), data / "trainer.toml"
    text = re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{peer.port}", settings.read_text())
    settings.write_text(re.sub(r"port = \d+", f"port = {port}", text))
    backup = unpack("0004.backup", tmp_path / "backup")
    beltgrade("fleet", "restore", backup, "--data", tmp_path / "spare")
    shutil.copy(tmp_path / "spare" / "signing.key", data)
    with closing(sqlite3.connect(unpack("0004.db", data / "fleet.db"))) as db, db:
        # The webhook must not call whatever has its old port now.
        db.execute("UPDATE webhooks SET url = ?", [f"http://127.0.0.1:{port}/alarms"])
    trainer = start("serve", data)

    def api(route, body=None):
        headers = {"Content-Type": "application/json"}
        if body is None:
            headers["Authorization"] = f"Bearer {answers['token']}"
        url, body = f"http://127.0.0.1:{port}/api/{route}", body and json.dumps(body).encode()
        with build_opener(ProxyHandler({})).open(Request(url, body, headers)) as response:
            return json.load(response)

    def ready():
        assert trainer.poll() is None
        try:
            return peer.heard("/echo") and api("session")
        except URLError as error:
            assert isinstance(error.reason, ConnectionError), error
            return None

    wait_until(ready)
    assert (data / "signing.pub").read_bytes() == stored_bytes("board/signing.pub")
    assert api("session", {"name": "olga", "password": "not a secret at all"})["role"] == "operator"
    assert [hook["url"] for hook in api("webhooks")] == [f"http://127.0.0.1:{port}/alarms"]

    spool = stored_json("board-recovered.json.gz")["spool"]
    messages = stored_json("messages.json.gz")
    assert len({topic for topic in messages if "/up/" in topic}) == 13
    for topic, payload in messages.items():
        if "/up/" in topic:
            peer.say(topic, payload)
    for name, record in spool.items():
        peer.say(f"beltgrade/v1/line-1/up/{name.split()[0]}", json.dumps(record))

    def acknowledged():
        return {
            (ack["boot"], seq)
            for ack in peer.heard("line-1/down/ack")
            for first, last in ack["seqs"]
            for seq in range(first, last + 1)
        }

    wait_until(lambda: acknowledged() >= {(r["boot"], r["seq"]) for r in spool.values()})
    assert not [alarm for alarm in api("alarms") if alarm["kind"] == "bad_message"]
    assert_kept(answers["open_lot_after_delivery"], api("reports/lot?lot=open")["totals"])
