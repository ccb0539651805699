"""Whether a lane has carried so much unfamiliar product that the feed must stop."""

from beltgrade.model.verdict import Verdict
from beltgrade_edge.config.view import View
from beltgrade_edge.hardware import SECOND
from beltgrade_edge.nozzle.lane import FORGIVENESS

LEAST_FRAMES = 3  # so that one frame or part is never a run, however long the picture is
# The fault stops the feed, so it must also end without any familiar product being seen.
QUIET_NS = 3 * SECOND


class UnfamiliarRun:
    """Adds up the belt that moves while unfamiliar product is in view, so a part counts as about a
    picture's length. Familiar product takes some off again, and empty belt changes nothing."""

    def __init__(self, view: View) -> None:
        self._limit_mm = max(view.config.ejection.max_uninspected_mm, LEAST_FRAMES * view.length_mm)
        self._total_mm = 0.0
        self._last_ns = 0
        self.too_long = False

    def see(self, verdict: Verdict | None, travel_mm: float, time_ns: int) -> None:
        if verdict and not (verdict.empty or verdict.cut_off):
            if verdict.unfamiliar:
                self._total_mm = min(self._total_mm + travel_mm, self._limit_mm)
                self._last_ns = time_ns
            else:
                self._total_mm = max(self._total_mm - FORGIVENESS * travel_mm, 0)
        if self.too_long and time_ns - self._last_ns >= QUIET_NS:
            self._total_mm = 0
        self.too_long = self._total_mm > 0 if self.too_long else self._total_mm >= self._limit_mm
