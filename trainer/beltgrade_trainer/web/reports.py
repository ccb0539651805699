"""Lot and shift reports: what became of all the belt, under which settings, set by whom."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    and_,
    case,
    func,
    literal,
    or_,
    select,
    union_all,
)

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.store.database import larger, smaller
from beltgrade_trainer.store.schema import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    TOTALS,
    audit,
    bags,
    boards,
    models,
    runs,
    stretches,
    tallies,
)
from beltgrade_trainer.web.lab import BAGS, Bag
from beltgrade_trainer.web.shapes import Answer

MAX_SHIFT_S = 31 * DAY_S
LEAD_IN_S = MINUTE_S  # a change is logged a moment before the run that it starts
SILENT = "no_records_yet"
# Labelling changes no belt, and one session of it would bury the changes that did.
NOT_CHANGES = ("label", "undo label", "upload")


class Totals(Answer):
    """Counts of verdicts, and their lengths of belt summed over lanes."""

    passed: int = 0
    ejected: int = 0
    suppressed: int = Field(0, description="Rejects that were not ejected, so reached the product.")
    empty: int = 0
    uninspected: int = 0
    passed_mm: float = 0
    ejected_mm: float = 0
    suppressed_mm: float = 0
    empty_mm: float = 0
    uninspected_mm: float = 0


class BeltTotals(Totals):
    board: str


class Run(BeltTotals):
    """A time in which no setting changed."""

    start_s: float
    end_s: float
    time_estimated: bool = Field(description="The trainer never heard this boot live.")
    recipe: str | None
    lot: str
    model: str | None
    model_id: int | None
    sensitivity: float | None
    reject_classes: list[str]
    armed: bool


class Stretch(Answer):
    board: str
    lot: str
    start_s: float
    end_s: float
    length_mm: float | None = Field(description="Unknown for a gap in the records.")
    reason: str


class Reason(Answer):
    reason: str
    stretches: int
    duration_s: float


class Change(Answer):
    id: int
    at_s: float
    actor: str
    action: str
    board: str | None
    recipe: str | None
    detail: str


class Report(Answer):
    lot: str | None
    board: str | None
    start_s: float
    end_s: float
    made_s: float
    totals: Totals
    belts: list[BeltTotals]
    reasons: list[Reason] = Field(description="All the stretches, even where the list is cut.")
    runs: list[Run]
    stretches: list[Stretch]
    changes: list[Change]
    bags: list[Bag]
    complete: bool = Field(description="False if `limit` has cut one of the lists.")


@dataclass(frozen=True)
class _Scope:
    """What a report covers. `amounts` has a run_id and that run's totals within the scope."""

    lot: str | None
    board: str | None
    start_s: float
    end_s: float
    amounts: Select[*tuple[Any, ...]]

    def covers(self, columns: Any) -> list[ColumnElement[bool]]:
        """Conditions on the rows of runs, stretches or bags."""
        conditions = [columns.board == self.board] if self.board else []
        if self.lot is not None:
            return [*conditions, columns.lot == self.lot]
        return [*conditions, columns.end_s > self.start_s, columns.start_s < self.end_s]


def lot_report(db: Connection, lot: str, board: str | None, limit: int | None) -> Report:
    in_lot = [runs.c.lot == lot, *([runs.c.board == board] if board else [])]
    times = select(func.min(runs.c.start_s), func.max(runs.c.end_s)).where(*in_lot)
    start_s, end_s = db.execute(times).one()
    if start_s is None:
        raise NotFound(f"{board or 'the fleet'} has no records of lot {lot!r}")
    amounts = select(runs.c.id.label("run_id"), *runs.c[TOTALS]).where(*in_lot)
    return _report(db, _Scope(lot, board, start_s, end_s, amounts), limit)


def shift_report(
    db: Connection, start_s: float, end_s: float, board: str | None, limit: int | None
) -> Report:
    """The window is widened to whole minutes, or to hours once its minutes have been pruned."""
    if not 0 < end_s - start_s <= MAX_SHIFT_S:
        raise BeltgradeError("the end must come after the start, and within 31 days of it")
    names = [board] if board else db.scalars(select(boards.c.name)).all()
    start_s, end_s = _whole(db, names, start_s, math.floor), _whole(db, names, end_s, math.ceil)
    hours_from_s = min(end_s, math.ceil(start_s / HOUR_S) * HOUR_S)
    hours_to_s = max(hours_from_s, end_s // HOUR_S * HOUR_S)
    parts = [
        (MINUTE_S, start_s, hours_from_s),
        (HOUR_S, hours_from_s, hours_to_s),
        (MINUTE_S, hours_to_s, end_s),
    ]
    # A run that lies inside the window has its totals ready; only those across an edge are summed.
    within = and_(runs.c.start_s >= start_s, runs.c.end_s < end_s)
    touching = [runs.c.board.in_(names), runs.c.end_s >= start_s, runs.c.start_s < end_s]
    cut = select(*runs.c["id", "board", "start_s", "end_s"]).where(*touching, ~within).cte("cut")
    pieces = union_all(
        select(runs.c.id.label("run_id"), *runs.c[TOTALS]).where(*touching, within),
        *(
            select(tallies.c.run_id, *tallies.c[TOTALS])
            .join_from(
                cut, tallies, and_(tallies.c.board == cut.c.board, tallies.c.run_id == cut.c.id)
            )
            .where(
                tallies.c.span_s == span_s,
                tallies.c.start_s >= larger(cut.c.start_s - span_s, literal(from_s)),
                tallies.c.start_s <= smaller(cut.c.end_s, literal(to_s - span_s)),
            )
            for span_s, from_s, to_s in parts
            if from_s < to_s
        ),
    ).subquery()
    amounts = select(pieces.c.run_id, *_sums(pieces.c)).group_by(pieces.c.run_id)
    return _report(db, _Scope(None, board, start_s, end_s, amounts), limit)


def _whole(db: Connection, names: Sequence[str], at_s: float, to_integer: Any) -> int:
    hour_s = at_s // HOUR_S * HOUR_S
    in_hour = select(tallies.c.start_s).where(
        tallies.c.board.in_(names), tallies.c.start_s.between(hour_s, hour_s + HOUR_S - 1)
    )
    has_hour, has_minutes = (
        db.execute(in_hour.where(tallies.c.span_s == span_s).limit(1)).first() is not None
        for span_s in (HOUR_S, MINUTE_S)
    )
    step_s = HOUR_S if has_hour and not has_minutes else MINUTE_S
    return int(to_integer(at_s / step_s) * step_s)


def _report(db: Connection, scope: _Scope, limit: int | None) -> Report:
    amounts = scope.amounts.subquery()
    with_runs = amounts.join(runs, runs.c.id == amounts.c.run_id)
    by_belt = select(runs.c.board, *_sums(amounts.c)).select_from(with_runs).group_by(runs.c.board)
    belts = [BeltTotals.of(row) for row in db.execute(by_belt.order_by(runs.c.board))]
    model_id = select(func.max(models.c.id)).where(
        models.c.sha256 == runs.c.model, models.c.recipe == runs.c.recipe
    )
    settings = runs.c["recipe", "lot", "model", "sensitivity", "reject_classes", "armed"]
    each_run = (
        select(
            *runs.c["board", "time_estimated"],
            *settings,
            *_clipped(runs.c, scope),
            *amounts.c[TOTALS],
        )
        .add_columns(model_id.scalar_subquery().label("model_id"))
        .select_from(with_runs)
        .order_by(runs.c.start_s, runs.c.id)
    )
    each_bag = BAGS.where(*scope.covers(bags.c)).order_by(bags.c.start_s)
    fetch = None if limit is None else limit + 1
    silences = _silences(db, scope)
    lists: dict[str, list[Any]] = {
        "runs": [Run.of(row) for row in db.execute(each_run.limit(fetch))],
        "stretches": [*map(Stretch.of, db.execute(_stretches(scope).limit(fetch))), *silences],
        "changes": [Change.of(row) for row in db.execute(_changes(scope).limit(fetch))],
        "bags": [Bag.of(row) for row in db.execute(each_bag.limit(fetch))],
    }
    return Report(
        lot=scope.lot,
        board=scope.board,
        start_s=scope.start_s,
        end_s=scope.end_s,
        made_s=time.time(),
        totals=Totals(**{name: sum(getattr(belt, name) for belt in belts) for name in TOTALS}),
        belts=belts,
        reasons=_reasons(db, scope, silences),
        complete=limit is None or all(len(rows) <= limit for rows in lists.values()),
        **{name: rows[:limit] for name, rows in lists.items()},
    )


def _stretches(scope: _Scope) -> Select[*tuple[Any, ...]]:
    start, end = _clipped(stretches.c, scope)
    whole_s = stretches.c.end_s - stretches.c.start_s
    # Of a stretch across a shift's edge, the part inside, as if the belt kept one speed.
    share = case((whole_s > 0, (end - start) / whole_s), else_=1.0)
    length = (stretches.c.length_mm * share).label("length_mm")
    return (
        select(*stretches.c["board", "lot", "reason"], start, end, length)
        .where(*scope.covers(stretches.c))
        .order_by(stretches.c.start_s, stretches.c.id)
    )


def _silences(db: Connection, scope: _Scope) -> list[Stretch]:
    """A board that is offline has not yet said what happened since its last record."""
    last_s = select(func.max(runs.c.end_s)).where(runs.c.board == boards.c.name).scalar_subquery()
    query = select(boards.c.name, boards.c.lot, last_s).where(~boards.c.online, ~boards.c.retired)
    end_s = time.time() if scope.lot is not None else min(time.time(), scope.end_s)
    return [
        Stretch(
            board=board,
            lot=lot,
            start_s=max(since_s, scope.start_s),
            end_s=end_s,
            length_mm=None,
            reason=SILENT,
        )
        for board, lot, since_s in db.execute(query.order_by(boards.c.name))
        if scope.board in (None, board) and scope.lot in (None, lot)
        if since_s is not None and max(since_s, scope.start_s) < end_s
    ]


def _reasons(db: Connection, scope: _Scope, silences: Iterable[Stretch]) -> list[Reason]:
    start, end = _clipped(stretches.c, scope)
    query = select(stretches.c.reason, func.count(), func.sum(end - start))
    found = db.execute(query.where(*scope.covers(stretches.c)).group_by(stretches.c.reason))
    reasons = [
        Reason(reason=reason, stretches=n, duration_s=total_s) for reason, n, total_s in found
    ]
    if durations_s := [silence.end_s - silence.start_s for silence in silences]:
        reasons.append(
            Reason(reason=SILENT, stretches=len(durations_s), duration_s=sum(durations_s))
        )
    return sorted(reasons, key=lambda reason: -reason.duration_s)


def _changes(scope: _Scope) -> Select[*tuple[Any, ...]]:
    """What was done to these belts, or to the recipes that they ran, while they ran them."""
    margin_s = 0 if scope.lot is None else LEAD_IN_S
    covered = scope.covers(runs.c)
    to_recipe = and_(
        audit.c.board.is_(None), audit.c.recipe.in_(select(runs.c.recipe).where(*covered))
    )
    if scope.lot is not None:
        during = audit.c.at_s.between(runs.c.start_s - LEAD_IN_S, runs.c.end_s)
        to_belt: ColumnElement[bool] = audit.c.id.in_(
            select(audit.c.id)
            .join(runs, and_(runs.c.board == audit.c.board, during))
            .where(*covered)
        )
    else:
        to_belt = audit.c.board == scope.board if scope.board else audit.c.board.is_not(None)
    return (
        audit.select()
        .where(audit.c.at_s.between(scope.start_s - margin_s, scope.end_s))
        .where(or_(to_belt, to_recipe), audit.c.action.not_in(NOT_CHANGES))
        .order_by(audit.c.at_s, audit.c.id)
    )


def _sums(columns: Any) -> list[ColumnElement[Any]]:
    return [func.sum(columns[name]).label(name) for name in TOTALS]


def _clipped(columns: Any, scope: _Scope) -> tuple[ColumnElement[float], ColumnElement[float]]:
    if scope.lot is not None:
        return columns.start_s, columns.end_s
    return (
        larger(columns.start_s, literal(scope.start_s)).label("start_s"),
        smaller(columns.end_s, literal(scope.end_s)).label("end_s"),
    )
