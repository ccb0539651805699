"""Checking the trainer's store against two sources that do not pass through the spool or broker.

The boards' standard output says what they decided, and the simulated world how far each belt moved.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import func, select

from beltgrade_edge.hardware import SECOND
from beltgrade_hil.fleet.belts import FleetBelt
from beltgrade_hil.fleet.lost_records import records_missing, verdicts_counted
from beltgrade_hil.rig.results import Check, at_least, at_most, equal
from beltgrade_hil.rig.scoring import Span, length, overlap, union
from beltgrade_protocol.verdict import REMAINDER
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import HOUR_S, runs, stretches, tallies
from beltgrade_trainer.store.totals import OUTCOMES, added

SLACK_S = 0.25  # the trainer sets a board's times by messages that take a moment to arrive
IDLE_S = 2.0
ROUNDING_MM = 0.5  # places are stored to the nearest mm

_LENGTHS = [f"{name}_mm" for name in OUTCOMES]


class PrintedVerdict(NamedTuple):
    start: int  # which start of the board
    from_mm: float
    to_mm: float
    time_s: float  # of its middle
    counts: bool  # a remainder adds only to the lengths


class StoredRun(NamedTuple):
    start_s: float
    end_s: float
    verdicts: int
    length_mm: float
    first_mm: float
    last_mm: float
    starts_sum_mm: float


class StoreCheck:
    """For belts of one lane. In a long run, call `update` now and then."""

    def __init__(self, store: Store, belts: Sequence[FleetBelt]) -> None:
        self._store, self._belts = store, belts
        self.printed: dict[str, list[PrintedVerdict]] = defaultdict(list)
        self._ready_s: dict[str, Span] = {}  # when each board first and last said so

    def update(self) -> None:
        for belt in self._belts:
            for _, start, line in belt.take_lines():
                at_s = line.get("time_ns", 0) / SECOND
                if line["type"] == "verdict":
                    counts = line["reason"] != REMAINDER
                    verdict = PrintedVerdict(start, line["start_mm"], line["end_mm"], at_s, counts)
                    self.printed[belt.name].append(verdict)
                elif line["type"] == "health" and line["ready"]:
                    first_s, _ = self._ready_s.get(belt.name, (at_s, at_s))
                    self._ready_s[belt.name] = Span(first_s, at_s)

    def balance(self, unclean_stops: Mapping[str, int]) -> Iterator[Check]:
        """Once the boards have stopped, and the trainer has all that they sent."""
        self.update()
        store, belts = self._store, self._belts
        yield at_most("spooled records missing", records_missing(store, belts), 0, "records")
        left = [path for belt in belts for path in (belt.link_folder / "spool").iterdir()]
        yield at_most("files left in the spools", len(left), 0, "files")
        yield at_least("verdicts printed", sum(map(len, self.printed.values())), 1, "verdicts")
        yield at_least("verdicts stored", stored := verdicts_counted(store), 1, "verdicts")
        hourly = select(func.sum(added(tallies.c, OUTCOMES))).where(tallies.c.span_s == HOUR_S)
        with store.read() as db:
            yield equal("verdicts in the hourly totals", db.scalar(hourly), stored)

        faults: Counter[str] = Counter()
        losses_s: list[float] = []
        idle_s = 0.0
        for belt in belts:
            own, stops = self._runs(belt.name), self._gaps(belt.name, "unclean_stop")
            faults["stops"] += max(0, len(stops) - unclean_stops.get(belt.name, 0))
            if own and self.printed[belt.name]:
                per_s = self._each_frame(belt) * belt.config.camera.fps
                losses_s += [lost / per_s for lost in self._compare_runs(belt, own, stops, faults)]
                self._compare_lengths(belt, faults)
                ready = self._ready_s[belt.name]
                idle_s = max(idle_s, own[0].start_s - ready.start, ready.end - own[-1].end_s)
            else:
                faults["unexplained"] += len(self.printed[belt.name])
        yield at_most("most that one kill lost", max(losses_s, default=0), 1, "s", timed=True)
        name = "longest time ready before the first verdict, or after the last"
        yield at_most(name, idle_s, IDLE_S, "s", timed=True)
        for key, name, unit in (
            ("twice", "verdicts stored twice", "verdicts"),
            ("unexplained", "verdicts lost outside the gap of an unclean stop", "verdicts"),
            ("places", "runs whose verdicts are not at the places printed", "runs"),
            ("stops", "unclean stops that no fault explains", "stops"),
            ("totals_mm", "difference between belt printed and belt in the totals", "mm"),
            ("hidden_mm", "belt with no verdict and no gap", "mm"),
            ("moved_mm", "difference between belt that moved and belt accounted for", "mm"),
        ):
            yield at_most(name, faults[key], 0, unit)

    def _each_frame(self, belt: FleetBelt) -> float:
        """Verdicts for a frame's length of belt. Single objects make many."""
        if not belt.belt.spec.scattered:
            return 1
        printed = self.printed[belt.name]
        return len(printed) * belt.belt.spec.frame_mm / sum(v.to_mm - v.from_mm for v in printed)

    def _compare_runs(
        self, belt: FleetBelt, own: list[StoredRun], stops: list[Span], faults: Counter[str]
    ) -> list[int]:
        """Each run against what was printed for its belt. Returns the size of each loss."""
        by_start: dict[int, list[PrintedVerdict]] = defaultdict(list)
        for verdict in self.printed[belt.name]:
            by_start[verdict.start].append(verdict)
        lost = {start: set(verdicts) for start, verdicts in by_start.items()}
        missing, usual_mm = [], belt.belt.spec.frame_mm / self._each_frame(belt)
        for run in own:
            # Each start of a board has its own odometer.
            start = min(by_start, key=lambda start: _apart_s(by_start[start], run))
            printed = [
                one
                for one in by_start[start]
                if run.first_mm - ROUNDING_MM <= one.from_mm
                and one.to_mm <= run.last_mm + ROUNDING_MM
                if one in lost[start]
            ]
            # A sliver within the rounding of the run's end may be the next run's, which must then
            # count it.
            excess_mm = sum(round(one.from_mm) for one in printed) - run.starts_sum_mm
            while excess_mm > 0 and printed and printed[-1].from_mm >= run.last_mm - ROUNDING_MM:
                excess_mm -= round(printed.pop().from_mm)
            lost[start].difference_update(printed)
            # A killed board may have handed on its last verdicts without having printed them.
            printed_to_mm = max(run.first_mm, by_start[start][-1].to_mm)
            was_killed = any(
                stop.start <= run.end_s + IDLE_S and stop.end >= run.end_s for stop in stops
            )
            unprinted_mm = max(0, run.last_mm - printed_to_mm) * was_killed
            missing.append(_compare_run(run, printed, unprinted_mm, usual_mm, faults))
        for verdicts in lost.values():
            faults["unexplained"] += sum(
                not any(a <= one.time_s <= b for a, b in stops) for one in verdicts
            )
        return [*missing, *map(len, lost.values())]

    def _compare_lengths(self, belt: FleetBelt, faults: Counter[str]) -> None:
        """All belt has a printed verdict, or went by during a gap that reports show."""
        printed, frame_mm = self.printed[belt.name], belt.belt.spec.frame_mm

        def at_mm(time_s: float) -> float:
            return belt.world.timeline.odometer_mm(round(time_s * SECOND))

        def place(verdict: PrintedVerdict) -> Span:
            middle_mm, half_mm = at_mm(verdict.time_s), (verdict.to_mm - verdict.from_mm) / 2
            return Span(middle_mm - half_mm, middle_mm + half_mm)

        printed_mm = sum(verdict.to_mm - verdict.from_mm for verdict in printed)
        holes = union(
            Span(place(before).end, place(after).start)
            for before, after in pairwise(printed)
            if before.start != after.start or abs(before.to_mm - after.from_mm) > 0.5
        )
        gaps = union(Span(*map(at_mm, gap)) for gap in self._gaps(belt.name))
        faults["hidden_mm"] += round(length(holes) - length(overlap(holes, gaps)))
        # The ends of each unbroken series of verdicts are known to about a frame.
        moved_mm = place(printed[-1]).end - place(printed[0]).start
        slack_mm = len(belt.started_ns) * frame_mm
        faults["moved_mm"] += max(0, round(abs(moved_mm - printed_mm - length(holes)) - slack_mm))

    def _runs(self, name: str) -> list[StoredRun]:
        query = select(
            runs.c.start_s, runs.c.end_s, added(runs.c, OUTCOMES), added(runs.c, _LENGTHS)
        ).add_columns(*runs.c["first_mm", "last_mm", "starts_sum_mm"])
        with self._store.read() as db:
            rows = db.execute(query.where(runs.c.board == name).order_by(runs.c.end_s))
            return [StoredRun(_monotonic(a), _monotonic(b), *rest) for a, b, *rest in rows]

    def _gaps(self, name: str, reason: str = "") -> list[Span]:
        own = (stretches.c.board == name, stretches.c.run_id.is_(None))
        with self._store.read() as db:
            gaps = db.execute(select(stretches).where(*own, stretches.c.reason.contains(reason)))
            return [
                Span(_monotonic(g.start_s) - SLACK_S, _monotonic(g.end_s) + SLACK_S) for g in gaps
            ]


def _apart_s(printed: list[PrintedVerdict], run: StoredRun) -> float:
    middle_s = (run.start_s + run.end_s) / 2
    return max(printed[0].time_s - middle_s, middle_s - printed[-1].time_s)


def _compare_run(
    run: StoredRun,
    printed: list[PrintedVerdict],
    unprinted_mm: float,
    usual_mm: float,
    faults: Counter[str],
) -> int:
    """Returns how many verdicts the run lacks. Places are stored to the nearest mm."""
    has_unprinted = unprinted_mm > 1
    extra = run.verdicts - sum(one.counts for one in printed)
    # A change of action may cut a frame's verdict in two. The length and places are exact anyway.
    most = 2 * math.ceil(unprinted_mm / usual_mm) * has_unprinted
    faults["twice"] += max(0, extra - most)
    faults["unexplained"] += max(0, -extra)
    printed_mm = sum(one.to_mm - one.from_mm for one in printed) + unprinted_mm * has_unprinted
    rounding_mm = 1 + 0.01 * math.sqrt(len(printed))
    faults["totals_mm"] += max(0, math.ceil(abs(run.length_mm - printed_mm) - rounding_mm))
    # A repeat and a loss of one size leave the count and the length as they were, but not this.
    rest_mm = run.starts_sum_mm - sum(round(one.from_mm) for one in printed)
    # Unprinted verdicts start in the unprinted belt. Those that are remainders are in no count.
    placed = any(
        count * (run.last_mm - unprinted_mm - 1) <= rest_mm <= count * (run.last_mm + 1)
        for count in range(extra, most + 1)
    )
    faults["places"] += 0 <= extra <= most and not placed
    return max(0, -extra)


def _monotonic(unix_s: float) -> float:
    """On the clock that this machine's boards share with the rig."""
    return unix_s - time.time() + time.monotonic()
