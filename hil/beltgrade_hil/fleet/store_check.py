"""Checking the trainer's store against two sources that do not pass through the spool or broker.

The boards' standard output says what they decided, and the simulated world how far each belt moved.
"""

import math
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import func, select

from beltgrade_edge.hardware import SECOND
from beltgrade_hil.fleet.belts import FleetBelt
from beltgrade_hil.fleet.lost_records import records_missing, verdicts_counted
from beltgrade_hil.rig.results import Check, at_least, at_most, equal
from beltgrade_hil.rig.scoring import Span, length, overlap, union
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import HOUR_S, runs, stretches, tallies
from beltgrade_trainer.store.totals import OUTCOMES, added

SLACK_S = 0.25  # the trainer sets a board's times by messages that take a moment to arrive
IDLE_S = 2.0

_LENGTHS = [f"{name}_mm" for name in OUTCOMES]


class PrintedVerdict(NamedTuple):
    start: int  # which start of the board
    from_mm: float
    to_mm: float
    time_s: float  # of its middle


class StoredRun(NamedTuple):
    start_s: float
    end_s: float
    verdicts: int
    length_mm: float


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
                    verdict = PrintedVerdict(start, line["start_mm"], line["end_mm"], at_s)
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
                lost, unmatched = self._compare_counts(belt, own, stops, faults)
                losses_s += [count / belt.config.camera.fps for count in lost]
                self._compare_lengths(belt, own, unmatched, faults)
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
            ("stops", "unclean stops that no fault explains", "stops"),
            ("totals_mm", "difference between belt printed and belt in the totals", "mm"),
            ("hidden_mm", "belt with no verdict and no gap", "mm"),
            ("moved_mm", "difference between belt that moved and belt accounted for", "mm"),
        ):
            yield at_most(name, faults[key], 0, unit)

    def _compare_counts(
        self, belt: FleetBelt, own: list[StoredRun], stops: list[Span], faults: Counter[str]
    ) -> tuple[list[int], int]:
        """Returns the size of each loss, and how many verdicts may be on one side only."""
        printed, fps = self.printed[belt.name], belt.config.camera.fps
        # A killed board may have handed on its last verdicts without having printed them.
        unprinted = [
            (last.time_s, max(0, math.floor((stop.start + SLACK_S - last.time_s) * fps)))
            for last, following in pairwise(printed)
            if last.start != following.start
            for stop in stops
            if stop.start < following.time_s and stop.end > last.time_s
        ]
        ends = [bisect_right(printed, run.end_s, key=attrgetter("time_s")) for run in own[:-1]]
        edges, total = [0, *ends, len(printed)], len(printed) - sum(run.verdicts for run in own)
        # The edge between two runs is known only by its time, but the sum over them is exact.
        checked = [(printed, total, 0)] + [
            (printed[first:last], last - first - run.verdicts, math.ceil(SLACK_S * fps))
            for run, (first, last) in zip(own, pairwise(edges), strict=True)
        ]
        twice, unexplained = [], []
        for verdicts, lost, slack in checked:
            from_s, to_s = (verdicts[0].time_s, verdicts[-1].time_s) if verdicts else (0, 0)
            allowed = sum(n for at_s, n in unprinted if from_s - IDLE_S <= at_s <= to_s)
            in_gaps = sum(any(a <= v.time_s <= b for a, b in stops) for v in verdicts if lost > 0)
            twice.append(max(0, -lost - allowed - slack))
            unexplained.append(max(0, lost - in_gaps - slack))
        faults["twice"] += max(twice[0], sum(twice[1:]))
        faults["unexplained"] += max(unexplained[0], sum(unexplained[1:]))
        losses = [lost for _, lost, _ in checked[1:] if lost > 0]
        return losses, abs(total) + 2 * sum(count for _, count in unprinted)

    def _compare_lengths(
        self, belt: FleetBelt, own: list[StoredRun], unmatched: int, faults: Counter[str]
    ) -> None:
        """All belt has a stored verdict, or went by during a gap that reports show."""
        printed, frame_mm = self.printed[belt.name], belt.belt.spec.frame_mm

        def at_mm(time_s: float) -> float:
            return belt.world.timeline.odometer_mm(round(time_s * SECOND))

        def place(verdict: PrintedVerdict) -> Span:
            middle_mm, half_mm = at_mm(verdict.time_s), (verdict.to_mm - verdict.from_mm) / 2
            return Span(middle_mm - half_mm, middle_mm + half_mm)

        printed_mm = sum(verdict.to_mm - verdict.from_mm for verdict in printed)
        stored_mm = sum(run.length_mm for run in own)
        rounding_mm = 1 + 0.01 * math.sqrt(len(printed))
        difference_mm = abs(printed_mm - stored_mm) - unmatched * frame_mm - rounding_mm
        faults["totals_mm"] += max(0, math.ceil(difference_mm))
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
        )
        with self._store.read() as db:
            rows = db.execute(query.where(runs.c.board == name).order_by(runs.c.end_s))
            return [StoredRun(_monotonic(a), _monotonic(b), n, mm) for a, b, n, mm in rows]

    def _gaps(self, name: str, reason: str = "") -> list[Span]:
        own = (stretches.c.board == name, stretches.c.run_id.is_(None))
        with self._store.read() as db:
            gaps = db.execute(select(stretches).where(*own, stretches.c.reason.contains(reason)))
            return [
                Span(_monotonic(g.start_s) - SLACK_S, _monotonic(g.end_s) + SLACK_S) for g in gaps
            ]


def _monotonic(unix_s: float) -> float:
    """On the clock that this machine's boards share with the rig."""
    return unix_s - time.time() + time.monotonic()
