"""A camera's frames, cropped and turned, in a bounded queue. A camera that stalls is restarted."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import NamedTuple, cast

import numpy as np

from beltgrade.arrays import Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras import SOURCES
from beltgrade_edge.config.schema import CameraConfig, Config
from beltgrade_edge.hardware import MS, SECOND, Camera, simulator
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.nozzle.wiring import simulator_options

log = logging.getLogger(__name__)

MAX_WAITING = 64
MAX_WAITING_BYTES = 32 << 20
FIRST_FRAME_NS = 2 * SECOND
STALL_NS = 15 * SECOND  # for a restart, after which only a new process can help
RETRY_S = 0.5
CLOSE_S = 5  # a restart may just have begun to wait for a camera that does not answer
QUARTER_TURNS = {"down": 0, "left": 1, "up": 2, "right": 3}  # anticlockwise


@dataclass(frozen=True, slots=True)
class Frame:
    index: int  # counts the frames delivered, from 0
    exposed_ns: int
    pixels: Pixels
    source: str | None = None
    position_mm: float | None = None  # only if it was scanned
    lost: int = 0  # frames so far, of a camera that follows the belt

    def middle_mm(self, track: Track) -> float:
        """The odometer when the middle of the picture was under the camera."""
        return track.position_mm(self.exposed_ns) if self.position_mm is None else self.position_mm


class Pause(NamedTuple):
    """A sign of life from a camera that is waiting for the belt."""

    time_ns: int
    line: Pixels | None  # what a line-scan camera sees now


class CameraStuck(BeltgradeError):
    def __init__(self) -> None:
        super().__init__("the camera's driver is stuck; check its cable, or reboot")


def patience_ns(fps: float) -> int:
    """How long a live camera may be silent before it counts as hung."""
    return max(500 * MS, round(2.5 * SECOND / fps))


def frames_between(earlier_ns: int, later_ns: int, fps: float) -> int:
    """Cameras lose frames without a word, so only their timestamps show it."""
    return max(0, round((later_ns - earlier_ns) * fps / SECOND) - 1)


def cut_out(pixels: Pixels, config: CameraConfig) -> Pixels:
    """A view of the region of interest, turned so that product enters at row 0."""
    if config.roi_px:
        x, y, width, height = config.roi_px
        if x + width > pixels.shape[1] or y + height > pixels.shape[0]:
            raise BeltgradeError(
                f"camera.roi_px (x, y, width, height) reaches outside the picture, which is "
                f"{pixels.shape[1]}x{pixels.shape[0]}; shrink it"
            )
        pixels = pixels[y : y + height, x : x + width]
    if turns := QUARTER_TURNS[config.travel]:
        pixels = np.rot90(pixels, turns)
    if config.strip_px:
        if config.strip_px > len(pixels):
            raise BeltgradeError(f"set camera.strip_px to at most the picture's {len(pixels)} rows")
        top = (len(pixels) - config.strip_px) // 2
        pixels = pixels[top : top + config.strip_px]
    return pixels


def packed(view: Pixels) -> Pixels:
    """A copy in one block. NumPy turns a picture far faster by whole pixels than by colours."""
    if view.ndim == 3 and view.strides[2] == 1:
        return view.view(f"V{view.shape[2]}").copy().view(np.uint8)
    return view.copy()


def camera_for(config: Config) -> Camera:
    if (driver := SOURCES[config.camera.source].driver) is None:
        return simulator().camera(config.camera, simulator_options(config))
    return cast(Camera, resolve_name(f"{__package__}.{driver}")(config.camera))


class Feed:
    """Opens the camera at once; frames flow after `start`."""

    def __init__(self, camera: Camera, config: CameraConfig) -> None:
        self.camera, self._config = camera, config
        try:
            self._raw_shape = camera.open()
            blank = cut_out(np.empty(self._raw_shape, np.uint8), config)
        except BeltgradeError:
            camera.close()
            raise
        self.shape: tuple[int, ...] = blank.shape
        self.fps = camera.fps
        self.delivered = self.dropped = self.restarts = 0
        room = max(2, min(MAX_WAITING, MAX_WAITING_BYTES // blank.size))
        self._frames: deque[Frame] = deque(maxlen=room)
        self._changed = threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="camera watch", daemon=True)
        self.track: Track | None = None
        self.latest_pause: Pause | None = None
        self._lost = 0
        self._exposed_ns: int | None = None
        self._due_ns = self._started_ns = 0
        self._restarting_ns: int | None = None
        self._finished = self._restart_wanted = False
        self._error: Exception | None = None

    @property
    def waiting(self) -> int:
        return len(self._frames)

    @property
    def ended(self) -> bool:
        """Whether a folder or video has been read to its end."""
        return self._finished and not self._frames

    def start(self, track: Track | None = None) -> None:
        self.track = track
        self._start()
        self._thread.start()

    def read(self, timeout_s: float) -> Frame | None:
        with self._changed:
            self._changed.wait_for(lambda: self._frames or self._error, timeout_s)
            if self._frames:
                return self._frames.popleft()
        if self._error:
            raise self._error
        if (since_ns := self._restarting_ns) and time.monotonic_ns() - since_ns > STALL_NS:
            raise CameraStuck
        return None

    def restart(self) -> None:
        """Ask for the camera to be closed and opened, unless it has only just been."""
        if self._restarting_ns is None and time.monotonic_ns() - self._started_ns > SECOND:
            self._restart_wanted = True

    def close(self) -> None:
        self._closing.set()
        if self._thread.ident is None:
            self.camera.close()
            return
        self._thread.join(CLOSE_S)
        if self._thread.is_alive():
            raise CameraStuck

    def deliver(
        self,
        pixels: Pixels,
        exposed_ns: int,
        source: str | None = None,
        position_mm: float | None = None,
    ) -> None:
        pixels = packed(cut_out(pixels, self._config))
        if self._config.live and not self._config.follows_belt and self._exposed_ns is not None:
            self.dropped += frames_between(self._exposed_ns, exposed_ns, self.fps)
        self._exposed_ns = exposed_ns
        self._due_ns = time.monotonic_ns() + patience_ns(self.fps)
        frame = Frame(self.delivered, exposed_ns, pixels, source, position_mm, self._lost)
        with self._changed:
            self._frames.append(frame)
            self.delivered += 1
            self._changed.notify()

    def lose(self, frames: int) -> None:
        self._lost += frames
        self.dropped += frames

    def pause(self, time_ns: int, line: Pixels | None) -> None:
        self._due_ns = time.monotonic_ns() + patience_ns(self.fps)
        self.latest_pause = Pause(time_ns, None if line is None else line.copy())

    def finish(self, error: Exception | None = None) -> None:
        if self._config.live and (
            self.delivered or self.latest_pause or self.restarts or not error
        ):
            if error and not self._restart_wanted:
                log.error("camera: %s", error)
            self._restart_wanted = True
        else:
            # A camera that fails before its first frame is set up wrongly; retrying would hide it.
            with self._changed:
                self._finished, self._error = error is None, error
                self._changed.notify()

    def _start(self) -> None:
        self._restart_wanted = False
        self._started_ns = time.monotonic_ns()
        self._due_ns = self._started_ns + FIRST_FRAME_NS + patience_ns(self.fps)
        self.camera.start(self)

    def _watch(self) -> None:
        overdue, complaint = False, ""
        while not self._closing.wait(RETRY_S if complaint else 0.05):
            # Twice in a row, so that a pause of this whole process is not blamed on the camera.
            was_overdue, overdue = overdue, time.monotonic_ns() > self._due_ns
            if self._config.live and (
                complaint or self._restart_wanted or (overdue and was_overdue)
            ):
                self.restarts += not complaint
                try:
                    self._reopen()
                    overdue, complaint = False, ""
                except (BeltgradeError, OSError, RuntimeError) as error:
                    if str(error) != complaint:
                        log.error("camera: %s", error)
                    complaint = str(error)
        self.camera.close()

    def _reopen(self) -> None:
        self._restarting_ns = self._restarting_ns or time.monotonic_ns()
        self.camera.close()
        self._restarting_ns = time.monotonic_ns()
        try:
            if self.camera.open() != self._raw_shape:
                raise BeltgradeError("it came back with another picture size; restart the board")
            self._start()
        finally:
            self._restarting_ns = None


@contextmanager
def open_feed(config: Config, track: Track | None = None) -> Iterator[Feed]:
    with closing(Feed(camera_for(config), config.camera)) as feed:
        feed.start(track)
        yield feed
