"""A board on a simulated clock, and small conveniences for the board's tests."""

import time

import tomlkit

from beltgrade_edge.config import read_config
from beltgrade_edge.hardware import MS, SECOND, Edge
from beltgrade_edge.nozzle.controller import BEAT_NS, Controller
from beltgrade_edge.nozzle.messages import Beat, Intent, Order, Outcome, PulseAnswer, Status
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.nozzle.wiring import plan_for, simulator_options
from beltgrade_hil.fakes.world import World

START_NS = 1000 * SECOND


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


class NozzleBench:
    """The nozzle process's logic, with this object as its pins, encoder, clock and peer."""

    def __init__(self, config, travel_mm=None):
        self.config, self.plan = config, plan_for(config)
        self.now_ns = START_NS
        self.travel_mm = travel_mm or (lambda ms: ms * config.belt.speed_mm_s / 1000)
        self.inputs = {"enable": True, "air_ok": True, "bin_full": False, "belt_running": True}
        self.intent = Intent(armed=True, started=True)
        self.beating = True
        self.encoder_fault = None  # "silent" loses pulses; "lossy" loses only their events
        self.changes = {pin: [] for pin in self.plan.output_pins}
        self.outcomes, self.answers, self.statuses = [], [], []
        self.track = Track()
        self._orders = self._pulses_seen = self._edge_number = self._beat_ns = 0
        self._edges_ms = 0.0
        self.start_controller()

    def start_controller(self, previous=None):
        encoder = self if self.plan.encoder_pin is not None else None
        self.controller = Controller(self.plan, self, encoder, self.receive, self.now_ns, previous)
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
            self.controller.hear(message, self.now_ns)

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
            wake_ns = self._step()
            assert wake_ns > self.now_ns, "the process would spin"
            self.now_ns = min(wake_ns, end_ns)

    def _step(self):
        if self.controller is None:
            return self.now_ns + BEAT_NS
        if self.beating and self.now_ns - self._beat_ns >= BEAT_NS // 2:
            self._beat_ns = self.now_ns
            self.tell(Beat(self.now_ns, self.intent))
        return self.controller.step(self.now_ns)

    def receive(self, report):
        lists = {Outcome: self.outcomes, PulseAnswer: self.answers, Status: self.statuses}
        lists[type(report)].append(report)
        if isinstance(report, Status):
            self.track.add(report)

    def write(self, pin, high):
        assert high != self.high(pin)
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
