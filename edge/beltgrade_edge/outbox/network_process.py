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
from multiprocessing.connection import Connection as Pipe

from beltgrade.errors import BeltgradeError
from beltgrade_edge.outbox.process_messages import Startup, Stop
from beltgrade_edge.outbox.reporter import Reporter
from beltgrade_protocol import topics
from beltgrade_protocol.live import Status
from beltgrade_protocol.mqtt.connection import Connection, Incoming
from beltgrade_protocol.orders import Ack, Deployment

log = logging.getLogger(__name__)

PROBLEM_FILE = "problem.txt"  # in the state folder's link/, while the broker is out of reach
TICK_S = 0.05
LAST_ACKS_S = 1.0
MAX_DOWN_BYTES = 2 * Deployment.max_bytes + 1  # cut to this, oversized is still refused
_CONNECTED, _RUN_IS_GONE = object(), object()


class NetworkProcess:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._startup: Startup = pipe.recv()  # once the loop has begun
        config = self._startup.config
        # Bounded, so that a slow disk pushes back on `run`, which counts what it has to drop.
        self._events: queue.Queue[object] = queue.Queue(256)
        self._for_run: queue.Queue[tuple[str, bytes]] = queue.Queue(64)
        self._connection = Connection(
            config,
            config.board,
            subscriptions=[topics.to_board(config.board)],
            on_message=self._receive,
            on_connect=lambda: self._events.put(_CONNECTED),
            will=Status(board=config.board, boot=self._startup.boot, online=False),
        )
        self._reporter = Reporter(self._startup, self._connection)
        self._problem: str | None = ""
        self._stepped_s = 0.0

    def run(self) -> None:
        self._connection.start()
        for job in (self._read_pipe, self._write_pipe):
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
            if self._events.empty() or now_s - self._stepped_s > TICK_S:
                self._stepped_s = now_s
                self._reporter.maintain()
                self._write_problem()
        except ValueError as error:
            log.warning("a message was dropped: %s", error)
        return event

    def _handle(self, event: object) -> None:
        if event is _CONNECTED:
            self._reporter.connected()
        elif isinstance(event, Incoming):
            ack = Ack.decode(event.payload, self._startup.config.board)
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
                self._for_run.put_nowait((kind, incoming.payload[:MAX_DOWN_BYTES]))

    def _read_pipe(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._events.put(self._pipe.recv())
        self._events.put(_RUN_IS_GONE)

    def _write_pipe(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                try:
                    self._pipe.send(self._for_run.get(timeout=1.0))
                except queue.Empty:
                    if time.monotonic() - self._stepped_s < 1.0:
                        self._pipe.send(None)  # a heartbeat

    def _write_problem(self) -> None:
        """A board with no link can only tell someone who logs in."""
        if (problem := self._connection.problem) != self._problem:
            self._problem = problem
            path = self._startup.state_dir / "link" / PROBLEM_FILE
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
