"""Loop records and a board's controls, built without a camera."""

from pathlib import Path

import numpy as np

from beltgrade.model.verdict import Verdict
from beltgrade_edge.config.calibration import Calibration
from beltgrade_edge.config.controls import Controls
from beltgrade_edge.config.view import View
from beltgrade_edge.outbox.segments import Entry
from beltgrade_edge.vision import observer as loop
from beltgrade_hil.fleet.belts import board_table
from beltgrade_hil.fleet.site import SIZE_PX, model_file
from beltgrade_hil.rig.board import write_config
from beltgrade_hil.simulator.belt import OBVIOUS, Belt, BeltSpec
from beltgrade_protocol.verdict import BeltVerdict, Settings

BOOT, CLOCK = "b0" * 8, "c1" * 8
SETTINGS = Settings(recipe="rice", model="a" * 64, reject_classes=("reject",), armed=True)
FLEET = {"broker": "mqtt://localhost", "board": "b1", "signing_key_file": "key"}
BELT = Belt(BeltSpec(seed=5, width_px=SIZE_PX[0], height_px=SIZE_PX[1], products=OBVIOUS))
STORED = Path(__file__).with_name("stored")


def entry(kind, seq, size=100, boot=BOOT):
    """A record made at second `seq`, and a payload that says which it is."""
    payload = f"{kind} {seq} ".encode().ljust(size, b".")
    return Entry(kind, boot, seq, CLOCK, seq, seq, 1e9 + seq, len(payload)), payload


def belt_verdict(start_mm, end_mm, lane=0, label="good", reason=None, settings=SETTINGS, at_s=100):
    """On a belt that moves 1 m a second."""
    reject = label == "reject" or bool(reason)
    return BeltVerdict(
        lane=lane,
        start_mm=start_mm,
        end_mm=end_mm,
        time_ns=round((at_s + (start_mm + end_mm) / 2000) * 1e9),
        judgement="uninspected" if reason else "graded",
        label="uninspected" if reason else label,
        score=0.87,
        reject=reject,
        reason=reason or ("class" if reject else None),
        action="fired" if reject else "passed",
        settings=settings,
    )


def make_controls(folder, *changes, model=True, pulse=None):
    """Calling it again on the same folder is a restart."""
    table = board_table({"fleet": FLEET}, *changes)
    if not model:
        del table["model"]
    config = write_config(folder, table)
    if model:
        config.model.write_bytes(model_file())
    config.state_dir.mkdir(exist_ok=True)
    view = View.of(config, SIZE_PX[::-1], config.camera.fps)
    return Controls(config, view, Calibration(), pulse)


def frame(number, settings, verdict=None, problem=None, pixels=None, grade_ms=1.0, fps=50):
    pixels = np.zeros((32, 32), np.uint8) if pixels is None else pixels
    tiles = (loop.GradedTile(0, pixels, verdict, problem),)
    exposed_ns = round((100 + number / fps) * 1e9)
    return loop.GradedFrame(number, exposed_ns, number, pixels, tiles, settings, grade_ms, 2.0)


def verdict(label="good", score=0.9, length=36):
    return Verdict(
        label=label, score=score, reject=label == "reject", vector=np.zeros(length, np.float32)
    )
