"""Checking the trainer's store against what the boards had to say.

Two witnesses stand apart from the spool, the broker and the store: the boards' standard output says
what they decided, and the simulated world says how far each belt moved.
"""

import time
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from sqlalchemy import select

from beltgrade_edge.hardware import SECOND
from beltgrade_hil.fleet.belts import FleetBelt
from beltgrade_hil.fleet.lost_records import records_missing, verdicts_counted
from beltgrade_hil.rig.outcome import Check, at_least, at_most, equal
from beltgrade_hil.rig.scoring import Span, length, overlap, union
from beltgrade_protocol.records import VerdictRecord
from beltgrade_trainer.store.database import Store
from beltgrade_trainer.store.schema import OUTCOMES, records, runs, stretches

GAP_SLACK_S = 0.25  # the trainer dates a board's clock by messages that take a moment to arrive
IDLE_S = 2.0


class Piece(NamedTuple):
    """The belt of one verdict, in whole millimetres."""

    start: int  # which start of the board
    from_mm: int
    to_mm: int


class Batch(NamedTuple):
    start: int
    from_mm: int
    to_mm: int
    start_s: float
    end_s: float


class StoreCheck:
    """For belts of one lane. Call `update` more often than the trainer prunes its records."""

    def __init__(self, store: Store, belts: Sequence[FleetBelt]) -> None:
        self._store = store
        self._belts = {belt.name: belt for belt in belts}
        self.said: dict[str, list[tuple[Piece, float]]] = defaultdict(list)
        self.stored: dict[str, Counter[Piece]] = defaultdict(Counter)
        self.batches: dict[str, list[Batch]] = defaultdict(list)
        self._ready_s: dict[str, Span] = {}  # when each board first and last said so
        self._stored_mm = 0.0
        self._read: set[tuple[object, ...]] = set()

    def update(self) -> None:
        for name, belt in self._belts.items():
            for _, start, line in belt.take_lines():
                if line["type"] == "verdict":
                    piece = Piece(start, round(line["start_mm"]), round(line["end_mm"]))
                    self.said[name].append((piece, line["time_ns"] / SECOND))
                elif line["type"] == "health" and line["ready"]:
                    now_s = line["time_ns"] / SECOND
                    first_s, _ = self._ready_s.get(name, (now_s, now_s))
                    self._ready_s[name] = Span(first_s, now_s)
        # With `stored_s`, a record that is pruned and then stored again counts twice.
        kept = select(*records.c["payload", "board", "boot", "seq", "stored_s"])
        with self._store.read() as db:
            rows = db.execute(kept.where(records.c.kind == VerdictRecord.kind)).all()
        for row in rows:
            if row[1:] not in self._read:
                self._enter(VerdictRecord.decode(zlib.decompress(row.payload), row.board))
        self._read = {row[1:] for row in rows}

    def _enter(self, record: VerdictRecord) -> None:
        start = bisect_right(self._belts[record.board].started_ns, record.at_s * SECOND) - 1
        columns, origin_mm = record.verdicts, round(record.verdicts.origin_mm)
        pieces = [
            Piece(start, origin_mm + from_mm, origin_mm + from_mm + length_mm)
            for from_mm, length_mm in zip(columns.start_mm, columns.length_mm, strict=True)
        ]
        self.stored[record.board].update(pieces)
        self.batches[record.board].append(
            Batch(start, pieces[0].from_mm, pieces[-1].to_mm, record.start_s, record.at_s)
        )
        self._stored_mm += sum(outcome.length_mm for outcome in record.outcomes)

    def balance(self, unclean_stops: Mapping[str, int]) -> Iterator[Check]:
        """Once the boards have stopped, and the trainer has all that they sent."""
        self.update()
        belts = list(self._belts.values())
        yield at_most("spooled records missing", records_missing(self._store, belts), 0, "records")
        left = [path for belt in belts for path in (belt.link_folder / "spool").iterdir()]
        yield at_most("files left in the spools", len(left), 0, "files")
        yield from self._each_once()
        yield from self._losses(unclean_stops)
        yield from self._every_millimetre()

    def _each_once(self) -> Iterator[Check]:
        stored = sum(pieces.total() for pieces in self.stored.values())
        yield at_least("verdicts printed", sum(map(len, self.said.values())), 1, "verdicts")
        yield at_least("verdicts stored", stored, 1, "verdicts")
        repeats = 0
        for name, pieces in self.stored.items():
            # Two verdicts on slivers of belt can round to the same millimetres.
            said = Counter(piece for piece, _ in self.said[name])
            repeats += sum(max(0, count - max(said[piece], 1)) for piece, count in pieces.items())
        yield at_most("verdicts stored twice", repeats, 0, "verdicts")
        yield equal("verdicts in the totals", verdicts_counted(self._store), stored)
        with self._store.read() as db:
            lengths = select(*runs.c[tuple(f"{outcome}_mm" for outcome in OUTCOMES)])
            totals_mm = sum(map(sum, db.execute(lengths)))
        agree = abs(totals_mm - self._stored_mm) < 1
        yield Check(
            "belt in the totals", f"{totals_mm:,.0f} mm", f"{self._stored_mm:,.0f} mm", agree
        )

    def _losses(self, unclean_stops: Mapping[str, int]) -> Iterator[Check]:
        losses_s, unseen, false_stops = [], 0, 0
        for name, belt in self._belts.items():
            stops = self._gaps(name, "unclean_stop")
            false_stops += max(0, len(stops) - unclean_stops.get(name, 0))
            for first_s, last_s in self._never_stored(name):
                losses_s.append(last_s - first_s + 1 / belt.config.camera.fps)
                unseen += not any(gap.start <= first_s and last_s <= gap.end for gap in stops)
        yield at_most("most that one kill lost", max(losses_s, default=0), 1, "s", timed=True)
        name = f"losses, of {len(losses_s)}, not shown as the gap of an unclean stop"
        yield at_most(name, unseen, 0, "losses")
        yield at_most("unclean stops that no fault explains", false_stops, 0, "stops")

    def _never_stored(self, name: str) -> Iterator[Span]:
        """The times of the first and last verdict of each unbroken series."""
        stored = self.stored[name]
        for (_, found), series in groupby(self.said[name], lambda v: (v[0].start, v[0] in stored)):
            if not found:
                times_s = [time_s for _, time_s in series]
                yield Span(times_s[0], times_s[-1])

    def _every_millimetre(self) -> Iterator[Check]:
        """All belt has a stored verdict, or went by during a gap that reports show."""
        moved_mm = judged_mm = holes_mm = hidden_mm = idle_s = 0.0
        for name, belt in self._belts.items():
            batches, timeline = sorted(self.batches[name]), belt.world.timeline

            def on_belt(spans_s: Sequence[Span]) -> list[Span]:
                at_mm = timeline.odometer_mm  # noqa: B023 - used within this turn of the loop
                return union(Span(*(at_mm(round(s * SECOND)) for s in span)) for span in spans_s)

            holes = on_belt(
                [
                    Span(before.end_s, after.start_s)
                    for before, after in pairwise(batches)
                    if (before.start, before.to_mm) != (after.start, after.from_mm)
                ]
            )
            moved_mm += length(on_belt([Span(batches[0].start_s, batches[-1].end_s)]))
            judged_mm += sum(piece.to_mm - piece.from_mm for piece in self.stored[name].elements())
            holes_mm += length(holes)
            ready = self._ready_s[name]
            idle_s = max(idle_s, batches[0].start_s - ready.start, ready.end - batches[-1].end_s)
            hidden_mm += length(holes) - length(overlap(holes, on_belt(self._gaps(name))))
        yield at_most("belt with no verdict and no gap", round(hidden_mm), 0, "mm")
        name = "longest time ready before the first verdict, or after the last"
        yield at_most(name, idle_s, IDLE_S, "s", timed=True)
        # The ends of each unbroken series are dated to about a frame.
        series = sum(len(belt.started_ns) for belt in self._belts.values())
        slack_mm = series * max(belt.belt.spec.frame_mm for belt in self._belts.values())
        yield Check(
            "belt with a verdict, and in gaps",
            f"{judged_mm:,.0f} + {holes_mm:,.0f} mm",
            f"the {moved_mm:,.0f} mm that moved, within {slack_mm:.0f}",
            abs(moved_mm - judged_mm - holes_mm) <= slack_mm,
        )

    def _gaps(self, name: str, reason: str = "") -> list[Span]:
        """On the monotonic clock, which this machine's boards share with the rig."""
        own = (stretches.c.board == name, stretches.c.run_id.is_(None))
        with self._store.read() as db:
            gaps = db.execute(select(stretches).where(*own, stretches.c.reason.contains(reason)))
            epoch_s = time.time() - time.monotonic()
            return [
                Span(gap.start_s - epoch_s - GAP_SLACK_S, gap.end_s - epoch_s + GAP_SLACK_S)
                for gap in gaps
            ]
