"""Calibrating the belt: its speed from the pictures, and the way from camera to nozzle."""

import statistics
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from beltgrade.arrays import Floats, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade_edge.cameras.feed import Frame
from beltgrade_edge.commissioning.camera import frames_of, live_feed, take
from beltgrade_edge.config.schema import Config
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.gpio import GpiodEdges
from beltgrade_edge.nozzle.guard import NozzleGuard
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_edge.vision.image_health import BARE_CONTRAST, grey_of, image_stats

SPEED_FRAMES = 24
SETTLING_S, ENCODER_S = 0.3, 1.0
MATCHED_COLUMNS = 400
LEAST_OVERLAP_PX = 12
LEAST_MATCH = 0.6  # correlation
OPPOSITE = {"down": "up", "up": "down", "left": "right", "right": "left"}

CARD_STEP = 60  # grey levels between the card and the belt
CARD_WIDTH_SHARE = 0.03
BELT_FRAMES = 15


class Travel(NamedTuple):
    px_s: float
    encoder_mm_s: float | None  # over the same frames


def shift_px(before: Pixels, after: Pixels) -> float | None:
    """How many rows the picture moved down, or None if the two share nothing."""
    first, second = _texture(before), _texture(after)
    products, rows = first @ second.T, len(first)
    first_power, second_power = (np.sum(image**2, axis=1) for image in (first, second))

    def match(shift: int) -> float:
        down, up = max(shift, 0), max(-shift, 0)
        power = first_power[up : rows - down].sum() * second_power[down : rows - up].sum()
        return float(np.trace(products, shift) / np.sqrt(power)) if power else 0

    shifts = range(LEAST_OVERLAP_PX - rows, rows - LEAST_OVERLAP_PX + 1)
    matches = [match(shift) for shift in shifts]
    best = int(np.argmax(matches)) if matches else 0
    if not 0 < best < len(matches) - 1 or matches[best] < LEAST_MATCH:
        return None
    left, peak, right = matches[best - 1 : best + 2]
    return shifts[best] + (right - left) / (2 * (2 * peak - left - right))


def _texture(pixels: Pixels) -> Floats:
    """Without row and column means: the light makes those, and it does not move with the belt."""
    levels = grey_of(pixels)[:, :: max(1, pixels.shape[1] // MATCHED_COLUMNS)].astype(np.float32)
    levels -= levels.mean(axis=1, keepdims=True)
    levels -= levels.mean(axis=0)
    return levels


def measure_travel(config: Config, known_mm_s: float | None = None) -> Travel:
    if config.camera.line_scan:
        return _scanned_travel(config, known_mm_s)
    with ExitStack() as stack:
        encoded = config.pins.encoder is not None
        guard = stack.enter_context(NozzleGuard(plan_for(config))) if encoded else None
        # Strips are cut to abut, but the whole pictures that they come from overlap.
        frames = take(config, SPEED_FRAMES, strip_px=None)
        first_ns, last_ns = frames[0].exposed_ns, frames[-1].exposed_ns
        encoder_mm_s = None
        if guard:
            run_mm = guard.track.position_mm(last_ns) - guard.track.position_mm(first_ns)
            encoder_mm_s = run_mm * SECOND / (last_ns - first_ns)
    px_s = _agreed_px_s(frames)
    if abs(px_s) < config.camera.fps / 2:
        raise BeltgradeError("the picture does not move; start the belt")
    if px_s < 0:
        travel = OPPOSITE[config.camera.travel]
        raise BeltgradeError(f'the belt runs the other way; set camera.travel = "{travel}"')
    if encoder_mm_s == 0:
        raise BeltgradeError("the belt moves but the encoder is silent; check its wheel and cable")
    return Travel(px_s, encoder_mm_s)


def _scanned_travel(config: Config, known_mm_s: float | None) -> Travel:
    """A line-scan camera sees each place once, so its pictures show no speed."""
    encoder_mm_s = None if config.pins.encoder is None else _encoder_mm_s(config)
    if not (speed_mm_s := known_mm_s or encoder_mm_s):
        raise BeltgradeError(
            "a line-scan camera cannot measure the belt's speed; give it with --known-mm-s"
        )
    assert config.camera.mm_per_px
    return Travel(speed_mm_s / config.camera.mm_per_px, encoder_mm_s)


def _encoder_mm_s(config: Config) -> float:
    with NozzleGuard(plan_for(config)) as guard:
        time.sleep(SETTLING_S)
        first = guard.status
        time.sleep(ENCODER_S)
        last = guard.status
    if not (first.speed_mm_s and last.speed_mm_s):
        raise BeltgradeError("the encoder is silent; start the belt, or check its wheel and cable")
    return (last.position_mm - first.position_mm) * SECOND / (last.time_ns - first.time_ns)


def _agreed_px_s(frames: list[Frame]) -> float:
    speeds = [
        shift * SECOND / (after.exposed_ns - before.exposed_ns)
        for before, after in pairwise(frames)
        if (shift := shift_px(before.pixels, after.pixels)) is not None
    ]
    middle = statistics.median_low(speeds or [0])
    agreed = [speed for speed in speeds if abs(speed - middle) <= 0.05 * abs(middle) + 20]
    if len(agreed) < len(frames) / 4:
        raise BeltgradeError(
            "successive frames show nothing in common; put product on the belt, check "
            "camera.travel, and raise camera.fps for now so that frames overlap"
        )
    return statistics.fmean(agreed)


class CardWatch:
    """Finds where on the belt a card begins or ends, from frames of an otherwise empty belt."""

    def __init__(self, belt_level: float, mm_per_px: float, leading: bool) -> None:
        self._belt_level, self._mm_per_px, self._leading = belt_level, mm_per_px, leading
        self._seen_mm = -np.inf
        self._on_card: bool | None = None

    def edges_mm(self, pixels: Pixels, position_mm: float) -> list[float]:
        """`position_mm` is the odometer at the exposure."""
        rows = grey_of(pixels)[::-1].astype(np.float32)  # in the order in which they came into view
        rows_mm = position_mm + (np.arange(len(rows)) + 0.5 - len(rows) / 2) * self._mm_per_px
        on_card = np.mean(np.abs(rows - self._belt_level) > CARD_STEP, axis=1) > CARD_WIDTH_SHARE
        # A few rows beyond the last frame, since its position and ours differ by rounding.
        fresh = rows_mm > self._seen_mm + 3 * self._mm_per_px
        found = []
        for row_mm, card in zip(rows_mm[fresh], on_card[fresh], strict=True):
            if card == self._leading and self._on_card not in (None, card):
                found.append(float(self._seen_mm + row_mm) / 2)
            self._seen_mm, self._on_card = row_mm, bool(card)
        return found


def card_distances_mm(config: Config, patience_s: float) -> Generator[float, None, None]:
    """Each time a card passes, the belt's travel from the middle of the picture to the sensor."""
    pin, mm_per_px = config.pins.marker, config.camera.mm_per_px
    if pin is None:
        raise BeltgradeError("wire a sensor that looks where the nozzle aims, and set pins.marker")
    if mm_per_px is None or "speed_mm_s" not in config.belt.model_fields_set:
        raise BeltgradeError(
            "set camera.mm_per_px and belt.speed_mm_s, or run `beltgrade calibrate speed` first"
        )
    return _time_cards(config, pin, mm_per_px, patience_s)


def _time_cards(
    config: Config, pin: int, mm_per_px: float, patience_s: float
) -> Generator[float, None, None]:
    with (
        NozzleGuard(plan_for(config)) as guard,
        closing(GpiodEdges(pin)) as sensor,
        live_feed(config, guard.track) as feed,
    ):
        frames = frames_of(feed)
        first = [frame.pixels for frame in islice(frames, BELT_FRAMES)]
        if min(image_stats(pixels).contrast for pixels in first) > BARE_CONTRAST:
            raise BeltgradeError(
                "the picture shows product, which would hide the card; run the belt empty"
            )
        levels = [np.median(grey_of(pixels)) for pixels in first]
        # We hear of rising edges, which an active-low sensor gives as the card leaves.
        leading = "marker" not in config.pins.active_low
        watch = CardWatch(float(np.median(levels)), mm_per_px, leading)
        seen_mm: list[float] = []
        deadline_s = time.monotonic() + patience_s
        for frame in frames:
            seen_mm += watch.edges_mm(frame.pixels, frame.middle_mm(guard.track))
            if len(seen_mm) > 1:
                raise BeltgradeError(
                    "the camera saw two things before the sensor saw one; run the belt empty with "
                    f"one card, and check the sensor on pin {pin}"
                )
            for edge in sensor.edges():
                sensed_mm = guard.track.position_mm(edge.time_ns)
                if seen_mm and sensed_mm > seen_mm[0]:
                    yield sensed_mm - seen_mm.pop()
                    deadline_s = time.monotonic() + patience_s
            if time.monotonic() > deadline_s:
                blind = f"the sensor on pin {pin}" if seen_mm else "the camera"
                raise BeltgradeError(
                    f"{blind} saw no card in {patience_s:g} s; start the belt, and lay on it a "
                    "card that stands out and passes under both"
                )
