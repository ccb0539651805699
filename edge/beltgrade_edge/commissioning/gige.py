"""The doctor's checks of a GigE Vision camera's network and trigger."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from beltgrade_edge.cameras.feed import open_feed
from beltgrade_edge.cameras.gige.aravis import SOCKET_BUFFER_BYTES
from beltgrade_edge.cameras.gige.camera import GigeCamera
from beltgrade_edge.commissioning.host import Diagnosis
from beltgrade_edge.config.schema import Config
from beltgrade_edge.config.view import GAP_SHARE
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.wiring import plan_for

BUFFER_LIMIT = Path("/proc/sys/net/core/rmem_max")
WATCH_S, WATCHED_FRAMES, LONGEST_WATCH_S = 2.0, 4, 20.0


def receive_buffer(path: Path = BUFFER_LIMIT) -> Diagnosis:
    if not path.is_file():
        return Diagnosis("camera buffer", "skipped", f"there is no {path}")
    limit = int(path.read_text())
    found = f"the kernel holds up to {limit // 1024:,} KB of the camera's packets"
    if limit >= SOCKET_BUFFER_BYTES:
        return Diagnosis("camera buffer", "ok", found)
    cure = f"set net.core.rmem_max={SOCKET_BUFFER_BYTES} with sysctl, or a busy board loses packets"
    return Diagnosis("camera buffer", "warning", found, cure)


def trigger(config: Config) -> Diagnosis:
    """Compares the camera's triggers with the odometer, on the running belt."""
    with NozzleGuard(plan_for(config)) as guard, open_feed(config, guard.track) as feed:
        assert isinstance(feed.camera, GigeCamera)
        start_s, start_mm = time.monotonic(), guard.status.position_mm
        time.sleep(WATCH_S)
        while guard.status.position_mm - start_mm < WATCHED_FRAMES * config.camera.frame_mm:
            if not guard.status.speed_mm_s or time.monotonic() - start_s > LONGEST_WATCH_S:
                cure = "run the belt, and run this again"
                return Diagnosis("trigger", "skipped", "the belt stands or crawls", cure)
            time.sleep(0.05)
    return trigger_pitch(feed.camera.triggers_mm, config)


def trigger_pitch(triggers_mm: Sequence[float], config: Config) -> Diagnosis:
    camera = config.camera
    if not triggers_mm:
        cure = f"check that the encoder is wired to the camera's {camera.trigger}"
        return Diagnosis("trigger", "failed", "the belt moves, but the camera sends nothing", cure)
    pitch_mm = statistics.fmean(triggers_mm)
    found = f"one for each {pitch_mm:.4g} mm of belt"
    # An area camera's frames overlap, and each is placed by its own time.
    if abs(pitch_mm / camera.pitch_mm - 1) <= (GAP_SHARE / 2 if camera.line_scan else 0.05):
        return Diagnosis("trigger", "ok", found)
    cure = f"set camera.trigger_mm = {pitch_mm:.4g}, or correct belt.encoder_mm_per_pulse"
    return Diagnosis("trigger", "failed", f"{found}, not {camera.pitch_mm:g}", cure)
