"""The mean of each measurement over the last minute, for health messages and the PLC."""

from collections import defaultdict, deque
from itertools import islice

from beltgrade.quantity.model import Quantity
from beltgrade_edge.hardware import SECOND
from beltgrade_protocol.measurements import weighted
from beltgrade_protocol.verdict import MAX_MEASUREMENTS, BeltVerdict, Settings

WINDOW_S = 60


class RecentMeasurements:
    """It starts afresh with another recipe, model or lot, so a mean is never of two products."""

    def __init__(self) -> None:
        # For each second, by name: the number of verdicts, their weight, and the weighted sum.
        self._seconds: deque[tuple[int, dict[str, list[float]]]] = deque(maxlen=WINDOW_S)
        self._product: object = None

    def add(self, verdict: BeltVerdict, now_ns: int) -> None:
        if (product := _product(verdict.settings)) != self._product:
            self._product = product
            self._seconds.clear()
        if not self._seconds or self._seconds[-1][0] != now_ns // SECOND:
            self._seconds.append((now_ns // SECOND, defaultdict(lambda: [0.0, 0.0, 0.0])))
        latest = self._seconds[-1][1]
        for name, value, weight in weighted(verdict):
            sums = latest[name]
            sums[0] += 1
            sums[1] += weight
            sums[2] += weight * value

    def means(self, settings: Settings, quantity: Quantity | None, now_ns: int) -> dict[str, float]:
        if _product(settings) != self._product:
            return {}
        recent: dict[str, list[list[float]]] = defaultdict(list)
        for second, by_name in self._seconds:
            if now_ns // SECOND - second < WINDOW_S:
                for name, sums in by_name.items():
                    recent[name].append(sums)
        totals = {name: [*map(sum, zip(*each, strict=True))] for name, each in recent.items()}
        means = {name: total / weight for name, (_, weight, total) in totals.items()}
        if quantity and quantity.name in means:  # a mean has a narrower interval than one tile
            narrowed = quantity.measurements(means[quantity.name], int(totals[quantity.name][0]))
            means |= {name: quantity.precision.clip(value) for name, value in narrowed.items()}
        return dict(islice(means.items(), MAX_MEASUREMENTS))


def _product(settings: Settings) -> object:
    return settings.recipe, settings.model, settings.lot
