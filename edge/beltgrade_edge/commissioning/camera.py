"""Taking a few frames from the board's camera, and simple figures about them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.feed import Feed, Frame, open_feed
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.locking import sole_use
from beltgrade_edge.config.schema import Config, read_config
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.nozzle.wiring import plan_for

SILENCE_S = 5
WHITE = 250  # at this level and above, a pixel is clipped


@contextmanager
def idle_board(path: Path) -> Iterator[tuple[Config, Calibration]]:
    """Read a board's settings, and keep `run` from starting while we use its hardware."""
    config, calibration = read_config(path)
    with sole_use(config.state_dir):
        yield config, calibration


def live_feed(
    config: Config, track: Track | None = None, **camera_changes: Any
) -> AbstractContextManager[Feed]:
    """Without the odometer, a camera that follows the belt runs freely, as if at top speed."""
    if not config.camera.live:
        raise BeltgradeError(f"this needs a camera, and camera.source is {config.camera.source!r}")
    return open_feed(freed(config, **camera_changes) if track is None else config, track)


def freed(config: Config, **camera_changes: Any) -> Config:
    """With a camera that needs no moving belt."""
    camera = config.camera.model_copy(update=camera_changes | {"trigger": None})
    return config.model_copy(update={"camera": camera})


@contextmanager
def belt_feed(config: Config) -> Iterator[Feed]:
    """Pictures just as `run` would get them. A scanned one takes its shape from the odometer."""
    with ExitStack() as stack:
        scanned = config.camera.line_scan
        track = stack.enter_context(NozzleGuard(plan_for(config))).track if scanned else None
        yield stack.enter_context(live_feed(config, track))


def frames_of(feed: Feed) -> Iterator[Frame]:
    while frame := feed.read(SILENCE_S):
        yield frame
        if feed.ended:
            return
    if not (feed.ended and feed.delivered):
        if feed.track and not feed.track.speed_mm_s and feed.latest_pause:
            raise BeltgradeError("this camera gives no frames while the belt stands; start it")
        raise BeltgradeError("the camera sends no frames; check its cable and power")


def take(config: Config, count: int, **camera_changes: Any) -> list[Frame]:
    with live_feed(config, None, **camera_changes) as feed:
        return list(islice(frames_of(feed), count))


def highlights(frames: list[Frame]) -> float:
    """The level of the brightest product, leaving out a few glints."""
    return float(np.percentile([frame.pixels[::3, ::3] for frame in frames], 99.9))


def blur_px(config: Config, exposure_us: float) -> float | None:
    """How far the belt moves during an exposure, where the scale is known."""
    mm_per_px = config.camera.mm_per_px
    return config.belt.speed_mm_s * exposure_us / 1e6 / mm_per_px if mm_per_px else None
