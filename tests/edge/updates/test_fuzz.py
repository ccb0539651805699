"""Damaged commands, deployments and indexes are refused or survived."""

import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_edge.outbox.process_messages import Draft
from beltgrade_edge.outbox.sampling import Sampler
from beltgrade_edge.updates import updater
from beltgrade_edge.updates.command_handler import CommandHandler
from beltgrade_edge.updates.model_store import ModelStore
from beltgrade_hil.fleet.site import model_file
from beltgrade_protocol import signing, topics
from beltgrade_protocol.live import ChunkRequest
from beltgrade_protocol.messages import decode
from beltgrade_protocol.orders import Command, Deployment, ModelFile, answer
from beltgrade_protocol.records import RolloutRecord, TileGeometry
from tests.edge.outbox.helpers import (
    BOOT,
    FLEET,
    STORED,
    frame,
    make_controls,
)
from tests.fuzzing import fuzz
from tests.protocol.helpers import mutate_json

KEY = Ed25519PrivateKey.generate()
GEOMETRY = TileGeometry(tile_size_px=(96, 768))


def signed(kind, body):
    """As by a trainer that has gone wrong but still has the key."""
    signature = KEY.sign(f"{topics.Topic('b1', 'down', kind)}\n".encode() + body)
    envelope = signing.Envelope(signed=body.decode(errors="replace"), signature=signature)
    return envelope.model_dump_json().encode()


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(updater, "TICK_S", 0)
    monkeypatch.setattr("os.fsync", lambda _: None)


def test_signed_commands_always_get_a_reply(tmp_path):
    controls = make_controls(tmp_path, pulse=lambda nozzle, ms: None)
    sampler = Sampler(FleetConfig(**FLEET), controls, GEOMETRY, lambda _: None)

    def handle(body):
        handler = CommandHandler("b1", KEY.public_key(), controls, sampler, lambda: 100.0)
        reply = handler.handle(signed("command", body), BOOT)
        sampler.see(frame(1, controls.settings))
        assert decode(reply.topic, reply.encode()).done != bool(reply.reason)

    fields = {"recipe": "rice", "sensitivity": 0.4, "lot": "L-1", "bag": "K7"}
    samples = [
        Command(board="b1", id="1", boot=BOOT, seen_s=99, action=action, **fields).encode()
        for action in ("arm", "recipe", "sensitivity", "lot", "snapshot", "sample", "test_pulse")
    ]
    fuzz(handle, samples, mutate_json, allowed=())


def follow(folder, controls, deployment, chunk_of=lambda chunk: chunk.encode()):
    """Returns the hash of the model in force afterwards."""
    shutil.rmtree(folder, ignore_errors=True)
    controls.install("rice", None, None)
    controls.select_recipe("rice")
    requests = iter(range(4))

    def take(message):
        if isinstance(message, ChunkRequest):
            for chunk in answer(message, model_file(1)):
                board.receive("chunk", chunk_of(chunk))
            if next(requests, None) is None:
                board.stop()
        elif isinstance(message, Draft):
            identity = {"board": "b1", "boot": BOOT, "clock": BOOT, "seq": 0}
            RolloutRecord(**identity, at_s=0, wall_s=0, **message.fields).encode()

    board = updater.Updater(
        "b1", KEY.public_key(), controls, ModelStore(folder), take, lambda *_: 1
    )
    board.receive("deployment", signed("deployment", deployment))
    board.step()
    assert not ModelStore(folder).index_lost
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


def test_a_damaged_index_of_models_never_stops_the_board(tmp_path):
    controls = make_controls(tmp_path)
    link = shutil.copytree(STORED / "link-1", tmp_path / "link")
    held = json.loads((link / "deployed.json").read_text())
    probation = {"counter": 1, "recipe": "rice", "previous": {}, "guard": {}, "starts": 3}

    def restore(content):
        (link / "deployed.json").write_bytes(content)
        board = updater.Updater("b1", KEY.public_key(), controls, ModelStore(link), check)
        board.restore()
        assert 0 <= board.status["counter"] < 2**53

    def check(message):
        RolloutRecord(board="b1", boot=BOOT, clock=BOOT, seq=0, at_s=0, wall_s=0, **message.fields)

    samples = [json.dumps(index).encode() for index in (held, held | {"probation": probation})]
    fuzz(restore, samples, mutate_json, cases=60, allowed=())
