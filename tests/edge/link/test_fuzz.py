"""Damaged messages and files are refused or survived. tests/fuzzing.py says how to run more."""

import json
import math
import shutil
import struct
import tempfile
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from beltgrade_edge.outbox import segments
from beltgrade_edge.outbox.journal import Journal
from beltgrade_edge.outbox.process_messages import Draft, Startup
from beltgrade_edge.outbox.reporter import Reporter
from beltgrade_edge.outbox.sampling import Sampler
from beltgrade_edge.outbox.spool import Spool
from beltgrade_edge.updates import updater
from beltgrade_edge.updates.command_handler import CommandHandler
from beltgrade_edge.updates.model_store import ModelStore
from beltgrade_hil.fleet.site import model_file
from beltgrade_protocol import signing, topics
from beltgrade_protocol.live import ChunkRequest
from beltgrade_protocol.messages import decode
from beltgrade_protocol.mqtt.broker_config import FleetConfig
from beltgrade_protocol.orders import Ack, Command, Deployment, ModelFile, answer
from beltgrade_protocol.records import RolloutRecord, TileGeometry
from tests.edge.link.helpers import (
    BOOT,
    FLEET,
    RELEASED_MESSAGES,
    STORED,
    belt_verdict,
    frame,
    make_controls,
    read_message,
)
from tests.fuzzing import fuzz, mutate_bytes, mutate_value

KEY = Ed25519PrivateKey.generate()
GEOMETRY = TileGeometry(tile_size_px=(96, 768))
MARK = json.loads((STORED / "link-1/bookmark").read_text())


def mutate_json(payload, rng):
    try:
        if rng.random() < 0.7:
            return json.dumps(mutate_value(json.loads(payload), rng)).encode()
    except (ValueError, RecursionError, OverflowError):  # an earlier mutation has spoilt it
        pass
    return mutate_bytes(payload, rng)


def signed(kind, body):
    """As by a trainer that has gone wrong but still has the key."""
    signature = KEY.sign(f"{topics.Topic('b1', 'down', kind)}\n".encode() + body)
    envelope = signing.Envelope(signed=body.decode(errors="replace"), signature=signature)
    return envelope.model_dump_json().encode()


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(updater, "TICK_S", 0)
    monkeypatch.setattr("os.fsync", lambda _: None)


@pytest.mark.parametrize("topic", RELEASED_MESSAGES)
def test_messages(topic):
    original = read_message(topic, RELEASED_MESSAGES[topic])

    def parse(payload):
        message = read_message(topic, payload)
        assert type(message).model_validate_json(message.model_dump_json()) == message
        if isinstance(message, Command | Deployment):
            assert message == original
        if message.kind == "vectors":
            assert np.isfinite(message.description.rows()).all()

    fuzz(parse, [RELEASED_MESSAGES[topic]], mutate_json, cases=100)


def test_topics():
    def parse(topic):
        text = topic.decode(errors="replace")
        assert str(topics.parse(text)) == text

    fuzz(parse, [topic.encode() for topic in RELEASED_MESSAGES])


def test_acknowledgements_release_only_what_they_name(tmp_path):
    def acknowledge(payload):
        ack = Ack.decode(payload, "b1")
        spool = Spool(shutil.copytree(STORED / "link-1/spool", tmp_path, dirs_exist_ok=True), 10**9)
        named = {
            entry
            for _, entry in spool.waiting("verdicts")
            if entry.boot == ack.boot and any(a <= entry.seq <= b for a, b in ack.seqs)
        }
        assert set(spool.acknowledge(ack.boot, ack.seqs)) == named

    ack = Ack(board="b1", boot=MARK["boot"], seqs=[(0, 3), (MARK["seq"] - 9, MARK["seq"])])
    fuzz(acknowledge, [ack.encode()], mutate_json, cases=100)


def test_signed_commands_always_get_a_reply(tmp_path):
    controls = make_controls(tmp_path, pulse=lambda nozzle, ms: None)
    sampler = Sampler(FleetConfig(**FLEET), controls, GEOMETRY, lambda _: None)

    def obey(body):
        commander = CommandHandler("b1", KEY.public_key(), controls, sampler, lambda: 100.0)
        reply = commander.obey(signed("command", body), BOOT)
        sampler.see(frame(1, controls.settings))
        assert decode(reply.topic, reply.encode()).done != bool(reply.reason)

    fields = {"recipe": "rice", "sensitivity": 0.4, "lot": "L-1", "bag": "K7"}
    samples = [
        Command(board="b1", id="1", boot=BOOT, seen_s=99, action=action, **fields).encode()
        for action in ("arm", "recipe", "sensitivity", "lot", "snapshot", "sample", "test_pulse")
    ]
    fuzz(obey, samples, mutate_json, allowed=())


def follow(folder, controls, deployment, chunk_of=lambda chunk: chunk.encode()):
    """Returns the hash of the model in force afterwards."""
    shutil.rmtree(folder, ignore_errors=True)
    controls.install("rice", None, None)
    controls.select_recipe("rice")
    requests = iter(range(4))

    def take(parcel):
        if isinstance(parcel, ChunkRequest):
            for chunk in answer(parcel, model_file(1)):
                board.hear("chunk", chunk_of(chunk))
            if next(requests, None) is None:
                board.stop()
        elif isinstance(parcel, Draft):
            identity = {"board": "b1", "boot": BOOT, "clock": BOOT, "seq": 0}
            RolloutRecord(**identity, at_s=0, wall_s=0, **parcel.fields).encode()

    board = updater.Updater(
        "b1", KEY.public_key(), controls, ModelStore(folder), take, lambda *_: 1
    )
    board.hear("deployment", signed("deployment", deployment))
    board.step()
    assert not ModelStore(folder).forgotten
    return controls.settings.model


def test_signed_deployments_and_their_chunks_install_the_signed_model_or_none(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("beltgrade_edge.updates.download.ASK_AGAIN_S", 0)
    controls, file = make_controls(tmp_path), ModelFile.of(model_file(1))
    whole = {controls.settings.model, file.sha256}
    order = Deployment(board="b1", counter=1, recipe="rice", model=file)
    shadow = Deployment(board="b1", counter=1, recipe="rice", shadow=file)
    assert follow(tmp_path / "link", controls, order.encode()) == file.sha256

    def deploy(body):
        assert follow(tmp_path / "link", controls, body) in {*whole, None}

    def download(payload):
        assert follow(tmp_path / "link", controls, order.encode(), lambda _: payload) in whole

    [chunk] = answer(ChunkRequest(board="b1", model=file.sha256, indices=[0]), model_file(1))
    fuzz(deploy, [order.encode(), shadow.encode()], mutate_json, cases=60, allowed=())
    fuzz(download, [chunk.encode()], mutate_json, cases=40, allowed=())


def start_on(name, content, spool_hours=72):
    """Start a board's link on the released files, with one replaced. Returns what it sends."""
    sent = []
    broker = SimpleNamespace(
        connected=True,
        backlog_bytes=0,
        fits=lambda *_: True,
        publish=lambda *message: not sent.append(message),
        stop=lambda: None,
    )
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(STORED / "link-1", Path(folder, "link")) / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        config = FleetConfig(**FLEET, spool_hours=spool_hours)
        briefing = Startup(config, Path(folder), GEOMETRY, MARK["clock"], BOOT, time.monotonic())
        reporter = Reporter(briefing, broker)
        reporter.uplink._window = 1000
        reporter.flush()
        for _ in range(2):
            reporter.tend([])
        assert math.isfinite(reporter.backlog_s())
        reporter.close(clean=True)
    assert any(topic.endswith("/boot") for topic, _ in sent)
    return sent


def test_a_damaged_segment_gives_up_only_whole_records():
    name = min(p.relative_to(STORED / "link-1") for p in STORED.glob("link-1/spool/*.verdicts"))
    original = (STORED / "link-1" / name).read_bytes()

    def deliver(content):
        for topic, payload in start_on(name, content):
            decode(topic, payload)

    fuzz(deliver, [original], cases=60, allowed=())
    # Past the checksum, as if the damage had been done in memory; the spool is full, too.
    size = struct.unpack_from("<I", original, 6)[0]

    def deliver_with_checksum(record):
        content = original[:2] + struct.pack("<I", zlib.crc32(record)) + record
        for spool_hours in (72, 0.0001):
            start_on(name, content, spool_hours)

    def mutate_head(record, rng):
        return mutate_bytes(record[:64], rng) + record[64:]

    first = original[6 : segments.HEADER_BYTES + size]
    fuzz(deliver_with_checksum, [first], mutate_head, cases=40, allowed=())


def test_a_record_that_claims_more_than_its_file_holds_is_never_sent():
    segment = min(STORED.glob("link-1/spool/*.verdicts")).read_bytes()
    record = struct.pack("<I", 2**31) + segment[10 : segments.HEADER_BYTES] + b"torn"
    content = segment[:2] + struct.pack("<I", zlib.crc32(record)) + record
    assert b"torn" not in [payload for _, payload in start_on("spool/v1-0.verdicts", content)]


def test_a_segment_full_of_false_starts_is_read_quickly():
    false_start = b"\xbe\x17" + bytes(4) + struct.pack("<I", 500_000)
    name = "spool/v1-000000000000.verdicts"
    fuzz(lambda data: start_on(name, data), [b""], lambda *_: false_start * 100_000, cases=1)


def test_a_damaged_bookmark_or_journal_never_costs_the_boot(tmp_path):
    Journal(tmp_path, MARK["clock"]).note([belt_verdict(0, 20), belt_verdict(20, 40)], 1000)
    [journal] = tmp_path.iterdir()
    for name, sample in (
        ("bookmark", json.dumps(MARK).encode()),
        (f"journal/{journal.name}", journal.read_bytes()),
    ):

        def start(content, name=name):
            for topic, payload in start_on(name, content):
                decode(topic, payload)

        fuzz(start, [sample], mutate_json, cases=60, allowed=())


def test_a_damaged_index_of_models_never_stops_the_board(tmp_path):
    controls = make_controls(tmp_path)
    link = shutil.copytree(STORED / "link-1", tmp_path / "link")
    held = json.loads((link / "deployed.json").read_text())
    probation = {"counter": 1, "recipe": "rice", "previous": {}, "guard": {}, "starts": 3}

    def restore(content):
        (link / "deployed.json").write_bytes(content)
        updater.Updater("b1", KEY.public_key(), controls, ModelStore(link), check).restore()

    def check(parcel):
        if isinstance(parcel, Draft):
            RolloutRecord(
                board="b1", boot=BOOT, clock=BOOT, seq=0, at_s=0, wall_s=0, **parcel.fields
            )
        else:
            assert 0 <= parcel.counter < 2**53

    samples = [json.dumps(index).encode() for index in (held, held | {"probation": probation})]
    fuzz(restore, samples, mutate_json, cases=60, allowed=())
