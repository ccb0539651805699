"""Rolling verdict batches up into runs, minutes, hours and uninspected stretches."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, bindparam

from beltgrade_protocol.intervals import merge
from beltgrade_protocol.records import VerdictRecord
from beltgrade_protocol.verdict import Outcome
from beltgrade_trainer.ingest import suppressions
from beltgrade_trainer.ingest.clock_sync import Epoch
from beltgrade_trainer.store.database import larger, smaller, upsert
from beltgrade_trainer.store.schema import (
    HOUR_S,
    MINUTE_S,
    RECENT_S,
    TOTALS,
    runs,
    stretches,
    tallies,
)

TOUCHING_MM = 0.5
TOUCHING_S = 2.0  # generous, as an epoch may be corrected between two batches

_ACTIONS = {"passed": "passed", "fired": "ejected", "suppressed": "suppressed"}
_TAKE_OUT_STRETCHES = (
    stretches.delete()
    .where(
        stretches.c.board == bindparam("board"),
        stretches.c.run_id == bindparam("run_id"),
        stretches.c.start_mm.is_not(None),
        stretches.c.end_s >= bindparam("low_s"),
        stretches.c.start_s <= bindparam("high_s"),
    )
    .returning(*stretches.c["reason", "start_mm", "length_mm", "start_s", "end_s", "passed_mm"])
)


class _Stretch(NamedTuple):
    reason: str
    start_mm: float
    length_mm: float
    start_s: float
    end_s: float
    passed_mm: float | None  # None only in an older store


class Rollup:
    """Adds the batches of one transaction. Call `flush` before it commits."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._add_run, self._add_tally = _additions(db.dialect.name)
        self._tallies: dict[tuple[int, str, int, int], dict[str, float]] = {}

    def add(self, batches: Sequence[VerdictRecord], epoch: Epoch) -> None:
        """Take new batches of one boot, in any order."""
        by_run: dict[int, list[VerdictRecord]] = defaultdict(list)
        for batch in batches:
            by_run[batch.run].append(batch)
        for members in by_run.values():
            run_id = self._extend_run(members, epoch)
            for batch in members:
                self._tally(batch, run_id, epoch.epoch_s)
            suppressions.add(self._db, members, run_id, epoch.epoch_s)
            if any(batch.uninspected for batch in members):
                self._extend_stretches(members, run_id, epoch.epoch_s)

    def flush(self) -> None:
        key = ("span_s", "board", "start_s", "run_id")
        rows = [dict(zip(key, at, strict=True)) | sums for at, sums in self._tallies.items()]
        if rows:
            self._db.execute(self._add_tally, rows)

    def _extend_run(self, batches: list[VerdictRecord], epoch: Epoch) -> int:
        first, settings = batches[0], batches[0].settings
        totals: dict[str, float] = dict.fromkeys(TOTALS, 0)
        for batch in batches:
            _count(totals, batch.outcomes)
        row = {
            "board": first.board,
            "boot": first.boot,
            "number": first.run,
            "start_s": epoch.epoch_s + min(batch.start_s for batch in batches),
            "end_s": epoch.epoch_s + max(batch.at_s for batch in batches),
            "time_estimated": not epoch.measured,
            "recipe": settings.recipe,
            "lot": settings.lot or "",
            "model": settings.model,
            "sensitivity": settings.sensitivity,
            "reject_classes": settings.reject_classes,
            "armed": settings.armed,
        }
        return int(self._db.execute(self._add_run, row | totals).scalar_one())

    def _tally(self, batch: VerdictRecord, run_id: int, epoch_s: float) -> None:
        middle_s = epoch_s + (batch.start_s + batch.at_s) / 2
        for span_s in (RECENT_S, MINUTE_S, HOUR_S):
            key = (span_s, batch.board, int(middle_s // span_s) * span_s, run_id)
            sums = self._tallies.setdefault(key, dict.fromkeys((*TOTALS, "latency_max_ms"), 0))
            _count(sums, batch.outcomes)
            sums["latency_max_ms"] = max(sums["latency_max_ms"], batch.latency_p99_ms or 0)

    def _extend_stretches(self, batches: list[VerdictRecord], run_id: int, epoch_s: float) -> None:
        new = [one for batch in batches for one in _stretches_of(batch, epoch_s)]
        run = {"board": batches[0].board, "run_id": run_id}
        window = {
            "low_s": min(one.start_s for one in new) - TOUCHING_S,
            "high_s": max(one.end_s for one in new) + TOUCHING_S,
        }
        old = [_Stretch(*row) for row in self._db.execute(_TAKE_OUT_STRETCHES, run | window)]
        run["lot"] = batches[0].settings.lot or ""
        self._db.execute(stretches.insert(), [run | one._asdict() for one in _join(old + new)])


def _stretches_of(batch: VerdictRecord, epoch_s: float) -> Iterator[_Stretch]:
    """A stretch does not say whether it was ejected, but the batch's outcomes do, by reason."""
    all_mm: dict[str | None, float] = defaultdict(float)
    ejected_mm: dict[str | None, float] = defaultdict(float)
    for outcome in batch.outcomes:
        all_mm[outcome.reason] += outcome.length_mm
        ejected_mm[outcome.reason] += outcome.length_mm * (outcome.action == "fired")
    for one in batch.uninspected:
        length_mm = one.end_mm - one.start_mm
        passed_mm = length_mm * (1 - ejected_mm[one.reason] / (all_mm[one.reason] or 1))
        start_s, end_s = epoch_s + one.start_s, epoch_s + one.end_s
        yield _Stretch(one.reason, one.start_mm, length_mm, start_s, end_s, passed_mm)


def _count(totals: dict[str, float], outcomes: list[Outcome]) -> None:
    for outcome in outcomes:
        name = _ACTIONS[outcome.action] if outcome.judgement == "graded" else outcome.judgement
        totals[name] += outcome.count
        totals[f"{name}_mm"] += outcome.length_mm


def _join(pieces: list[_Stretch]) -> Iterator[_Stretch]:
    """Make one of pieces that follow each other, or lie side by side in different lanes."""
    for reason in sorted({piece.reason for piece in pieces}):
        alike = (piece for piece in pieces if piece.reason == reason)
        for start_mm, end_mm, group in merge(
            alike, lambda piece: (piece.start_mm, piece.start_mm + piece.length_mm), TOUCHING_MM
        ):
            passed_mm = sum(p.length_mm if p.passed_mm is None else p.passed_mm for p in group)
            yield _Stretch(
                reason,
                start_mm,
                end_mm - start_mm,
                min(piece.start_s for piece in group),
                max(piece.end_s for piece in group),
                min(end_mm - start_mm, passed_mm),  # lanes side by side cover the same belt
            )


@cache
def _additions(dialect: str) -> tuple[Executable, Executable]:
    """Building a statement costs more than running it, so these are built once."""
    run, tally = upsert(dialect, runs), upsert(dialect, tallies)
    grow_run: dict[str, Any] = {name: runs.c[name] + run.excluded[name] for name in TOTALS}
    grow_run["start_s"] = smaller(runs.c.start_s, run.excluded.start_s)
    grow_run["end_s"] = larger(runs.c.end_s, run.excluded.end_s)
    grow_tally: dict[str, Any] = {name: tallies.c[name] + tally.excluded[name] for name in TOTALS}
    grow_tally["latency_max_ms"] = larger(tallies.c.latency_max_ms, tally.excluded.latency_max_ms)
    return (
        run.on_conflict_do_update(
            index_elements=["board", "boot", "number"], set_=grow_run
        ).returning(runs.c.id),
        tally.on_conflict_do_update(index_elements=tallies.primary_key, set_=grow_tally),
    )
