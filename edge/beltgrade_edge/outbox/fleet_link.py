"""The link as `run` sees it: an observer that only ever appends to bounded queues.

A few threads, which sleep nearly all the time, do the work that needs the board's models or pixels.
The spool and the network are left to the courier process.
"""

import contextlib
import logging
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
from beltgrade_edge.outbox.journal import Handover, Journal
from beltgrade_edge.outbox.process_messages import (
    Draft,
    Expiry,
    Overflow,
    ProcessMessage,
    Startup,
    Stop,
    UpdateStatus,
)
from beltgrade_edge.outbox.sampling import Sampler
from beltgrade_edge.updates.command_handler import CommandHandler
from beltgrade_edge.updates.model_store import ModelStore
from beltgrade_edge.updates.updater import Updater
from beltgrade_edge.vision.observer import GradedFrame, Health, Observer
from beltgrade_protocol import signing
from beltgrade_protocol.live import Preview
from beltgrade_protocol.orders import Command
from beltgrade_protocol.records import (
    CalibrationRecord,
    FrameRecord,
    Record,
    TileGeometry,
    VerdictRecord,
)
from beltgrade_protocol.verdict import BeltVerdict

log = logging.getLogger(__name__)

TICK_S = 0.05
SILENCE_S = 30.0  # after which a courier is taken to be hung
CERTIFICATE_S = 60.0  # between looks at its date, since it may have been renewed
RETRY_S = 5.0
CLOSE_S = 6.0
MAX_VERDICTS = 20_000
MAX_PARCELS = 1000
MAX_PICTURES = 32
VERDICTS_AT_ONCE = 200  # pickling holds the GIL


class _NetworkChild:
    def __init__(self) -> None:
        self.boot = secrets.token_hex(8)
        self.briefed = False
        self.pipe, far_end = Pipe()
        with far_end:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "beltgrade_edge.outbox.network_process",
                    str(far_end.fileno()),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
            )


class Link(Observer):
    def __init__(self, config: Config, controls: Controls) -> None:
        assert config.fleet is not None
        fleet, view = config.fleet, controls.view
        key = signing.read_public_key(fleet.signing_key_file)
        geometry = TileGeometry(
            tile_size_px=view.tile_size_px,
            colour=len(view.shape) == 3,
            lanes=view.lanes,
            mm_per_px=config.camera.mm_per_px,
            correction=controls.calibration.correction,
        )
        self._briefing = Startup(fleet, config.state_dir, geometry, clock_token(), "", 0.0)
        self._journal = Journal(config.state_dir / "link" / "journal", self._briefing.clock)
        self._begun = False
        self._speed_mm_s = 0.0
        self._certificate_s = 0.0  # when it is next read
        self._handovers: deque[Handover] = deque()
        self._verdicts: deque[BeltVerdict] = deque()
        self._overflows: dict[str, Overflow] = {}
        self._frames: deque[GradedFrame] = deque(maxlen=32)
        self._health: deque[Health] = deque(maxlen=100)
        self._parcels: deque[ProcessMessage] = deque()
        self._pictures: deque[ProcessMessage] = deque()
        self._standing: UpdateStatus | None = None
        self._sampler = Sampler(fleet, controls, geometry, self._send)
        self._commander = CommandHandler(fleet.board, key, controls, self._sampler)
        holdings = ModelStore(config.state_dir / "link")
        self._updater = Updater(fleet.board, key, controls, holdings, self._send)
        self._closing = threading.Event()
        self._urgent = threading.Event()
        self._courier = _NetworkChild()
        self._threads: list[threading.Thread] = []
        self._updater.restore()
        with contextlib.suppress(OSError):  # not calibrated
            calibration = (config.state_dir / CALIBRATION_FILE).read_bytes()
            self._send(Draft(CalibrationRecord, {"files": {CALIBRATION_FILE: calibration}}))
        for job in (self._note, self._hand_over, self._updater.step, self._listen, self._sample):
            thread = threading.Thread(target=self._repeat, args=[job], name="link", daemon=True)
            self._threads.append(thread)
            thread.start()

    def settled(self, verdicts: Sequence[BeltVerdict]) -> None:
        if len(self._verdicts) < MAX_VERDICTS:
            self._verdicts.extend(verdicts)
        elif verdicts:
            self._drop(VerdictRecord.kind, verdicts[0].time_ns / 1e9, verdicts[-1].time_ns / 1e9)

    def graded(self, frame: GradedFrame) -> None:
        self._frames.append(frame)
        self._updater.frames.append(frame)

    def health(self, health: Health) -> None:
        self._health.append(health)
        self._speed_mm_s = health.speed_mm_s
        self._begun |= health.state != "starting"

    def close(self) -> None:
        self._updater.stop()
        self._closing.set()
        self._urgent.set()
        courier = self._courier
        # Killing a courier that has hung also frees any thread that is writing to it.
        killer = threading.Timer(CLOSE_S, courier.process.kill)
        killer.start()
        for thread in self._threads[:3]:
            thread.join(CLOSE_S)
        with contextlib.suppress(OSError):
            self._note_verdicts(MAX_PARCELS + MAX_VERDICTS)
            self._drain(courier)
            courier.pipe.send(Stop())
        courier.process.wait()
        killer.cancel()

    def _send(self, parcel: ProcessMessage) -> None:
        if isinstance(parcel, UpdateStatus):
            self._standing = parcel
        heavy = isinstance(parcel, Draft) and parcel.kind in (FrameRecord, Preview)
        waiting, limit = (self._pictures, MAX_PICTURES) if heavy else (self._parcels, MAX_PARCELS)
        if len(waiting) < limit or isinstance(parcel, UpdateStatus):
            waiting.append(parcel)
            self._urgent.set()
        elif isinstance(parcel, Draft) and issubclass(parcel.kind, Record):
            self._drop(parcel.kind.kind, time.monotonic(), time.monotonic())

    def _drop(self, kind: str, start_s: float, end_s: float) -> None:
        # Taken out and put back, since another thread may be handing it over just now.
        so_far = self._overflows.pop(kind, Overflow(kind, 0, start_s, end_s))
        self._overflows[kind] = so_far._replace(times=so_far.times + 1, end_s=end_s)

    def _repeat(self, job: Callable[[], None]) -> None:
        while not self._closing.is_set():
            try:
                job()
            except Exception:
                log.exception("the link failed, and carries on")
                self._closing.wait(1.0)

    def _note(self) -> None:
        """On a thread of its own, since a courier that has stalled holds up the hand-over."""
        self._closing.wait(TICK_S)
        self._note_verdicts(MAX_PARCELS)

    def _note_verdicts(self, room: int) -> None:
        while self._verdicts and len(self._handovers) < room:
            count = min(len(self._verdicts), VERDICTS_AT_ONCE)
            verdicts = [self._verdicts.popleft() for _ in range(count)]
            self._handovers.append(self._journal.note(verdicts, self._speed_mm_s))

    def _hand_over(self) -> None:
        self._urgent.wait(TICK_S)
        self._urgent.clear()
        courier = self._courier
        try:
            if courier.process.poll() is None:
                # A boot ends the gap before it, so it must not be announced too early.
                if self._begun:
                    self._drain(courier)
                return
        except OSError:
            courier.process.kill()
        # One that ended by itself has failed, and may well fail again.
        if not self._closing.wait(RETRY_S if courier.process.wait() >= 0 else 0):
            log.warning("the courier process ended (%s); starting another", courier.process.wait())
            self._courier = _NetworkChild()

    def _drain(self, courier: _NetworkChild) -> None:
        now_s = time.monotonic()
        if not courier.briefed:
            courier.pipe.send(self._briefing._replace(boot=courier.boot, begun_s=now_s))
            courier.briefed, self._certificate_s = True, now_s
            if self._standing:
                courier.pipe.send(self._standing)
        if now_s >= self._certificate_s and (cert_file := self._briefing.config.cert_file):
            self._certificate_s = now_s + CERTIFICATE_S
            if date := signing.certificate_expiry(cert_file):
                courier.pipe.send(Expiry(date))
        for kind in list(self._overflows):
            if overflow := self._overflows.pop(kind, None):
                courier.pipe.send(overflow)
        for waiting in (self._health, self._handovers, self._parcels, self._pictures):
            for _ in range(len(waiting)):
                courier.pipe.send(waiting.popleft())

    def _listen(self) -> None:
        courier = self._courier
        try:
            if not courier.pipe.poll(SILENCE_S):
                if courier.briefed:
                    courier.process.kill()
                return
            order: tuple[str, bytes] | None = courier.pipe.recv()
        except (EOFError, OSError):
            time.sleep(TICK_S)  # until `_hand_over` has started another
            return
        if order and order[0] == Command.kind:
            self._send(self._commander.obey(order[1], courier.boot))
        elif order:
            self._updater.hear(*order)

    def _sample(self) -> None:
        time.sleep(TICK_S)
        while self._frames and not self._closing.is_set():
            self._sampler.see(self._frames.popleft())
