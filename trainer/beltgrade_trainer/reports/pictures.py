"""The pictures of the rejects in a lot or a time, and how many rejects they are a sample of."""

from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, func, select

from beltgrade.errors import BeltgradeError
from beltgrade_protocol.verdict import REMAINDER
from beltgrade_trainer.api_types import Answer, page
from beltgrade_trainer.labels.gallery import REJECTS, StoredReject, described
from beltgrade_trainer.reports.contents import RejectReason
from beltgrade_trainer.reports.scope import Scope
from beltgrade_trainer.store.clock import trainer_time_s
from beltgrade_trainer.store.lookup import find
from beltgrade_trainer.store.schema import (
    DAY_S,
    HOUR_S,
    boards,
    reject_pictures,
    reject_reasons,
    rejects,
    runs,
    tallies,
)
from beltgrade_trainer.store.totals import REJECTS as REJECT_TOTALS
from beltgrade_trainer.store.totals import USUAL_REJECT_REASON

RECENT_S = 7 * DAY_S


class Gallery(Answer):
    rejects: list[StoredReject] = Field(description="Newest first.")
    reasons: list[RejectReason] = Field(
        description="How many rejects there were in all, and how many of them have a picture."
    )


def gallery(
    db: Connection,
    *,
    lot: str | None = None,
    board: str | None = None,
    start_s: float | None = None,
    end_s: float | None = None,
    reason: str | None = None,
    before: int | None = None,
    limit: int | None = None,
) -> Gallery:
    """Of a lot, or else of a window. That is by default the last seven days."""
    everyone = db.scalars(select(boards.c.name)).all()
    names = list(everyone) if board is None else [find(db, boards, board).name]
    next_hour_s = (trainer_time_s(db) // HOUR_S + 1) * HOUR_S
    if lot is not None:
        times = select(func.min(runs.c.start_s), func.max(runs.c.end_s)).where(runs.c.lot == lot)
        start_s, end_s = db.execute(times).one()
    end_s = next_hour_s if end_s is None else end_s
    scope = Scope(lot, board, end_s - RECENT_S if start_s is None else start_s, end_s)
    if scope.start_s > scope.end_s:
        raise BeltgradeError("the end must come after the start")
    query = REJECTS.where(*_taken_in(scope))
    if reason is not None:
        query = query.where(rejects.c.reason == reason)
    own = tallies.c
    sums = (func.sum(own[name + unit]) for unit in ("", "_mm") for name in REJECT_TOTALS)
    totals = [
        total or 0 for total in db.execute(select(*sums).where(*scope.tallied(own, names))).one()
    ]
    half = len(REJECT_TOTALS)
    reasons = by_reason(db, scope, names, sum(totals[:half]), sum(totals[half:]))
    return Gallery(
        rejects=[described(row) for row in page(db, query, before, limit)],
        reasons=[one for one in reasons if one.reason != REMAINDER],
    )


def by_reason(
    db: Connection, scope: Scope, names: list[str], total: int, total_mm: float
) -> list[RejectReason]:
    """Divide up the `total` of rejects on the belts `names`."""
    own = reject_reasons.c
    query = select(own.reason, func.sum(own.rejects), func.sum(own.length_mm))
    counted: dict[str, tuple[Any, Any]] = {
        reason: (count, length_mm)
        for reason, count, length_mm in db.execute(
            query.where(*scope.tallied(own, names)).group_by(own.reason)
        )
    }
    if (rest := total - sum(count for count, _ in counted.values())) > 0:
        counted[USUAL_REJECT_REASON] = rest, total_mm - sum(mm for _, mm in counted.values())
    pictured = (
        select(rejects.c.reason, func.count())
        .join(reject_pictures, reject_pictures.c.id == rejects.c.picture_id)
        .where(*_taken_in(scope), rejects.c.action.is_not(None))
        .group_by(rejects.c.reason)
    )
    pictures = dict(db.execute(pictured).all())
    found = (
        RejectReason(reason=reason, rejects=count, length_mm=mm, pictures=pictures.get(reason, 0))
        for reason, (count, mm) in counted.items()
    )
    return sorted(found, key=lambda one: (-one.rejects, one.reason))


def _taken_in(scope: Scope) -> list[ColumnElement[bool]]:
    own = reject_pictures.c
    conditions = [own.board == scope.board] if scope.board else []
    if scope.lot is not None:
        return [*conditions, own.lot == scope.lot]
    return [*conditions, own.taken_s >= scope.start_s, own.taken_s < scope.end_s]
