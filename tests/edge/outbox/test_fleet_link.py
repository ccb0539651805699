"""`beltgrade run` on real Mosquitto, with this test in the trainer's place."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from beltgrade.images import decode_image
from beltgrade.model.file import parse_model
from beltgrade_edge.outbox import fleet_link
from beltgrade_hil.fleet.belts import RELAXED_LIMITS, FleetBelt, board_table
from beltgrade_hil.fleet.site import model_file
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_protocol import signing, topics
from beltgrade_protocol.messages import decode
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_protocol.orders import Ack, Command
from beltgrade_protocol.records import Record
from tests.edge.outbox.helpers import belt_verdict, make_controls


@pytest.fixture
def plant(broker, tmp_path):
    key = signing.ensure_private_key(tmp_path / "key")
    (tmp_path / "pub").write_bytes(signing.public_pem(key))
    plant = SimpleNamespace(heard=[], acking=False, key=key)

    def hear(incoming):
        message = decode(incoming.topic, incoming.payload)
        plant.heard.append(message)
        if plant.acking and isinstance(message, Record):
            trainer.send(Ack(board="b1", boot=message.boot, seqs=[(message.seq, message.seq)]))

    def latest(kind, **fields):
        matching = (m for m in reversed(plant.heard) if m.kind == kind)
        return next((m for m in matching if fields.items() <= dict(m).items()), None)

    plant.expect = lambda kind, **fields: wait_for(lambda: latest(kind, **fields), kind)
    trainer = Connection(broker.config, "t", subscriptions=[topics.from_boards()], on_message=hear)
    trainer.start()
    table = board_table(RELAXED_LIMITS)
    with FleetBelt(tmp_path / "b1", table, model_file(), broker.url, tmp_path / "pub") as belt:
        plant.belt, plant.trainer, plant.link = belt, trainer, belt.config.state_dir / "link"
        yield plant
    trainer.stop()


def test_records_wait_through_an_outage_and_a_kill_until_they_are_acknowledged(broker, plant):
    belt, problem = plant.belt, plant.link / "problem.txt"
    (belt.config.state_dir / "calibration.json").write_text('{"gain": 1}')
    broker.kill()
    belt.start("--arm")
    wait_for(lambda: problem.exists() and "cannot reach" in problem.read_text())
    wait_for(lambda: list(plant.link.glob("spool/*.verdicts")))
    broker.start()
    first = plant.expect("status", online=True).boot
    plant.expect("verdicts")
    assert not problem.exists()

    # The broker has taken those records, but no trainer has said that it stored them.
    os.killpg(belt.health["pid"], signal.SIGKILL)
    plant.expect("status", online=False, boot=first)
    belt.stop()
    plant.heard.clear()
    plant.acking = True
    belt.start()
    boot = plant.expect("boot", previous_boot=first)
    for seq in range(boot.previous_seq + 1):
        wait_for(
            lambda s=seq: any(m.boot == first and dict(m).get("seq") == s for m in plant.heard)
        )
    assert boot.unclean and boot.previous_clock == boot.clock
    assert plant.expect("calibration").files == {"calibration.json": b'{"gain": 1}'}

    belt.wait_ready()
    assert belt.stop() == 0
    plant.expect("status", online=False, boot=boot.boot)
    assert json.loads((plant.link / "bookmark").read_text())["clean"]


def test_verdicts_outlast_a_network_process_that_stalls_and_a_board_that_is_then_killed(plant):
    belt = plant.belt
    belt.start("--arm")
    first = plant.expect("verdicts").boot
    os.kill(belt.child("network_process"), signal.SIGSTOP)
    stalled = len(belt.records("verdict"))
    wait_for(lambda: len(belt.records("verdict")) > stalled + 80)
    said = belt.records("verdict")
    last_end = f'"end_mm":{said[-1]["end_mm"]}'.encode()
    wait_for(lambda: any(last_end in path.read_bytes() for path in plant.link.glob("journal/*")))
    os.killpg(belt.pid, signal.SIGKILL)
    belt.stop()
    plant.acking = True
    belt.start()
    boot = plant.expect("boot", previous_boot=first)

    def batches():
        return {(m.boot, m.seq): m for m in plant.heard if m.kind == "verdicts"}.values()

    def starts_mm():
        old = [batch.verdicts for batch in batches() if batch.at_s <= boot.previous_end_s]
        return sorted(each.origin_mm + mm for each in old for mm in each.start_mm)

    wait_for(lambda: starts_mm()[: len(said)] == [round(verdict["start_mm"]) for verdict in said])
    assert boot.unclean and boot.previous_end_s > said[-1]["time_ns"] / 1e9
    # The gap lasts until the loop has begun to account for the belt again.
    new = wait_for(lambda: [b for b in batches() if b.start_s * 1e9 > belt.started_ns[1]])
    assert min(batch.start_s for batch in new) < boot.at_s + 0.01
    assert belt.stop() == 0 and not list(plant.link.glob("journal/*"))


def test_what_run_had_to_drop_is_reported_as_lost(plant, broker, tmp_path, monkeypatch):
    monkeypatch.setattr(fleet_link, "MAX_VERDICTS", 0)
    monkeypatch.setattr(fleet_link, "MAX_MESSAGES", 0)
    fleet = {"broker": broker.url, "signing_key_file": str(tmp_path / "pub")}
    controls = make_controls(tmp_path / "board", {"fleet": fleet})
    (controls.view.config.state_dir / "calibration.json").write_text("{}")
    plant.acking = True
    link = fleet_link.Link(controls.view.config, controls)
    link._begun = True  # it connects from now on; a stop does not wait for that
    plant.expect("losses", seq=1)
    link._begun = False  # what follows is left for `close` to report
    time.sleep(2 * fleet_link.TICK_S)
    link.settled([belt_verdict(0, 0)])
    link.settled([belt_verdict(0, 0, at_s=103)])
    link.close()
    wait_for(
        lambda: any(m.kind == "losses" and m.loss.kind == "verdicts" for m in plant.heard), "it"
    )
    losses = {m.loss.kind: m.loss for m in plant.heard if m.kind == "losses"}
    assert {kind: loss.records for kind, loss in losses.items()} == {
        "calibration": 1,
        "verdicts": 4,
    }
    assert (losses["verdicts"].start_s, losses["verdicts"].end_s) == (100, 103)
    assert plant.expect("alarms", active=True).alarm.code == "records_lost"


def test_the_network_process_does_without_the_large_libraries():
    code = "import sys, beltgrade_edge.outbox.network_process; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "PIL", "cryptography"} & set(modules)


def test_a_snapshot_is_lossless_and_other_tools_can_read_the_topics(broker, plant, program):
    plant.belt.start("--arm")
    health = plant.expect("health", state="sorting")
    order = Command(
        board="b1", id="s", boot=health.boot, seen_s=health.at_s, life_s=60, action="snapshot"
    )
    plant.trainer.send(order, signing.sign(order, plant.key))
    assert plant.expect("reply", command="s").done
    snapshot = plant.expect("frames", reason="snapshot")
    again = parse_model(model_file()).grade(decode_image(snapshot.png, "snapshot"))
    assert (again.label, round(again.score, 4)) == (snapshot.grade.label, snapshot.grade.score)
    assert decode_image(plant.expect("preview").jpeg, "preview").shape == (96, 768)

    reader = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-C", "1"]
    said = subprocess.check_output([*reader, "-t", "beltgrade/v1/+/up/status"], timeout=60)
    assert json.loads(said)["settings"]["armed"] is True
