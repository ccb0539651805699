"""Many belts in one process: the board's own spool, uplink and updater, with no camera.

Their verdicts are those of a few real tiles, graded once by each model and then repeated.
"""

import gc
import random
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from beltgrade.images import encode_png
from beltgrade.model.grading import Model
from beltgrade.model.verdict import Verdict
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.view import View
from beltgrade_edge.outbox.boot_marker import clock_token
from beltgrade_edge.outbox.journal import NumberedVerdicts
from beltgrade_edge.outbox.process_messages import Draft, ProcessMessage, Startup
from beltgrade_edge.outbox.reporter import Reporter
from beltgrade_edge.outbox.sampling import PREVIEW_INTERVAL_S, SUB_IMAGES, preview_jpeg
from beltgrade_edge.updates.model_store import ModelStore
from beltgrade_edge.updates.trial import trial_run
from beltgrade_edge.updates.updater import Updater
from beltgrade_edge.vision import observer as loop
from beltgrade_hil.fleet.belts import MM_PER_PX, RELAXED_LIMITS, board_table, camera, write_board
from beltgrade_hil.fleet.site import LocalSite, model_file
from beltgrade_hil.fleet.waiting import repeating
from beltgrade_hil.simulator.belt import OBVIOUS, Belt, BeltSpec
from beltgrade_protocol import signing, topics
from beltgrade_protocol.live import (
    HEALTH_INTERVAL_S,
    ChunkRequest,
    Health,
    Preview,
    PreviewLane,
    Status,
)
from beltgrade_protocol.mqtt.connection import Connection, Incoming
from beltgrade_protocol.orders import Ack
from beltgrade_protocol.records import Description, FrameRecord, TileGeometry, VectorRecord
from beltgrade_protocol.verdict import BeltVerdict

SIZE_PX, FPS = (2048, 128), 76
LINE_SCAN = camera(SIZE_PX, FPS)
FRAME_MM = SIZE_PX[1] * MM_PER_PX
TILES = 40
HEALTH = {"state": "sorting", "frames_per_s": FPS, "speed_mm_s": FPS * FRAME_MM}
HEALTH |= {"latency_p50_ms": 5.0, "latency_p99_ms": 8.0, "budget_ms": round(1000 / FPS, 2)}
GAUGES = {"brightness": 120, "contrast": 40, "sharpness": 0.3, "grade_ms": 2, "deadline_ms": 290}
GAUGES |= {"frames_missed": 0, "frames_late": 0, "late_pulses": 0}


class Footage:
    """What every belt sees, and the images that it would send."""

    def __init__(self) -> None:
        spec = BeltSpec(seed=7, width_px=SIZE_PX[0], height_px=SIZE_PX[1], products=OBVIOUS)
        self.tiles = list(Belt(spec).samples(None, TILES))
        self.pngs = [encode_png(tile) for tile in self.tiles]
        self.jpeg = preview_jpeg(self.tiles[0])
        self._frame_ms: dict[str, float] = {}
        self._trying = threading.Lock()
        self._graded: dict[str, list[tuple[Verdict, Description]]] = {}

    def graded(self, model_id: str, model: Model) -> list[tuple[Verdict, Description]]:
        if model_id not in self._graded:
            described = [model.extractor.describe(tile) for tile in self.tiles]
            self._graded[model_id] = [
                (model.grade(tile), Description.pack(rows[: 1 + SUB_IMAGES]))
                for tile, rows in zip(self.tiles, described, strict=True)
                if rows is not None
            ]
        return self._graded[model_id]

    def trial_run(self, model_file: Path, *arguments: Any) -> float:
        """Boards do this side by side. Doing it for each in turn would measure this one machine."""
        with self._trying:
            if model_file.name not in self._frame_ms:
                self._frame_ms[model_file.name] = trial_run(model_file, *arguments)
            return self._frame_ms[model_file.name]


class VirtualBelt:
    def __init__(self, site: LocalSite, name: str, footage: Footage) -> None:
        table, model = board_table(RELAXED_LIMITS, LINE_SCAN), model_file(size_px=SIZE_PX)
        config = write_board(site.folder / name, table, model, site.broker.url, site.key_file)
        assert config.fleet
        config.state_dir.mkdir()
        self.lags_s: list[tuple[float, float]] = []  # when each batch was made, and its wait
        self.verdicts = 0
        self.backlog_s = 0.0
        self._fleet, self._footage = config.fleet, footage
        self._chance = random.Random(name)
        view = View.of(config, SIZE_PX[::-1], FPS)
        self.controls = Controls(config, view, Calibration(), lambda *_: None)
        self._geometry = TileGeometry(tile_size_px=view.tile_size_px, mm_per_px=MM_PER_PX)
        boot = secrets.token_hex(8)
        self._events: deque[ProcessMessage | Incoming | None] = deque()  # None: it has connected
        self.connection = Connection(
            config.fleet,
            name,
            subscriptions=[topics.to_board(name)],
            on_message=self._receive,
            on_connect=lambda: self._events.append(None),
            will=Status(board=name, boot=boot, online=False),
        )
        startup = Startup(config.fleet, config.state_dir, clock_token(), boot, time.monotonic())
        self.reporter = Reporter(startup, self.connection)
        key, store = signing.read_public_key(site.key_file), ModelStore(config.state_dir / "link")
        self.updater = Updater(name, key, self.controls, store, self._send, footage.trial_run)
        self.updater.restore()
        self._start_s: float | None = None
        self._due_s: dict[str, float] = {}

    def step(self, moving: bool, updating: bool) -> None:
        now_s = time.monotonic()
        while self._events:
            self._handle(self._events.popleft())
        if moving:
            self._grade(now_s, updating)
            self._send_the_rest(now_s)
        status = {"settings": self.controls.settings, "geometry": self._geometry}
        self.reporter.take(Draft(Status, self.updater.status | status))
        self.reporter.maintain()

    def _receive(self, incoming: Incoming) -> None:
        """A real board passes orders on at once, so they do not wait for this belt's turn."""
        if (kind := topics.parse(incoming.topic).kind) == Ack.kind:
            self._events.append(incoming)
        else:
            self.updater.receive(kind, incoming.payload)

    def _send(self, message: ProcessMessage) -> None:
        if isinstance(message, ChunkRequest):
            self.connection.send(message)
        else:
            self._events.append(message)

    def _handle(self, event: ProcessMessage | Incoming | None) -> None:
        if event is None:
            self.reporter.connected()
        elif not isinstance(event, Incoming):
            self.reporter.take(event)
        else:
            ack = Ack.decode(event.payload, self._fleet.board)
            for entry in self.reporter.uplink.acknowledged(ack, event.received_s):
                if entry.kind == "verdicts":
                    self.lags_s.append((entry.end_s, event.received_s - entry.end_s))

    def _grade(self, now_s: float, updating: bool) -> None:
        self._start_s = self._start_s or now_s
        settings, model = self.controls.setup.settings, self.controls.setup.model
        assert settings.model and model
        graded, batch = self._footage.graded(settings.model, model), []
        for number in range(self.verdicts, int((now_s - self._start_s) * FPS)):
            verdict = graded[number % TILES][0]
            time_ns, start_mm = round((self._start_s + number / FPS) * 1e9), number * FRAME_MM
            if updating:
                pixels = self._footage.tiles[number % TILES]
                tiles = (loop.GradedTile(0, pixels, verdict, None),)
                self.updater.frames.append(
                    loop.GradedFrame(number, time_ns, start_mm, pixels, tiles, settings, 2.0, 5.0)
                )
            batch.append(
                BeltVerdict.of(
                    verdict,
                    settings=settings,
                    lane=0,
                    start_mm=start_mm,
                    end_mm=start_mm + FRAME_MM,
                    time_ns=time_ns,
                    action="fired" if verdict.reject else "passed",
                )
            )
        if batch:
            first, speed_mm_s = self.verdicts + 1, FPS * FRAME_MM
            self.reporter.take(
                NumberedVerdicts(first=first, at_s=now_s, speed_mm_s=speed_mm_s, verdicts=batch)
            )
        self.verdicts += len(batch)

    def _send_the_rest(self, now_s: float) -> None:
        """Health, vectors, previews and frames, at a real board's rates and sizes."""
        fleet, reporter, setup = self._fleet, self.reporter, self.controls.setup
        settings, model = setup.settings, setup.model
        assert settings.model and model
        number = self._chance.randrange(TILES)
        description = self._footage.graded(settings.model, model)[number][1]
        if self._is_due("health", HEALTH_INTERVAL_S, now_s):
            reporter.take(Draft(Health, HEALTH | {"gauges": GAUGES | {"frames": self.verdicts}}))
            self.backlog_s = reporter.backlog_s()
        if self._is_due("vector", 60 / fleet.vectors_per_minute, now_s):
            spec = model.spec.fingerprint
            reporter.record(
                VectorRecord, recipe=settings.recipe, spec=spec, description=description
            )
        if self._is_due("frame", 3600 / fleet.frames_per_hour, now_s):
            view = {"settings": settings, "geometry": self._geometry}
            # Decoders ignore what follows a PNG; it keeps the trainer from seeing a repeat.
            png = self._footage.pngs[number] + self._chance.randbytes(8)
            reporter.record(FrameRecord, reason="random", png=png, **view)
        if self._is_due("preview", PREVIEW_INTERVAL_S, now_s):
            lanes = [PreviewLane(lane=0, box=(0, 0, 1, 1))]
            reporter.take(
                Draft(Preview, {"at_s": now_s, "lanes": lanes, "jpeg": self._footage.jpeg})
            )

    def _is_due(self, task: str, every_s: float, now_s: float) -> bool:
        due_s = self._due_s.setdefault(task, now_s + every_s * self._chance.random())
        self._due_s[task] += every_s * (now_s >= due_s)
        return now_s >= due_s


class LoadGenerator:
    def __init__(self, site: LocalSite, count: int) -> None:
        self.footage = footage = Footage()
        self.belts = [VirtualBelt(site, f"virtual-{n + 1:03d}", footage) for n in range(count)]
        self.moving = True

    @contextmanager
    def running(self, tick_s: float, updating: bool) -> Iterator[None]:
        jobs: list[Callable[[], None]] = [lambda: self._turn(tick_s, updating)]
        jobs += [belt.updater.step for belt in self.belts if updating]
        with ExitStack() as stack:
            # The belts share one heap, so a collection stalls them all at once, as no real
            # fleet does. Verdicts hold no cycles, and die before this many have piled up.
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(100_000)
            for belt in self.belts:
                belt.connection.start()
                stack.callback(belt.reporter.close, True)
            stack.enter_context(repeating(0, *jobs))
            for belt in self.belts:
                stack.callback(belt.updater.stop)
            yield

    def _turn(self, tick_s: float, updating: bool) -> None:
        """Serve every belt once, spread over the tick as independent boards would be."""
        start_s = time.monotonic()
        for number, belt in enumerate(self.belts, 1):
            belt.step(self.moving, updating)
            if (ahead_s := start_s + tick_s * number / len(self.belts) - time.monotonic()) > 0.005:
                time.sleep(ahead_s)
