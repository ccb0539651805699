"""The process that owns the spool and the network, so that neither can hold up the grading loop.

`run` starts it with one end of a private socket, and it ends when that socket closes. To stay
small it imports no NumPy, Pillow or cryptography: `run` has those already, and does that work.
"""

import contextlib
import logging
import queue
import signal
import sys
import threading
import time
from datetime import UTC, datetime
from multiprocessing.connection import Connection as Pipe

from beltgrade.errors import BeltgradeError
from beltgrade_edge.outbox.process_messages import Expiry, Startup, Stop
from beltgrade_edge.outbox.reporter import Reporter
from beltgrade_protocol import topics
from beltgrade_protocol.live import Status
from beltgrade_protocol.mqtt.connection import Connection, Incoming
from beltgrade_protocol.orders import Ack, Deployment
from beltgrade_protocol.records import Alarm

log = logging.getLogger(__name__)

PROBLEM_FILE = "problem.txt"  # in the state folder's link/, while the broker is out of reach
TICK_S = 0.05
LAST_ACKS_S = 1.0
ALARM_S = 60.0  # how long an alarm about an event stays up
RENEW_DAYS = 60
MAX_ORDER_BYTES = 2 * Deployment.max_bytes + 1  # cut to this, an oversized order is still refused
_CONNECTED, _RUN_IS_GONE = object(), object()


class NetworkProcess:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._briefing: Startup = pipe.recv()  # once the loop has begun
        config = self._briefing.config
        # Bounded, so that a slow disk pushes back on `run`, which counts what it has to drop.
        self._events: queue.Queue[object] = queue.Queue(256)
        self._orders: queue.Queue[tuple[str, bytes]] = queue.Queue(64)
        self._connection = Connection(
            config,
            config.board,
            subscriptions=[topics.to_board(config.board)],
            on_message=self._receive,
            on_connect=lambda: self._events.put(_CONNECTED),
            will=Status(board=config.board, boot=self._briefing.boot, online=False),
        )
        self._reporter = Reporter(self._briefing, self._connection)
        self._problem: str | None = ""
        self._expires: datetime | None = None
        self._tended_s = 0.0

    def run(self) -> None:
        self._connection.start()
        for job in (self._read_parcels, self._pass_orders):
            threading.Thread(target=job, daemon=True).start()
        while not isinstance(last := self._step(), Stop) and last is not _RUN_IS_GONE:
            pass
        self._reporter.flush()
        clean = isinstance(last, Stop)
        if clean and not self._delivered():
            self._reporter.uplink.send_again(time.monotonic())
            self._delivered()
        self._reporter.close(clean)

    def _delivered(self) -> bool:
        """Give the trainer a moment to acknowledge. What it does not is kept for the next start."""
        deadline_s = time.monotonic() + LAST_ACKS_S
        while self._connection.connected and time.monotonic() < deadline_s:
            self._step()
            if self._reporter.spool.empty:
                return True
        return False

    def _step(self) -> object:
        try:
            event = self._events.get(timeout=TICK_S)
        except queue.Empty:
            event = None
        try:
            self._handle(event)
            now_s = time.monotonic()
            if self._events.empty() or now_s - self._tended_s > TICK_S:
                self._tended_s = now_s
                self._reporter.tend(self._alarms(now_s))
                self._note_problem()
        except ValueError as error:
            log.warning("a message was dropped: %s", error)
        return event

    def _handle(self, event: object) -> None:
        if event is _CONNECTED:
            self._reporter.connected()
        elif isinstance(event, Expiry):
            self._expires = event.date
        elif isinstance(event, Incoming):
            ack = Ack.decode(event.payload, self._briefing.config.board)
            self._reporter.uplink.acknowledged(ack, event.received_s)
        else:
            self._reporter.take(event)

    def _receive(self, incoming: Incoming) -> None:
        # Whatever is dropped here is sent again, or asked for again.
        with contextlib.suppress(queue.Full, BeltgradeError):
            kind = topics.parse(incoming.topic).kind
            if kind == Ack.kind:
                self._events.put_nowait(incoming)
            elif incoming.payload:  # an empty one only clears a retained message
                self._orders.put_nowait((kind, incoming.payload[:MAX_ORDER_BYTES]))

    def _read_parcels(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._events.put(self._pipe.recv())
        self._events.put(_RUN_IS_GONE)

    def _pass_orders(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                try:
                    self._pipe.send(self._orders.get(timeout=1.0))
                except queue.Empty:
                    if time.monotonic() - self._tended_s < 1.0:
                        self._pipe.send(None)  # a sign of life

    def _alarms(self, now_s: float) -> list[Alarm]:
        reporter, spool, texts = self._reporter, self._reporter.spool, {}
        if self._connection.flapping and not reporter.uplink.too_big_bytes:
            texts["duplicate_id"] = (
                f"Another board seems to use the id {self._briefing.config.board}. Give each "
                "board its own id and certificate."
            )
        if spool.disk_problem:
            texts["spool_disk"] = (
                f"The spool cannot be written ({spool.disk_problem}), so an outage would lose "
                "records. Free some space or replace the SD card."
            )
        if spool.newer_files:
            texts["spool_version"] = (
                "The spool holds records from a newer beltgrade. Upgrade to deliver them."
            )
        if reporter.lost_s is not None and now_s - reporter.lost_s < ALARM_S:
            texts["records_lost"] = (
                "Records were dropped before the trainer had them. Restore the link to the "
                "trainer, check the SD card, or raise fleet.spool_hours."
            )
        if size := reporter.uplink.too_big_bytes:
            texts["message_size"] = (
                f"The broker does not pass messages of {size:,} bytes, so they wait in the spool. "
                "Raise its max_packet_size."
            )
        if self._expires and (self._expires - datetime.now(UTC)).days < RENEW_DAYS:
            texts["certificate"] = (
                f"This board's certificate expires on {self._expires:%Y-%m-%d}. Renew it."
            )
        return [Alarm(code=code, text=text) for code, text in texts.items()]

    def _note_problem(self) -> None:
        """A board with no link can only tell someone who logs in."""
        if (problem := self._connection.problem) != self._problem:
            self._problem = problem
            path = self._briefing.state_dir / "link" / PROBLEM_FILE
            with contextlib.suppress(OSError):
                if problem:
                    path.write_text(f"{problem}\n")
                else:
                    path.unlink(missing_ok=True)


if __name__ == "__main__":
    # A terminal or systemd signals every process at once; the last verdicts are still to come.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    logging.basicConfig(level=logging.INFO, format="link: %(message)s")
    with contextlib.suppress(EOFError, ConnectionError):
        NetworkProcess(Pipe(int(sys.argv[1]))).run()
