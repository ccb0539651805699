"""From the MQTT thread to the ingest workers, in batches, and the acknowledgements back."""

import logging
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from beltgrade_protocol import topics
from beltgrade_protocol.mqtt.connection import Incoming
from beltgrade_trainer.ingest.intake import Arrival, Intake, Receipt
from beltgrade_trainer.runtime.worker import Worker, WorkerDied
from beltgrade_trainer.settings import TrainerSettings

log = logging.getLogger(__name__)

# One commit costs a disk flush, so messages are gathered for a moment.
GATHER_S = 0.05
STOP_S = 2.0  # to finish a batch; one that is cut short is simply sent again
BATCH_MESSAGES = 500
BATCH_BYTES = 16_000_000
# A broker holds back QoS 1 messages until they are acknowledged, but not the others.
QUEUE_MESSAGES = 20_000
QUEUE_BYTES = 256_000_000


_Queued = tuple[Incoming, float]  # with its monotonic time of arrival


class Pump:
    """Shares the boards among the workers by name, so that each board's messages stay in order."""

    def __init__(self, settings: TrainerSettings, deliver: Callable[[Receipt], None]) -> None:
        # Even one worker is a process: as a thread, it would wait for the GIL after every
        # statement whenever the dashboard was busy.
        build = partial(Intake.at, settings.database_url)
        workers = range(settings.ingest_workers)
        self._lanes = [_Lane(Worker("ingest", build), deliver) for _ in workers]

    def behind_s(self) -> float:
        """How long the oldest message that is not stored yet has been waiting."""
        return max(lane.behind_s for lane in self._lanes)

    def problem(self) -> str | None:
        """Why the latest messages could not be stored."""
        return next((lane.problem for lane in self._lanes if lane.problem), None)

    @property
    def queued(self) -> int:
        return sum(len(lane.queue) for lane in self._lanes)

    def put(self, incoming: Incoming) -> None:
        board, _, rest = incoming.topic.removeprefix(f"{topics.ROOT}/").partition("/")
        # An empty message only clears a retained one.
        if not rest.startswith("up/") or not incoming.payload:
            incoming.ack()
            return
        self._lanes[zlib.crc32(board.encode()) % len(self._lanes)].put(incoming)

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()


class _Lane:
    def __init__(
        self, intake: Worker[Sequence[Arrival], Receipt], deliver: Callable[[Receipt], None]
    ) -> None:
        self.queue: deque[_Queued] = deque()
        self._intake, self._deliver = intake, deliver
        self._bytes_in = self._bytes_out = 0  # each has one writer, so neither needs a lock
        self.problem: str | None = None
        self._busy_since_s: float | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ingest", daemon=True)
        self._thread.start()

    def put(self, incoming: Incoming) -> None:
        if len(self.queue) >= QUEUE_MESSAGES or self._bytes_in - self._bytes_out > QUEUE_BYTES:
            incoming.ack()  # its board has no Ack for it, so a record will come again
            return
        self._bytes_in += len(incoming.payload)
        self.queue.append((incoming, time.monotonic()))

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(STOP_S)
        self._intake.close()
        self._thread.join()

    @property
    def behind_s(self) -> float:
        since_s = self._busy_since_s
        return 0.0 if since_s is None else time.monotonic() - since_s

    def _run(self) -> None:
        waiting = True  # an empty first batch starts a worker's process before it is needed
        while not self._stopping.is_set():
            started_s = time.monotonic()
            batch = self._take()
            if batch or waiting:
                self._busy_since_s = batch[0][1] if batch else started_s
                to_wall_s = time.time() - time.monotonic()
                try:
                    receipt = self._intake(
                        [Arrival(one.topic, one.payload, s + to_wall_s) for one, s in batch]
                    )
                    if batch:
                        self.problem = receipt.problem
                    self._deliver(receipt)
                    waiting = receipt.waiting
                except WorkerDied as error:
                    if not self._stopping.is_set():
                        log.error("%s; its boards will send their records again", error)
                    self._stopping.wait(1)
                except Exception:
                    log.exception("ingest failed; the boards will send their records again")
                for incoming, _ in batch:
                    incoming.ack()
            self._busy_since_s = self.queue[0][1] if self.queue else None
            if len(self.queue) < BATCH_MESSAGES:
                self._stopping.wait(GATHER_S - (time.monotonic() - started_s))

    def _take(self) -> list[_Queued]:
        batch: list[_Queued] = []
        limit = self._bytes_out + BATCH_BYTES
        while self.queue and len(batch) < BATCH_MESSAGES and self._bytes_out < limit:
            batch.append(self.queue.popleft())
            self._bytes_out += len(batch[-1][0].payload)
        return batch
