"""Compiling a report: what became of all the belt, under which settings, set by whom."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, exists, func, or_, select

from beltgrade.errors import BeltgradeError
from beltgrade_trainer.errors import NotFound
from beltgrade_trainer.fleet.audit_log import Change
from beltgrade_trainer.fleet.catalogue import model_numbers
from beltgrade_trainer.fleet.control import RECIPE_LIFE_S
from beltgrade_trainer.labels.lab import BAGS, Bag
from beltgrade_trainer.reports.contents import (
    BeltSummary,
    Report,
    Run,
    Suppression,
    Totals,
    UninspectedBelt,
)
from beltgrade_trainer.reports.cut_runs import cut_runs, summed_totals
from beltgrade_trainer.reports.findings import (
    concerns,
    foreign_bodies_found,
    reassurances,
    unsorted,
)
from beltgrade_trainer.reports.lots import lot_spans
from beltgrade_trainer.reports.pictures import by_reason
from beltgrade_trainer.reports.products import Product, measured_products
from beltgrade_trainer.reports.scope import Scope
from beltgrade_trainer.reports.uninspected import each_stretch, sum_stretches
from beltgrade_trainer.reports.unsorted import unarmed_time_s, unfamiliar_time_s
from beltgrade_trainer.reports.verdict_gaps import Spans, VerdictGaps, time_by_board
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.database import larger, smaller
from beltgrade_trainer.store.lookup import Row, find
from beltgrade_trainer.store.schema import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    audit,
    bags,
    boards,
    lots,
    runs,
    suppressions,
    tallies,
)
from beltgrade_trainer.store.search import has_text
from beltgrade_trainer.store.totals import REJECTS, TOTALS

MAX_SHIFT_S = 31 * DAY_S
LEAD_IN_S = RECIPE_LIFE_S  # a change is logged up to this long before the run that it starts
# Labelling changes no belt, and one session of it would bury the changes that did.
NOT_CHANGES = ("label", "undo label", "upload")
ON_A_BAG = ("sample", "label bag")


def lot_report(
    db: Connection, lot: str, board: str | None = None, limit: int | None = None
) -> Report:
    if board is not None:
        find(db, boards, board)
    on_belts = lot_spans(db, [lot]).get(lot, {})
    spans = {name: own for name, own in on_belts.items() if board in (None, name)}
    if not spans:
        alike = select(lots.c.lot).where(has_text(lots.c.lot, lot))
        near = db.scalar(alike.where(lots.c.lot != lot).order_by(lots.c.end_s.desc()).limit(1))
        hint = f"; did you mean {near!r}?" if near else ""
        raise NotFound(f"{board or 'the fleet'} has no records of lot {lot!r}{hint}")
    times = select(func.min(runs.c.start_s), func.max(runs.c.end_s))
    start_s, end_s = db.execute(times.where(*Scope(lot, board, 0, 0).covers(runs.c))).one()
    if start_s is None:  # it was started, but has no verdicts
        start_s = min(own[0][0] for own in spans.values())
        end_s = max(own[-1][1] for own in spans.values())
    return _report(db, Scope(lot, board, start_s, end_s), spans, limit, products=True)


def shift_report(
    db: Connection,
    start_s: float,
    end_s: float,
    board: str | None = None,
    limit: int | None = None,
    *,
    products: bool = True,
) -> Report:
    return _report(db, *_shift(db, start_s, end_s, board), limit, products=products)


def shift_products(
    db: Connection, start_s: float, end_s: float, board: str | None = None
) -> list[Product]:
    """The `products` of that report alone."""
    scope, spans = _shift(db, start_s, end_s, board)
    gap_s = time_by_board(VerdictGaps(db, [spans]).within(spans))
    return measured_products(db, scope, list(spans), gap_s)


def _shift(db: Connection, start_s: float, end_s: float, board: str | None) -> tuple[Scope, Spans]:
    """The window is widened to whole minutes, or to hours once its minutes have been pruned."""
    if not 0 < end_s - start_s <= MAX_SHIFT_S:
        raise BeltgradeError("the end must come after the start, and within 31 days of it")
    everyone = db.scalars(select(boards.c.name)).all()
    names = everyone if board is None else [find(db, boards, board).name]
    start_s, end_s = _whole(db, names, start_s, math.floor), _whole(db, names, end_s, math.ceil)
    return Scope(None, board, start_s, end_s), {name: [(start_s, end_s)] for name in names}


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
    db: Connection, scope: Scope, spans: Spans, limit: int | None, *, products: bool
) -> Report:
    parts = cut_runs(db, scope)
    whole_runs = select(runs.c.board, *summed_totals(runs.c)).where(
        *scope.covers(runs.c), scope.holds(runs.c)
    )
    by_belt: dict[str, list[Row]] = defaultdict(list)
    for part in chain(db.execute(whole_runs.group_by(runs.c.board)), *parts.values()):
        by_belt[part.board].append(part)
    gaps = VerdictGaps(db, [spans]).within(spans, scope.lot)
    reasons, passed_mm = sum_stretches(db, scope, spans.keys(), gaps)
    gap_s = time_by_board(gaps)
    belts = [
        BeltSummary(
            board=board,
            uninspected_passed_mm=passed_mm.get(board, 0),
            no_verdicts_s=gap_s.get(board, 0),
            **_add(by_belt[board]),
        )
        for board in sorted({*by_belt, *gap_s, *passed_mm})
    ]
    model_ids = model_numbers(db)
    each_run = (
        select(*(column for column in runs.c if column.name not in ("start_s", "end_s")))
        .add_columns(*scope.clipped(runs.c))
        .where(*scope.covers(runs.c))
        .order_by(runs.c.end_s, runs.c.id)
    )
    each_bag = BAGS.where(*scope.covers(bags.c)).order_by(bags.c.start_s)
    each_suppression = (
        suppressions.select().where(*scope.covers(suppressions.c)).order_by(suppressions.c.end_s)
    )
    fetch = None if limit is None else limit + 1
    lists: dict[str, list[Any]] = {
        "runs": [
            Run.of(
                row,
                model_id=model_ids.get((row.recipe, row.model)),
                **(_add(parts[row.id]) if row.id in parts else {}),
            )
            for row in db.execute(each_run.limit(fetch))
        ],
        # Gaps first, so that a cut list drops slivers, not the hour in which a board was off.
        "stretches": [
            *(UninspectedBelt(**gap._asdict(), length_mm=None) for gap in gaps[:fetch]),
            *map(UninspectedBelt.of, db.execute(each_stretch(scope).limit(fetch))),
        ],
        "suppressions": [Suppression.of(row) for row in db.execute(each_suppression.limit(fetch))],
        "changes": [Change.of(row) for row in db.execute(_changes(scope).limit(fetch))],
        "bags": [Bag.of(row) for row in db.execute(each_bag.limit(fetch))],
    }
    shown = {name: rows[:limit] for name, rows in lists.items()}
    # They were read in the order of their ends, which have an index.
    for name in ("runs", "stretches", "suppressions"):
        shown[name].sort(key=lambda one: one.start_s)
    totals = Totals(**_add(belts))
    problems = concerns(
        belts, reasons, gaps, _suppressed_by(db, scope), unfamiliar_time_s(db, scope)
    )
    rejects = (sum(getattr(totals, name + unit) for name in REJECTS) for unit in ("", "_mm"))
    reject_reasons = by_reason(db, scope, list(spans), *rejects)
    foreign_bodies = sum(one.rejects for one in reject_reasons if one.reason == "anomaly")
    names = [one.board for one in belts]
    return Report(
        lot=scope.lot,
        board=scope.board,
        start_s=scope.start_s,
        end_s=scope.end_s,
        made_s=trainer_time_s(db),
        all_clear=not problems,
        findings=[
            *problems,
            *reassurances(reasons, not problems),
            *foreign_bodies_found(foreign_bodies),
        ],
        unsorted=unsorted(reasons, unarmed_time_s(db, scope)),
        totals=totals,
        belts=belts,
        reasons=reasons,
        reject_reasons=reject_reasons,
        foreign_bodies=foreign_bodies,
        products=measured_products(db, scope, names, gap_s) if products else None,
        gallery=scope.gallery_address,
        complete=limit is None or all(len(rows) <= limit for rows in lists.values()),
        **shown,
    )


def _suppressed_by(db: Connection, scope: Scope) -> dict[str, int]:
    own, rejects = suppressions.c, func.sum(suppressions.c.rejects)
    query = select(own.reason, rejects).where(*scope.covers(own)).group_by(own.reason)
    return {reason: int(count) for reason, count in db.execute(query.order_by(rejects.desc()))}


def _changes(scope: Scope) -> Select[*tuple[Any, ...]]:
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
        # A change that had started another run by then is no part of it.
        logged_s = larger(earlier.c.start_s, smaller(earlier.c.end_s, runs.c.start_s - LEAD_IN_S))
        before = (
            select(logged_s)
            .where(earlier.c.board == runs.c.board, earlier.c.end_s < runs.c.end_s)
            .order_by(earlier.c.end_s.desc())
            .limit(1)
        )
        since_s = func.coalesce(before.correlate(runs).scalar_subquery(), 0)
        during = audit.c.at_s.between(since_s, runs.c.end_s)
        to_belt: ColumnElement[bool] = audit.c.id.in_(
            select(audit.c.id)
            .join_from(audit, runs, and_(runs.c.board == audit.c.board, during))
            .where(*covered)
        )
        # The commands that started the lot count even if no verdict followed.
        entry = (
            select(audit.c.id)
            .where(
                audit.c.board == lots.c.board,
                audit.c.at_s >= lots.c.start_s,
                audit.c.action == "lot",
            )
            .order_by(audit.c.at_s)
            .limit(1)
            .correlate(lots)
        )
        starts = select(entry.scalar_subquery()).where(
            *scope.covers(lots.c), lots.c.source == "command"
        )
        to_belt |= audit.c.id.in_(starts)
        # A lab result comes days later, when the belt is on another lot.
        own_bag = exists().where(*scope.covers(bags.c), audit.c.detail.contains(bags.c.id))
        to_belt &= audit.c.action.not_in(ON_A_BAG) | own_bag
    else:
        named = audit.c.board == scope.board if scope.board else audit.c.board.is_not(None)
        to_belt = meanwhile & named
    return (
        audit.select()
        .where(or_(to_belt, to_recipe), audit.c.action.not_in(NOT_CHANGES))
        .order_by(audit.c.at_s, audit.c.id)
    )


def _add(parts: Sequence[Totals | Row]) -> dict[str, Any]:
    return {name: sum(getattr(part, name) for part in parts) for name in TOTALS}
