"""Lot and shift reports: what became of all the belt, under which settings, set by whom."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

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
    true,
)

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.ingest.gaps import LOST, MISSING
from beltgrade_trainer.lab import BAGS, Bag
from beltgrade_trainer.reports.contents import (
    BeltTotals,
    Change,
    Reason,
    Report,
    Run,
    Stretch,
    Totals,
)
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

MAX_SHIFT_S = 31 * DAY_S
LEAD_IN_S = MINUTE_S  # a change is logged a moment before the run that it starts
ADJOINING_S = 2.0  # between the end of a gap and the run that follows it
SILENT = "no_records_yet"
# Labelling changes no belt, and one session of it would bury the changes that did.
NOT_CHANGES = ("label", "undo label", "upload")


@dataclass(frozen=True)
class _Scope:
    """A lot, or else a window of time; on one board, or on all."""

    lot: str | None
    board: str | None
    start_s: float
    end_s: float

    def covers(self, columns: Any) -> list[ColumnElement[bool]]:
        """Conditions on the rows of runs, stretches or bags."""
        conditions = [columns.board == self.board] if self.board else []
        if self.lot is not None:
            return [*conditions, columns.lot == self.lot]
        return [*conditions, columns.end_s > self.start_s, columns.start_s < self.end_s]

    @property
    def has_stretch(self) -> ColumnElement[bool]:
        """Records that are gone may have been of the lot after them as well as the one before."""
        own = and_(*self.covers(stretches.c))
        if self.lot is None:
            return own
        gap = stretches.alias()
        adjoins = gap.c.end_s.between(runs.c.start_s - ADJOINING_S, runs.c.start_s + ADJOINING_S)
        leading_in = (
            select(gap.c.id)
            .join_from(gap, runs, and_(runs.c.board == gap.c.board, adjoins))
            .where(*self.covers(runs.c), gap.c.reason.in_((LOST, MISSING)))
        )
        return own | stretches.c.id.in_(leading_in)

    @property
    def holds_run(self) -> ColumnElement[bool]:
        """Such a run's own totals can be used. Those across an edge are summed from tallies."""
        if self.lot is not None:
            return true()
        return and_(runs.c.start_s >= self.start_s, runs.c.end_s <= self.end_s)


def lot_report(db: Connection, lot: str, board: str | None, limit: int | None) -> Report:
    times = select(func.min(runs.c.start_s), func.max(runs.c.end_s))
    start_s, end_s = db.execute(times.where(*_Scope(lot, board, 0, 0).covers(runs.c))).one()
    if start_s is None:
        raise NotFound(f"{board or 'the fleet'} has no records of lot {lot!r}")
    return _report(db, _Scope(lot, board, start_s, end_s), {}, limit)


def shift_report(
    db: Connection, start_s: float, end_s: float, board: str | None, limit: int | None
) -> Report:
    """The window is widened to whole minutes, or to hours once its minutes have been pruned."""
    if not 0 < end_s - start_s <= MAX_SHIFT_S:
        raise BeltgradeError("the end must come after the start, and within 31 days of it")
    names = [board] if board else db.scalars(select(boards.c.name)).all()
    start_s, end_s = _whole(db, names, start_s, math.floor), _whole(db, names, end_s, math.ceil)
    scope = _Scope(None, board, start_s, end_s)
    hours_from_s = min(end_s, math.ceil(start_s / HOUR_S) * HOUR_S)
    hours_to_s = max(hours_from_s, end_s // HOUR_S * HOUR_S)
    cut = db.scalars(select(runs.c.id).where(*scope.covers(runs.c), ~scope.holds_run)).all()
    parts: dict[int, list[BeltTotals]] = {run_id: [] for run_id in cut}
    for span_s, from_s, to_s in (
        (MINUTE_S, start_s, hours_from_s),
        (HOUR_S, hours_from_s, hours_to_s),
        (MINUTE_S, hours_to_s, end_s),
    ):
        query = (
            select(tallies.c.run_id, tallies.c.board, *_sums(tallies.c))
            .where(tallies.c.span_s == span_s, tallies.c.board.in_(names))
            .where(tallies.c.start_s >= from_s, tallies.c.start_s < to_s, tallies.c.run_id.in_(cut))
            .group_by(tallies.c.board, tallies.c.run_id)
        )
        for row in db.execute(query):
            parts[row.run_id].append(BeltTotals.of(row))
    return _report(db, scope, parts, limit)


def _whole(
    db: Connection, names: Sequence[str], at_s: float, to_integer: Callable[[float], int]
) -> int:
    hour_s = at_s // HOUR_S * HOUR_S
    in_hour = select(tallies.c.start_s).where(
        tallies.c.board.in_(names), tallies.c.start_s.between(hour_s, hour_s + HOUR_S - 1)
    )
    has_hour, has_minutes = (
        db.execute(in_hour.where(tallies.c.span_s == span_s).limit(1)).first() is not None
        for span_s in (HOUR_S, MINUTE_S)
    )
    step_s = HOUR_S if has_hour and not has_minutes else MINUTE_S
    return to_integer(at_s / step_s) * step_s


def _report(
    db: Connection, scope: _Scope, parts: Mapping[int, list[BeltTotals]], limit: int | None
) -> Report:
    """`parts` has, for each run across an edge, what lies inside."""
    whole_runs = select(runs.c.board, *_sums(runs.c)).where(*scope.covers(runs.c), scope.holds_run)
    by_belt: dict[str, list[BeltTotals]] = defaultdict(list)
    for part in chain(
        map(BeltTotals.of, db.execute(whole_runs.group_by(runs.c.board))), *parts.values()
    ):
        by_belt[part.board].append(part)
    belts = [BeltTotals(board=board, **_add(by_belt[board])) for board in sorted(by_belt)]
    model_id = select(func.max(models.c.id)).where(
        models.c.sha256 == runs.c.model, models.c.recipe == runs.c.recipe
    )
    each_run = (
        select(*(column for column in runs.c if column.name not in ("start_s", "end_s")))
        .add_columns(*_clipped(runs.c, scope), model_id.scalar_subquery().label("model_id"))
        .where(*scope.covers(runs.c))
        .order_by(runs.c.start_s, runs.c.id)
    )
    each_bag = BAGS.where(*scope.covers(bags.c)).order_by(bags.c.start_s)
    fetch = None if limit is None else limit + 1
    silences = _silences(db, scope)
    lists: dict[str, list[Any]] = {
        "runs": [
            Run.of(row, **(_add(parts[row.id]) if row.id in parts else {}))
            for row in db.execute(each_run.limit(fetch))
        ],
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
        totals=Totals(**_add(belts)),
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
        .where(scope.has_stretch)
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
    found = db.execute(query.where(scope.has_stretch).group_by(stretches.c.reason))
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
    from_s = scope.start_s - (0 if scope.lot is None else LEAD_IN_S)
    meanwhile = audit.c.at_s.between(from_s, scope.end_s)
    covered = scope.covers(runs.c)
    to_recipe = and_(
        meanwhile,
        audit.c.board.is_(None),
        audit.c.recipe.in_(select(runs.c.recipe).where(*covered)),
    )
    if scope.lot is not None:
        # A lot is set up while the belt stands still, however long before it starts.
        earlier = runs.alias()
        stopped_s = select(func.coalesce(func.max(earlier.c.end_s), 0)).where(
            earlier.c.board == runs.c.board, earlier.c.end_s < runs.c.end_s
        )
        since_s = smaller(stopped_s.correlate(runs).scalar_subquery(), runs.c.start_s - LEAD_IN_S)
        during = audit.c.at_s.between(since_s, runs.c.end_s)
        to_belt: ColumnElement[bool] = audit.c.id.in_(
            select(audit.c.id)
            .join_from(audit, runs, and_(runs.c.board == audit.c.board, during))
            .where(*covered)
        )
    else:
        named = audit.c.board == scope.board if scope.board else audit.c.board.is_not(None)
        to_belt = meanwhile & named
    return (
        audit.select()
        .where(or_(to_belt, to_recipe), audit.c.action.not_in(NOT_CHANGES))
        .order_by(audit.c.at_s, audit.c.id)
    )


def _add(parts: Sequence[Totals]) -> dict[str, Any]:
    return {name: sum(getattr(part, name) for part in parts) for name in TOTALS}


def _sums(columns: Any) -> list[ColumnElement[Any]]:
    return [func.sum(columns[name]).label(name) for name in TOTALS]


def _clipped(columns: Any, scope: _Scope) -> tuple[ColumnElement[float], ColumnElement[float]]:
    if scope.lot is not None:
        return columns.start_s, columns.end_s
    return (
        larger(columns.start_s, literal(scope.start_s)).label("start_s"),
        smaller(columns.end_s, literal(scope.end_s)).label("end_s"),
    )
