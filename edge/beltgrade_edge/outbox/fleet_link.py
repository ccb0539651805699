"""The link as `run` sees it: an observer that only ever appends to bounded queues.

A few threads, which sleep nearly all the time, do the work that needs the board's models or pixels.
The spool and the broker are left to the network process.
"""

import contextlib
import logging
import math
import secrets
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing import Pipe

from beltgrade_edge.config.calibration import CALIBRATION_FILE
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import Config
from beltgrade_edge.outbox.boot_marker import clock_token
from beltgrade_edge.outbox.journal import Journal, NumberedVerdicts
from beltgrade_edge.outbox.process_messages import Draft, ProcessMessage, Startup, Stop
from beltgrade_edge.outbox.reject_pictures import RejectPictures
from beltgrade_edge.outbox.reporter import BATCH_S, unnumbered_loss
from beltgrade_edge.outbox.sampling import Sampler
from beltgrade_edge.outbox.status import certificate_alarms, health_fields, loop_alarms
from beltgrade_edge.updates.command_handler import CommandHandler
from beltgrade_edge.updates.model_store import ModelStore
from beltgrade_edge.updates.updater import Updater
from beltgrade_edge.vision.observer import GradedFrame, Health, Observer
from beltgrade_protocol import live, records, signing
from beltgrade_protocol.orders import Command
from beltgrade_protocol.verdict import BeltVerdict

log = logging.getLogger(__name__)

TICK_S = 0.05
SILENCE_S = 30.0  # after which the network process is taken to be hung
CERTIFICATE_S = 60.0  # between checks of its date, since it may have been renewed
RETRY_S = 5.0
CLOSE_S = 6.0
MAX_VERDICTS = 20_000
MAX_MESSAGES = 1000
MAX_PICTURES = 32
VERDICTS_AT_ONCE = 200  # pickling holds the GIL
_CHILD_COMMAND = [sys.executable, "-P", "-m", "beltgrade_edge.outbox.network_process"]


class _NetworkChild:
    def __init__(self) -> None:
        self.boot = secrets.token_hex(8)
        self.startup: Startup | None = None  # these two are what it has been sent
        self.status: Draft | None = None
        self.pipe, far_end = Pipe()
        with far_end:
            self.process = subprocess.Popen(
                [*_CHILD_COMMAND, str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
            )


class Link(Observer):
    def __init__(self, config: Config, controls: Controls) -> None:
        assert config.fleet is not None
        fleet, view, folder = config.fleet, controls.view, config.state_dir / "link"
        key = signing.read_public_key(fleet.signing_key_file)
        self._fleet, self._state_dir, self._clock = fleet, config.state_dir, clock_token()
        self._geometry = records.TileGeometry(
            tile_size_px=view.tile_size_px,
            colour=len(view.shape) == 3,
            lanes=view.lanes,
            mm_per_px=config.camera.mm_per_px,
            correction=config.camera.correction(controls.calibration),
        )
        self._journal = Journal(folder / "journal", self._clock)
        self._begun = False
        self._begun_s: float | None = None  # until the first boot has been told
        self._lot = controls.settings.lot
        self._speed_mm_s = 0.0
        self._certificate_alarms: list[records.Alarm] = []
        self._certificate_s = 0.0  # when it is next read
        self._last_health: Health | None = None
        # From the loop.
        self._verdicts: deque[BeltVerdict] = deque()
        self._frames: deque[GradedFrame] = deque(maxlen=32)
        self._settled: deque[Sequence[BeltVerdict]] = deque(maxlen=MAX_MESSAGES)  # for pictures
        self._health: deque[Health] = deque(maxlen=100)
        # For the network process. Each has its own limit, so that none can push out another.
        self._journalled: deque[NumberedVerdicts] = deque()
        self._messages: deque[ProcessMessage] = deque()
        self._pictures: deque[ProcessMessage] = deque()
        self._dropped: dict[str, tuple[int, float, float]] = {}  # by kind: count, start_s, end_s
        self._sampler = Sampler(fleet, controls, self._geometry, self._enqueue)
        self._rejects = RejectPictures(
            fleet.rejects_per_hour, self._geometry, view.length_mm, self._enqueue
        )
        self._commands = CommandHandler(fleet.board, key, controls, self._sampler)
        self._updater = Updater(fleet.board, key, controls, ModelStore(folder), self._enqueue)
        self._closing = threading.Event()
        self._urgent = threading.Event()
        self._child = _NetworkChild()
        self._updater.restore()
        with contextlib.suppress(OSError):  # not calibrated
            files = {CALIBRATION_FILE: (config.state_dir / CALIBRATION_FILE).read_bytes()}
            self._enqueue(Draft(records.CalibrationRecord, {"files": files}))
        # Each job can block for seconds, and none may hold up the journal or a `disarm`.
        writers = (self._write_journal, self._send, self._updater.step)
        self._writers = [self._start(job) for job in writers]
        self._start(self._receive)
        self._start(self._sample)

    def settled(self, verdicts: Sequence[BeltVerdict]) -> None:
        self._settled.append(tuple(verdicts))
        if len(self._verdicts) < MAX_VERDICTS:
            self._verdicts.extend(verdicts)
        elif verdicts:
            self._drop("verdicts", verdicts[0].time_ns / 1e9, verdicts[-1].time_ns / 1e9)

    def graded(self, frame: GradedFrame) -> None:
        self._frames.append(frame)
        self._updater.frames.append(frame)

    def health(self, health: Health) -> None:
        if health.settings.lot != self._lot:
            self._lot = health.settings.lot
            self._enqueue(Draft(records.LotRecord, {"lot": self._lot, "at_s": time.monotonic()}))
        self._health.append(health)
        self._speed_mm_s = health.speed_mm_s
        if not self._begun and health.state != "starting":
            self._begun_s, self._begun = time.monotonic(), True

    def close(self) -> None:
        self._updater.stop()
        self._closing.set()
        self._urgent.set()
        child = self._child
        # Killing a process that has hung also frees any thread that is writing to it.
        killer = threading.Timer(CLOSE_S, child.process.kill)
        killer.start()
        for thread in self._writers:
            thread.join(CLOSE_S)
        with contextlib.suppress(OSError):
            self._write_journal(MAX_MESSAGES + MAX_VERDICTS)
            self._drain(child)
            child.pipe.send(Stop())
        child.process.wait()
        killer.cancel()

    def _enqueue(self, message: ProcessMessage) -> None:
        kind = message.kind if isinstance(message, Draft) else type(message)
        heavy = kind in (records.FrameRecord, records.RejectRecord, live.Preview)
        waiting, limit = (self._pictures, MAX_PICTURES) if heavy else (self._messages, MAX_MESSAGES)
        if kind is records.RejectRecord and len(waiting) >= limit // 2:
            return  # they are a sample anyway, and must leave room for a bag's frames
        if len(waiting) < limit:
            waiting.append(message)
            self._urgent.set()
        elif issubclass(kind, records.Record):
            self._drop(kind.kind, time.monotonic(), time.monotonic())

    def _drop(self, kind: str, start_s: float, end_s: float) -> None:
        # Taken out and put back, since another thread may be reporting it just now.
        count, start_s, _ = self._dropped.pop(kind, (0, start_s, end_s))
        self._dropped[kind] = (count + 1, start_s, end_s)

    def _start(self, job: Callable[[], None]) -> threading.Thread:
        def repeat() -> None:
            while not self._closing.is_set():
                try:
                    job()
                except Exception:
                    log.exception("the link failed, and carries on")
                    self._closing.wait(1.0)

        thread = threading.Thread(target=repeat, name="link", daemon=True)
        thread.start()
        return thread

    def _write_journal(self, room: int = MAX_MESSAGES) -> None:
        self._closing.wait(TICK_S)
        while self._verdicts and len(self._journalled) < room:
            count = min(len(self._verdicts), VERDICTS_AT_ONCE)
            verdicts = [self._verdicts.popleft() for _ in range(count)]
            self._journalled.append(self._journal.append(verdicts, self._speed_mm_s))

    def _send(self) -> None:
        self._urgent.wait(TICK_S)
        self._urgent.clear()
        child = self._child
        try:
            if child.process.poll() is None:
                # A boot ends the gap before it, so it must not be announced too early.
                if self._begun:
                    self._drain(child)
                return
        except OSError:
            child.process.kill()
        # One that ended by itself has failed, and may well fail again.
        if not self._closing.wait(RETRY_S if child.process.wait() >= 0 else 0):
            log.warning("the network process ended (%s); starting another", child.process.wait())
            self._child = _NetworkChild()

    def _drain(self, child: _NetworkChild) -> None:
        now_s = time.monotonic()
        if child.startup is None:
            begun_s, self._begun_s = self._begun_s or now_s, None
            child.startup = Startup(self._fleet, self._state_dir, self._clock, child.boot, begun_s)
            child.pipe.send(child.startup)
        if now_s >= self._certificate_s:
            self._certificate_s = now_s + CERTIFICATE_S
            self._certificate_alarms = certificate_alarms(self._fleet.cert_file)
        for kind in list(self._dropped):
            if dropped := self._dropped.pop(kind, None):
                count, start_s, end_s = dropped
                if kind == "verdicts":
                    count = math.ceil((end_s - start_s) / BATCH_S) or 1
                loss = unnumbered_loss(child.startup, kind, count, start_s, end_s)
                fields = {"reason": "the disk kept the spool waiting", "loss": loss}
                child.pipe.send(Draft(records.LossRecord, fields))
        while self._health:
            self._last_health = self._health.popleft()
            child.pipe.send(Draft(live.Health, health_fields(self._last_health)))
            self._send_status(child)
        for waiting in (self._journalled, self._messages, self._pictures):
            for _ in range(len(waiting)):
                child.pipe.send(waiting.popleft())
        self._send_status(child)

    def _send_status(self, child: _NetworkChild) -> None:
        if (health := self._last_health) is None:
            return
        updates = self._updater.status
        alarms = [*self._certificate_alarms, *updates["alarms"], *loop_alarms(health)]
        fields = {"settings": health.settings, "geometry": self._geometry, "alarms": alarms}
        if (status := Draft(live.Status, updates | fields)) != child.status:
            child.pipe.send(status)
            child.status = status

    def _receive(self) -> None:
        child = self._child
        try:
            if not child.pipe.poll(SILENCE_S):
                if child.startup:
                    child.process.kill()
                return
            received: tuple[str, bytes] | None = child.pipe.recv()
        except (EOFError, OSError):
            time.sleep(TICK_S)  # until `_send` has started another
            return
        if received and received[0] == Command.kind:
            self._enqueue(self._commands.handle(received[1], child.boot))
        elif received:
            self._updater.receive(*received)

    def _sample(self) -> None:
        time.sleep(TICK_S)
        # Taken first, so that the frames of all these verdicts are seen before them.
        settled = [one for _ in range(len(self._settled)) for one in self._settled.popleft()]
        while self._frames and not self._closing.is_set():
            self._rejects.see(frame := self._frames.popleft())
            self._sampler.see(frame)
        self._rejects.settle(settled)
