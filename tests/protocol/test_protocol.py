import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from beltgrade.errors import BeltgradeError
from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_protocol import signing
from beltgrade_protocol.live import ChunkRequest, Health
from beltgrade_protocol.messages import FROM_BOARDS, decode
from beltgrade_protocol.orders import Command, Deployment, ModelFile, answer, seq_ranges
from beltgrade_protocol.records import Description

HEALTH = Health(board="b1", boot="0" * 16, clock="1" * 16, at_s=5, state="sorting")


def altered(message, **changes):
    return json.dumps(json.loads(message.encode()) | changes).encode()


def test_a_message_is_plain_json_and_tolerates_new_fields():
    assert HEALTH.topic == "beltgrade/v1/b1/up/health"
    assert decode(HEALTH.topic, altered(HEALTH, added_later=1)) == HEALTH


@pytest.mark.parametrize(
    ("topic", "payload", "reason"),
    [
        (HEALTH.topic, altered(HEALTH, v=2), "upgrade"),
        (HEALTH.topic, altered(HEALTH, board="b2"), "b1's topic"),
        (HEALTH.topic, altered(HEALTH, at_s=float("nan")), "at_s"),
        (HEALTH.topic, altered(HEALTH, state="a\0"), "state"),
        (HEALTH.topic, HEALTH.encode() + b" " * 64_000, "oversized"),
        (HEALTH.topic, HEALTH.encode()[:-1], "malformed"),
        (HEALTH.topic, b"[" * 10_000, "malformed"),
        ("beltgrade/v1/b1/up/gossip", b"{}", "unknown kind"),
        ("beltgrade/v1/b 1/up/health", b"{}", "not a topic"),
    ],
    ids=range(9),
)
def test_bad_messages_are_refused_with_the_reason(topic, payload, reason):
    with pytest.raises(BeltgradeError, match=reason):
        decode(topic, payload)


@given(st.sampled_from(sorted(FROM_BOARDS)), st.binary(max_size=200))
def test_noise_is_always_a_clean_refusal(kind, payload):
    with pytest.raises(BeltgradeError):
        decode(f"beltgrade/v1/b1/up/{kind}", payload)


@given(st.integers(0, 5), st.floats(-6, 6))
def test_a_description_keeps_its_vector_exactly_and_its_scatter_closely(tiles, exponent):
    random = np.random.default_rng(tiles)
    rows = ((3 + 0.01 * random.normal(size=(1 + tiles, 50))) * 10**exponent).astype(np.float32)
    back = Description.model_validate_json(Description.pack(rows).model_dump_json()).rows()
    assert np.array_equal(back[0], rows[0])
    assert np.abs(back - rows).max() <= 1e-3 * np.abs(rows - rows[0]).max()


def test_a_ragged_or_infinite_description_is_refused():
    for fields in ({"vector": bytes(8), "sub_images": bytes(2)}, {"vector": b"\0\0\x80\x7f"}):
        with pytest.raises(ValidationError):
            Description(**fields)


@given(st.lists(st.integers(0, 60)))
def test_ranges_hold_exactly_their_numbers(seqs):
    assert [n for a, b in seq_ranges(seqs) for n in range(a, b + 1)] == sorted(set(seqs))


def test_chunks_fit_their_limit_and_add_up_to_the_model():
    data = np.random.default_rng(0).bytes(150_000)
    file = ModelFile.of(data)
    chunks = answer(ChunkRequest(board="b" * 63, model=file.sha256, indices=range(9)), data)
    assert len([chunk.encode() for chunk in chunks]) == file.chunks
    assert b"".join(chunk.data for chunk in chunks) == data


def test_only_the_untouched_signed_message_verifies(tmp_path):
    key = signing.ensure_private_key(tmp_path / "key")
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0
    (tmp_path / "pub").write_bytes(signing.public_pem(signing.ensure_private_key(tmp_path / "key")))
    public = signing.read_public_key(tmp_path / "pub")
    deployment = Deployment(board="b1", counter=7, recipe="rice")
    signed = signing.sign(deployment, key)
    assert signing.verify(Deployment, signed, "b1", public) == deployment
    other_site = signing.sign(deployment, signing.ensure_private_key(tmp_path / "other"))
    for kind, payload, board in [
        (Deployment, deployment.encode(), "b1"),
        (Deployment, signed.replace(b"rice", b"rica"), "b1"),
        (Deployment, signed[:-9], "b1"),
        (Deployment, other_site, "b1"),
        (Deployment, signed, "b2"),
        (Command, signed, "b1"),
    ]:
        with pytest.raises(BeltgradeError, match="sign"):
            signing.verify(kind, payload, board, public)
    with pytest.raises(BeltgradeError, match="not an Ed25519 public key"):
        signing.read_public_key(tmp_path / "key")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"broker": "mqtt://trainer.example"}, "needs TLS"),
        ({"broker": "mqtts://trainer.example"}, "needs ca_file"),
        ({"broker": "localhost:1883"}, "must look like"),
        ({"broker": "mqtt://localhost:99999"}, "out of range"),
        ({"ca_file": "ca.pem"}, "would go unused"),
        ({"board": "belt/+"}, "board"),
    ],
)
def test_an_unsafe_fleet_section_is_refused(fields, reason):
    good = {"broker": "mqtt://localhost", "board": "b1", "signing_key_file": "key"}
    assert FleetConfig(**good).port == 1883
    with pytest.raises(ValidationError, match=reason):
        FleetConfig(**good | fields)


def test_the_manual_lists_every_topic_and_its_example_is_a_real_message():
    page = (Path(__file__).parents[2] / "docs/reference/mqtt.md").read_text()
    assert set(re.findall(r"(?m)^\| `up/(\w+)`", page)) == set(FROM_BOARDS)
    [example] = re.findall(r'(?s)```json\n(\{"v": .*?)```', page)
    assert decode("beltgrade/v1/belt-1/up/verdicts", example.encode()).outcomes[1].reason == "late"
