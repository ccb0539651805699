import sys

import pytest

from beltgrade_edge.config.calibration import read_calibration
from beltgrade_hil.rig.board import CONFIG_FILE, world_of, write_config
from beltgrade_hil.rig.scenario import merged

FAKES = ("RPi", "RPi.GPIO", "gpiod", "gpiod.line")
BOARD = {
    "camera": {"source": "simulated", "size_px": [384, 96], "fps": 50, "mm_per_px": 0.2},
    "belt": {"speed_mm_s": 500},
    "nozzles": [{"pin": 17, "distance_mm": 250}],
    "ejection": {"watchdog_ms": 5000},
    "pins": {"driver": "simulated"},
    "simulator": {"speed_mm_s": 500, "mm_per_px": 0.2},
}


class Board:
    """A config on simulated hardware, whose world a test can change."""

    def __init__(self, folder, changes):
        self.config = write_config(folder, merged(BOARD, changes))
        self.path = folder / CONFIG_FILE
        self.world = world_of(self.config)

    @property
    def calibration(self):
        return read_calibration(self.config.state_dir)


@pytest.fixture
def board(tmp_path, monkeypatch):
    for name in FAKES:  # so that they are taken out again afterwards
        monkeypatch.setitem(sys.modules, name, None)
    return lambda **changes: Board(tmp_path, changes)
