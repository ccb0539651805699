"""A board on a simulated clock, and small conveniences for the board's tests."""

import threading
import time
from functools import cache

import numpy as np
import tomlkit

from beltgrade.model.file import model_bytes
from beltgrade.training import train_frames
from beltgrade_edge.cameras.feed import Frame
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.schema import read_config
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import MS, SECOND, Edge
from beltgrade_edge.nozzle.air import air_left
from beltgrade_edge.nozzle.controller import BEAT_NS, Controller
from beltgrade_edge.nozzle.messages import Beat, Intent, Order, PulseAnswer, Status, ValveReport
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.nozzle.wiring import plan_for, simulator_options
from beltgrade_edge.vision.inspector import Inspector
from beltgrade_edge.vision.observer import Observer
from beltgrade_hil.fakes.world import World
from beltgrade_hil.simulator.belt import OBVIOUS, Belt, BeltSpec, Lighting

START_NS = 1000 * SECOND
SORTING = Intent(armed=True, started=True)


def write_config(folder, **tables):
    """A simulated board at 1 mm/ms, so that millimetres and milliseconds read alike."""
    content = {
        "camera": {"source": "simulated", "size_px": [256, 128], "mm_per_px": 0.2, "fps": 40},
        "belt": {"speed_mm_s": 1000},
        "pins": {"driver": "simulated"},
    }
    for key, value in tables.items():
        content[key] = content[key] | value if key in content else value
    path = folder / "board.toml"
    path.write_text(tomlkit.dumps(content))
    return path


def make_config(folder, **tables):
    return read_config(write_config(folder, **tables))[0]


def world_of(config):
    return World(simulator_options(config))


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def wait_for_baselines_saved():
    wait_for(lambda: all(thread.name != "save baselines" for thread in threading.enumerate()))


class NozzleBench:
    """The nozzle process's logic, with this object as its pins, encoder, clock and peer."""

    def __init__(self, config, travel_mm=None, intent=SORTING):
        self.config, self.plan = config, plan_for(config)
        self.now_ns = START_NS
        self.travel_mm = travel_mm or (lambda ms: ms * config.belt.speed_mm_s / 1000)
        self.inputs = {"enable": True, "air_ok": True, "bin_full": False, "belt_running": True}
        self.intent = intent
        self.beating, self.frozen = True, False
        self.write_stall_ns = 0  # the next write to a pin is held up for this long
        self.encoder_fault = None  # "silent" loses pulses; "lossy" loses only their events
        self.changes = {pin: [] for pin in self.plan.output_pins}
        self.outcomes, self.answers, self.statuses = [], [], []
        self.track = Track()
        self._orders = self._pulses_seen = self._edge_number = self._beat_ns = 0
        self._edges_ms = 0.0
        self.start_controller()

    def clock(self):
        return self.now_ns

    def kill_controller(self):
        if self.controller or self.frozen:
            self.outcomes += air_left(self.plan, self.status, self.now_ns)
        self.frozen = False
        self.controller = None
        for pin in filter(self.high, self.changes):
            self.write(pin, False)  # as the guard does

    def freeze_controller(self):
        self.controller, self.frozen = None, True

    def start_controller(self, previous=None):
        encoder = self if self.plan.encoder_pin is not None else None
        self.controller = Controller(self.plan, self, encoder, self.receive, self.clock, previous)
        self._step()

    @property
    def ms(self):
        return (self.now_ns - START_NS) / MS

    @property
    def status(self):
        return self.statuses[-1]

    def high(self, pin):
        return len(self.changes[pin]) % 2 == 1

    def pulses(self, pin=17):
        """(start, end) in ms. A valve that is still open is an error."""
        return list(zip(self.changes[pin][::2], self.changes[pin][1::2], strict=True))

    def tell(self, message):
        if self.controller:
            self.controller.hear(message)

    def order(self, start_mm, end_mm, nozzle=None, lane=0, blind=False):
        self._orders += 1
        self.tell(Order(self._orders, lane, start_mm, end_mm, nozzle, blind))

    def lay(self, *rejects, length_mm=100_000):
        """Order a long belt that is good but for these stretches."""
        at_mm = 0
        for start_mm, end_mm in rejects:
            self.order(at_mm, start_mm)
            self.order(start_mm, end_mm, nozzle=0)
            at_mm = end_mm
        self.order(at_mm, length_mm)

    def run_to(self, ms):
        end_ns = START_NS + round(ms * MS)
        while self.now_ns < end_ns:
            began_ns, wake_ns = self.now_ns, self._step()
            assert wake_ns > began_ns, "the process would spin"
            self.now_ns = max(self.now_ns, min(wake_ns, end_ns))

    def _step(self):
        if self.controller is None:
            return self.now_ns + BEAT_NS
        if self.beating and self.now_ns - self._beat_ns >= BEAT_NS // 2:
            self._beat_ns = self.now_ns
            self.tell(Beat(self.now_ns, self.intent))
        return self.controller.step()

    def receive(self, report):
        lists = {ValveReport: self.outcomes, PulseAnswer: self.answers, Status: self.statuses}
        lists[type(report)].append(report)
        if isinstance(report, Status):
            self.track.add(report)

    def write(self, pin, high):
        assert high != self.high(pin)
        self.now_ns, self.write_stall_ns = self.now_ns + self.write_stall_ns, 0
        self.changes[pin].append(self.ms)

    def read(self, pin):
        return next(self.inputs[name] for name, wired in self.plan.inputs.items() if wired == pin)

    def edges(self):
        found, pitch_mm = [], self.plan.mm_per_pulse
        while self.travel_mm(self.ms) >= (self._pulses_seen + 1) * pitch_mm:
            self._pulses_seen += 1
            early, late = self._edges_ms, self.ms
            for _ in range(20):
                middle = (early + late) / 2
                reached = self.travel_mm(middle) >= self._pulses_seen * pitch_mm
                early, late = (early, middle) if reached else (middle, late)
            self._edge_number += self.encoder_fault != "silent"
            if self.encoder_fault is None:
                found.append(Edge(START_NS + round(late * MS), self._edge_number))
        self._edges_ms = self.ms
        return found


class BoardBench(NozzleBench, Observer):
    """Both processes' logic on one simulated clock, looking at the simulated belt."""

    def __init__(self, path, belt, travel_mm=None):
        config, calibration = read_config(path)
        super().__init__(config, travel_mm, Intent())
        self.belt = belt
        self.view = View.of(config, belt.frame(0).shape, config.camera.fps)
        self.controls = Controls(config, self.view, calibration, pulse=None)
        self.inspector = Inspector(self.controls, self.track, self.tell, [self], self.clock)
        self.verdicts, self.frames, self.reports = [], [], []
        self.picture = self.photograph  # None: no frame comes
        self.waiting = []  # frames held up by a stalled loop
        self.stalled = False
        self._shots = self._delivered = 0

    def photograph(self, middle_mm, **lighting):
        start_mm = middle_mm - self.view.length_mm / 2
        return self.belt.frame(start_mm, Lighting(**lighting), shot=self._shots)

    def play_to(self, ms):
        """Each frame reaches the loop 10 ms after its exposure."""
        while (exposed_ms := (self._shots + 1) * self.view.budget_ms) + 10 <= ms:
            self._shots += 1
            self.run_to(exposed_ms + 10)
            pixels = self.picture(self.travel_mm(exposed_ms)) if self.picture else None
            if pixels is not None:
                exposed_ns = START_NS + round(exposed_ms * MS)
                self.waiting.append(Frame(self._delivered, exposed_ns, pixels))
                self._delivered += 1
            if not self.stalled:
                self._turn()

    def close(self):
        return self.inspector.close(self.status)

    def alarms(self):
        return [alarm.code for alarm in self.reports[-1].alarms]

    def _turn(self):
        while self.waiting:
            frame = self.waiting.pop(0)
            self.inspector.see(frame, backlog=bool(self.waiting))
        while self.outcomes:
            self.inspector.hear(self.outcomes.pop(0))
        self.inspector.tick(self.status, nozzle_running=bool(self.controller or self.frozen))
        self.intent = self.inspector.intent

    def settled(self, verdicts):
        self.verdicts += verdicts

    def graded(self, frame):
        self.frames.append(frame)

    def health(self, health):
        self.reports.append(health)


def obvious_belt(**spec):
    return Belt(BeltSpec(**{"width_px": 256, "products": OBVIOUS} | spec))


@cache
def trained_model_bytes():
    """A model for 256x128 tiles of `obvious_belt`. With no spots, it never errs on them."""

    return model_bytes(train_frames(*obvious_belt().labelled(12), spots=False))


def write_board(folder, **tables):
    (folder / "rice.model").write_bytes(trained_model_bytes())
    return write_config(folder, **({} if "recipes" in tables else {"model": "rice.model"}) | tables)


def part_painter(width_px=256):
    """A function that draws parts: discs (good), rings and bars.

    A part is (kind, row), or (kind, row, column).
    """
    random = np.random.default_rng(0)
    y, x = np.mgrid[:128, :width_px]

    def picture(*parts):
        pixels = random.normal(40, 2, y.shape)
        for kind, row, *column in parts:
            if not -30 < row < 158:
                continue
            radius = np.hypot(y - row, x - (column or [120])[0])
            if kind == "bar":
                pixels[(abs(y - row) < 6) & (abs(x - 120) < 70)] += 150
            else:
                pixels[(radius < 22) & (radius >= (11 if kind == "reject" else 0))] += 150
        return pixels.astype(np.uint8)

    return picture


@cache
def parts_model_bytes():
    picture, labels = part_painter(), ["good", "reject"] * 8
    rows = np.random.default_rng(0).uniform(30, 98, len(labels))
    frames = [picture(part) for part in zip(labels, rows, strict=True)]
    return model_bytes(train_frames(frames, labels, preset="parts", spots=False))


def parts_board(folder, fps=250, width_px=256, **tables):
    """An armed board for discs and rings, and the function that draws them."""
    (folder / "parts.model").write_bytes(parts_model_bytes())
    camera = {"fps": fps, "size_px": [width_px, 128]}
    path = write_config(folder, model="parts.model", camera=camera, **tables)
    bench = BoardBench(path, obvious_belt(width_px=width_px))
    bench.controls.arm(True)
    return bench, part_painter(width_px)
