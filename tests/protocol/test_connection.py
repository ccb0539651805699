import gc
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from paho.mqtt.client import MQTTv5, MQTTv311

from beltgrade_hil.fleet.mosquitto import Mosquitto
from beltgrade_hil.fleet.waiting import wait_for
from beltgrade_protocol import topics
from beltgrade_protocol.live import Status
from beltgrade_protocol.messages import decode
from beltgrade_protocol.mqtt import attempt, connection
from beltgrade_protocol.mqtt.broker_config import BrokerConfig
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_trainer.runtime.broker import embedded_broker

both_protocols = pytest.mark.parametrize("protocol", [MQTTv5, MQTTv311], ids=["5", "3.1.1"])


@pytest.fixture
def connect():
    opened = []

    def open_one(broker, name, *subscriptions, wait=True, **options):
        got = []
        options.setdefault("on_message", got.append)
        link = Connection(broker.config, name, subscriptions=subscriptions, **options)
        link.got = got
        opened.append(link)
        link.start()
        if wait:
            wait_for(lambda: link.connected and link._current.echoed)
        return link

    yield open_one
    for link in opened:
        link.stop(0.1)


@both_protocols
def test_it_waits_for_a_broker_and_subscribes_again_after_a_wipe(broker, connect, protocol):
    broker.kill()
    link = connect(broker, "a", "t", wait=False, protocols=[protocol])
    wait_for(lambda: "cannot reach" in link.problem)
    assert not link.publish("t", b"nowhere to go")
    for _ in range(2):
        broker.start()
        wait_for(lambda: link.publish("t", b"hello") and link.got)
        assert link.problem is None
        broker.wipe()
        wait_for(lambda: not link.connected)
        assert {message.payload for message in link.got} == {b"hello"}
        link.got.clear()


def test_a_failing_callback_does_not_end_the_connection(broker, connect):
    seen = []
    link = connect(broker, "a", "t", on_message=lambda m: seen.append(1 / int(m.payload)))
    link.publish("t", b"0")
    link.publish("t", b"2")
    assert wait_for(lambda: seen) == [0.5]


@both_protocols
def test_a_durable_reader_gets_again_what_it_did_not_acknowledge(broker, connect, protocol):
    reader = connect(broker, "reader", "t", durable=True, protocols=[protocol])
    writer = connect(broker, "writer")
    writer.publish("t", b"stored")
    writer.publish("t", b"not stored")
    wait_for(lambda: len(reader.got) == 2)
    reader.got[0].ack()
    reader.stop()
    writer.publish("t", b"while away")
    reader = connect(broker, "reader", "t", durable=True, protocols=[protocol])
    wait_for(lambda: len(reader.got) == 2)
    assert [message.payload for message in reader.got] == [b"not stored", b"while away"]


@both_protocols
def test_two_clients_with_one_id_say_so_until_one_goes(broker, connect, protocol, monkeypatch):
    twins = [connect(broker, "a", wait=False, protocols=[protocol]) for _ in range(2)]
    wait_for(lambda: any(twin.flapping and "same id" in (twin.problem or "") for twin in twins))
    twins.sort(key=lambda twin: twin.flapping)
    twins[0].stop()
    monkeypatch.setattr(connection, "SHORT_LIFE_S", 0.1)
    wait_for(lambda: twins[1].problem is None and not twins[1].flapping)


@both_protocols
def test_missing_topic_rights_are_noticed(program, tmp_path, connect, protocol, monkeypatch):
    program("mosquitto")
    monkeypatch.setattr(connection, "ANSWER_S", 0.5)
    (tmp_path / "acl").write_text("topic readwrite elsewhere/#\n")
    with Mosquitto(tmp_path, f"acl_file {tmp_path / 'acl'}") as broker:
        link = connect(broker, "a", wait=False, protocols=[protocol])
        wait_for(lambda: "topic rights" in (link.problem or ""))


def test_a_message_that_the_broker_would_hang_up_on_is_not_sent(program, tmp_path, connect):
    program("mosquitto")
    with Mosquitto(tmp_path, "max_packet_size 1000") as broker:
        link = connect(broker, "a", "t")
        assert not link.publish("t", bytes(1000))
        assert link.publish("t", bytes(900))
        assert len(wait_for(lambda: link.got)[0].payload) == 900


def test_a_frozen_broker_costs_bounded_memory_and_no_waiting(broker, connect):
    link = connect(broker, "a")
    broker.freeze()
    taken = [link.publish("t", bytes(100_000), qos) for qos in (0, 1) * 200]
    assert not taken[-1]
    assert link.backlog_bytes < attempt.MAX_BACKLOG_BYTES + 200_000
    started_s = time.monotonic()
    link.stop(0.1)
    assert time.monotonic() - started_s < attempt.KEEPALIVE_S


def test_the_will_is_published_only_when_the_link_breaks(broker, connect):
    watcher = connect(broker, "watcher", topics.from_boards())
    connect(broker, "tidy", will=Status(board="tidy", online=False, boot="0" * 8)).stop()
    broken = connect(broker, "broken", will=Status(board="broken", online=False, boot="1" * 8))
    broken._current.client.socket().shutdown(2)
    first = wait_for(lambda: watcher.got)[0]
    assert decode(first.topic, first.payload) == Status(board="broken", online=False, boot="1" * 8)


def test_it_falls_back_for_a_broker_that_speaks_only_3_1_1(connect):
    with embedded_broker(0) as port:
        broker = SimpleNamespace(config=BrokerConfig(broker=f"mqtt://127.0.0.1:{port}"))
        link = connect(broker, "a", "t", will=Status(board="a", online=False, boot="0" * 8))
        link.publish("t", b"hello")
        assert wait_for(lambda: link.got)[0].payload == b"hello"
        link.stop()


def test_a_clock_behind_the_certificates_is_named_as_the_cause(program, tmp_path, connect):
    program("mosquitto")
    key, tomorrow = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC) + timedelta(1)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, tomorrow, tomorrow + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
        .sign(key, hashes.SHA256())
    )
    pem = tmp_path / "both.pem"
    pem.write_bytes(
        certificate.public_bytes(Encoding.PEM)
        + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    with Mosquitto(tmp_path, f"cafile {pem}\ncertfile {pem}\nkeyfile {pem}") as broker:
        url = f"mqtts://localhost:{broker.port}"
        config = BrokerConfig(broker=url, ca_file=pem, cert_file=pem, key_file=pem)
        link = connect(SimpleNamespace(config=config), "a", wait=False)
        wait_for(lambda: "not yet valid" in link.problem and "set the clock" in link.problem)


def test_lost_connections_leave_no_files_open(broker, monkeypatch):
    monkeypatch.setattr("beltgrade_protocol.mqtt.connection.RETRY_S", (0.01, 0.01))
    connections, files = [], []
    client = Connection(broker.config, "b1", on_connect=lambda: connections.append(None))
    gc.collect()
    gc.disable()  # in a process that has settled, a full collection hardly ever comes
    try:
        client.start()
        for count in range(1, 7):
            wait_for(lambda count=count: len(connections) >= count)
            files.append(psutil.Process().num_fds())
            broker.kill()
            broker.start()
    finally:
        gc.enable()
        client.stop()
    assert min(files[-2:]) <= files[0] + 1
