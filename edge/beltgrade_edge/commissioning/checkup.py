"""The doctor's checks of the camera, the pins and the time budget. No valve is ever opened."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.correction import Correction
from beltgrade_edge.cameras.feed import Frame, open_feed
from beltgrade_edge.commissioning import gige, host
from beltgrade_edge.commissioning.camera import WHITE, blur_px, frames_of, freed, highlights
from beltgrade_edge.commissioning.host import Diagnosis
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.locking import sole_use
from beltgrade_edge.config.recipes import load_recipe
from beltgrade_edge.config.schema import Config, read_config
from beltgrade_edge.config.view import GAP_SHARE, View
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.health.alarms import ALARMS
from beltgrade_edge.health.control_socket import ask
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_edge.outbox.network_process import PROBLEM_FILE
from beltgrade_edge.vision.image_health import image_stats
from beltgrade_edge.vision.picture import PictureGrader

WATCH_S = 1.5
KEPT_FRAMES = 16
TIMED_FRAMES = 100
DIM_LEVEL = 100
BLUR_WARNING_PX, BLUR_FAILURE_PX = 1.5, 4.0
TIGHT_BUDGET = 0.7


def examine(path: Path) -> Iterator[Diagnosis]:
    try:
        config, calibration = read_config(path)
    except BeltgradeError as error:
        yield _failure("config", error)
        return
    yield Diagnosis("config", "ok", f"image correction: {config.camera.correction(calibration)}")
    if config.camera.has_tone and not config.camera.linear:
        found = "the camera's stock curve is on, so alarms for the light come late"
        cure = "run `beltgrade calibrate tone CONFIG linear`, then calibrate, capture and train"
        yield Diagnosis("tone", "warning", found, cure)
    if problem := config.unsafe_wiring:
        yield _failure("wiring", BeltgradeError(problem))
    try:
        health = ask(config.state_dir, "status")
    except BeltgradeError:
        try:
            with sole_use(config.state_dir):
                yield from _idle_board(config, calibration)
        except (BeltgradeError, OSError) as error:
            cure = "run this as the board's user, once it has started or `calibrate` has ended"
            yield _failure("board", error)._replace(cure=cure)
    else:
        yield from _running_board(config, health)
    yield motion_blur(config)
    yield from (host.wall_clock(), host.throttling(), host.disk(config.state_dir))
    if config.pins.driver == "gpio":
        yield host.boot_settings()


def motion_blur(config: Config) -> Diagnosis:
    blur = blur_px(config, config.camera.exposure_us)
    if blur is None or not config.camera.live:
        return Diagnosis("motion blur", "skipped", "it needs a live camera with a known scale")
    found = f"{blur:.1f} px in {config.camera.exposure_us} us at {config.belt.speed_mm_s:g} mm/s"
    if blur <= BLUR_WARNING_PX:
        return Diagnosis("motion blur", "ok", found)
    cure = "run `beltgrade calibrate exposure`, with more light if it asks for it"
    return Diagnosis("motion blur", "warning" if blur <= BLUR_FAILURE_PX else "failed", found, cure)


def frame_time(name: str, usual_ms: float, budget_ms: float) -> Diagnosis:
    check = "frame time"
    found = f"{name}: {usual_ms:.1f} ms of {budget_ms:.1f} ms between frames"
    if usual_ms <= TIGHT_BUDGET * budget_ms:
        return Diagnosis(check, "ok", found)
    cure = f"train with --budget-ms {TIGHT_BUDGET * budget_ms:.1f}, raise threads, or slow the belt"
    return Diagnosis(check, "warning" if usual_ms <= budget_ms else "failed", found, cure)


def broker(state_dir: Path) -> Diagnosis:
    """What a running board's link says of itself."""
    try:
        problem = (state_dir / "link" / PROBLEM_FILE).read_text(errors="replace").strip()
    except FileNotFoundError:
        return Diagnosis("broker", "ok", "the link reports no problem")
    return Diagnosis("broker", "warning", "out of reach; sorting goes on without it", problem)


def _idle_board(config: Config, calibration: Calibration) -> Iterator[Diagnosis]:
    if config.fleet:
        cure = "start the board, and run this again to check it"
        yield Diagnosis("broker", "skipped", "the link is down while the board is stopped", cure)
    yield from _pins(config)
    try:
        if config.camera.source == "gige":
            yield gige.receive_buffer()
        frames, fps, ages_ms, dropped = _watch_camera(freed(config))
        if config.camera.trigger:
            yield gige.trigger(config)
    except BeltgradeError as error:
        yield _failure("camera", error)
        return
    shape = frames[0].pixels.shape
    yield _camera_rate(config, f"{shape[1]}x{shape[0]}", fps, dropped)
    if config.camera.live:
        yield _picture(frames)
        yield _camera_clock(min(ages_ms), fps)
    try:
        view = View.of(config, shape, fps)
    except BeltgradeError as error:
        yield _failure("belt coverage", error)
        return
    found = (
        f"a frame shows {view.length_mm:.1f} mm, and the belt moves {view.step_mm:.1f} mm; "
        f"a verdict is due {view.deadline_ms:.0f} ms after its exposure"
    )
    yield Diagnosis("belt coverage", "ok", found)
    for name in config.all_recipes:
        try:
            yield _time_recipe(name, view, calibration, frames)
        except (BeltgradeError, OSError) as error:
            yield _failure("frame time", error)


def _running_board(config: Config, health: Mapping[str, Any]) -> Iterator[Diagnosis]:
    """It holds the camera and the pins, so its own figures stand in for ours."""
    counters = health["counters"]
    yield Diagnosis("board", "ok", f"running ({health['state']}), so these are its own figures")
    for alarm in health["alarms"]:
        level: Any = "failed" if alarm["severity"] == "fault" else "warning"
        yield Diagnosis("alarm", level, alarm["code"], alarm["message"])
    if config.fleet:
        yield broker(config.state_dir)
    yield _inputs(health["inputs"], ())
    dropped = counters["dropped"] / max(counters["frames"], 1)
    yield _camera_rate(config, f"{counters['frames']} frames", health["fps"], dropped)
    if health["settings"]["model_id"] is None:
        for check in ("belt coverage", "frame time"):
            yield Diagnosis(check, "skipped", "the board has no model to grade with")
        return
    blind_mm = counters["uninspected_mm"]
    blind = blind_mm / max(blind_mm + counters["inspected_mm"], 1)
    found = f"{blind:.2%} of the belt has gone uninspected"
    if blind <= GAP_SHARE:
        yield Diagnosis("belt coverage", "ok", found)
    else:
        yield Diagnosis("belt coverage", "warning", found, "stop the board and run this again")
    recipe = health["settings"]["recipe"]
    yield frame_time(recipe, health["grade_ms"], health["budget_ms"])


def _pins(config: Config) -> Iterator[Diagnosis]:
    try:
        with NozzleGuard(plan := plan_for(config)) as guard:
            time.sleep(0.3)  # for the encoder's speed
            status = guard.status
    except BeltgradeError as error:
        yield _failure("pins", error)
        return
    kind = "simulated " if plan.simulator is not None else ""
    outputs = ", ".join(map(str, plan.output_pins))
    yield Diagnosis("pins", "ok", f"{kind}outputs {outputs} were claimed and driven low")
    yield _inputs(status.inputs, status.faults)
    if plan.encoder_pin is not None:
        found = f"{status.speed_mm_s:.0f} mm/s"
        if not status.speed_mm_s:
            yield Diagnosis("encoder", "warning", "no pulses", "start the belt, or check the cable")
        elif status.speed_mm_s > 1.05 * plan.speed_mm_s:
            cure = "raise belt.speed_mm_s to the belt's top speed, or correct encoder_mm_per_pulse"
            yield Diagnosis("encoder", "failed", found, cure)
        else:
            yield Diagnosis("encoder", "ok", found)
    if status.realtime:
        yield Diagnosis("nozzle clock", "ok", "the nozzle process has real-time priority")
    else:
        found = "this user gets no real-time priority, so a busy Pi can fire late"
        yield Diagnosis("nozzle clock", "warning", found, "give the service LimitRTPRIO=50")


def _inputs(inputs: Mapping[str, bool], faults: Sequence[str]) -> Diagnosis:
    found = ", ".join(f"{name} {'on' if active else 'off'}" for name, active in inputs.items())
    if faults:
        cure = " ".join(ALARMS[code].message for code in faults)
        return Diagnosis("inputs", "failed", found, cure)
    return Diagnosis("inputs", "ok" if inputs else "skipped", found or "none is wired")


def _watch_camera(config: Config) -> tuple[list[Frame], float, list[float], float]:
    """Some frames, the true rate, each frame's age on arrival, and the share that was dropped."""
    kept: list[Frame] = []
    ages_ms = []
    with open_feed(config) as feed:
        for frame in frames_of(feed):
            ages_ms.append((time.monotonic_ns() - frame.exposed_ns) / MS)
            kept += [frame] * (len(kept) < KEPT_FRAMES)
            span_s = (frame.exposed_ns - kept[0].exposed_ns) / SECOND
            if span_s >= WATCH_S or len(ages_ms) > 2 * WATCH_S * feed.fps + 2:
                break
        periods = frame.index + feed.dropped
        # Frames that come at half the rate look like every second one dropped.
        fps = periods / span_s if config.camera.live and span_s > 0 else feed.fps
        if config.camera.line_scan:  # what it loses is no whole number of frames
            fps = feed.fps
        return kept, fps, ages_ms, feed.dropped / max(periods, 1)


def _camera_rate(config: Config, what: str, fps: float, dropped: float) -> Diagnosis:
    found = f"{config.camera.source}, {what} at {fps:.1f} frames/s, {dropped:.1%} dropped"
    if dropped <= 0.001:
        return Diagnosis("camera", "ok", found)
    cure = "check the cable, stop other programs, or lower camera.fps"
    if config.camera.source == "gige":
        cure = "give it a gigabit port of its own, check the cable, or raise its GevSCPD feature"
    return Diagnosis("camera", "warning" if dropped <= 0.05 else "failed", found, cure)


def _picture(frames: list[Frame]) -> Diagnosis:
    level, stats = highlights(frames), image_stats(frames[-1].pixels)
    found = f"highlights at {level:.0f} of 255, contrast {stats.contrast:.0f}"
    if len(frames) > 1 and all((frame.pixels == frames[0].pixels).all() for frame in frames):
        return Diagnosis("picture", "failed", "every frame is the same", "check the cable and lamp")
    if DIM_LEVEL <= level < WHITE:
        return Diagnosis("picture", "ok", found)
    cure = "put product in view and run `beltgrade calibrate exposure`"
    return Diagnosis("picture", "warning", found, cure)


def _camera_clock(age_ms: float, fps: float) -> Diagnosis:
    found = f"a frame arrives {age_ms:.1f} ms after its exposure"
    if 0 <= age_ms <= 3000 / fps + 100:
        return Diagnosis("camera clock", "ok", found)
    cure = "its timestamps are not on the monotonic clock, so shots would miss; update its driver"
    return Diagnosis("camera clock", "failed", found, cure)


def _time_recipe(name: str, view: View, calibration: Calibration, frames: list[Frame]) -> Diagnosis:
    config = view.config
    model = load_recipe(name, config.all_recipes[name], config.threads).model
    if model is None:
        return Diagnosis("frame time", "skipped", f"{name}: the config gives it no model")
    view.check_model(model, calibration)
    correct = Correction(calibration if config.camera.live else Calibration(), view.shape)
    pictures = PictureGrader(view)
    times_ms: list[float] = []
    for frame in islice(cycle(frames), 1 + TIMED_FRAMES):
        start_ns = time.monotonic_ns()
        pixels = correct(frame.pixels)
        for tile in (tiles := view.tiles(pixels)):
            image_stats(tile)
        pictures.grade(model, pixels, tiles, len(times_ms) * view.step_mm)
        times_ms.append((time.monotonic_ns() - start_ns) / MS)
        if sum(times_ms[1:]) > 2000:
            break
    # The first frame loads the kernels.
    return frame_time(name, statistics.median(times_ms[1:]), view.budget_ms)


def _failure(check: str, error: Exception) -> Diagnosis:
    """Our errors name their cause, and then their cure."""
    cause, _, cure = str(error).partition("; ")
    return Diagnosis(check, "failed", cause, cure or None)
