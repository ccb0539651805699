"""The board's outbox and the trainer in one thread, with lists in place of the broker and pipes."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast
from unittest.mock import patch

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import Config
from beltgrade_edge.hardware import SECOND, Clock
from beltgrade_edge.outbox import fleet_link
from beltgrade_edge.outbox.process_messages import Startup
from beltgrade_edge.outbox.reporter import Reporter
from beltgrade_edge.updates.command_handler import CommandHandler
from beltgrade_protocol import topics
from beltgrade_protocol.live import Status
from beltgrade_protocol.mqtt.connection import Connection
from beltgrade_protocol.orders import Ack
from beltgrade_protocol.wire import Message
from beltgrade_trainer.ingest.intake import Arrival, Intake
from beltgrade_trainer.rollout.dispatcher import Dispatcher
from beltgrade_trainer.store.database import Store

EPOCH_S = 1_800_000_000
TRAINER_UPTIME_S = 5000


class MachineClocks:
    """What the `time` module reads on the board, or within `on_trainer` on the trainer."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._machine = clock, "board"
        self.wall_error_s = {"board": 0.0, "trainer": 0.0}

    @contextmanager
    def installed(self) -> Iterator[None]:
        def monotonic_ns() -> int:
            return self._clock() + TRAINER_UPTIME_S * SECOND * (self._machine == "trainer")

        def time_ns() -> int:
            return self._clock() + round((EPOCH_S + self.wall_error_s[self._machine]) * SECOND)

        with patch.multiple(
            time,
            monotonic_ns=monotonic_ns,
            monotonic=lambda: monotonic_ns() / SECOND,
            time_ns=time_ns,
            time=lambda: time_ns() / SECOND,
        ):
            yield

    @contextmanager
    def on_trainer(self) -> Iterator[None]:
        before, self._machine = self._machine, "trainer"
        try:
            yield
        finally:
            self._machine = before


class DirectConnection:
    """In place of an MQTT connection: it hands each message straight to a function."""

    flapping, backlog_bytes, problem = False, 0, None

    def __init__(self, deliver: Callable[[str, bytes], None]) -> None:
        self._deliver = deliver
        self.connected = True

    def fits(self, topic: str, payload: bytes) -> bool:
        return True

    def send(self, message: Message, payload: bytes | None = None) -> bool:
        return self.publish(message.topic, payload or message.encode())

    def publish(self, topic: str, payload: bytes, *_: object) -> bool:
        if self.connected:
            self._deliver(topic, payload)
        return self.connected


class InlineTrainer:
    """The real ingest and dispatcher. Messages wait, with their times of arrival, for `step`."""

    def __init__(self, store: Store, key: Ed25519PrivateKey, clocks: MachineClocks) -> None:
        self._clocks = clocks
        self._arrivals: list[Arrival] = []
        self.outgoing: deque[tuple[str, bytes]] = deque()
        connection = DirectConnection(lambda *message: self.outgoing.append(message))
        with clocks.on_trainer():
            self._intake = Intake(store)
            self._dispatcher = Dispatcher(store, cast(Connection, connection), key, lambda: 0.0)

    def receive(self, topic: str, payload: bytes) -> None:
        with self._clocks.on_trainer():
            self._arrivals.append(Arrival(topic, payload, time.time()))

    def step(self) -> None:
        self.ingest()
        self.dispatch()

    def ingest(self) -> bool:
        """Returns whether anything had arrived."""
        batch, self._arrivals = self._arrivals, []
        with self._clocks.on_trainer():
            self.outgoing += [(one.topic, one.payload) for one in self._intake(batch).outgoing]
        return bool(batch)

    def dispatch(self) -> None:
        with self._clocks.on_trainer():
            self._dispatcher.step()


class InlineNetworkProcess:
    """The real `Reporter`, behind what the link needs of its child process and its pipe."""

    def __init__(self, connection: DirectConnection) -> None:
        self.boot = secrets.token_hex(8)
        self.startup = self.status = None
        self.pipe = self.process = self
        self.reporter: Reporter | None = None
        self.for_run: deque[tuple[str, bytes]] = deque()
        self._connection = connection

    def poll(self, timeout_s: float | None = None) -> bool | None:
        """As a process, it is running. As a pipe, it may have a message."""
        return None if timeout_s is None else bool(self.for_run)

    def recv(self) -> tuple[str, bytes]:
        return self.for_run.popleft()

    def send(self, message: object) -> None:
        if isinstance(message, Startup):
            self.reporter = Reporter(message, cast(Connection, self._connection))
        elif self.reporter:
            self.reporter.take(message)


class InlineLink(fleet_link.Link):
    """The real link, whose jobs take turns in `step`. It samples no frames and updates no model."""

    def __init__(
        self, config: Config, controls: Controls, connection: DirectConnection, clock_token: str
    ) -> None:
        self._connection, self._process = connection, InlineNetworkProcess(connection)
        replaced: dict[str, Any] = {
            "_NetworkChild": lambda: self._process,
            "CommandHandler": partial(CommandHandler, clock=time.monotonic),
            "clock_token": lambda: clock_token,
        }
        with patch.multiple(fleet_link, **replaced):
            super().__init__(config, controls)
        self._closing.set()  # so that no job waits

    def step(self, incoming: deque[tuple[str, bytes]]) -> None:
        reporter = self._process.reporter
        while incoming:
            topic, payload = incoming.popleft()
            if not (reporter and self._connection.connected):
                continue
            if (kind := topics.parse(topic).kind) == Ack.kind:
                ack = Ack.decode(payload, self._fleet.board)
                reporter.uplink.acknowledged(ack, time.monotonic())
            else:
                self._process.for_run.append((kind, payload))
                self._receive()
        self._write_journal()
        self._urgent.set()
        self._send()
        if reporter := self._process.reporter:
            reporter.maintain()

    def reconnected(self) -> None:
        if self._process.reporter:
            self._process.reporter.connected()

    def kill(self, broker_notices: bool) -> None:
        """The batch that it was filling is lost, as are the verdicts not yet in the journal."""
        if reporter := self._process.reporter:
            reporter._marker.close(clean=False)  # the kernel would release its lock
            if broker_notices:
                will = Status(board=self._fleet.board, boot=self._process.boot, online=False)
                self._connection.send(will)

    def _start(self, job: Callable[[], None]) -> threading.Thread:
        return threading.Thread(target=job)
