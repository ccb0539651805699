"""The whole trainer, on real brokers and real sockets."""

import ipaddress
import multiprocessing
import os
import pty
import queue
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families

from beltgrade.errors import BeltgradeError
from beltgrade_hil.fleet.mosquitto import Mosquitto, free_port
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_protocol import live, signing, topics
from beltgrade_protocol.mqtt.broker_config import BrokerConfig
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_protocol.orders import Ack, Command, Deployment
from beltgrade_trainer.accounts.users import Accounts
from beltgrade_trainer.fleet import control
from beltgrade_trainer.fleet.recipes import create_recipe
from beltgrade_trainer.labels import uploads
from beltgrade_trainer.labels.labelling import set_label
from beltgrade_trainer.rollout.decisions import approve
from beltgrade_trainer.runtime.locking import is_served
from beltgrade_trainer.service import Service
from beltgrade_trainer.settings import TrainerSettings, Training, Web
from beltgrade_trainer.store import schema
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.training.queue import request_training
from tests.trainer.helpers import Belt, count, model_file, open_alarms, rows, texture


@pytest.fixture
def mosquitto(program, tmp_path):
    program("mosquitto")
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker


def settings(folder, **changes):
    return TrainerSettings(
        **{"folder": folder, "embedded_broker_port": 0, "web": Web(port=0)} | changes
    )


class Link:
    """Keeps a belt's side of the bargain: heartbeats, and records repeated until acknowledged."""

    def __init__(self, belt, broker, public_key_file):
        self.belt, self.spool, self.orders = belt, {}, queue.Queue()
        self._key = signing.read_public_key(public_key_file)
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._repeat)
        self._mqtt = Connection(
            broker, belt.name, subscriptions=[topics.to_board(belt.name)], on_message=self._hear
        )

    def __enter__(self):
        self._mqtt.start()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._mqtt.stop()

    def keep(self, *records):
        self.spool |= {record.seq: record for record in records}

    def deliver(self, *records):
        self.keep(*records)
        wait_for(lambda: not self.spool, "acknowledgements")

    def _repeat(self):
        while not self._stop.is_set():
            for message in (*self.belt.hello(), *list(self.spool.values())[:40]):
                self._mqtt.send(message)
            self._stop.wait(0.2)

    def _hear(self, incoming):
        board, _, kind = topics.parse(incoming.topic)
        if kind == "ack":
            for first, last in Ack.decode(incoming.payload, board).seqs:
                for seq in range(first, last + 1):
                    self.spool.pop(seq, None)
        elif kind == "command":
            command = signing.verify(Command, incoming.payload, board, self._key)
            self._mqtt.send(live.Reply(board=board, command=command.id, done=True))
        else:
            self.orders.put(signing.verify(Deployment, incoming.payload, board, self._key))


def do(service, operation, *arguments, **options):
    with service.store.write() as db:
        return operation(db, *arguments, actor="tester", **options)


def metrics(service, **options):
    accounts = Accounts(service.store)
    user = accounts.add("prometheus", "viewer", actor="tester")
    token = accounts.create_token(user, "metrics", "viewer", actor="tester")
    with httpx.Client(base_url=service.url, trust_env=False, **options) as web:
        assert web.get("/metrics").status_code == 401
        response = web.get("/metrics", headers={"Authorization": f"Bearer {token}"})
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(response.raise_for_status().text)
        for sample in family.samples
    }


def children(name):
    return [child for child in multiprocessing.active_children() if child.name == name]


def test_from_nothing_to_a_deployed_model_with_no_broker_configured(tmp_path):
    threads = set(threading.enumerate())
    belt, labels = Belt(), ["good", "broken"] * 3
    with (
        Service(settings(tmp_path, training=Training(quiet_s=0))) as service,
        Link(belt, service.broker, service.public_key_file) as link,
    ):
        assert service.broker.host == "127.0.0.1"
        do(service, create_recipe, "rice", classes=labels, reject_classes=["broken"])
        link.deliver(*(belt.frame(texture(label, n)) for n, label in enumerate(labels)))
        link.deliver(belt.verdicts())
        with service.store.write() as db:
            for frame in db.execute(schema.frames.select().order_by("taken_s")).all():
                set_label(db, [frame.id], labels.pop(0), actor="tester")
        trained = schema.trainings.c.finished_s.is_not(None)
        [training] = wait_for(lambda: rows(service.store, schema.trainings, trained), "it", 200)
        assert training.state == "done", training.message
        do(service, approve, training.model_id)
        belt.deployment = link.orders.get(timeout=60)
        link.deliver(belt.answer("confirmed")[0])
        wait_for(lambda: rows(service.store, schema.rollouts)[0].stage == "done", "the rollout")
        [model] = rows(service.store, schema.models)
        assert (model.origin, model.sha256) == ("labels", belt.settings.model)
        do(service, control.arm, "belt-1", False)
        wait_for(lambda: rows(service.store, schema.commands)[0].state == "done", "the reply")

        figures = metrics(service)
        assert figures["beltgrade_ingested_total", "stored"] == 8
        assert figures["beltgrade_verdicts_total", "belt-1", "ejected"] == 2
        assert (
            figures["beltgrade_live_model", "rice"] == figures["beltgrade_broker_connected",] == 1
        )

        link.deliver(*(belt.frame(texture(label, 9)) for label in ("good", "broken")))
        for frame in rows(service.store, schema.frames, schema.frames.c.label.is_(None)):
            do(service, set_label, [frame.id], ("good", "broken")[frame.id % 2])
        uploads.add_model(service.store, "rice", model_file(), actor="qa")
        wait_for(lambda: rows(service.store, schema.models)[1].comparison, "the upload's scores")
        assert is_served(tmp_path)
        with pytest.raises(BeltgradeError, match=r"running in .* already"):
            Service(service.settings).__enter__()
    assert not is_served(tmp_path)
    assert not children("training") and not children("ingest")
    wait_for(lambda: set(threading.enumerate()) <= threads, "every thread to end", 10)


def test_a_training_process_that_dies_is_reported(tmp_path):
    with Service(settings(tmp_path)) as service:
        do(service, create_recipe, "rice")
        for n, label in enumerate(["good", "broken"] * 2):
            png = Belt().frame(texture(label, n)).png
            uploads.upload_image(service.store, "rice", "a.png", png, actor="qa", label=label)
        do(service, request_training, "rice")
        wait_for(lambda: children("training"), "the worker")[0].kill()
        alarm = wait_for(lambda: open_alarms(service.store).get("training_failed"), "the alarm")
        assert "process ended" in alarm.message


def test_workers_share_the_fleet_on_postgresql_and_one_may_die(
    tmp_path, mosquitto, new_postgresql_database
):
    shared = settings(
        tmp_path, mqtt=mosquitto.config, database=new_postgresql_database(), ingest_workers=2
    )
    with Service(shared) as service:
        a, d = (Link(Belt(name), service.broker, service.public_key_file) for name in "ad")
        with a, d:
            for link in (a, d):
                link.keep(*(link.belt.verdicts(second) for second in range(500, 700)))
            wait_for(lambda: len(rows(service.store, schema.runs)) == 2, "both workers")
            before = {child.pid for child in children("ingest")}
            os.kill(min(before), signal.SIGKILL)
            for link in (a, d):
                link.deliver(link.belt.verdicts(700))
            after = {child.pid for child in children("ingest")}
            assert len(before) == len(after) == 2 and before != after
        assert [run.passed for run in rows(service.store, schema.runs)] == [201 * 7] * 2


def test_deployments_are_published_again_to_a_wiped_broker(tmp_path, mosquitto):
    with Service(settings(tmp_path, mqtt=mosquitto.config)) as service:
        do(service, approve, uploads.add_model(service.store, "rice", model_file(), actor="qa"))
        belt = Belt()
        with Link(belt, service.broker, service.public_key_file) as link:
            belt.deployment = link.orders.get(timeout=60)
            link.deliver(belt.answer("confirmed")[0])
            wait_for(lambda: rows(service.store, schema.boards)[0].counter_seen, "the status")
        mosquitto.wipe()
        mosquitto.start()
        with Link(belt, service.broker, service.public_key_file) as link:
            assert link.orders.get(timeout=60) == belt.deployment
    service.settings.private_key_file.unlink()
    with pytest.raises(BeltgradeError, match="trust no other key"):
        Service(service.settings).__enter__()


def self_signed(folder):
    """One certificate for loopback, which serves as authority, server and client alike."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=trainer")
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, files = serialization.Encoding.PEM, (folder / "tls.crt", folder / "tls.key")
    files[0].write_bytes(certificate.public_bytes(pem))
    files[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files


def test_tls_to_the_broker_and_https_with_a_token_for_the_metrics(tmp_path, program):
    program("mosquitto")
    certificate, key = self_signed(tmp_path)
    tls = f"cafile {certificate}\ncertfile {certificate}\nkeyfile {key}\nrequire_certificate true"
    with Mosquitto(tmp_path / "broker", tls) as broker:
        files = {"cert_file": certificate, "key_file": key}
        mqtt = BrokerConfig(broker=f"mqtts://127.0.0.1:{broker.port}", ca_file=certificate, **files)
        with (
            Service(settings(tmp_path, mqtt=mqtt, web=Web(port=0, **files))) as service,
            Link(Belt(), mqtt, service.public_key_file) as link,
        ):
            link.deliver(link.belt.verdicts())
            assert service.url.startswith("https://")
            figures = metrics(service, verify=ssl.create_default_context(cafile=certificate))
            assert figures["beltgrade_ingested_total", "stored"] == 1


def test_what_keeps_it_from_starting_is_named_and_leaves_nothing_running(tmp_path):
    absent = {"cert_file": tmp_path / "no.crt", "key_file": tmp_path / "no.key"}
    secure = BrokerConfig(broker=f"mqtts://127.0.0.1:{free_port()}", ca_file=tmp_path, **absent)
    threads = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for changes, complaint in [
            ({"web": Web(port=port)}, "in use.*web.port"),
            ({"embedded_broker_port": port}, "in use.*embedded_broker_port"),
            ({"web": Web(port=0, **absent)}, "web.cert_file"),
            ({"mqtt": secure}, "mqtt.ca_file"),
        ]:
            with pytest.raises(BeltgradeError, match=complaint):
                Service(settings(tmp_path, **changes)).__enter__()
    wait_for(lambda: set(threading.enumerate()) <= threads, "every thread to end", 10)


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "beltgrade", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, "".join(process.stdout.readline() for _ in range(5))
        finally:
            process.kill()


def test_serve_survives_sigkill_takes_commands_and_stops_cleanly(tmp_path, mosquitto, cli):
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "trainer.toml").write_text(f'[mqtt]\nbroker = "{mosquitto.url}"\n')
    with (
        serving(folder) as (first, greeting),
        Link(Belt(), mosquitto.config, folder / "signing.pub") as link,
        closing(Store(f"sqlite:///{folder}/fleet.db")) as store,
    ):
        assert f"beltgrade users link admin --data {folder}" in greeting and "#" not in greeting
        assert {(folder / name).stat().st_mode & 0o077 for name in ("signing.key", "fleet.db")} == {
            0
        }
        link.keep(*(link.belt.verdicts(second) for second in range(500, 900)))
        wait_for(lambda: count(store, schema.runs), "the first records")
        first.kill()
        first.wait()
        with serving(folder) as (second, _):
            link.deliver()
            assert [run.passed for run in rows(store, schema.runs)] == [400 * 7]
            told = cli("fleet", "disarm", "nobody", "belt-1", "--data", folder, check=False)
            assert (told.stdout, told.returncode) == ("belt-1: done\n", 1)
            assert told.stderr == "beltgrade: there is no board 'nobody'\n"
            second.send_signal(signal.SIGTERM)
            assert second.wait(30) == 0


def test_a_terminal_gets_the_first_link_and_a_signal_to_the_group_is_a_clean_stop(tmp_path):
    (tmp_path / "trainer.toml").write_text("embedded_broker_port = 0")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "beltgrade", "serve", tmp_path, "--port", "0"]
    streams = {"stdout": theirs, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(command, process_group=0, **streams) as process,
        os.fdopen(ours) as terminal,
    ):
        os.close(theirs)
        try:
            greeting = "".join(terminal.readline() for _ in range(5))
            assert re.search(r"Sign in once.*http://127\.0\.0\.1:\d+/\S+", greeting)
            broker = BrokerConfig(broker=re.search(r"mqtt://\S+", greeting)[0])
            with Link(Belt(), broker, tmp_path / "signing.pub") as link:
                link.deliver(link.belt.verdicts())
                link.keep(*(link.belt.verdicts(second) for second in range(500, 900)))
                os.killpg(process.pid, signal.SIGTERM)
                assert b"ERROR" not in process.communicate(timeout=60)[1]
            assert process.returncode == 0
        finally:
            process.kill()


def test_a_worker_does_not_outlive_a_killed_parent(tmp_path):
    script = tmp_path / "parent.py"
    script.write_text(
        "import time\n"
        "from beltgrade_trainer.runtime.worker import Worker\n"
        "def build():\n"
        "    print('busy', flush=True)\n"
        "    return time.sleep\n"
        "if __name__ == '__main__':\n"
        "    Worker('sleeper', build)(600)\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"busy\n"
        parent.kill()
        # The pipe ends only when every process that inherited it has gone.
        assert parent.communicate(timeout=60)[0] == b""


def test_a_worker_leaves_sigterm_to_its_parent_and_does_not_hold_up_its_exit(tmp_path):
    script = tmp_path / "parent.py"
    script.write_text(
        "import os, signal\n"
        "from beltgrade_trainer.runtime.worker import Worker\n"
        "def build():\n"
        "    return lambda _: os.getpid()\n"
        "if __name__ == '__main__':\n"
        "    worker = Worker('echo', build)\n"
        "    child = worker(None)\n"
        "    os.kill(child, signal.SIGTERM)\n"
        "    print(worker(None) == child)\n"
    )
    assert subprocess.check_output([sys.executable, script], timeout=60) == b"True\n"
