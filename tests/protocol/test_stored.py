"""Released messages are read whole, and damaged ones are refused."""

import json

import numpy as np
import pytest

from beltgrade_protocol import topics
from beltgrade_protocol.messages import FROM_BOARDS
from beltgrade_protocol.orders import Command, Deployment
from tests.fuzzing import fuzz
from tests.protocol.helpers import RELEASED_MESSAGES, mutate_json, read_message
from tests.released.helpers import assert_kept


def test_every_kind_of_message():
    kinds = set()
    for topic, payload in RELEASED_MESSAGES.items():
        message, sent = read_message(topic, payload), json.loads(payload)
        sent = json.loads(sent["signed"]) if "signed" in sent else sent
        if message.kind == "preview":  # its vectors, which nothing read, are no longer sent
            for lane in sent["lanes"]:
                del lane["description"]
        assert_kept(sent, json.loads(message.encode()), topic, tolerance=0)
        kinds.add(message.kind)
    kinds |= {"rejects", "lot"}  # no release has sent these yet
    assert kinds == {*FROM_BOARDS, "ack", "chunk", "command", "deployment"}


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
