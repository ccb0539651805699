"""Playing one schedule to a board and a trainer, and keeping the truth beside their lot reports."""

import random
import sqlite3
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from shutil import rmtree
from typing import Any
from unittest.mock import patch

from beltgrade.errors import BeltgradeError
from beltgrade.model.file import model_bytes
from beltgrade.training import train_frames
from beltgrade_edge.config.schema import Config
from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle import controller
from beltgrade_edge.nozzle.wiring import simulator_options
from beltgrade_hil.campaign.network import (
    DirectConnection,
    InlineLink,
    InlineTrainer,
    MachineClocks,
)
from beltgrade_hil.campaign.schedule import (
    END_S,
    RECIPES,
    SENSORS,
    UNJUDGED_LOT,
    Fault,
    Schedule,
    SettingChange,
)
from beltgrade_hil.fakes.timeline import NORMAL, Timeline
from beltgrade_hil.fakes.wires import Transition
from beltgrade_hil.fakes.world import World
from beltgrade_hil.rig.board import write_config
from beltgrade_hil.rig.scoring import GOOD
from beltgrade_hil.rig.simulated_board import BOOT_NS, SimulatedBoard, SimulatedClock
from beltgrade_hil.simulator.belt import Belt, BeltSpec, PlacedProduct, Product
from beltgrade_protocol import signing
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.fleet import control
from beltgrade_trainer.reports.compiling import lot_report
from beltgrade_trainer.reports.contents import Report
from beltgrade_trainer.store.database import Store

BOARD = ACTOR = "campaign"
FPS = 10
# The model is taught the products that have a weight.
BELT = BeltSpec(
    width_px=256,
    height_px=96,
    products={
        GOOD: Product(weight=1),
        "broken": Product(weight=1e-9, broken=0.9),
        "stained": Product(weight=1e-9, discoloured=0.8),
        "round": Product(size=-1, depth=4, broken=0),
        "scattered": Product(size=1, depth=0.4, broken=0),
    },
)
SPEED_MM_S = FPS * BELT.frame_mm
LABELS_EACH = 40
REJECT_FRAMES = 2.5  # the longest that never needs more than the default longest pulse
# Polling less often than a real board makes a run cheap. Valves still switch at their exact times.
BEAT_NS, OUTBOX_NS, TRAINER_NS = 25 * MS, 100 * MS, 3 * SECOND
SILENCE_NS = 6 * SECOND  # after which the trainer must know that a board has gone
BRAKING_S = 0.2  # of a belt with an encoder; `belt_running` alone cannot tell of a ramp


@dataclass
class PlayedRun:
    """All but `reports` is the truth, from the simulator and the pins."""

    schedule: Schedule
    config: Config
    belt: Belt
    timeline: Timeline
    end_ns: int
    changes: list[tuple[int, SettingChange]]  # with the time at which each was carried out
    exposures_ns: list[int]  # of the new pictures that a running board was given
    valve: list[Transition]
    reports: dict[str, Report | None]  # None: the trainer does not know the lot


def at_ns(seconds: float) -> int:
    return BOOT_NS + round(min(seconds, 1e6) * SECOND)


@cache
def _model_file() -> bytes:
    """Trained with the defaults, so it also looks for spots."""
    frames, labels = Belt(BELT.model_copy(update={"lot_frames": 1})).labelled(LABELS_EACH)
    return model_bytes(train_frames(frames, labels, reject_classes=RECIPES["strict"]))


class CampaignSite:
    """What all runs share: the model, the configs, and a store that is emptied for each."""

    def __init__(self, folder: Path) -> None:
        self.key = signing.ensure_private_key(folder / "signing.key")
        (folder / "signing.pub").write_bytes(signing.public_pem(self.key))
        (folder / "belt.model").write_bytes(_model_file())
        self.configs = {sensors: write_config(folder, _board_table(sensors)) for sensors in SENSORS}
        self._database = folder / "fleet.db"
        self.store = Store(f"sqlite:///{self._database}")
        self._empty = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(self._database)) as database:
            database.backup(self._empty)

    def close(self) -> None:
        self.store.close()
        self._empty.close()

    def play(self, schedule: Schedule) -> PlayedRun:
        with closing(sqlite3.connect(self._database)) as database:
            self._empty.backup(database)
        rmtree(self.configs[schedule.sensors].state_dir, ignore_errors=True)
        with patch.multiple(controller, POLL_NS=BEAT_NS, BEAT_NS=BEAT_NS):
            return _Player(self, schedule).play()


def _board_table(sensors: tuple[str, ...]) -> dict[str, Any]:
    """Every limit is left at its default."""
    pins = {"encoder": 25, "belt_running": 20}
    encoder = {"encoder_mm_per_pulse": 1.6} if "encoder" in sensors else {}
    size_px = [BELT.width_px, BELT.height_px]
    return {
        "recipe": "strict",
        "recipes": {name: {"model": "belt.model", "reject": bad} for name, bad in RECIPES.items()},
        "camera": {"source": "simulated", "size_px": size_px, "fps": FPS, "mm_per_px": 0.2},
        "belt": {"speed_mm_s": SPEED_MM_S, **encoder},
        "nozzles": [{"pin": 17, "distance_mm": 80, "lead_ms": 8}],
        "pins": {"driver": "simulated", "ready": 22, **{name: pins[name] for name in sensors}},
        # Nothing connects to this broker.
        "fleet": {"board": BOARD, "broker": "mqtt://127.0.0.1", "signing_key_file": "signing.pub"},
    }


class _ScheduledWorld(World):
    """Its whole future is known from the start, so it need not look for changes."""

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.options)


def _lay_out(schedule: Schedule, timeline: Timeline) -> Belt:
    """Put the faults on the timeline, and the product on the belt."""
    timeline.change(BOOT_NS, {"origin_mm": timeline.odometer_mm(BOOT_NS)})
    usual = NORMAL | {"speed_mm_s": SPEED_MM_S}
    for fault in (fault for fault in schedule.faults if fault.key in usual):
        ramp_s = BRAKING_S * (fault.key == "speed_mm_s" and "encoder" in schedule.sensors)
        timeline.change(at_ns(fault.start_s), {fault.key: fault.value}, ramp_s)
        timeline.change(at_ns(fault.end_s), {fault.key: usual[fault.key]}, ramp_s)
    chance, at_mm, laid = random.Random(f"product {schedule.seed}"), 0.0, []
    while (at_mm := at_mm + chance.uniform(8, 18) * BELT.frame_mm) < END_S * SPEED_MM_S:
        label = chance.choice(("broken", "broken", "stained"))
        laid.append((at_mm, at_mm + REJECT_FRAMES * BELT.frame_mm, label))
    for fault in (fault for fault in schedule.faults if fault.key == "product"):
        start_mm = timeline.position_mm(at_ns(fault.start_s))
        laid.append((start_mm, start_mm + (fault.end_s - fault.start_s) * SPEED_MM_S, fault.value))
    stretches = tuple(PlacedProduct(start_mm=a, end_mm=b, label=label) for a, b, label in laid)
    return Belt(BELT.model_copy(update={"seed": schedule.seed + 1, "stretches": stretches}))


class _Player:
    def __init__(self, site: CampaignSite, schedule: Schedule) -> None:
        self._site, self._schedule = site, schedule
        self._config, self._clock = site.configs[schedule.sensors], SimulatedClock()
        self._clocks = MachineClocks(self._clock)
        self._world = _ScheduledWorld(simulator_options(self._config), self._clock)
        self._belt = _lay_out(schedule, self._world.timeline)
        self._running: tuple[SimulatedBoard, InlineLink] | None = None
        self._boards: list[SimulatedBoard] = []  # one for each start
        self._power_cuts = 0
        self._changes: list[tuple[int, SettingChange]] = []

    def play(self) -> PlayedRun:
        with self._clocks.installed():
            self._trainer = InlineTrainer(self._site.store, self._site.key, self._clocks)
            self._connection = DirectConnection(self._trainer.receive)
            self._start_board()
            self._boards[0].controls.arm(True)
            try:
                self._run_to_the_end()
                self._catch_up()
                self._clock.now_ns += 0 if self._running else SILENCE_NS
                self._trainer.step()
                lots = [change.value for _, change in self._changes if change.setting == "lot"]
                reports = {lot: self._report(lot) for lot in lots if lot != UNJUDGED_LOT}
            finally:
                self._kill_board(power_cut=True)
        return PlayedRun(
            self._schedule,
            self._config,
            self._belt,
            self._world.timeline,
            self._clock(),
            self._changes,
            [time_ns for board in self._boards for time_ns in board.camera.exposures_ns],
            self._world.wire(self._config.nozzles[0].pin).edges(),
            reports,
        )

    def _run_to_the_end(self) -> None:
        clock, faults, end_ns = self._clock, self._schedule.faults, at_ns(END_S)
        steps: list[tuple[int, Callable[[], None]]] = []
        steps += [(at_ns(fault.start_s), partial(self._begin, fault)) for fault in faults]
        steps += [(at_ns(fault.end_s), partial(self._end, fault)) for fault in faults]
        steps += [(ns, self._step_outbox) for ns in range(BOOT_NS, end_ns, OUTBOX_NS)]
        steps += [(ns, self._trainer.step) for ns in range(BOOT_NS, end_ns, TRAINER_NS)[1:]]
        due, changes = deque(sorted(steps, key=lambda step: step[0])), deque(self._schedule.changes)
        while clock() < end_ns:
            while due and due[0][0] <= clock():
                due.popleft()[1]()
            wake_ns = due[0][0] if due else end_ns
            if self._running:  # whoever changes a setting waits for a board that is down
                while changes and at_ns(changes[0].at_s) <= clock():
                    self._change(changes.popleft(), *self._running)
                wake_ns = min(wake_ns, self._running[0].step())
            clock.now_ns = min(wake_ns, end_ns)

    def _step_outbox(self) -> None:
        for thread in threading.enumerate():
            if thread.name == "save baselines":  # so that the same seed gives the same run
                thread.join()
        if self._running:
            self._running[1].step(self._trainer.outgoing)

    def _begin(self, fault: Fault) -> None:
        if fault.key == "board":
            self._kill_board(power_cut=fault.value == "power cut")
        elif fault.key == "nozzle" and self._running:
            self._running[0].nozzles.kill()
        elif fault.key == "network":
            self._connection.connected = False
        elif fault.key.endswith("_clock_s"):
            self._trainer.step()
            self._clocks.wall_error_s[fault.key.removesuffix("_clock_s")] += fault.value

    def _end(self, fault: Fault) -> None:
        if fault.key == "board":
            self._start_board()
        elif fault.key == "nozzle" and self._running:
            self._running[0].nozzles.restart()
        elif fault.key == "network":
            self._connection.connected = True
            if self._running:
                self._running[1].reconnected()
            self._catch_up()

    def _catch_up(self) -> None:
        """A backlog follows the acknowledgements, which a real trainer sends at once."""
        self._step_outbox()
        while self._trainer.ingest():
            self._step_outbox()

    def _start_board(self) -> None:
        board = SimulatedBoard(self._config, self._belt, self._world, BEAT_NS)
        clock_token = f"{self._power_cuts:016x}"
        link = InlineLink(self._config, board.controls, self._connection, clock_token)
        board.controls.check_recipe()
        board.start([link])
        self._running = board, link
        self._boards.append(board)

    def _kill_board(self, power_cut: bool) -> None:
        if self._running:
            self._step_outbox()
            (board, link), self._running = self._running, None
            board.nozzles.release()
            link.kill(broker_notices=not power_cut)
            self._power_cuts += power_cut

    def _change(self, change: SettingChange, board: SimulatedBoard, link: InlineLink) -> None:
        """What the trainer cannot do just now is done on the board."""
        self._changes.append((self._clock(), change))
        controls = board.controls
        commands: dict[str, tuple[Callable[..., int], Callable[[Any], None]]] = {
            "lot": (control.set_lot, controls.set_lot),
            "recipe": (control.set_recipe, controls.select_recipe),
            "armed": (control.arm, controls.arm),
        }
        order, set_on_board = commands[change.setting]
        if change.by_trainer and self._connection.connected:
            self._trainer.ingest()
            with suppress(BeltgradeError):
                with self._clocks.on_trainer(), self._site.store.write() as db:
                    order(db, BOARD, change.value, actor=ACTOR)
                self._trainer.dispatch()
                link.step(self._trainer.outgoing)
        if getattr(controls.settings, change.setting) != change.value:
            set_on_board(change.value)

    def _report(self, lot: str) -> Report | None:
        with self._clocks.on_trainer(), self._site.store.read() as db, suppress(NotFound):
            return lot_report(db, lot)
        return None
