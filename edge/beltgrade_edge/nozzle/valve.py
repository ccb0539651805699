"""One valve and its limits. Nothing opens a valve except through here."""

from collections import deque

from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.messages import Plan

DUTY_WINDOW_NS = 10 * SECOND
# After a pulse is cut short, the valve stays shut long enough to seat and to reset a hardware
# pulse limiter.
REST_NS = 50 * MS


class Valve:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._history: deque[tuple[int, int]] = deque()  # (end, length) of recent pulses
        self._used_ns = 0
        self._opened_ns = 0
        self._limit_ns = 0
        self._limit = "pulse_limit"
        self._rested_ns = 0
        self.is_open = False
        self.pulses = 0

    def drive(self, now_ns: int, wanted: bool) -> str | None:
        """Open or shut. If it is wanted open and may not be, return the limit that forbids it."""
        if self.is_open:
            if now_ns >= self._limit_ns:
                self.shut(now_ns)
                self._rested_ns = now_ns + REST_NS
            elif not wanted and now_ns >= self._opened_ns + self._plan.min_pulse_ns:
                self.shut(now_ns)
        elif wanted and now_ns >= self._rested_ns:
            self._open(now_ns)
        return self._limit if wanted and not self.is_open else None

    def shut(self, now_ns: int) -> None:
        if self.is_open:
            self.is_open = False
            self._history.append((now_ns, now_ns - self._opened_ns))
            self._used_ns += now_ns - self._opened_ns

    def next_change_ns(self, now_ns: int) -> int | None:
        """When a limit next begins or ends."""
        if not self.is_open:
            return self._rested_ns if self._rested_ns > now_ns else None
        shortest_ns = self._opened_ns + self._plan.min_pulse_ns
        return shortest_ns if shortest_ns > now_ns else self._limit_ns

    def _open(self, now_ns: int) -> None:
        plan = self._plan
        while self._history and self._history[0][0] <= now_ns - DUTY_WINDOW_NS:
            self._used_ns -= self._history.popleft()[1]
        allowed_ns = round(plan.max_duty * DUTY_WINDOW_NS) - self._used_ns
        self._limit = "pulse_limit" if allowed_ns >= plan.max_pulse_ns else "duty_limit"
        if allowed_ns >= plan.min_pulse_ns:
            self.is_open = True
            self.pulses += 1
            self._opened_ns = now_ns
            self._limit_ns = now_ns + min(allowed_ns, plan.max_pulse_ns)
