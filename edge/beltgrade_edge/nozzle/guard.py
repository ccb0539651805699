"""The vision process starts the nozzle process, watches it, and cleans up after it."""

import itertools
import logging
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from typing import Self

from beltgrade.errors import BeltgradeError
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.health.alarms import ALARMS
from beltgrade_edge.nozzle.air import air_left
from beltgrade_edge.nozzle.channel import Channel
from beltgrade_edge.nozzle.controller import BEAT_NS, LASTING_SILENCE_NS
from beltgrade_edge.nozzle.gpio import drive_off, gpio_library, use_simulator
from beltgrade_edge.nozzle.messages import (
    AirPulse,
    Beat,
    Failure,
    Intent,
    Plan,
    Pulse,
    PulseAnswer,
    Request,
    Start,
    Status,
    Stop,
    ValveReport,
)
from beltgrade_edge.nozzle.odometer import Track

log = logging.getLogger(__name__)

START_NS = 30 * SECOND
PULSE_LIFE_NS = 500 * MS
RETRY_S = 1.0
# After a pause of the whole machine, the nozzle process gets this many chances to speak first.
MIN_SILENT_POLLS = 3
MAX_OUTCOMES = 100_000


class NozzleGuard:
    """Use it in a `with`; the valves are shut when that ends."""

    status: Status  # the latest

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="nozzle guard", daemon=True)
        self._numbers = itertools.count()
        self._answers: queue.SimpleQueue[PulseAnswer] = queue.SimpleQueue()
        self._testing = threading.Lock()
        self._failure: str | None = None
        self._intent = Intent()
        self.track = Track()
        self.outcomes: deque[ValveReport | AirPulse] = deque(maxlen=MAX_OUTCOMES)
        self.running = False
        self.restarts = 0

    def __enter__(self) -> Self:
        use_simulator(self._plan.simulator)
        gpio_library()  # imported now, so that taking the lines back later is quick
        self._launch(None)
        if not self.running:
            cause = self._end()
            raise BeltgradeError(self._failure or f"the nozzle process did not start: {cause}")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def watching(self) -> bool:
        return self._thread.is_alive()

    def intend(self, intent: Intent) -> None:
        """Say this with every beat from now on."""
        changed, self._intent = intent != self._intent, intent
        if changed and self.running:
            self._channel.send(Beat(time.monotonic_ns(), intent))

    def send(self, request: Request) -> None:
        if self.running:
            self._channel.send(request)

    def test_pulse(self, nozzle: int, length_ms: float) -> None:
        """Fire one nozzle now, armed or not. Any fault, the enable input and a dry run block it."""
        count, longest_ms = len(self._plan.nozzles), self._plan.max_pulse_ns / MS
        if not 0 <= nozzle < count:
            raise BeltgradeError(f"there is no nozzle {nozzle}; they go from 0 to {count - 1}")
        if not 0 < length_ms <= longest_ms:
            raise BeltgradeError(f"a pulse lasts more than 0 and at most {longest_ms:g} ms")
        with self._testing:
            refusal = self._ask_for_pulse(nozzle, length_ms) if self.running else "nozzle_process"
        if refusal:
            cure = f". {ALARMS[refusal].message}" if refusal in ALARMS else ""
            raise BeltgradeError(f"the test pulse was blocked ({refusal}){cure}")

    def _ask_for_pulse(self, nozzle: int, length_ms: float) -> str | None:
        number, now_ns = next(self._numbers), time.monotonic_ns()
        self._channel.send(Beat(now_ns, self._intent))
        self._channel.send(Pulse(number, nozzle, round(length_ms * MS), now_ns + PULSE_LIFE_NS))
        try:
            while (answer := self._answers.get(timeout=2 * PULSE_LIFE_NS / SECOND))[0] != number:
                pass  # an answer that an earlier caller gave up on
        except queue.Empty:
            return "nozzle_process"
        return answer.refusal

    def _watch(self) -> None:
        try:
            while self._supervise():
                log.error("the nozzle process is lost, and its valves are shut: %s", self._end())
                self.restarts += 1
                self._launch(self.status)
                while not self.running and not self._stopping.wait(RETRY_S):
                    log.error("the nozzle process does not start: %s", self._end())
                    self._launch(self.status)
            self._channel.send(Stop())
            deadline_ns = time.monotonic_ns() + self._plan.watchdog_ns
            while not self._channel.closed and time.monotonic_ns() < deadline_ns:
                self._listen(BEAT_NS)
        finally:
            self._end()

    def _supervise(self) -> bool:
        """Exchange signs of life. Returns True when the other side fails, False when we stop."""
        heard_ns, beat_ns, silent_polls = time.monotonic_ns(), 0, 0
        while not self._stopping.is_set():
            if (now_ns := time.monotonic_ns()) - beat_ns >= BEAT_NS:
                self._channel.send(Beat(now_ns, self._intent))
                beat_ns = now_ns
            if self._listen(beat_ns + BEAT_NS - now_ns):
                heard_ns, silent_polls = time.monotonic_ns(), 0
            else:
                silent_polls += 1
            # With every valve shut there is no hurry, and a restart would cost more than a wait.
            patience_ns = max(self._plan.watchdog_ns, 0 if self.status.busy else LASTING_SILENCE_NS)
            frozen = (
                silent_polls >= MIN_SILENT_POLLS and time.monotonic_ns() - heard_ns > patience_ns
            )
            if frozen or self._channel.closed:
                return not self._stopping.is_set()
        return False

    def _listen(self, timeout_ns: int) -> bool:
        messages = self._channel.receive(timeout_ns)
        for message in messages:
            match message:
                case Status():
                    self.status = message
                    self.track.add(message)
                    self.running = True
                case ValveReport():
                    self.outcomes.append(message)
                case PulseAnswer():
                    self._answers.put(message)
                case Failure():
                    self._failure = message.message
        return bool(messages)

    def _launch(self, previous: Status | None) -> None:
        self._failure = None
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "beltgrade_edge.nozzle"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
            )
        self._channel = Channel(ours)
        self._channel.send(Start(self._plan, previous))
        deadline_ns = time.monotonic_ns() + START_NS
        while not (self.running or self._channel.closed or self._stopping.is_set()):
            if time.monotonic_ns() > deadline_ns:
                break
            self._listen(BEAT_NS)

    def _end(self) -> str:
        """Make sure that the process is gone, and drive its lines off. Returns what ended it."""
        frozen = not self._channel.closed
        self._process.kill()
        status = self._process.wait()
        try:
            drive_off(self._plan.output_pins)
        except BeltgradeError as error:
            if str(error) != self._failure:
                log.error("%s", error)
        if self.running:
            self.outcomes.extend(air_left(self._plan, self.status, time.monotonic_ns()))
        self.running = False
        self._channel.close()
        if self._failure or frozen:
            return self._failure or "it fell silent, so it was killed; look for a processor hog"
        if status < 0:
            return f"signal {-status} ended it ({signal.strsignal(-status)})"
        return f"it exited with status {status}"
