"""One valve and its limits. Nothing opens a valve except through here."""

from collections import deque
from collections.abc import Iterable

from beltgrade_edge.hardware import MS, SECOND
from beltgrade_edge.nozzle.messages import Opening, Plan

DUTY_WINDOW_NS = 10 * SECOND
# After a pulse is cut short, the valve stays shut long enough to seat and to reset a hardware
# pulse limiter.
REST_NS = 50 * MS
# A valve that its limits keep shut for longer than this within one duty window is overloaded.
MOST_REFUSED_NS = 5 * REST_NS // 2


class Valve:
    def __init__(self, plan: Plan, earlier: Iterable[Opening], now_ns: int) -> None:
        """`earlier` is the `duty` that it had in the process before, whose pulses have ended."""
        self._plan = plan
        self._history = deque(
            Opening(min(end_ns, now_ns), length_ns - max(0, end_ns - now_ns))
            for end_ns, length_ns in earlier
        )
        self._used_ns = sum(opening.length_ns for opening in self._history)
        self._by_second = tuple(self._history)  # the same, short enough for every status
        self._refusals: deque[tuple[int, int]] = deque()  # (end, length)
        self._refused_since_ns: int | None = None
        self._overloaded_until_ns = 0
        self._opened_ns = 0
        self._limit_ns = 0
        self._limit = "pulse_limit"
        self._rested_ns = 0
        self.is_open = False
        self.overloaded = False
        self.pulses = 0

    @property
    def duty(self) -> tuple[Opening, ...]:
        """An open valve may stay so to its limit, for all that the next process will know."""
        if not self.is_open:
            return self._by_second
        return (*self._by_second, Opening(self._limit_ns, self._limit_ns - self._opened_ns))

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
        refused = wanted and not self.is_open
        self._weigh_load(now_ns, refused)
        return self._limit if refused else None

    def shut(self, now_ns: int) -> None:
        if self.is_open:
            self.is_open = False
            length_ns = now_ns - self._opened_ns
            self._history.append(Opening(now_ns, length_ns))
            self._used_ns += length_ns
            kept = [x for x in self._by_second if x.end_ns > now_ns - DUTY_WINDOW_NS]
            if kept and kept[-1].end_ns // SECOND == now_ns // SECOND:
                length_ns += kept.pop().length_ns
            self._by_second = (*kept, Opening(now_ns, length_ns))

    def next_change_ns(self, now_ns: int) -> int | None:
        """When a limit next begins or ends."""
        if not self.is_open:
            return self._rested_ns if self._rested_ns > now_ns else None
        shortest_ns = self._opened_ns + self._plan.min_pulse_ns
        return shortest_ns if shortest_ns > now_ns else self._limit_ns

    def _weigh_load(self, now_ns: int, refused: bool) -> None:
        """An overload lasts until the refusals have ended and there is air for a full pulse."""
        plan, refusals = self._plan, self._refusals
        since_ns, self._refused_since_ns = self._refused_since_ns, now_ns if refused else None
        if since_ns is not None:
            # The next refusal of an unbroken run comes a full pulse later.
            self._overloaded_until_ns = now_ns + plan.max_pulse_ns + SECOND
            if not self.overloaded:
                refusals.append((now_ns, now_ns - since_ns))
                while refusals[0][0] <= now_ns - DUTY_WINDOW_NS:
                    refusals.popleft()
                self.overloaded = sum(ns for _, ns in refusals) > MOST_REFUSED_NS
        elif self.overloaded and now_ns >= self._overloaded_until_ns:
            needed_ns = min(plan.max_pulse_ns, plan.max_duty * DUTY_WINDOW_NS / 2)
            if self._allowed_ns(now_ns) >= needed_ns:
                self.overloaded = False
                refusals.clear()

    def _allowed_ns(self, now_ns: int) -> int:
        while self._history and self._history[0].end_ns <= now_ns - DUTY_WINDOW_NS:
            self._used_ns -= self._history.popleft().length_ns
        return round(self._plan.max_duty * DUTY_WINDOW_NS) - self._used_ns

    def _open(self, now_ns: int) -> None:
        plan, allowed_ns = self._plan, self._allowed_ns(now_ns)
        self._limit = "pulse_limit" if allowed_ns >= plan.max_pulse_ns else "duty_limit"
        if allowed_ns >= plan.min_pulse_ns:
            self.is_open = True
            self.pulses += 1
            self._opened_ns = now_ns
            self._limit_ns = now_ns + min(allowed_ns, plan.max_pulse_ns)
