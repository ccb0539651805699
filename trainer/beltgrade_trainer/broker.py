"""An MQTT 3.1.1 broker inside this process, for demos and trials. It listens on loopback only."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from amqtt.broker import Broker

from beltgrade_trainer.listening import LOOPBACK, listen

SHUTDOWN_S = 3


@contextmanager
def embedded_broker(port: int) -> Iterator[int]:
    """Run a broker, and yield its port: `port` itself, or a free one if that is 0."""
    # amqtt logs each dropped connection, and each MQTT 5 attempt, as a warning or an error.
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
        accept = partial(broker.stream_connected, listener_name="default")
        server = await asyncio.start_server(accept, sock=socket)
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
