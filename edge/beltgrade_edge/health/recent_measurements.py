"""The mean of each measurement over the last minute, for health messages and the PLC."""

from collections import defaultdict, deque

from beltgrade_edge.hardware import SECOND
from beltgrade_protocol.measurements import weighted
from beltgrade_protocol.verdict import MAX_MEASUREMENTS, BeltVerdict, Settings

WINDOW_S = 60


class RecentMeasurements:
    """It starts afresh with another recipe, model or lot, so a mean is never of two products."""

    def __init__(self) -> None:
        # For each second, by name: the weight, and the weighted sum.
        self._seconds: deque[tuple[int, dict[str, list[float]]]] = deque(maxlen=WINDOW_S)
        self._product: object = None

    def add(self, verdict: BeltVerdict, now_ns: int) -> None:
        if (product := _product(verdict.settings)) != self._product:
            self._product = product
            self._seconds.clear()
        if not self._seconds or self._seconds[-1][0] != now_ns // SECOND:
            self._seconds.append((now_ns // SECOND, defaultdict(lambda: [0.0, 0.0])))
        latest = self._seconds[-1][1]
        for name, value, weight in weighted(verdict):
            sums = latest[name]
            sums[0] += weight
            sums[1] += weight * value

    def means(self, settings: Settings, now_ns: int) -> dict[str, float]:
        if _product(settings) != self._product:
            return {}
        weights: dict[str, float] = defaultdict(float)
        totals: dict[str, float] = defaultdict(float)
        for second, by_name in self._seconds:
            if now_ns // SECOND - second < WINDOW_S:
                for name, (weight, total) in by_name.items():
                    weights[name] += weight
                    totals[name] += total
        return {name: totals[name] / weights[name] for name in list(weights)[:MAX_MEASUREMENTS]}


def _product(settings: Settings) -> object:
    return settings.recipe, settings.model, settings.lot
