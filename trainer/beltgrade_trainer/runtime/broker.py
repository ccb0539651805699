"""An MQTT 3.1.1 broker inside this process, for demos and trials. It listens on loopback only."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from amqtt.adapters import StreamWriterAdapter
from amqtt.broker import Broker

from beltgrade_trainer.runtime.listening import listen
from beltgrade_trainer.settings import LOOPBACK

SHUTDOWN_S = 3
# Every CONNECT is longer than this, and names its protocol version within it.
HEAD_BYTES = 12
VERSION_5 = b"\x00\x04MQTT\x05"
UNACCEPTABLE_VERSION = b"\x20\x02\x00\x01"  # a CONNACK


@contextmanager
def embedded_broker(port: int) -> Iterator[int]:
    """Run a broker, and yield its port: `port` itself, or a free one if that is 0."""
    # amqtt logs each dropped connection as a warning or an error.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    ready, finish = threading.Event(), threading.Event()

    async def serve() -> None:
        broker = Broker(
            {
                "listeners": {"default": {"type": "external"}},
                "plugins": {
                    "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
                },
            }
        )
        await broker.start()
        server = await asyncio.start_server(partial(_accept, broker), sock=socket)
        ready.set()
        while not finish.is_set():
            await asyncio.sleep(0.1)
        server.close()
        await broker.shutdown()

    with listen(LOOPBACK, port, "embedded_broker_port") as socket:
        thread = threading.Thread(target=lambda: asyncio.run(serve()), name="broker", daemon=True)
        thread.start()
        while not ready.wait(0.05):
            if not thread.is_alive():
                raise RuntimeError("the embedded broker did not start")
        try:
            yield socket.getsockname()[1]
        finally:
            finish.set()
            thread.join(SHUTDOWN_S)


async def _accept(
    broker: Broker, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Refuse MQTT 5 at once, so that clients fall back. amqtt would misread it, and hang."""
    with suppress(OSError, EOFError, asyncio.CancelledError), closing(writer):
        head = await reader.readexactly(HEAD_BYTES)
        if VERSION_5 in head:
            writer.write(UNACCEPTABLE_VERSION)
            return
        rewound = _Rewound(head, reader)
        await broker.external_connected(rewound, StreamWriterAdapter(writer), "default")


class _Rewound:
    """What amqtt reads from: the bytes that were looked at, and then the rest."""

    def __init__(self, head: bytes, rest: asyncio.StreamReader) -> None:
        self._head, self._rest = head, rest

    async def read(self, n: int) -> bytes:
        taken, self._head = self._head[:n], self._head[n:]
        return taken + await self._rest.readexactly(n - len(taken))

    def feed_eof(self) -> None:
        self._rest.feed_eof()
