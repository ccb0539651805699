"""A camera's own clock, mapped to the monotonic clock."""

import threading
from collections import deque
from itertools import pairwise

from beltgrade_edge.hardware import MS, SECOND

KEPT_SECONDS = 30  # long enough to find the drift, and short enough to follow a warming crystal
LEAST_SPAN_NS = 4 * SECOND  # over less, delays would say more than the drift does
MOST_DRIFT = 500e-6
STEP_NS = 50 * MS


class CameraClock:
    """Each sample says that the camera's clock had shown a time by a moment of ours. Delays only
    add to that moment, so the mapping is the line that lies closest beneath all recent samples.

    Any thread may use it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # The least delayed of each second: that second, the camera's time, and ours less that.
        self._best: deque[tuple[int, int, int]] = deque(maxlen=KEPT_SECONDS)
        self._line = (0, 0, 0.0)  # a camera time, the offset then, and the drift

    def observe(self, camera_ns: int, by_ns: int) -> None:
        second, offset_ns = by_ns // SECOND, by_ns - camera_ns
        with self._lock:
            best = self._best
            if best and by_ns < self.monotonic_ns(camera_ns) - STEP_NS:
                best.clear()  # the camera's clock has been set forward
            if best and second <= best[-1][0]:
                if offset_ns >= best[-1][2]:
                    return
                second = best.pop()[0]
            best.append((second, camera_ns, offset_ns))
            points = sorted(sample[1:] for sample in best)
            drift = _drift(points)
            lowest_ns = min(offset + round(drift * (camera_ns - at)) for at, offset in points)
            self._line = camera_ns, lowest_ns, drift

    def monotonic_ns(self, camera_ns: int) -> int:
        at_ns, offset_ns, drift = self._line
        return camera_ns + offset_ns + round(drift * (camera_ns - at_ns))


def _drift(points: list[tuple[int, int]]) -> float:
    """The slope of their lower convex hull, halfway along."""
    first_ns, last_ns = points[0][0], points[-1][0]
    if last_ns - first_ns < LEAST_SPAN_NS:
        return 0.0
    hull: list[tuple[int, int]] = []
    for x, y in points:
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    (x0, y0), (x1, y1) = next(
        edge for edge in pairwise(hull) if 2 * edge[1][0] > first_ns + last_ns
    )
    return min(max((y1 - y0) / (x1 - x0), -MOST_DRIFT), MOST_DRIFT)
