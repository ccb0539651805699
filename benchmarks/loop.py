"""What the board's loop adds to `Model.grade` for each frame, from tiny to 12-megapixel frames.

Both processes' logic runs on a simulated clock. The figures are processor time.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from beltgrade.model.file import model_bytes
from beltgrade.model.geometry import Geometry
from beltgrade.model.grading import Model
from beltgrade.training import train_frames
from beltgrade_edge.cameras.feed import Frame, cut_out, packed
from beltgrade_edge.config.calibration import Calibration, pack_image
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import MS
from beltgrade_edge.nozzle.controller import Controller
from beltgrade_edge.nozzle.messages import Beat, Report, Status, ValveReport
from beltgrade_edge.nozzle.odometer import Track
from beltgrade_edge.nozzle.wiring import plan_for
from beltgrade_edge.vision.inspector import Inspector
from beltgrade_hil.rig.board import write_config
from beltgrade_hil.simulator.belt import OBVIOUS, Belt, BeltSpec

# Width, height, lanes, colour, travel.
CASES = [
    (64, 64, 1, False, "down"),
    (2048, 128, 1, False, "down"),
    (2048, 128, 8, False, "down"),
    (1280, 800, 1, False, "down"),
    (1280, 800, 1, False, "left"),
    (1280, 800, 1, True, "down"),
    (1280, 800, 1, True, "up"),
    (4056, 3040, 1, False, "down"),
    (4056, 3040, 1, False, "left"),
    (4056, 3040, 4, True, "down"),
    (4056, 3040, 4, True, "left"),
]
FRAMES, PERIOD_NS = 16, 25 * MS


class NoPins:
    def write(self, pin: int, high: bool) -> None: ...

    def read(self, pin: int) -> bool:
        return True

    def close(self) -> None: ...


def measure(folder: Path, width: int, height: int, lanes: int, colour: bool, travel: str) -> str:
    spec = BeltSpec(width_px=width, height_px=height, colour=colour, products=OBVIOUS)
    small = Belt(spec.model_copy(update={"width_px": 128, "height_px": 128}))
    model = train_frames(*small.labelled(8))
    model = Model(model.header.model_copy(update={"geometry": Geometry()}), model.classifier)
    (folder / "belt.model").write_bytes(model_bytes(model))
    raw = [Belt(spec).frame(10 * shot, shot=shot) for shot in range(2)]
    camera = {"source": "simulated", "fps": 40, "mm_per_px": 25 / 64, "travel": travel}
    table = {
        "model": "belt.model",
        "camera": camera,
        "belt": {"speed_mm_s": 1000, "lanes": lanes},
        "nozzles": [{"pin": 16 + lane, "lane": lane} for lane in range(lanes)],
        "pins": {"driver": "simulated"},
    }
    shape = cut_out(raw[0], write_config(folder, table).camera).shape
    camera["mm_per_px"] = 25 / shape[0]
    config = write_config(folder, table)
    calibration = Calibration(flat_png=pack_image(np.full(shape, 200, np.uint8)))
    controls = Controls(config, View.of(config, shape, 40), calibration, lambda nozzle, ms: None)

    spent_ms: dict[str, list[float]] = defaultdict(lambda: [0.0] * FRAMES)
    now_ns, index, track = 0, 0, Track()
    reports: list[Report] = []

    def timed(name: str, job: Callable[..., Any], *arguments: Any) -> Any:
        start_ns = time.process_time_ns()
        result = job(*arguments)
        spent_ms[name][index] += (time.process_time_ns() - start_ns) / MS
        return result

    def turn(frame: Frame) -> None:
        inspector.see(frame)
        for report in reports:
            if isinstance(report, ValveReport):
                inspector.hear(report)
        inspector.tick(status)

    assert controls.model
    vars(controls)["keep_baselines"] = lambda *_: None  # its thread would outlive the folder
    grade = controls.model.grade
    vars(controls.model)["grade"] = lambda tile: timed("grade", grade, tile)
    nozzles = Controller(plan_for(config), NoPins(), None, reports.append, lambda: now_ns)
    inspector = Inspector(controls, track, nozzles.hear, [], lambda: now_ns)
    for turn_number in range(2 * FRAMES):  # the first half fills the belt up to the nozzles
        index, now_ns = turn_number % FRAMES, now_ns + PERIOD_NS
        if turn_number == FRAMES:
            spent_ms.clear()
        nozzles.hear(Beat(now_ns, inspector.intent))
        nozzles.step()
        track.add(status := next(r for r in reports if isinstance(r, Status)))
        pixels = timed("copy", packed, cut_out(raw[index % 2], config.camera))
        timed("loop", turn, Frame(turn_number, now_ns, pixels))
        reports.clear()
    copy_ms, loop_ms, grade_ms = (median(spent_ms[name]) for name in ("copy", "loop", "grade"))
    rest_ms = loop_ms - grade_ms
    name = f"{width}x{height} {'colour' if colour else 'grey'}, {lanes} lane(s), {travel}"
    added = (copy_ms + rest_ms) / grade_ms
    return f"{name:<40}{grade_ms:9.2f}{copy_ms:9.2f}{rest_ms:9.2f}{added:9.0%}"


def main() -> None:
    print(f"{'ms a frame':<40}{'grade':>9}{'copy':>9}{'the rest':>9}{'added':>9}")
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder), *case), flush=True)


if __name__ == "__main__":
    main()
