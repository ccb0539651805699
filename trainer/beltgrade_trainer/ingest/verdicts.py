"""Rolling verdict batches up into runs, lots, minutes, hours and uninspected stretches."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, Table, bindparam, func

from beltgrade_protocol.intervals import merge
from beltgrade_protocol.records import VerdictRecord
from beltgrade_trainer.ingest import suppressions
from beltgrade_trainer.ingest.clock_sync import Epoch
from beltgrade_trainer.ingest.stale_settings import with_confirmed_settings
from beltgrade_trainer.store.database import larger, smaller, upsert
from beltgrade_trainer.store.measurements import Entry, Period, add_entries, entries_of
from beltgrade_trainer.store.schema import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    RECENT_S,
    lots,
    reject_reasons,
    runs,
    stretches,
    tallies,
)
from beltgrade_trainer.store.totals import REJECTS, TOTALS, USUAL_REJECT_REASON, counted, totals_of

TOUCHING_MM = 0.5
TOUCHING_S = 2.0  # generous, as an epoch may be corrected between two batches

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


class _Piece(NamedTuple):
    reason: str
    start_mm: float
    length_mm: float
    start_s: float
    end_s: float
    passed_mm: float


class Rollup:
    """Adds the batches of one transaction. Call `flush` before it commits."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        self._tallies: dict[Period, dict[str, float]] = {}
        self._measured: dict[Period, list[Entry]] = defaultdict(list)

    def add(self, batches: Sequence[VerdictRecord], epoch: Epoch) -> None:
        """Take new batches of one boot, in any order."""
        by_run: dict[int, list[VerdictRecord]] = defaultdict(list)
        for whole in batches:
            for batch in with_confirmed_settings(self._db, whole, epoch.epoch_s):
                by_run[batch.run].append(batch)
        for members in by_run.values():
            totals = [totals_of(batch.outcomes) for batch in members]
            run_id = self._extend_run(members, totals, epoch)
            for batch, own in zip(members, totals, strict=True):
                self._tally(batch, own, run_id, epoch.epoch_s)
            suppressions.add(self._db, members, run_id, epoch.epoch_s)
            if any(batch.uninspected for batch in members):
                self._extend_stretches(members, run_id, epoch.epoch_s)

    def flush(self) -> None:
        self._rows[tallies] = [key._asdict() | sums for key, sums in self._tallies.items()]
        for table, rows in self._rows.items():
            if rows:
                self._db.execute(_addition(self._db.dialect.name, table), rows)
        add_entries(self._db, self._measured)

    def _extend_run(
        self, batches: list[VerdictRecord], totals: list[dict[str, float]], epoch: Epoch
    ) -> int:
        first, settings = batches[0], batches[0].settings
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
            "counts_unfamiliar": any("unfamiliar" in o.model_fields_set for o in first.outcomes),
            **_places(batches),
        }
        sums = {name: sum(own[name] for own in totals) for name in TOTALS}
        run_id: int = self._db.execute(
            _addition(self._db.dialect.name, runs), row | sums
        ).scalar_one()
        lot = {name: row[name] for name in ("board", "lot", "start_s", "end_s")}
        self._rows[lots].append(lot | {"source": "verdicts", "run_id": run_id})
        return run_id

    def _tally(
        self, batch: VerdictRecord, totals: dict[str, float], run_id: int, epoch_s: float
    ) -> None:
        middle_s = epoch_s + (batch.start_s + batch.at_s) / 2
        unusual = [
            {"reason": outcome.reason, "rejects": counted(outcome), "length_mm": outcome.length_mm}
            for outcome in batch.outcomes
            if outcome.reason not in (None, USUAL_REJECT_REASON)
            and any(total.includes(outcome) for total in REJECTS.values())
        ]
        periods = [
            Period(span_s, batch.board, int(middle_s // span_s) * span_s, run_id)
            for span_s in (RECENT_S, MINUTE_S, HOUR_S, DAY_S)
        ]
        if measured := entries_of(batch.outcomes):
            for key in periods:
                self._measured[key] += measured
        for key in periods[:-1]:
            sums = self._tallies.setdefault(key, defaultdict(int))
            for name, amount in totals.items():
                sums[name] += amount
            sums["latency_max_ms"] = max(sums["latency_max_ms"], batch.latency_p99_ms or 0)
            self._rows[reject_reasons] += [key._asdict() | row for row in unusual]

    def _extend_stretches(self, batches: list[VerdictRecord], run_id: int, epoch_s: float) -> None:
        new = [one for batch in batches for one in _stretches_of(batch, epoch_s)]
        run = {"board": batches[0].board, "run_id": run_id}
        window = {
            "low_s": min(one.start_s for one in new) - TOUCHING_S,
            "high_s": max(one.end_s for one in new) + TOUCHING_S,
        }
        old = [_Piece(*row) for row in self._db.execute(_TAKE_OUT_STRETCHES, run | window)]
        run["lot"] = batches[0].settings.lot or ""
        self._db.execute(stretches.insert(), [run | one._asdict() for one in _join(old + new)])


def _places(batches: Sequence[VerdictRecord]) -> dict[str, float | None]:
    starts_mm, ends_mm = [], []
    for each in (batch.verdicts for batch in batches if batch.verdicts.start_mm):
        starts_mm += [each.origin_mm + start_mm for start_mm in each.start_mm]
        ends_mm.append(each.origin_mm + max(map(operator.add, each.start_mm, each.length_mm)))
    return {
        "first_mm": min(starts_mm, default=None),
        "last_mm": max(ends_mm, default=None),
        "starts_sum_mm": sum(starts_mm),
    }


def _stretches_of(batch: VerdictRecord, epoch_s: float) -> Iterator[_Piece]:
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
        yield _Piece(one.reason, one.start_mm, length_mm, start_s, end_s, passed_mm)


def _join(pieces: list[_Piece]) -> Iterator[_Piece]:
    """Make one of pieces that follow each other, or lie side by side in different lanes."""
    for reason in sorted({piece.reason for piece in pieces}):
        alike = (piece for piece in pieces if piece.reason == reason)
        for start_mm, end_mm, group in merge(
            alike, lambda piece: (piece.start_mm, piece.start_mm + piece.length_mm), TOUCHING_MM
        ):
            passed_mm = sum(piece.passed_mm for piece in group)
            yield _Piece(
                reason,
                start_mm,
                end_mm - start_mm,
                min(piece.start_s for piece in group),
                max(piece.end_s for piece in group),
                min(end_mm - start_mm, passed_mm),  # lanes side by side cover the same belt
            )


@cache  # building a statement costs more than running it
def _addition(dialect: str, table: Table) -> Executable:
    """Insert a row, or add its amounts and times to the row that has its key."""
    insert = upsert(dialect, table)
    keys = {runs: ["board", "boot", "number"], lots: ["run_id"]}
    key = keys.get(table) or [column.name for column in table.primary_key]
    combine: dict[str, Any] = dict.fromkeys(
        (*TOTALS, "rejects", "length_mm", "starts_sum_mm"), operator.add
    )
    combine |= {"start_s": smaller, "end_s": larger, "latency_max_ms": larger}
    combine["first_mm"] = lambda old, new: func.coalesce(smaller(old, new), old)
    combine["last_mm"] = lambda old, new: func.coalesce(larger(old, new), old)
    grown = {
        name: function(table.c[name], insert.excluded[name])
        for name, function in combine.items()
        if name in table.c and name not in key
    }
    statement = insert.on_conflict_do_update(index_elements=key, set_=grown)
    return statement.returning(runs.c.id) if table is runs else statement.inline()
