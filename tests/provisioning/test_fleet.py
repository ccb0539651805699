"""A site and three boards, started from nothing but the files that provisioning wrote."""

import socket
import ssl
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from types import SimpleNamespace

import paho.mqtt.client as mqtt
import pytest
import tomlkit
from sqlalchemy import select

from beltgrade_edge.config.calibration import Calibration, read_calibration, write_calibration
from beltgrade_hil.fleet.belts import board_table
from beltgrade_hil.fleet.mosquitto import Mosquitto, free_port
from beltgrade_hil.fleet.site import model_file
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_hil.rig.board import BoardProcess, Host
from beltgrade_protocol.topics import ROOT
from beltgrade_provisioning import authority
from beltgrade_provisioning.site import Site
from beltgrade_trainer.fleet import control, recipes
from beltgrade_trainer.labels import uploads
from beltgrade_trainer.rollout.decisions import approve
from beltgrade_trainer.settings import read_settings
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import boards, calibrations, runs
from tests.provisioning.helpers import Pi, small_bundle

pytestmark = pytest.mark.timeout(900)

NAMES = ["line-1", "line-2", "line-3"]
SLOW = {
    "camera": {"fps": 8},
    "belt": {"speed_mm_s": 153.6},
    "ejection": {"watchdog_ms": 5000, "max_uninspected_mm": 5000, "max_duty": 1},
}
TIMEOUT_S = 240


def make_site(folder, provision):
    """The site, with its broker not yet started."""
    port, table = free_port(), board_table(SLOW)
    del table["model"]
    (folder / "common.toml").write_text(tomlkit.dumps(table))
    (folder / "belts.csv").write_text("Belt;Recipe\nLine 1;rice\nLine 2;rice\nLine 3;rice\n")
    ports = ("--mqtt-port", port, "--web-port", free_port())
    provision("site", folder / "the plant", "--host", "localhost", *ports)
    site = Site(folder / "the plant")
    provision("boards", site.folder, folder / "belts.csv", "--config", folder / "common.toml")
    return site, Mosquitto(folder, config_file=site.folder / "broker/mosquitto.conf", port=port)


@contextmanager
def client(site, certificate, client_id=""):
    """A stock client that hears all it may. `said` is the broker's answer to its connection."""
    context = ssl.create_default_context(cafile=site.folder / "viewer/ca.crt")
    if certificate:
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    paho = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, protocol=mqtt.MQTTv5)
    me = SimpleNamespace(said=[], heard=[], answers={}, paho=paho)
    paho.tls_set_context(context)
    paho.on_connect = lambda *_: paho.subscribe([("#", 1), ("$SYS/#", 1)])
    paho.on_subscribe = lambda *_: me.said.append("in")
    paho.on_disconnect = lambda *_: me.said.append("out")
    paho.on_message = lambda _, __, message: me.heard.append(message.topic)
    paho.on_publish = lambda _, __, mid, reason, ___: me.answers.update({mid: reason})

    def may_publish(topic):
        mid = paho.publish(f"{ROOT}/{topic}", b"{}", 1).mid
        wait_for(lambda: mid in me.answers, "the broker's answer")
        return not me.answers[mid].is_failure

    me.may_publish = may_publish
    try:
        paho.connect("127.0.0.1", site.config.mqtt_port)
    except (ssl.SSLError, ConnectionResetError, BrokenPipeError):
        me.said.append("out")
    paho.loop_start()
    try:
        wait_for(lambda: me.said, "the broker's answer")
        yield me
    finally:
        paho.disconnect()
        paho.loop_stop()


def gets_in(site, certificate):
    with client(site, certificate) as me:
        return me.said[0] == "in"


@pytest.fixture
def broker(tmp_path, provision, program):
    program("mosquitto")
    site, mosquitto = make_site(tmp_path, provision)
    with mosquitto:
        yield site, mosquitto


def test_nobody_gets_in_without_this_sites_certificate(broker, tmp_path, provision):
    site, _ = broker
    provision("site", tmp_path / "other", "--host", "localhost")
    assert gets_in(site, site.certificates["viewer"])
    assert not gets_in(site, None)
    assert not gets_in(site, Site(tmp_path / "other").certificates["trainer"])
    assert not gets_in(site, site.certificates["dashboard"])
    with socket.create_connection(("127.0.0.1", site.config.mqtt_port), 60) as plain:
        plain.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01a")  # CONNECT
        with suppress(ConnectionResetError):
            assert not plain.recv(1).startswith(b"\x20")  # CONNACK


def test_each_client_keeps_to_its_own_topics(broker):
    site, _ = broker
    with (
        client(site, site.certificates["trainer"]) as trainer,
        client(site, site.certificates["viewer"]) as viewer,
        client(site, site.board("line-2").certificate) as other,
        client(site, site.board("line-1").certificate, client_id="trainer") as board,
    ):
        orders = [f"{name}/down/{kind}" for name in NAMES for kind in ("deployment", "command")]
        for topic in [*orders, "line-1/down/chunk", "line-2/up/verdicts", "trainer/up/status"]:
            assert not board.may_publish(topic), topic
        for topic in [*orders, "line-1/up/verdicts", "viewer/up/status", "viewer/echo"]:
            assert not viewer.may_publish(topic), topic
        assert not trainer.may_publish("line-1/up/verdicts")

        # The broker keeps the order, so whatever leaked would arrive before the last message.
        assert other.may_publish("line-2/up/verdicts")
        assert trainer.may_publish("line-2/down/command")
        assert trainer.may_publish("line-1/down/command")
        assert board.may_publish("line-1/up/verdicts")
        wait_for(lambda: board.heard and len(viewer.heard) > 1 and len(trainer.heard) > 1)
        assert board.heard == [f"{ROOT}/line-1/down/command"]
        verdicts = [f"{ROOT}/{name}/up/verdicts" for name in ("line-2", "line-1")]
        assert viewer.heard == trainer.heard == verdicts
        assert trainer.said == ["in"]  # the board did not evict it by taking its id


def test_a_revoked_board_is_out_and_its_spare_is_in(broker, provision, tmp_path):
    site, mosquitto = broker
    board, stolen = site.board("line-1"), tmp_path / "stolen.crt"
    for suffix in (".crt", ".key"):
        stolen.with_suffix(suffix).write_bytes(board.certificate.with_suffix(suffix).read_bytes())
    provision("renew", site.folder, "--all")
    assert gets_in(site, stolen)
    provision("revoke", site.folder, "Line 1")
    provision("replace", site.folder, "viewer")
    mosquitto.stop()
    mosquitto.start()
    assert not gets_in(site, stolen)
    assert not gets_in(site, board.certificate)
    assert gets_in(site, site.board("line-2").certificate)
    assert gets_in(site, site.certificates["viewer"])
    provision("replace", site.folder, "Line 1")
    assert gets_in(site, board.certificate)
    assert not gets_in(site, stolen)


def test_three_boards_sort_take_a_model_and_outlive_a_death_and_a_wrong_clock(
    broker, provision, tmp_path, monkeypatch
):
    site, mosquitto = broker
    bundle = small_bundle(tmp_path / "bundle")

    def boot(name, folder):
        pi = Pi(tmp_path / folder)
        pi.first_boot(site.board(name), bundle)
        return pi, stack.enter_context(BoardProcess(Host(pi.etc)))

    def rows(query):
        with store.read() as db:
            return db.execute(query).all()

    def until(what, condition):
        wait_for(condition, what, TIMEOUT_S)

    def graded_with_model(name):
        query = select(runs).where(runs.c.board == name, runs.c.model.is_not(None))
        return sum(run.passed + run.ejected + run.suppressed for run in rows(query))

    def frames(process):
        return process.health["counters"]["frames"]

    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(read_settings(site.trainer).database_url)))
        serve = [sys.executable, "-m", "beltgrade", "serve", site.trainer]
        trainer = stack.enter_context(subprocess.Popen(serve, stdout=subprocess.DEVNULL))
        stack.callback(trainer.terminate)
        pis, processes = zip(*(boot(name, name) for name in NAMES), strict=True)
        measured = Calibration(gain=1.25, distance_mm={17: 612.5})
        write_calibration(pis[0].state, measured)
        for process in processes:
            process.start("--arm")

        model = model_file()
        until("three boards", lambda: len(rows(select(boards).where(boards.c.online))) == 3)
        model_id = uploads.add_model(store, "rice", model, actor="test")
        with store.write() as db:
            recipes.change_recipe(db, "rice", actor="test", trial_frames=10)
            approve(db, model_id, actor="test")
        until("verdicts from the new model", lambda: all(map(graded_with_model, NAMES)))
        processes[2].stop()

        browser = ssl.create_default_context(cafile=site.folder / "viewer/ca.crt")
        browser.verify_flags |= ssl.VERIFY_X509_STRICT
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=browser)
        )
        with direct.open(f"https://localhost:{site.config.web_port}/") as page:
            assert b"beltgrade" in page.read()

        # The first board has moved to another product by the time it dies.
        with store.write() as db:
            recipes.create_recipe(db, "lentils", actor="test")
            control.set_recipe(db, "line-1", "lentils", actor="test")
        until("the switch", lambda: rows(select(boards).where(boards.c.recipe == "lentils")))
        until("its calibration", lambda: rows(select(calibrations)))
        processes[0].stop()
        assert "calibration and the recipe 'lentils'" in provision("replace", site.folder, "line-1")
        pi, spare = boot("line-1", "spare")
        assert read_calibration(pi.state) == measured
        dead = rows(select(boards.c.boot).where(boards.c.name == "line-1"))[0].boot
        spare.start()
        its_row = select(boards).where(boards.c.name == "line-1", boards.c.boot != dead)
        until("the spare", lambda: rows(its_row))
        until("its recipe", lambda: spare.health["settings"]["recipe"] == "lentils")
        assert not spare.health["settings"]["armed"]
        spare.stop()

        # To a board whose clock is a year behind, the broker's certificate looks like this one.
        next_year = authority.now() + timedelta(days=365)
        monkeypatch.setattr(authority, "now", lambda: next_year)
        site.authority.renew(site.certificates["broker"])
        mosquitto.stop()
        mosquitto.start()
        until("the reason", lambda: "set the clock" in "".join(processes[1].log))
        before = frames(processes[1])
        until("more sorting", lambda: frames(processes[1]) > before + 5)
        until("a ready board", lambda: processes[1].health["ready"])
