"""The messages that the first release sent. The files in stored/ must never be written again."""

import json
from pathlib import Path

from beltgrade_protocol import orders, signing, topics
from beltgrade_protocol.messages import decode
from tests.fuzzing import mutate_bytes, mutate_value

STORED = Path(__file__).with_name("stored")
RELEASED_MESSAGES = {
    topic: text.encode()
    for topic, text in json.loads((STORED / "messages-1.json").read_text()).items()
}


def read_message(topic, payload):
    """In either direction, as its receiver would."""
    board, _, kind = topics.parse(topic)
    if signable := {"command": orders.Command, "deployment": orders.Deployment}.get(kind):
        key = signing.read_public_key(STORED / "signing.pub")
        return signing.verify(signable, payload, board, key)
    if order := {"ack": orders.Ack, "chunk": orders.Chunk}.get(kind):
        return order.decode(payload, board)
    return decode(topic, payload)


def mutate_json(payload, rng):
    try:
        if rng.random() < 0.7:
            return json.dumps(mutate_value(json.loads(payload), rng)).encode()
    except (ValueError, RecursionError, OverflowError):  # an earlier mutation has spoilt it
        pass
    return mutate_bytes(payload, rng)
