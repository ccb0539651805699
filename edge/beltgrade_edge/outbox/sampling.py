"""Choosing which of a belt's tiles the trainer gets to see."""

import io
import math
import random
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from beltgrade.arrays import Pixels
from beltgrade.features.extractor import Extractor
from beltgrade.handfuls import describe_objects
from beltgrade.images import encode_png
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.fleet import FleetConfig
from beltgrade_edge.outbox.process_messages import Draft, ProcessMessage
from beltgrade_edge.vision.observer import GradedFrame, GradedTile
from beltgrade_protocol.live import Preview, PreviewLane
from beltgrade_protocol.records import (
    Description,
    FrameReason,
    FrameRecord,
    TileGeometry,
    VectorRecord,
)
from beltgrade_protocol.verdict import sendable

SUB_IMAGES = 4
PREVIEW_INTERVAL_S = 2.0
PREVIEW_PX = (1024, 480)
# A recipe with no model sends a frame a second at first, so that labelling can start at once.
FIRST_FRAMES = 200
UNFAMILIAR_BURST = 5
REQUEST_GRACE_S = 10.0  # a requested frame that the camera has not given by then is not sent
_RATE_MEMORY_S = 30.0
_FULL_RATE_VALUES = 250  # longer vectors are sent less often, which keeps the traffic bounded


class RateSampler:
    """Picks about so many tiles a second, giving every tile offered the same chance.

    Taking the first tile after a timer would favour whatever follows a pause in the product.
    """

    def __init__(self, generator: random.Random) -> None:
        self._random = generator
        self._credit = 0.0
        self._threshold = generator.random()
        self._tiles = 0.0
        self._span_s = 0.0
        self._last_s: float | None = None

    def picks(self, at_s: float, per_s: float) -> bool:
        elapsed_s = 0.0 if self._last_s is None else max(at_s - self._last_s, 0.0)
        self._last_s = at_s
        fading = math.exp(-elapsed_s / _RATE_MEMORY_S)
        self._tiles = self._tiles * fading + 1
        self._span_s = self._span_s * fading + _RATE_MEMORY_S * (1 - fading)
        self._credit += min(per_s * self._span_s / self._tiles, 1.0)
        if self._credit < self._threshold:
            return False
        # A random threshold keeps the picks out of step with anything regular on the belt.
        self._credit -= self._threshold
        self._threshold = self._random.uniform(0.5, 1.5)
        return True


@dataclass
class _Request:
    bag: str | None  # None: a snapshot
    due_s: deque[float]
    ends_s: float


class Sampler:
    def __init__(
        self,
        config: FleetConfig,
        controls: Controls,
        geometry: TileGeometry,
        send: Callable[[ProcessMessage], None],
    ) -> None:
        self._config = config
        self._controls = controls
        self._geometry = geometry
        self._send = send
        self._random = random.Random()
        self._vectors, self._frames = RateSampler(self._random), RateSampler(self._random)
        self._frames_per_s = config.frames_per_hour / 3600 / 3  # for each of the three reasons
        self._collected: Counter[str] = Counter()
        self._uncertain: tuple[float, GradedFrame, GradedTile] | None = None  # the lowest score yet
        self._unfamiliar_credit = float(UNFAMILIAR_BURST if config.frames_per_hour else 0)
        self._requests: deque[_Request] = deque(maxlen=100)
        self._extractor: Extractor | None = None
        self._position_mm: float | None = None
        self._last_s: float | None = None
        self._uncertain_s = self._preview_s = self._unfamiliar_s = -math.inf

    def snapshot(self, now_s: float) -> None:
        self._requests.append(_Request(None, deque([now_s]), now_s + REQUEST_GRACE_S))

    def sample(self, bag: str, now_s: float, window_s: float, frames: int) -> None:
        """Keep frames spread over the time in which someone fills a bag."""
        due_s = deque(now_s + window_s * number / frames for number in range(frames))
        self._requests.append(_Request(bag, due_s, now_s + window_s))

    def see(self, frame: GradedFrame) -> None:
        at_s = frame.exposed_ns / 1e9
        elapsed_s, self._last_s = at_s - (self._last_s or at_s), at_s
        self._serve_requests(frame, at_s)
        if at_s - self._preview_s >= PREVIEW_INTERVAL_S:
            self._preview_s = at_s
            self._preview(frame, at_s)
        if frame.position_mm == self._position_mm:
            return  # a stopped belt shows the same product again and again
        self._position_mm = frame.position_mm
        self._unfamiliar_credit = min(
            self._unfamiliar_credit + elapsed_s * self._frames_per_s, UNFAMILIAR_BURST
        )
        for tile in frame.tiles:
            if tile.healthy:
                self._sample_vector(frame, tile, at_s)
                self._sample_frame(frame, tile, at_s)
                self._track_uncertain(frame, tile, at_s)
            elif tile.problem == "unfamiliar":
                self._offer_unfamiliar(frame, tile, at_s)

    def _sample_vector(self, frame: GradedFrame, tile: GradedTile, at_s: float) -> None:
        setup = self._controls.setup
        model = setup.model
        if model is None or tile.verdict is None or tile.verdict.vector is None:
            return
        share = min(_FULL_RATE_VALUES / tile.verdict.vector.size, 1.0)
        if not self._vectors.picks(at_s, share * self._config.vectors_per_minute / 60):
            return
        # Not the model's own extractor, whose threads belong to the loop.
        if self._extractor is None or self._extractor.spec != model.spec:
            self._extractor = Extractor(model.spec)
        # Of a tile's objects any one, since the most prominent is the largest.
        described = describe_objects(self._extractor, tile.pixels, 1, self._random)
        if not described or setup.settings.recipe != frame.settings.recipe:
            return
        settings, [rows] = frame.settings, described
        kept = self._random.sample(range(1, len(rows)), min(SUB_IMAGES, len(rows) - 1))
        fields = {
            "at_s": round(at_s, 3),
            "recipe": settings.recipe,
            "lot": settings.lot,
            "spec": model.spec.fingerprint,
            "geometry": self._geometry,
            "description": Description.pack(rows[[0, *kept]]),
        }
        self._send(Draft(VectorRecord, fields))

    def _sample_frame(self, frame: GradedFrame, tile: GradedTile, at_s: float) -> None:
        recipe, per_s = frame.settings.recipe, self._frames_per_s
        collecting = frame.settings.model is None
        if collecting and per_s:
            per_s = max(3 * per_s, 1.0 if self._collected[recipe] < FIRST_FRAMES else 0.0)
        if self._frames.picks(at_s, per_s):
            self._collected[recipe] += collecting
            self._send_tile(frame, tile, "random")

    def _track_uncertain(self, frame: GradedFrame, tile: GradedTile, at_s: float) -> None:
        if tile.verdict is None or not self._frames_per_s:
            return
        if self._uncertain is None:
            self._uncertain_s = at_s
        if self._uncertain is None or tile.verdict.score < self._uncertain[0]:
            self._uncertain = (tile.verdict.score, frame, tile)
        if at_s - self._uncertain_s >= 1 / self._frames_per_s:
            self._send_tile(*self._uncertain[1:], "uncertain")
            self._uncertain = None

    def _offer_unfamiliar(self, frame: GradedFrame, tile: GradedTile, at_s: float) -> None:
        # Neighbouring frames would show a person the same thing.
        if self._unfamiliar_credit >= 1 and at_s - self._unfamiliar_s >= 1:
            self._unfamiliar_credit -= 1
            self._unfamiliar_s = at_s
            self._send_tile(frame, tile, "unfamiliar")

    def _serve_requests(self, frame: GradedFrame, at_s: float) -> None:
        # A lab's grade describes product, so a bag gets no empty or spoilt pictures.
        product = [tile for tile in frame.tiles if tile.problem in (None, "unfamiliar")]
        for _ in range(len(self._requests)):
            request = self._requests.popleft()
            if at_s > request.ends_s:
                continue
            if at_s >= request.due_s[0] and (product or request.bag is None):
                request.due_s.popleft()
                if request.bag is None:
                    for tile in frame.tiles:
                        self._send_tile(frame, tile, "snapshot")
                else:
                    self._send_tile(frame, self._random.choice(product), "sample", request.bag)
            if request.due_s:
                self._requests.append(request)

    def _send_tile(
        self, frame: GradedFrame, tile: GradedTile, reason: FrameReason, bag: str | None = None
    ) -> None:
        fields = tile_fields(frame, tile, self._geometry) | {"reason": reason, "bag": bag}
        self._send(Draft(FrameRecord, fields))

    def _preview(self, frame: GradedFrame, at_s: float) -> None:
        lanes = []
        for tile in frame.tiles:
            share = tile.pixels.shape[1] / frame.pixels.shape[1]
            box = (tile.lane * share, 0.0, (tile.lane + 1) * share, 1.0)
            lanes.append(PreviewLane(lane=tile.lane, box=box, grade=tile.verdict))
        fields = {"at_s": round(at_s, 3), "model": frame.settings.model, "lanes": lanes}
        self._send(Draft(Preview, fields | {"jpeg": preview_jpeg(frame.pixels)}))


def tile_fields(frame: GradedFrame, tile: GradedTile, geometry: TileGeometry) -> dict[str, Any]:
    """The fields of a `TileRecord`."""
    return {
        "at_s": round(frame.exposed_ns / 1e9, 3),
        "lane": tile.lane,
        "settings": frame.settings,
        "geometry": geometry,
        "grade": tile.verdict and sendable(tile.verdict),
        "healthy": tile.healthy,
        "png": encode_png(tile.pixels),
    }


def preview_jpeg(pixels: Pixels) -> bytes:
    image, jpeg = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail(PREVIEW_PX)
    image.save(jpeg, "JPEG", quality=60)
    return jpeg.getvalue()
