import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.released.helpers import free_port, wait_until


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


class Peer:
    """The other side of the link. It speaks plain JSON, and hears everything."""

    def __init__(self, port):
        self.port, self.messages = port, []
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_connect = lambda client, *_: client.subscribe("beltgrade/#", 1)
        self.client.on_subscribe = lambda *_: self.messages.append(("subscribed", b""))
        self.client.on_message = lambda _, __, m: self.messages.append((m.topic, m.payload))

    def connect(self):
        try:
            self.client.connect("127.0.0.1", self.port)
        except ConnectionRefusedError:
            return False
        return True

    def heard(self, *endings):
        return [json.loads(p) for topic, p in list(self.messages) if p and topic.endswith(endings)]

    def say(self, topic, payload):
        self.client.publish(topic, payload, 1)


@pytest.fixture
def peer(program):
    peer = Peer(free_port())
    with running(program("mosquitto"), "-p", peer.port):
        wait_until(peer.connect)
        peer.client.loop_start()
        wait_until(lambda: peer.messages)
        yield peer
        peer.client.disconnect()
        peer.client.loop_stop()


@pytest.fixture
def start(peer):
    """Start a `beltgrade` command that goes on running. It is stopped before the broker."""
    with ExitStack() as stack:
        yield lambda *words: stack.enter_context(running(sys.executable, "-m", "beltgrade", *words))
