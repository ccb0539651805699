"""Belt that moves while the odometer stands: a dead encoder, or a dead `belt_running` input."""

from beltgrade_edge.config.schema import Config
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.messages import Status
from beltgrade_edge.nozzle.odometer import COAST_NS

# The odometer takes back the belt that it coasted over, and each end of a silence is seen late.
UNNOTICED_NS = 2 * COAST_NS


class Slippage:
    """Nothing measures this belt, so it is reckoned at full speed, which errs high."""

    def __init__(self, config: Config) -> None:
        self._speed_mm_s = config.belt.speed_mm_s
        self._since_ns: int | None = None
        self._owed_ns = 0
        self.picture_moves = False

    def take_mm(self, now_ns: int, status: Status, faulty: bool) -> float:
        """The travel since the last answer. It is held back until the fault confirms it."""
        moves = self.picture_moves or status.inputs.get("belt_running", False)
        if status.speed_mm_s or not (moves or faulty):
            self._since_ns, self._owed_ns = None, 0
            return 0
        self._owed_ns += moves * (now_ns - (self._since_ns or now_ns - UNNOTICED_NS))
        self._since_ns = now_ns
        if not faulty:
            return 0
        owed_ns, self._owed_ns = self._owed_ns, 0
        return self._speed_mm_s * owed_ns / SECOND
